"""The Karcher mean, with gradients by implicit differentiation."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from manifoldnet._core.convergence import Estimate, warn_unconverged
from manifoldnet._ops.rule import differentiating
from manifoldnet._solvers.descent import REMEDY, descend
from manifoldnet._solvers.implicit import solve_hessian, with_derivatives
from manifoldnet._solvers.space import default_tol
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import prepare
from manifoldnet.manifolds.compiled_loops import one_op_when_compiled
from manifoldnet.stats.centers.starts import across_cut_locus, better_start, start
from manifoldnet.stats.factors import count_copies, join_estimates, split_points, split_sample
from manifoldnet.stats.sample import (
    Points,
    as_tensor,
    distances_from,
    shaped_sample,
    shaped_weights,
    weighted_each,
    weighted_sample,
    weighted_sum,
)

_RESTARTS = 8
_MANY = 0.1
_LIGHT = 1 / 200  # far samples of less weight part minima that differ by less than sampling error


def karcher_mean(
    manifold: Manifold,
    points: Points,
    weights: Points | None = None,
    *,
    init: Points | None = None,
    tol: float | None = None,
    max_iter: int = 200,
) -> Estimate:
    """The Karcher (Fréchet) mean: the point with the least weighted sum of squared distances.

    It has first derivatives in the points and weights, by implicit differentiation. A batch item
    with a non-finite sample gives NaN and is not converged. Where rounding stops the mean of
    ill-conditioned float32 SPD matrices early, it is finished in float64.

    Samples near the cut locus create several local minima. Without `init`, the mean searches among
    them if over 10% of the weight lies more than half way to the cut locus, or over 0.5% more than
    three quarters of the way. It then descends from every sample, and also tries to reach the
    farthest samples from their other side. If N² times the numbers in a point, summed over such
    batch items, is over 4 million (680 rotations), it descends from at most 32 samples. Each factor
    of a product has its own search. On a circle, all local minima are compared.

    Args:
        manifold: Where the points lie.
        points: The sample (..., N, *shape).
        weights: Non-negative weights (..., N), which need not sum to 1. Equal by default.
        init: A start (..., *shape). It turns the search off: the result is the local minimum that
            gradient descent reaches from there.
        tol: The residual at which to stop. By default 6e-6 in float32 and 2e-12 in float64, or as
            low as rounding allows.
        max_iter: The most steps of one descent.

    Returns:
        A named tuple of `point` (..., *shape), `converged` (...) and `residual` (...). The residual
            is the length of the mean logarithm.

    Examples:
        >>> mn.stats.karcher_mean(mn.Sphere(3), torch.eye(3)).point
        tensor([0.5774, 0.5774, 0.5774])
        >>> mn.stats.karcher_mean(mn.Sphere(3), torch.eye(3), [2, 1, 0]).point  # 30° from x
        tensor([0.8660, 0.5000, 0.0000])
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


@one_op_when_compiled(_descend_shapes)
def _descend(
    manifold: Manifold,
    points: Tensor,
    weights: Tensor,
    init: Tensor | None,
    tol: float | None,
    max_iter: int,
) -> list[Tensor]:
    points, weights = weighted_sample(manifold, points, weights)
    x = None if init is None else start(manifold, points, weights, init)
    mean = _mean(manifold, points, weights, x, tol, max_iter)
    warn_unconverged("karcher_mean", mean.converged, mean.residual, REMEDY)
    return [part.contiguous() for part in mean]


def _mean(
    manifold: Manifold,
    points: Tensor,
    weights: Tensor,
    init: Tensor | None,
    tol: float | None,
    max_iter: int,
) -> Estimate:
    if factors := split_sample(manifold, points):
        # Each on its own, or the rounding of a long translation would hide the error of a turn.
        weights = weights.unsqueeze(-2)
        inits = [None] * len(factors) if init is None else split_points(manifold, init)
        tol = tol and tol / math.sqrt(sum(count_copies(factors)))
        means = [
            _mean(factor, *weighted_each(factor, sample, weights), x, tol, max_iter)
            for (factor, sample), x in zip(factors, inits, strict=True)
        ]
        return join_estimates(manifold, means)
    if manifold.is_euclidean:
        x = weighted_sum(manifold, points, weights)
        x = x + manifold.mean_log(x, points, weights)  # restores the digits that an offset took
        residual = 0 * manifold.largest(x.abs())
        x = x if init is None else torch.broadcast_tensors(x, init)[0]
        residual = residual.expand(x.shape[: x.ndim - len(manifold.shape)])
        return Estimate(x + manifold.per_point(residual), residual == 0, residual)

    if init is None:
        init = manifold.exact_mean(points, weights)
    if init is not None:
        return _local_mean(manifold, points, weights, init, tol, max_iter)
    if manifold.average_is_central:
        x = manifold.project(weighted_sum(manifold, points, weights))
    else:
        x = start(manifold, points, weights, None)
    descend_from = functools.partial(
        _local_mean, manifold, points, weights, tol=tol, max_iter=max_iter
    )
    return _search(manifold, points, weights, descend_from(x), descend_from)


def _local_mean(
    manifold: Manifold, points: Tensor, weights: Tensor, x: Tensor, tol: float | None, max_iter: int
) -> Estimate:
    mean = descend(
        manifold,
        lambda x: manifold.mean_log(x, points, weights),
        x,
        tol,
        max_iter,
        longest_step=10,  # the cost of widely spread samples is nearly flat
        spread_at=lambda x: (weights * distances_from(manifold, x, points)).sum(-1),
    )
    if tol is not None or widen(x).dtype == x.dtype or not _short_of_digits(manifold, mean):
        return mean
    sample, x = (widen(points), widen(weights)), torch.where(mean.point.isnan(), x, mean.point)
    fine = _local_mean(manifold, *sample, widen(x), default_tol(x), max_iter)
    x = manifold.project(fine.point.to(x.dtype))
    residual = manifold.norm(x, manifold.mean_log(x, *sample)).to(x.real.dtype)
    closer = residual.isfinite()  # a sample may owe its Cholesky factor to rounding
    return Estimate(
        torch.where(manifold.per_point(closer), x, mean.point),
        torch.where(closer, fine.converged, mean.converged),
        torch.where(closer, residual, mean.residual),
    )


def _short_of_digits(manifold: Manifold, mean: Estimate) -> bool:
    """A search that ran out of steps was not stopped by rounding."""
    stopped = mean.converged | ~mean.residual.isfinite()
    return manifold.needs_double(mean.point, mean.residual.where(stopped, 0))


def _search(
    manifold: Manifold,
    points: Tensor,
    weights: Tensor,
    mean: Estimate,
    descend_from: Callable[[Tensor], Estimate],
) -> Estimate:
    """A local mean, or a better one if there are samples so far from it that others may exist."""
    way = manifold.cut_locus_share(mean.point.unsqueeze(manifold.sample_axis), points)
    # To reach another minimum, samples must be passed on their other side. That pays only if they
    # are near the cut locus, or many.
    far, farther = ((weights * (way > share)).sum(-1) for share in (0.5, 0.75))
    doubtful = ((far > _MANY) | (farther > _LIGHT)) & mean.converged
    if not doubtful.any():
        return mean
    better = better_start(manifold, mean.point, points, weights, doubtful, _local_mean, 2)
    mean = mean if better is None else descend_from(better)
    for _ in range(_RESTARTS if ((way > 0.5) & (weights > _LIGHT)).any() else 0):
        if (better := across_cut_locus(manifold, mean.point, points, weights)) is None:
            break
        mean = descend_from(better)
    return mean


@one_op_when_compiled(lambda manifold, coords, *_: [coords.new_empty(coords.shape)])
def _solve_hessian(
    manifold: Manifold, coords: Tensor, mean: Tensor, points: Tensor, weights: Tensor
) -> list[Tensor]:
    return [_solve(manifold, coords, mean, points, weights)]


def _solve(
    manifold: Manifold, coords: Tensor, mean: Tensor, points: Tensor, weights: Tensor
) -> Tensor:
    if factors := split_sample(manifold, points):
        copies, weights = count_copies(factors)[0], weights.unsqueeze(-2)
        parts = coords.unflatten(-1, (copies, -1)).split([factor.dim for factor, _ in factors], -1)
        problems = zip(factors, parts, split_points(manifold, mean), strict=True)
        solutions = [_solve(f, part, x, sample, weights) for (f, sample), part, x in problems]
        return torch.cat(solutions, -1).flatten(-2)
    if manifold.is_euclidean:
        return coords + 0 * manifold.flat_entries(mean)  # a NaN item stays NaN
    pull_at = functools.partial(manifold.mean_log, points=widen(points), weights=widen(weights))
    return solve_hessian("karcher_mean", manifold, pull_at, coords, mean)
