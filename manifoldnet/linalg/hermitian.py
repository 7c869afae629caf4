"""The logarithm, exponential, powers and rectification of symmetric or Hermitian matrices.

Each takes the Hermitian part of its argument, and has derivatives of every order that are right at
repeated eigenvalues.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifoldnet._ops.precision import free_to_read
from manifoldnet._ops.rule import Gradients, Rule, differentiating
from manifoldnet.linalg import scalar
from manifoldnet.linalg.factor import Eigen, is_above, precise_eigh
from manifoldnet.linalg.products import sym
from manifoldnet.linalg.scalar import Scalar
from manifoldnet.linalg.spectral import (
    Floored,
    RealPower,
    compose,
    first_differences,
    matrix_differential,
    weigh_in_basis,
)


def logm(x: Tensor, min: float | None = None) -> Tensor:
    """The logarithm of positive definite matrices.

    Eigenvalues are found in double precision, so float32 keeps its digits at a condition of 1e7.

    Args:
        x: Symmetric or Hermitian matrices (..., n, n).
        min: If given, smaller eigenvalues are raised to it first, at no further cost.

    Returns:
        The logarithms (..., n, n). Without `min`, that of an indefinite matrix is NaN.

    Examples:
        >>> x = mn.SPD(22).random(64)
        >>> torch.allclose(mn.linalg.expm(mn.linalg.logm(x)), x, atol=1e-4)
        True
    """
    _check(x)
    f = scalar.log if min is None else Floored(scalar.log, min)
    return _OfHermitianPart.apply(f, x, *precise_eigh(x))


def expm(s: Tensor) -> Tensor:
    """The exponential of symmetric or Hermitian matrices; for others use `torch.matrix_exp`.

    Args:
        s: Symmetric or Hermitian matrices (..., n, n).

    Returns:
        Positive definite matrices (..., n, n).
    """
    _check(s)
    return _OfHermitianPart.apply(scalar.exp, s, *precise_eigh(s))


def sqrtm(x: Tensor) -> Tensor:
    """The square root of positive semidefinite matrices.

    Args:
        x: Symmetric or Hermitian matrices (..., n, n), which may be singular.

    Returns:
        The semidefinite roots (..., n, n). That of an indefinite matrix is NaN.

    Examples:
        >>> mn.linalg.sqrtm(torch.tensor([[5.0, 4.0], [4.0, 5.0]])).round(decimals=4)
        tensor([[2., 1.],
                [1., 2.]])
    """
    return powm(x, 0.5)


def invsqrtm(x: Tensor) -> Tensor:
    """The inverse square root, which whitens data whose covariance is `x`.

    Args:
        x: Positive definite matrices (..., n, n).

    Returns:
        The inverses of `sqrtm(x)`, (..., n, n).
    """
    return powm(x, -0.5)


def powm(x: Tensor, p: float) -> Tensor:
    """A real power of positive definite matrices.

    Args:
        x: Symmetric or Hermitian matrices (..., n, n), which may be singular if `p` is positive.
        p: The exponent, a number.

    Returns:
        The powers (..., n, n). A fractional power of an indefinite matrix is NaN.
    """
    _check(x)
    values, vectors = precise_eigh(x)
    if p > 0:  # rounding the entries of a singular matrix leaves eigenvalues just under 0
        noise = 4 * torch.finfo(values.dtype).eps * values.sum(-1, keepdim=True)
        values = torch.where(values < -noise, values, values.clamp_min(0))
    return _OfHermitianPart.apply(RealPower(p), x, values, vectors)


def clamp_eigenvalues(x: Tensor, min: float) -> Tensor:
    """Raise small eigenvalues to a floor and keep the eigenvectors, as a ReEig layer does.

    Args:
        x: Symmetric or Hermitian matrices (..., n, n).
        min: The floor, a number.

    Returns:
        The nearest matrices (..., n, n) with no eigenvalue under `min`.
    """
    _check(x)
    f = Floored(RealPower(1.0), min)
    if free_to_read(x):
        kept = is_above(x, min)
        if (count := kept.count_nonzero().item()) == kept.numel():
            return sym(x)
        if count:
            low = x[~kept]
            return sym(x).index_put((~kept,), _OfHermitianPart.apply(f, low, *precise_eigh(low)))
    return _OfHermitianPart.apply(f, x, *precise_eigh(x))


def _check(x: Tensor) -> None:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"the input has shape {tuple(x.shape)}: give square matrices (..., n, n)")
    if not (x.is_floating_point() or x.is_complex()):
        raise TypeError(f"the input has dtype {x.dtype}: convert it with .float() or .double()")


class _OfHermitianPart(Rule):
    """`matrix_function(f, sym(x))`, whose first derivative uses the symmetry to save products."""

    @staticmethod
    def value(f: Scalar, x: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
        return compose(f(values, 0), vectors)

    @staticmethod
    def vjp(f: Scalar, needed: Sequence[bool], grad: Tensor, *point: Tensor) -> Gradients:
        return [_OfHermitianPart.jvp(f, [grad], *point)]  # the differential is self-adjoint

    @staticmethod
    def jvp(f: Scalar, tangents: Sequence[Tensor], *point: Tensor) -> Tensor:
        x, values, vectors = point
        if differentiating(x, tangents[0]):
            return matrix_differential(f, sym(x), Eigen(values, vectors), sym(tangents[0]))
        return weigh_in_basis(vectors, first_differences((f, 0), values), tangents[0], True)
