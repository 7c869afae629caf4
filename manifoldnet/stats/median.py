"""The geometric median."""

import torch
from torch import Tensor

from manifoldnet.convergence import Estimate, warn_unconverged
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.descent import REMEDY, default_tol, descend
from manifoldnet.stats.sample import (
    Points,
    distances_from,
    pick,
    sample_axis,
    start,
    upper_median,
    weighted_sample,
)


@torch.no_grad()
def geometric_median(
    manifold: Manifold,
    points: Points,
    weights: Points | None = None,
    *,
    init: Points | None = None,
    tol: float | None = None,
    max_iter: int = 500,
) -> Estimate:
    """The point that minimises the weighted sum of distances to points (..., N, *shape).

    Up to half of the weight can be far away without dragging it along. Options are those of
    `karcher_mean`, but the default `tol` shrinks with a spread under 1. `residual` is the length
    of the next step. It has no gradient.
    """
    points, weights = weighted_sample(manifold, points, weights)
    x = start(manifold, points, weights, init)
    spread = upper_median(distances_from(manifold, x, points), weights).squeeze(-1)
    unit = spread.clamp_max(1)
    resolution = 2 * default_tol(weights) * unit.unsqueeze(-1)
    median = descend(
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
    warn_unconverged("geometric_median", median.converged, median.residual, REMEDY)
    return median


def _weiszfeld_step(
    manifold: Manifold, x: Tensor, points: Tensor, weights: Tensor, resolution: Tensor
) -> Tensor:
    """Weiszfeld's step, except that the cone of the nearest sample is kept exact.

    That step bounds each distance by a parabola, which is infinitely steep at a sample, so it
    can neither leave one nor reach one. With one cone left, the minimum is a soft threshold.
    """
    base = x.unsqueeze(sample_axis(manifold))
    logs = manifold.log(base, points)
    distances = manifold.norm(base, logs)
    least, nearest = distances.masked_fill(weights == 0, torch.inf).min(-1, keepdim=True)
    apex = pick(manifold, logs, nearest.squeeze(-1))

    # Copies of the nearest sample share its cone.
    in_cone = distances <= least + resolution
    if (in_cone.sum(-1) > 1).any():
        in_cone &= manifold.norm(base, logs - apex.unsqueeze(sample_axis(manifold))) <= resolution
    slopes = torch.where(in_cone | (weights == 0), 0, weights / distances)
    stiffness = slopes.sum(-1).clamp_min(torch.finfo(weights.dtype).tiny)

    pull = (manifold.per_point(slopes) * logs).sum(sample_axis(manifold))
    pull = pull - manifold.per_point(stiffness) * apex
    strength, held = manifold.norm(x, pull), (weights * in_cone).sum(-1)
    share = torch.where(strength > held, (1 - held / strength) / stiffness, 0)
    return apex + manifold.per_point(share) * pull
