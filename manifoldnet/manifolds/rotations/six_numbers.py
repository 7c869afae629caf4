"""The rotation of R³ that Gram-Schmidt makes of two vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifoldnet._ops.primitive import accelerated, primitive
from manifoldnet._ops.rule import Gradients, Rule
from manifoldnet.linalg.products import matmul
from manifoldnet.linalg.skew_coords import hat
from manifoldnet.manifolds.rotations.quaternions import components, cross


def triad(pair: Tensor) -> Tensor:
    """The rotation whose first two columns orthonormalise the rows of `pair` (..., 2, 3).

    Where they are parallel or zero, axes fill in, and derivatives stay finite.
    """
    return _Triad.apply(None, pair)


@primitive
def _triad(pair: Tensor) -> Tensor:
    first, second = components(pair).unbind(-1)
    axes = torch.eye(3, dtype=pair.dtype, device=pair.device).reshape(3, 3, *[1] * (pair.ndim - 2))
    x = _unit(first, axes[0])
    spare = torch.where(x[1].abs() < 0.9, axes[1], axes[2])
    normal = cross(x, _unit(second, spare))
    parallel = (normal * normal).sum(0) < torch.finfo(pair.dtype).eps ** 2 * 16
    y = cross(torch.where(parallel, cross(x, spare), normal), x)
    y = y * (y * y).sum(0).rsqrt()
    return torch.stack([x, y, cross(x, y)], -1).movedim(0, -2).contiguous()


def _unit(a: Tensor, otherwise: Tensor) -> Tensor:
    scale = a.abs().amax(0)
    a = torch.where(scale == 0, otherwise, a / scale)
    return a * (a * a).sum(0).rsqrt()


def _triangle(pair: Tensor, rotation: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The entries of the triangular factor; one on the diagonal that vanishes counts as 1."""
    length, _, along, across = matmul(pair, rotation[..., :2]).flatten(-2).unbind(-1)
    flat = across <= 8 * torch.finfo(pair.dtype).eps * along.abs()
    return length.masked_fill(length == 0, 1), along, across.masked_fill(flat, 1)


@accelerated("cpu", "cuda")
def triad_gradient(pair: Tensor, rotation: Tensor, grad: Tensor) -> Tensor:
    length, along, across = _triangle(pair, rotation)
    _, xy, xz, yx, _, yz, zx, zy, _ = matmul(rotation.mT, grad).flatten(-2).unbind(-1)
    roll, zero = (zy - yz) / across, torch.zeros_like(xy)
    rows = [zero, (yx - xy) / length, (zx - xz - along * roll) / length, zero, zero, roll]
    return matmul(torch.stack(rows, -1).unflatten(-1, (2, 3)), rotation.mT)


class _Triad(Rule):
    """For A = R T, the part of Rᵀ dA T⁻¹ under the diagonal is that of the skew Rᵀ dR."""

    keeps_output = True

    @staticmethod
    def value(_: None, pair: Tensor) -> Tensor:
        return _triad(pair)

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, pair: Tensor, r: Tensor) -> Gradients:
        return [triad_gradient(pair, r, grad)]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], pair: Tensor, r: Tensor) -> Tensor:
        length, along, across = _triangle(pair, r)
        change = matmul(tangents[0], r).flatten(-2)
        yaw, pitch = change[..., 1] / length, -change[..., 2] / length
        roll = (change[..., 5] + along * pitch) / across
        return matmul(r, hat(torch.stack([roll, pitch, yaw], -1), 3))
