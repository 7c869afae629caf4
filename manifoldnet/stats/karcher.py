"""The Karcher mean, with gradients by implicit differentiation."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from manifoldnet.convergence import Estimate, warn_unconverged
from manifoldnet.linalg import widen
from manifoldnet.linalg.rule import differentiating
from manifoldnet.manifolds import SE3, SO, SPD, Euclidean, Manifold, Sphere
from manifoldnet.manifolds.arguments import prepare
from manifoldnet.manifolds.opaque import opaque
from manifoldnet.stats.circle import CIRCUMFERENCES, circle_mean
from manifoldnet.stats.descent import REMEDY, descend, rounding_noise
from manifoldnet.stats.implicit import solve_hessian, with_derivatives
from manifoldnet.stats.sample import (
    Points,
    as_tensor,
    distances_from,
    shaped_sample,
    shaped_weights,
    weighted_sample,
    weighted_sum,
)
from manifoldnet.stats.starts import across_cut_locus, far_out, start

_AVERAGED = Euclidean, Sphere, SO, SE3, SPD  # the projected average is near their mean
_NUDGE = 1e-2
_RESTARTS = 8
_LIGHT = 1 / 200  # a sample of less weight parts minima that differ by less than sampling error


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

    `weights` (..., N) are non-negative and need not sum to 1. The descent ends when `residual`,
    the length of the mean logarithm, is under `tol`: by default 6e-6 in float32 and 2e-12 in
    float64, or as low as rounding lets it fall.

    Samples near the cut locus make several local minima. From `init` the descent keeps the one
    that it reaches. Otherwise it goes on to better ones nearby, and on a circle finds the best.

    The mean has first derivatives in points and weights. A batch item with a non-finite sample
    is NaN and not converged.
    """
    points = as_tensor(points)
    samples = shaped_sample(manifold, points)
    weights = shaped_weights(weights, samples.shape[manifold.sample_axis], samples)
    if init is not None:
        init = prepare(manifold, ["init"], [as_tensor(init, points)])[0].detach()

    mean, converged, residual = _descend(
        manifold, points.detach(), weights.detach(), init, tol, max_iter
    )
    if differentiating(samples, weights):
        weights = weights / weights.sum(-1, keepdim=True)
        pull = manifold.mean_log(mean, samples, weights)
        mean = with_derivatives(_solve_hessian, manifold, pull, mean, samples, weights)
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

    def descend_from(x: Tensor) -> Estimate:
        return descend(
            manifold,
            lambda x: manifold.mean_log(x, points, weights),
            x,
            tol,
            max_iter,
            longest_step=10,  # the cost of widely spread samples is nearly flat
            spread_at=lambda x: (weights * distances_from(manifold, x, points)).sum(-1),
        )

    if init is not None:
        mean = descend_from(start(manifold, points, weights, init))
    elif manifold.dim == 1 and manifold in CIRCUMFERENCES:
        mean = descend_from(circle_mean(manifold, points, weights).point)
    else:
        mean = _search(manifold, points, weights, descend_from)
    warn_unconverged("karcher_mean", mean.converged, mean.residual, REMEDY)
    return list(mean)


def _search(
    manifold: Manifold, points: Tensor, weights: Tensor, descend_from: Callable[[Tensor], Estimate]
) -> Estimate:
    if type(manifold) in _AVERAGED:
        x = manifold.project(weighted_sum(manifold, points, weights))
    else:
        x = start(manifold, points, weights, None)
    far = far_out(manifold, x.unsqueeze(manifold.sample_axis), points) & (weights > 0)
    if not far.any():
        return descend_from(x)

    # Among symmetric samples, such as three on a great circle, descent would keep to a saddle.
    nudge = manifold.to_tangent(x, rounding_noise(manifold.shape, x))
    length = torch.where(far.any(-1), _NUDGE / manifold.norm(x, nudge), 0).nan_to_num(0, 0)
    mean = descend_from(manifold.exp(x, manifold.per_point(length) * nudge))
    for _ in range(_RESTARTS if (far & (weights > _LIGHT)).any() else 0):
        if (better := across_cut_locus(manifold, mean.point, points, weights)) is None:
            break
        mean = descend_from(better)
    return mean


@opaque(lambda manifold, coords, *_: [coords.new_empty(coords.shape)])
def _solve_hessian(
    manifold: Manifold, coords: Tensor, mean: Tensor, points: Tensor, weights: Tensor
) -> list[Tensor]:
    pull_at = functools.partial(manifold.mean_log, points=widen(points), weights=widen(weights))
    return [solve_hessian("karcher_mean", manifold, pull_at, coords, mean)]
