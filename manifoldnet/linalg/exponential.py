"""The matrix exponential, and the logarithm of rotations of any size."""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifoldnet._ops.primitive import primitive
from manifoldnet._ops.rule import Gradients, Rule, differentiating
from manifoldnet.linalg import scalar
from manifoldnet.linalg.factor import SVD, Eigen, identity, svd
from manifoldnet.linalg.polar import polar
from manifoldnet.linalg.products import matmul, skew, sym
from manifoldnet.linalg.spectral import matrix_function

# The Taylor polynomial of this degree is exact to rounding up to a norm of 1 halved this often.
TAYLOR = {torch.float32: (6, 2), torch.float64: (10, 3)}
MOST_SQUARINGS = 18


def expm(a: Tensor) -> Tensor:
    """The exponential of real square matrices, exact to rounding for norms up to 30,000."""
    return _Exponential.apply(None, a)


def logm(rotation: Tensor) -> Tensor:
    """The shortest skew matrix whose exponential is `rotation`; one of them for half turns.

    The polar factor of I + R is the root Q = exp(Ω / 2). Its angles are at most π / 2, where
    θ / sin θ is well conditioned, so Ω = 2 skew(Q) (θ / sin θ)(sym Q) keeps its digits.
    """
    shifted = rotation + identity(rotation)
    u, s, v = svd(shifted)
    cosines = (0.5 * s).clamp_max(1)
    root = polar(shifted, SVD(matmul(v, _mended(matmul(v.mT, u), cosines)), s, v))
    stretch = matrix_function(scalar.angle_over_sine, sym(root), Eigen(cosines, v))
    product = matmul(skew(root), stretch)
    return product - product.mT


def _mended(root: Tensor, cosines: Tensor) -> Tensor:
    """The root of a rotation in its singular basis, with a quarter turn for each half turn.

    At a half turn I + R vanishes, and its polar factor is any orthogonal matrix. The skew part of
    that is topped up with quarter turns of neighbouring axes, each in the sense that it leans to.
    """
    n, sines = root.shape[-1], skew(root)
    lacking = matmul(sines, sines) + torch.diag_embed(1 - cosines.square())
    paired = torch.arange(n - 1, 0, -1, device=root.device) % 2
    turns = torch.diag_embed(paired.to(root.dtype).copysign(sines.diagonal(1, -2, -1)), 1)
    top_up = matmul(lacking, matmul(turns - turns.mT, lacking))
    return polar(sines + top_up + torch.diag_embed(cosines))


def scale_and_square(a: Tensor, direction: Tensor | None, squarings: int) -> Tensor:
    """exp(a), or its derivative along `direction`. It squares exp - I, which loses no digits."""
    degree, eye = TAYLOR[a.dtype][0], identity(a)
    a = a * 0.5**squarings
    value, slope = a / degree, None
    if direction is not None:
        direction = direction * 0.5**squarings
        slope = direction / degree
    for k in range(degree - 1, 0, -1):
        value = value + eye
        if direction is not None and slope is not None:
            slope = matmul(direction, value, a, slope) / k
        value = matmul(a, value) / k
    for _ in range(squarings):
        if slope is not None:
            slope = torch.add(matmul(slope, value, value, slope), slope, alpha=2)
        value = torch.add(matmul(value, value), value, alpha=2)
    return value + eye if slope is None else slope


@primitive
def _exponential(a: Tensor, direction: Tensor | None) -> Tensor:
    return scale_and_square(a, direction, MOST_SQUARINGS)


def _differential(a: Tensor, direction: Tensor) -> Tensor:
    if not differentiating(a, direction):
        return _exponential(a, direction)
    # exp [[A, E], [0, A]] holds the derivative along E in its corner, and has derivatives itself.
    a, direction = torch.broadcast_tensors(a, direction)
    n = a.shape[-1]
    size = torch.linalg.vector_norm(direction.detach(), dim=(-2, -1), keepdim=True).clamp_min(1)
    block = [torch.cat([a, direction / size], -1), torch.nn.functional.pad(a, (n, 0))]
    return expm(torch.cat(block, -2))[..., :n, n:] * size


class _Exponential(Rule):
    @staticmethod
    def value(_: None, a: Tensor) -> Tensor:
        return _exponential(a, None)

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, a: Tensor) -> Gradients:
        return [_differential(a.mT, grad)]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], a: Tensor) -> Tensor:
        return _differential(a, tangents[0])
