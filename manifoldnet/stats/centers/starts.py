"""Where the search for a centre begins, and where it begins again if it may have gone astray."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet._core.convergence import Estimate
from manifoldnet._solvers.space import rounding_noise
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.pairwise.tables import table
from manifoldnet.stats.sample import Points, as_tensor, distances_from, pick

_CANDIDATES, _JUDGES = 3, 8
_GOLDEN = (math.sqrt(5) - 1) / 2
_DETOURS = 4
_OVERSHOOT = 1.5  # geodesics are followed this many times as far, to see if they pass the cut locus
_LEAST_GAIN = 1e-5  # as a share of the cost
_NUDGE = 1e-2
_SEARCHED = 1 << 22  # numbers that a step from all starts may read, which bounds time and memory
_SOME = 32  # starts, where that is too little for all samples
_ROUGH_TOL, _ROUGH_STEPS = 1e-4, 60  # enough to rank minima: the cost errs by the square

LocalSearch = Callable[[Manifold, Tensor, Tensor, Tensor, float, int], Estimate]
"""`descent(manifold, points, weights, x, tol, max_iter)`."""


def start(manifold: Manifold, points: Tensor, weights: Tensor, init: Points | None) -> Tensor:
    """`init`, or else a central sample, for each item of the batch of the weights."""
    if init is None:
        init = _central(manifold, points.detach(), weights.detach())
    else:
        init = as_tensor(init, points)
        manifold.validate(init, "init")
    x = manifold.project(init.detach().to(points.dtype))
    return torch.broadcast_tensors(x, manifold.per_point(weights[..., 0]))[0]


def better_start(
    manifold: Manifold,
    center: Tensor,
    points: Tensor,
    weights: Tensor,
    doubtful: Tensor,
    descent: LocalSearch,
    power: int,
) -> Tensor | None:
    """Starts of lower cost than `center` for some of the `doubtful` items (...), or None.

    The cost is the sum of distances to the `power`. Descents leave from every sample, or from some
    if they are many, and from just beside the centre, which may be a saddle.
    """
    axis, count = manifold.sample_axis, weights.shape[-1]
    points = points.expand(*weights.shape, *manifold.shape)[doubtful]
    weights, x = weights[doubtful], center[doubtful]
    nudge = manifold.to_tangent(x, rounding_noise(manifold.shape, x))
    length = (_NUDGE / manifold.norm(x, nudge)).nan_to_num(0, 0)
    beside = manifold.exp(x, manifold.per_point(length) * nudge)
    draws = _SEARCHED // points.numel()
    samples = points if draws >= count else _drawn(manifold, points, weights, min(draws, _SOME))
    starts = torch.cat([beside.unsqueeze(axis), manifold.project(samples)], axis)

    points, weights = points.unsqueeze(1), weights.unsqueeze(1)
    rivals = descent(manifold, points, weights, starts, _ROUGH_TOL, _ROUGH_STEPS).point
    distances = distances_from(manifold, torch.cat([x.unsqueeze(axis), rivals], axis), points)
    costs = (weights * widen(distances) ** power).sum(-1).nan_to_num(math.inf)
    least, best = costs[:, 1:].min(-1)
    better = least < (1 - 8 * torch.finfo(weights.dtype).eps) * costs[:, 0]
    if not better.any():
        return None
    found = center.clone()
    found[doubtful] = torch.where(manifold.per_point(better), pick(manifold, rivals, best), x)
    return found


def across_cut_locus(
    manifold: Manifold, mean: Tensor, points: Tensor, weights: Tensor
) -> Tensor | None:
    """A start of lower cost for at least one of the local means, or None.

    A sample near the cut locus can be reached the other way round by a slightly longer tangent.
    Pulling along that one leads to the next local minimum, so the shortest detours are tried.
    """
    axis = manifold.sample_axis
    x = mean.unsqueeze(axis)
    logs = manifold.log(x, points)
    lengths2 = manifold.inner(x, logs, logs)
    # Zero, unless the longer geodesic is no shortest path: then it leads to the other tangent.
    jumps = manifold.log(x, manifold.exp(x, _OVERSHOOT * logs)) - _OVERSHOOT * logs
    crossed = (manifold.norm(x, jumps) > 0.1) & (weights > 0)
    if not crossed.any():
        return None
    extra = (manifold.inner(x, logs + jumps, logs + jumps) - lengths2).where(crossed, math.inf)
    chosen = extra.topk(min(_DETOURS, extra.shape[-1]), largest=False).indices
    moves = (manifold.per_point(weights) * jumps).take_along_dim(manifold.per_point(chosen), axis)
    rivals = manifold.exp(x, moves)
    costs = [
        (weights * manifold.dist2(rival, points)).sum(-1) for rival in rivals.split(1, dim=axis)
    ]
    least, best = torch.stack(costs, -1).min(-1)
    better = least < (1 - _LEAST_GAIN) * (weights * lengths2).sum(-1)
    if not better.any():
        return None
    return torch.where(manifold.per_point(better), pick(manifold, rivals, best), mean)


def _central(manifold: Manifold, points: Tensor, weights: Tensor) -> Tensor:
    """The most central of a few samples: from an outlier, descent can end far from the data."""
    if (template := manifold.center_start(points, weights)) is not None:
        return template
    count, axis = weights.shape[-1], manifold.sample_axis
    if count < _CANDIDATES:
        return pick(manifold, points, weights.argmax(-1))
    drawn = _drawn(manifold, points, weights, _JUDGES if count > _JUDGES else _CANDIDATES)
    candidates = drawn.narrow(axis, 0, _CANDIDATES)
    judges, votes = (drawn, 1) if count > _JUDGES else (points, weights.unsqueeze(-2))
    costs = (table(manifold, manifold.chordal_dist, candidates, judges) * votes).sum(-1)
    return pick(manifold, candidates, costs.argmin(-1))


def _drawn(manifold: Manifold, points: Tensor, weights: Tensor, draws: int) -> Tensor:
    """Quantiles of the weight, spaced by the golden ratio to follow no period in the order."""
    levels = torch.arange(1, draws + 1, device=weights.device) * _GOLDEN % 1
    below = widen(weights).cumsum(-1).contiguous()
    places = torch.searchsorted(below, levels * below[..., -1:]).clamp_max(weights.shape[-1] - 1)
    return pick(manifold, points.unsqueeze(manifold.sample_axis - 1), places)
