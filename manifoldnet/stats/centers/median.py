"""The geometric median."""

import functools

import torch
from torch import Tensor

from manifoldnet._core.convergence import Estimate, warn_unconverged
from manifoldnet._ops.rule import differentiating
from manifoldnet._solvers.descent import REMEDY, descend
from manifoldnet._solvers.implicit import solve_hessian, with_derivatives
from manifoldnet._solvers.space import default_tol, rounding_step
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.centers.starts import better_start, start
from manifoldnet.stats.sample import (
    Points,
    distances_from,
    near_origin,
    pick,
    squares_fit,
    upper_median,
    weighted_sample,
    weighted_sum,
)

_OUTLYING = 0.25  # while less of the weight is far away, the rest holds the median in one basin


def geometric_median(
    manifold: Manifold,
    points: Points,
    weights: Points | None = None,
    *,
    init: Points | None = None,
    tol: float | None = None,
    max_iter: int = 500,
) -> Estimate:
    """The geometric median: the point with the least weighted sum of distances.

    It resists outliers that hold up to half of the weight. The method is Weiszfeld's, changed so
    that it can reach and leave a sample. Without `init`, it also descends from the samples, as
    `karcher_mean` does, if over a quarter of the weight lies more than half way to the cut locus.

    It has first derivatives in the points and weights. A median that coincides with a sample moves
    with that sample.

    Args:
        manifold: Where the points lie.
        points: The sample (..., N, *shape).
        weights: Non-negative weights (..., N), which need not sum to 1. Equal by default.
        init: A start (..., *shape), which turns off the search among local minima.
        tol: The residual at which to stop. The default is that of `karcher_mean`, scaled down for
            a sample whose spread is under 1.
        max_iter: The most steps of one descent.

    Returns:
        A named tuple of `point` (..., *shape), `converged` (...) and `residual` (...). The residual
            is the length of the next step.

    Examples:
        >>> points = [[1.0], [2.0], [3.0], [4.0], [1000.0]]
        >>> mn.stats.geometric_median(mn.Euclidean(1), points).point.tolist()
        [3.0]
    """
    samples, shares = weighted_sample(manifold, points, weights)
    x = None if init is None else start(manifold, samples, shares, init)
    dtype, (samples, offset) = samples.dtype, near_origin(manifold, samples)
    if not squares_fit(samples * manifold.translation_mask().to(samples.device)):
        samples, shares = widen(samples), widen(shares)
    points, weights = samples.detach(), shares.detach()

    x = start(manifold, points, weights, None) if x is None else x.to(points.dtype) - offset
    median = _local_median(manifold, points, weights, x, tol, max_iter)
    if init is None:
        far = manifold.cut_locus_share(median.point.unsqueeze(manifold.sample_axis), points) > 0.5
        if (doubtful := (weights * far).sum(-1) > _OUTLYING).any():
            x = better_start(manifold, median.point, points, weights, doubtful, _local_median, 1)
            if x is not None:
                median = _local_median(manifold, points, weights, x, tol, max_iter)
    warn_unconverged("geometric_median", median.converged, median.residual, REMEDY)
    point = median.point
    if differentiating(samples, shares):
        point = _differentiable(manifold, median, samples, shares)
    return Estimate(
        (point + offset).to(dtype), median.converged, median.residual.to(dtype.to_real())
    )


def _local_median(
    manifold: Manifold, points: Tensor, weights: Tensor, x: Tensor, tol: float | None, max_iter: int
) -> Estimate:
    spread = upper_median(distances_from(manifold, x, points), weights).squeeze(-1)
    unit = spread.clamp_max(1)
    resolution = 2 * default_tol(weights) * unit.unsqueeze(-1)
    return descend(
        manifold,
        lambda x: _weiszfeld_step(manifold, x, points, weights, resolution),
        x,
        tol,
        max_iter,
        longest_step=1e6,  # the cost of samples near one geodesic is almost flat along it
        reach=0.1 * spread,
        unit=unit,
        spread_at=lambda x: spread,
    )


def _differentiable(
    manifold: Manifold, median: Estimate, samples: Tensor, shares: Tensor
) -> Tensor:
    x, weights = median.point, shares.detach()
    distances = distances_from(manifold, x, samples.detach())
    # At a sample, the median is the mean of its copies.
    resolution = 2 * default_tol(weights) * upper_median(distances, weights).clamp_max(1)
    error = 2 * median.residual + 16 * manifold.norm(x, rounding_step(manifold, x))
    copies = (distances <= resolution + error.unsqueeze(-1)) & (weights > 0)
    held = copies.any(-1, keepdim=True)
    shares = shares.masked_fill(held & ~copies, 0)
    pull = _pull(manifold, x, samples, shares, held)
    return with_derivatives(_solve_hessian, manifold, pull, x, samples, shares, held.to(shares))


def _pull(manifold: Manifold, x: Tensor, points: Tensor, weights: Tensor, held: Tensor) -> Tensor:
    """Minus the gradient of the sum of distances or, where `held`, of half their squares."""
    distances = distances_from(manifold, x, points)
    slopes = weights / distances.masked_fill(held | (distances == 0), 1)
    return manifold.mean_log(x, points, slopes)


def _solve_hessian(
    manifold: Manifold, coords: Tensor, x: Tensor, points: Tensor, weights: Tensor, held: Tensor
) -> list[Tensor]:
    points, weights, held = widen(points), widen(weights), held > 0
    distances = distances_from(manifold, x, points).masked_fill(held | (weights == 0), torch.inf)
    smooth = distances.amin(-1).nan_to_num(1, 1)
    pull_at = functools.partial(_pull, manifold, points=points, weights=weights, held=held)
    return [solve_hessian("geometric_median", manifold, pull_at, coords, x, smooth)]


def _weiszfeld_step(
    manifold: Manifold, x: Tensor, points: Tensor, weights: Tensor, resolution: Tensor
) -> Tensor:
    """Weiszfeld's step, except that the cone of the nearest sample is kept exact.

    That step bounds each distance by a parabola, which is infinitely steep at a sample, so it
    can neither leave one nor reach one. With one cone left, the minimum is a soft threshold.
    """
    base = x.unsqueeze(manifold.sample_axis)
    logs = manifold.log(base, points)
    distances = manifold.norm(base, logs)
    least, nearest = distances.masked_fill(weights == 0, torch.inf).min(-1, keepdim=True)
    apex = pick(manifold, logs, nearest.squeeze(-1))

    # Copies of the nearest sample share its cone.
    in_cone = distances <= least + resolution
    if (in_cone.sum(-1) > 1).any():
        in_cone &= manifold.norm(base, logs - apex.unsqueeze(manifold.sample_axis)) <= resolution
    slopes = torch.where(in_cone | (weights == 0), 0, weights / distances)
    stiffness = slopes.sum(-1).clamp_min(torch.finfo(weights.dtype).tiny)

    pull = weighted_sum(manifold, logs, slopes)
    pull = pull - manifold.per_point(stiffness) * apex
    strength, held = manifold.norm(x, pull), (weights * in_cone).sum(-1)
    share = torch.where(strength > held, (1 - held / strength) / stiffness, 0)
    return apex + manifold.per_point(share) * pull
