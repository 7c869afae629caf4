"""The Karcher mean, with gradients by implicit differentiation."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from manifoldnet.convergence import Estimate, warn_unconverged
from manifoldnet.linalg import widen
from manifoldnet.linalg.rule import Gradients, Rule, differentiating
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import prepare
from manifoldnet.manifolds.opaque import opaque
from manifoldnet.stats.descent import REMEDY, descend
from manifoldnet.stats.sample import (
    Points,
    as_tensor,
    distances_from,
    sample_axis,
    shaped_sample,
    shaped_weights,
    start,
    weighted_sample,
)


def karcher_mean(
    manifold: Manifold,
    points: Points,
    weights: Points | None = None,
    *,
    init: Points | None = None,
    tol: float | None = None,
    max_iter: int = 200,
) -> Estimate:
    """The point that minimises the weighted sum of squared distances to points (..., N, *shape).

    `weights` (..., N) are non-negative and need not sum to 1. The descent starts at `init`, or at
    a central sample; data spread over more than a hemisphere can have several local minima.
    It ends when `residual`, the length of the mean logarithm, is under `tol`: by default 6e-6
    in float32 and 2e-12 in float64, or as low as rounding lets it fall.

    The mean has first derivatives in points and weights. A batch item with a non-finite sample
    is NaN and not converged.
    """
    points = as_tensor(points)
    samples = shaped_sample(manifold, points)
    weights = shaped_weights(weights, samples.shape[sample_axis(manifold)], samples)
    if init is not None:
        init = prepare(manifold, ["init"], [as_tensor(init, points)])[0].detach()

    mean, converged, residual = _descend(
        manifold, points.detach(), weights.detach(), init, tol, max_iter
    )
    if differentiating(samples, weights):
        # One Newton step of length zero, which carries the derivative of the condition pull = 0.
        weights = weights / weights.sum(-1, keepdim=True)
        pull = manifold.to_coords(mean, manifold.mean_log(mean, samples, weights))
        step = _NewtonStep.apply(manifold, pull, mean, samples, weights)
        mean = mean + manifold.from_coords(mean, step)
    return Estimate(mean, converged, residual)


def _descend_shapes(
    manifold: Manifold, points: Tensor, weights: Tensor, init: Tensor | None, *_: Any
) -> list[Tensor]:
    (points,) = prepare(manifold, ["points"], [points])
    axes = len(manifold.shape)
    batch = torch.broadcast_shapes(
        points.shape[: -axes - 1],
        weights.shape[:-1],
        () if init is None else init.shape[: init.ndim - axes],
    )
    return [
        points.new_empty((*batch, *manifold.shape)),
        weights.new_empty(batch, dtype=torch.bool),
        weights.new_empty(batch),
    ]


@opaque(_descend_shapes)
def _descend(
    manifold: Manifold,
    points: Tensor,
    weights: Tensor,
    init: Tensor | None,
    tol: float | None,
    max_iter: int,
) -> list[Tensor]:
    points, weights = weighted_sample(manifold, points, weights)
    mean = descend(
        manifold,
        lambda x: manifold.mean_log(x, points, weights),
        start(manifold, points, weights, init),
        tol,
        max_iter,
        spread_at=lambda x: (weights * distances_from(manifold, x, points)).sum(-1),
    )
    warn_unconverged("karcher_mean", mean.converged, mean.residual, REMEDY)
    return list(mean)


@opaque(lambda manifold, pull, *_: [pull.new_empty(pull.shape)])
def _solve_hessian(
    manifold: Manifold, pull: Tensor, mean: Tensor, points: Tensor, weights: Tensor
) -> list[Tensor]:
    """Conjugate gradients in tangent coordinates, on central differences in double precision."""
    origin, points, weights = widen(mean), widen(points), widen(weights)
    reach = torch.finfo(weights.dtype).eps ** (1 / 3)
    tol = max(torch.finfo(pull.dtype).eps, 10 * reach**2)

    def hessian(c: Tensor) -> Tensor:
        scale = reach / c.norm(dim=-1, keepdim=True).clamp_min(1e-30)
        v = manifold.from_coords(origin, scale * c)
        behind, ahead = (
            manifold.mean_log(manifold.exp(origin, w), points, weights) for w in (-v, v)
        )
        return manifold.to_coords(origin, manifold.to_tangent(origin, behind - ahead)) / (2 * scale)

    remainder = direction = widen(pull)
    solution = torch.zeros_like(remainder)
    size = start = remainder.square().sum(-1, keepdim=True)
    for _ in range(min(2 * manifold.dim, 200)):
        open_ = size > tol**2 * start
        if not open_.any():
            break
        image = hessian(direction)
        length = torch.where(open_, size / (direction * image).sum(-1, keepdim=True), 0)
        solution, remainder = solution + length * direction, remainder - length * image
        previous, size = size, remainder.square().sum(-1, keepdim=True)
        direction = remainder + torch.where(open_, size / previous, 0) * direction
    residual = (size / start).sqrt().nan_to_num(0)[..., 0]
    remedy = "the mean is nearly not unique, so its gradient is unreliable"
    warn_unconverged("the gradient of karcher_mean", residual <= math.sqrt(tol), residual, remedy)
    return [(solution + 0 * start).to(pull.dtype).contiguous()]  # a NaN item stays NaN


class _NewtonStep(Rule):
    """Zero, with the inverse Hessian of the mean's cost as its derivative."""

    @staticmethod
    def value(manifold: Manifold, pull: Tensor, *problem: Tensor) -> Tensor:
        return torch.zeros_like(pull)

    @staticmethod
    def vjp(manifold: Manifold, needed: Sequence[bool], grad: Tensor, *saved: Tensor) -> Gradients:
        return [_NewtonStep.jvp(manifold, [grad], *saved)]  # the Hessian is symmetric

    @staticmethod
    def jvp(
        manifold: Manifold, tangents: Sequence[Tensor], pull: Tensor, *problem: Tensor
    ) -> Tensor:
        return _LastDerivative.apply(manifold, tangents[0], *problem)


class _LastDerivative(Rule):
    @staticmethod
    def value(manifold: Manifold, *inputs: Tensor) -> Tensor:
        return _solve_hessian(manifold, *inputs)[0]

    @staticmethod
    def vjp(*_: Any) -> Any:
        raise RuntimeError("karcher_mean has first derivatives only: detach it for higher ones")

    jvp = vjp
