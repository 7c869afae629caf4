"""The geometry of an optimiser's step: by any manifold's members, or by matrix products alone."""

import math
from typing import Any

import torch
from torch import Tensor

from manifoldnet._ops.precision import rounds_products, widen
from manifoldnet.linalg.factor import identity
from manifoldnet.optim.adapter import GeooptManifold

_LARGE_FRAME = 2048  # entries, from which products beat a factorisation
_SHORT_STEP = 0.7  # under 1, so that the moved frame keeps its rank and its orientation
_LONGEST_STEP = 100.0  # the polar factor turns by the arctangent, so more would change little
_NEAR = 0.5  # the defect under which the binomial series is quick
_MANY_COLUMNS = 192
_MAX_ITER = 50


class Steps:
    """Steps on a geoopt manifold. Tensors have the shape in which the parameter is stored."""

    def __init__(self, manifold: Any) -> None:
        self.manifold = manifold

    def gradient(self, x: Tensor, ambient: Tensor) -> Tensor:
        """The Riemannian gradient."""
        return self.manifold.egrad2rgrad(x, ambient)

    def measured_gradient(self, x: Tensor, ambient: Tensor) -> tuple[Tensor, Tensor]:
        """The Riemannian gradient and its squared length."""
        gradient = self.gradient(x, ambient)
        return gradient, self.manifold.component_inner(x, gradient)

    def move(self, x: Tensor, direction: Tensor, rate: Tensor | float) -> Tensor:
        """The point that the step `rate * direction` leads to."""
        return self.manifold.retr(x, rate * direction)

    def move_with(
        self, x: Tensor, direction: Tensor, rate: Tensor | float, momentum: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The same, and the momentum at that point."""
        return self.manifold.retr_transp(x, rate * direction, momentum)


class FrameSteps(Steps):
    """Steps of orthonormal frames in three or four products, and more only if the step is long.

    Momentum is made tangent only before a long step, which saves two products on the others: the
    polar factor ignores a normal part to first order.
    """

    def gradient(self, x: Tensor, ambient: Tensor) -> Tensor:
        return self._stored(self._gradient(x, ambient)[0], x)

    def measured_gradient(self, x: Tensor, ambient: Tensor) -> tuple[Tensor, Tensor]:
        gradient, overlap = self._gradient(x, ambient)
        square = _lengths(gradient).square_()
        # The metric counts half of the part within the span, which for square frames is all.
        is_square = gradient.shape == overlap.shape
        within = square if is_square else _lengths(overlap - overlap.mT).square_()
        square = square.sub(within, alpha=0.5).clamp_min_(0).to(_working_dtype(x))
        axes = self.manifold.ndim
        return self._stored(gradient, x), square.reshape(*x.shape[:-axes], *[1] * axes)

    def move(self, x: Tensor, direction: Tensor, rate: Tensor | float) -> Tensor:
        return self.move_with(x, direction, rate, direction)[0]

    def move_with(
        self, x: Tensor, direction: Tensor, rate: Tensor | float, momentum: Tensor
    ) -> tuple[Tensor, Tensor]:
        frames, step = self._frames(x), self._frames(rate * direction)
        if (long := _most(lengths := _lengths(step))) > _SHORT_STEP:
            tangent = _tangent(frames, self._frames(direction))
            carried = tangent if momentum is direction else _tangent(frames, self._frames(momentum))
            momentum, step = self._stored(carried, x), self._frames(rate * self._stored(tangent, x))
        if long > _LONGEST_STEP:
            step.mul_((_LONGEST_STEP / lengths).clamp_max_(1))
        eps = torch.finfo(_working_dtype(x)).eps
        return self._stored(orthonormalized(step.add_(frames), eps), x), momentum

    def _gradient(self, x: Tensor, ambient: Tensor) -> tuple[Tensor, Tensor]:
        """G - X GᵀX, and GᵀX."""
        frames = self._frames(x)
        ambient = self._frames(ambient).to(frames.dtype)
        overlap = torch.bmm(ambient.mT, frames)
        return _plus_product(ambient, frames, overlap, -1), overlap

    def _frames(self, a: Tensor) -> Tensor:
        """(count, n, p), with enough digits even where torch is set to multiply in TF32."""
        a = self.manifold.as_points(a).to(_working_dtype(a))
        return (widen(a) if rounds_products(a) else a).reshape(-1, *a.shape[-2:])

    def _stored(self, frames: Tensor, like: Tensor) -> Tensor:
        return self.manifold.as_stored(frames).reshape(like.shape).to(_working_dtype(like))


def steps_on(manifold: Any) -> Steps:
    """The quickest steps that suit a geoopt manifold."""
    if isinstance(manifold, GeooptManifold):
        geometry = manifold.geometry
        if geometry.has_canonical_frames and math.prod(geometry.shape) >= _LARGE_FRAME:
            return FrameSteps(manifold)
    return Steps(manifold)


def orthonormalized(y: Tensor, eps: float) -> Tensor:
    """The polar factors of matrices (count, n, p) of full rank, to the precision `eps`.

    With the defect E = YᵀY - I they are Y (I + E)^(-1/2), by the binomial series. Newton-Schulz
    iterations come first if E is too large for that. Waits for the device.
    """
    for iteration in range(_MAX_ITER):
        defect = _symmetric_product(y, y)
        defect.diagonal(0, -2, -1).sub_(1)
        sizes = _lengths(defect)
        if (size := _most(sizes)) <= _NEAR:
            break
        if iteration == 0:  # the iteration converges from singular values under √3
            shrink = (2 / (1 + sizes)).clamp_max_(1)
            y, defect = y * shrink.sqrt(), defect * shrink + (shrink - 1) * identity(y)
        y = _plus_product(y, y, defect, -0.5)
    rounding = eps * (8 + y.shape[-1] / 6)  # just above the norm of E for a fresh polar factor
    if size <= rounding and _most(defect.abs().amax((-2, -1))) <= 16 * eps:
        return y
    series, power, weight, bound = defect * -0.5, defect, -0.5, size * size
    for order in range(2, _MAX_ITER):
        weight *= 0.5 / order - 1
        if abs(weight) * bound <= 16 * eps:
            break
        power = _symmetric_product(power, defect)
        series.add_(power, alpha=weight)
        bound = _most(_lengths(power)) ** (1 + 1 / order)  # of the next power
    return _plus_product(y, y, series, 1)


def _symmetric_product(a: Tensor, b: Tensor) -> Tensor:
    """aᵀb, known to be symmetric. Torch has no routine for that, so the lower blocks are copied."""
    p = a.shape[-1]
    if p < _MANY_COLUMNS or not a.is_cpu:
        return torch.bmm(a.mT, b)
    product, width = a.new_empty(len(a), p, p), math.ceil(p / 4)
    for first in range(0, p, width):
        band = slice(first, first + width)
        product[:, band, first:] = upper = torch.bmm(a[..., band].mT, b[..., first:])
        product[:, band.stop :, band] = upper[..., width:].mT
    return product


def _plus_product(a: Tensor, x: Tensor, s: Tensor, factor: float) -> Tensor:
    """a + factor x s, in the memory layout of a: to transpose can cost as much as the product."""
    return a.clone().baddbmm_(x, s, alpha=factor)


def _tangent(x: Tensor, a: Tensor) -> Tensor:
    overlap = torch.bmm(x.mT, a)
    return _plus_product(a, x, overlap + overlap.mT, -0.5)


def _lengths(a: Tensor) -> Tensor:
    return torch.linalg.vector_norm(a, dim=(-2, -1), keepdim=True)


def _most(sizes: Tensor) -> float:
    """The largest finite one, so that a diverged frame does not spoil those stacked with it."""
    return max(filter(math.isfinite, sizes.flatten().tolist()), default=0.0)


def _working_dtype(a: Tensor) -> torch.dtype:
    return torch.promote_types(a.dtype, torch.float32)
