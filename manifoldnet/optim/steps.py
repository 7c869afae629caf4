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
_FEW_COLUMNS, _MANY_COLUMNS, _MANY_ROWS = 16, 192, 1 << 16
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

    def __init__(self, manifold: GeooptManifold, like: Tensor) -> None:
        super().__init__(manifold)
        self.shape, self.dtype = like.shape, torch.promote_types(like.dtype, torch.float32)
        single = like.new_empty(0, dtype=self.dtype)
        # Where torch is set to multiply in TF32, only double precision keeps enough digits.
        self.product_dtype = widen(single).dtype if rounds_products(single) else self.dtype

    def gradient(self, x: Tensor, ambient: Tensor) -> Tensor:
        return self._stored(self._gradient(x, ambient)[0])

    def measured_gradient(self, x: Tensor, ambient: Tensor) -> tuple[Tensor, Tensor]:
        gradient, overlap = self._gradient(x, ambient)
        square = _lengths(gradient).square_()
        # The metric counts half of the part within the span, which for square frames is all.
        is_square = gradient.shape == overlap.shape
        within = square if is_square else _lengths(overlap - overlap.mT).square_()
        square = square.sub(within, alpha=0.5).clamp_min_(0).to(self.dtype)
        axes = self.manifold.ndim
        return self._stored(gradient), square.reshape(*x.shape[:-axes], *[1] * axes)

    def move(self, x: Tensor, direction: Tensor, rate: Tensor | float) -> Tensor:
        return self.move_with(x, direction, rate, direction)[0]

    def move_with(
        self, x: Tensor, direction: Tensor, rate: Tensor | float, momentum: Tensor
    ) -> tuple[Tensor, Tensor]:
        frames, way = self._frames(x), self._frames(direction)
        rates = torch.as_tensor(rate, dtype=way.dtype, device=way.device)
        if rates.ndim:  # geoopt's states repeat the number of a point over its entries
            rates = rates.reshape(len(way), 1, -1)[..., :1]
        lengths = _lengths(way).mul_(rates.abs())
        if _most(lengths) > _SHORT_STEP:
            way, rates = _tangent(frames, way), rates * (_LONGEST_STEP / lengths).clamp_max_(1)
            tangent = way if momentum is direction else _tangent(frames, self._frames(momentum))
            momentum = self._stored(tangent)
        moved = orthonormalized(frames.addcmul(way, rates), torch.finfo(self.dtype).eps)
        return self._stored(moved), momentum

    def _gradient(self, x: Tensor, ambient: Tensor) -> tuple[Tensor, Tensor]:
        """G - X GᵀX, and GᵀX."""
        frames, ambient = self._frames(x), self._frames(ambient)
        overlap = torch.bmm(ambient.mT, frames)
        return _plus_product(ambient, frames, overlap, -1), overlap

    def _frames(self, stored: Tensor) -> Tensor:
        """(count, n, p)."""
        a = self.manifold.as_points(stored).to(self.product_dtype)
        return a if a.ndim == 3 else a.reshape(-1, *a.shape[-2:])

    def _stored(self, frames: Tensor) -> Tensor:
        return self.manifold.as_stored(frames).reshape(self.shape).to(self.dtype)


def steps_on(manifold: Any, x: Tensor) -> Steps:
    """The quickest steps that suit the points x of a geoopt manifold."""
    if isinstance(manifold, GeooptManifold) and x.numel():
        geometry = manifold.geometry
        if geometry.has_canonical_frames and math.prod(geometry.shape) >= _LARGE_FRAME:
            return FrameSteps(manifold, x)
    return Steps(manifold)


def orthonormalized(y: Tensor, eps: float) -> Tensor:
    """The polar factors of matrices (count, n, p) of full rank, to the precision `eps`.

    With the defect E = YᵀY - I they are Y (I + E)^(-1/2), by the binomial series. Newton-Schulz
    iterations come first if E is too large for that. Waits for the device.
    """
    for iteration in range(_MAX_ITER):
        defect = _defect(y)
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


def _defect(y: Tensor) -> Tensor:
    """YᵀY - I. Products of thin frames are plain running sums, whose rounding errors can add up."""
    n, p = y.shape[-2:]
    wide = widen(y) if p < _FEW_COLUMNS or n > _MANY_ROWS else y
    gram = _symmetric_product(wide, wide)
    gram.diagonal(0, -2, -1).sub_(1)
    return gram.to(y.dtype)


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
