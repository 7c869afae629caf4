"""Steps that the maps of orthonormal frames share. The primitives stand for a dozen small ops."""

import torch
from torch import Tensor

from manifoldnet._ops.primitive import primitive
from manifoldnet.linalg import scalar
from manifoldnet.linalg.factor import identity
from manifoldnet.linalg.products import full_product, gram, matmul

_FEW_NUMBERS, _MANY_COLUMNS = 1 << 14, 24


def frame_defect(x: Tensor) -> Tensor:
    """The largest entry of |xᴴx - I|."""
    return (gram(x) - identity(x)).abs().amax((-2, -1))


def minus_product(a: Tensor, x: Tensor, s: Tensor) -> Tensor:
    """a - x s. For many thin frames, one pass with an identity matrix beats two without."""
    few = not torch.compiler.is_compiling() and a.numel() <= _FEW_NUMBERS
    if few or a.shape[-1] > _MANY_COLUMNS:
        return a - matmul(x, s)
    return matmul(a, identity(a), x, -s)


@primitive
def coefficients(
    u: Tensor, values: Tensor, v: Tensor, weight: Tensor | None, of_log: bool
) -> tuple[Tensor, Tensor]:
    """weight v f(values) uᴴ and weight u g(values) uᴴ, for values (..., 1, p).

    For the log, values are cos θ, f is θ / sin θ and g is -θ cot θ. For exp, values are θ², f is
    cos θ and g is sin θ / θ.
    """
    if of_log:
        f = scalar.angle_over_sine(values, 0)
        g = -f * values
    else:
        f, g = scalar.cos_sqrt(values, 0), scalar.sinc_sqrt(values, 0)
    right = u.mH if weight is None else weight * u.mH
    return full_product(v * f, right), full_product(u * g, right)


@primitive
def squared_gaps(x: Tensor, a: Tensor, y: Tensor, b: Tensor, cosines: Tensor | None) -> Tensor:
    """The sum of the squared lengths of the columns of x a + y b, which a kernel never stores.

    With `cosines` (..., 1, p), each column is the chord of an angle with that cosine, and the
    squared angles are summed instead: 2 atan(|p - q| / |p + q|) for the chord p - q.
    """
    gaps = full_product(x, a) + full_product(y, b)
    squares = (gaps * gaps.conj()).real.sum(-2, keepdim=True)
    if cosines is not None:
        squares = (2 * torch.atan2(squares.sqrt(), (squares + 4 * cosines).sqrt())).square()
    return squares.sum((-2, -1))
