"""Where the search for a centre begins, and where it begins again if it may have gone astray."""

import functools
import math

import torch
from torch import Tensor

from manifoldnet.linalg import matmul, svdvals, widen
from manifoldnet.manifolds import SE3, SO, Grassmann, Kendall, Manifold, Power, Product, Sphere
from manifoldnet.manifolds.tables import table
from manifoldnet.stats.sample import Points, as_tensor, pick

_CANDIDATES, _JUDGES = 3, 8
_GOLDEN = (math.sqrt(5) - 1) / 2
_DETOURS = 4
_OVERSHOOT = 1.5  # geodesics are followed this many times as far, to see if they pass the cut locus
_LEAST_GAIN = 1e-5  # as a share of the cost


def start(manifold: Manifold, points: Tensor, weights: Tensor, init: Points | None) -> Tensor:
    """`init`, or else a central sample, for each item of the batch of the weights."""
    if init is None:
        init = _central(manifold, points.detach(), weights.detach())
    else:
        init = as_tensor(init, points)
        manifold.validate(init, "init")
    x = manifold.project(init.detach().to(points.dtype))
    return torch.broadcast_tensors(x, manifold.per_point(weights[..., 0]))[0]


def far_out(manifold: Manifold, x: Tensor, y: Tensor) -> Tensor:
    """Whether y is over half way to the cut locus of x. False where that is absent or unknown."""
    if isinstance(manifold, Power):
        return far_out(manifold.manifold, x, y).any(-1)
    if isinstance(manifold, Product):
        parts = zip(manifold.factors, manifold.split(x), manifold.split(y), strict=True)
        return functools.reduce(torch.logical_or, [far_out(*part) for part in parts])
    if isinstance(manifold, Grassmann):
        return svdvals(matmul(x.mH, y))[..., -1] < math.cos(math.pi / 4)
    if isinstance(manifold, SE3):
        return far_out(SO(3), x[..., :3, :3], y[..., :3, :3])
    if isinstance(manifold, Sphere | SO | Kendall):
        return manifold.dist(x, y) > math.pi / (4 if isinstance(manifold, Kendall) else 2)
    return y.new_zeros(y.shape[: y.ndim - len(manifold.shape)], dtype=torch.bool)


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
    # Quantiles of the weight, spaced by the golden ratio so as to follow no period in the order.
    draws = _JUDGES if count > _JUDGES else _CANDIDATES
    levels = torch.arange(1, draws + 1, device=weights.device) * _GOLDEN % 1
    below = widen(weights).cumsum(-1).contiguous()
    places = torch.searchsorted(below, levels * below[..., -1:]).clamp_max(count - 1)
    drawn = pick(manifold, points.unsqueeze(axis - 1), places)
    candidates = drawn.narrow(axis, 0, _CANDIDATES)
    judges, votes = (drawn, 1) if count > _JUDGES else (points, weights.unsqueeze(-2))
    costs = (table(manifold, manifold.chordal_dist, candidates, judges) * votes).sum(-1)
    return pick(manifold, candidates, costs.argmin(-1))
