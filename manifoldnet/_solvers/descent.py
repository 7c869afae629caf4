"""Descent along a field of tangents, for centres whose cost is dear or does not exist."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet._core.convergence import Estimate
from manifoldnet._solvers.space import Space, default_tol, rounding_step

Field = Callable[[Tensor], Tensor]
Move = Callable[[Tensor, Tensor], Tensor]

REMEDY = "raise max_iter or tol, and look for non-finite samples"

_PATIENCE = 3
_NEAR = 100  # within this many tolerances, one step without gain may already be due to rounding
_SHORT = 0.1  # along a step this much shorter than the first, tangents hardly turn


def descend(
    manifold: Space,
    pull_at: Field,
    x: Tensor,
    tol: float | None,
    max_iter: int,
    *,
    move: Move | None = None,
    longest_step: float = 3.0,
    reach: Tensor | None = None,
    unit: Tensor | float = 1.0,
    spread_at: Field | None = None,
) -> Estimate:
    """Follow `pull_at` from x to where it vanishes, by Barzilai-Borwein steps of `move` or exp.

    The pull is scaled so that a step of 1 is about right. Its length is the residual, which must
    fall under `tol`: by default eps ** 0.75 times `unit`, or as low as rounding lets it. That
    depends on `spread_at`, the size of the terms that cancel in the pull. The caller warns.

    Steps over 1 move no further than 1. With a `reach` they move up to that, and stand even if they
    overshoot, which is what crosses a long narrow valley.
    """
    move = move or manifold.exp
    if manifold.resolution > 0.01:  # noise that no step removes would pass for a flat valley
        longest_step = 1.0
    pull = pull_at(x)
    pull2 = lowest = manifold.inner(x, pull, pull)
    step, stalled = torch.ones_like(pull2), torch.zeros_like(pull2)
    goal = step * (default_tol(pull2) * unit if tol is None else tol)
    short2, long_step = _SHORT**2 * pull2.clamp_max(1), True
    near2 = (_NEAR * goal).square()
    moving = pull2.isfinite()  # every item takes one step: its whole spread may be under the goal
    for _ in range(max_iter):
        trial = move(x, manifold.per_point(step) * pull)
        new_pull = manifold.to_tangent(trial, pull_at(trial))
        carried = manifold.transport(x, trial, pull) if long_step else pull
        new_pull2, overlap = manifold.inner(trial, new_pull, torch.stack([new_pull, carried]))
        slope = overlap / pull2
        # Below -1, the parabola through the two slopes ends higher than it began.
        accepted = moving & (slope > -1)
        if reach is not None:
            accepted |= moving & (step > 1) & slope.isfinite()
            reach = torch.where(slope < 0, 0.9 * reach, reach)  # so that no cycle lasts
        curvature = (1 - slope).masked_fill(slope >= 1, 0.5).nan_to_num(2, 2)
        step = (step / curvature).clamp_max(longest_step)
        pull2, accepted = torch.where(accepted, new_pull2, pull2), manifold.per_point(accepted)
        x, pull = torch.where(accepted, trial, x), torch.where(accepted, new_pull, pull)
        # Steps that go half way round a sphere could hop to and fro for ever.
        step = torch.fmin(step, ((1 if reach is None else reach) * pull2.rsqrt()).clamp_min(1))
        if tol is None:
            stalled = (stalled + 1) * (pull2 > 0.8 * lowest)
            lowest = torch.minimum(lowest, pull2)
        moving = moving & (pull2.sqrt() > goal)
        stuck = stalled >= torch.where(pull2 < near2, 1, _PATIENCE)
        flags = torch.stack([moving, stuck, step.square() * pull2 > short2]) & moving
        # One wait for all three. Under torch.func, torch 2.9 has no tolist().
        going, any_stuck, long_step = map(bool, flags.reshape(3, -1).any(1).cpu())
        if any_stuck:
            floor = _rounding_floor(manifold, pull_at, x, pull, move, spread_at)
            near2 = near2 * ~stuck  # the floor is known now, so a slow descent is not held up
            goal, stalled = torch.where(stuck, floor.maximum(goal), goal), stalled * ~stuck
            moving = moving & (pull2.sqrt() > goal)
            going = bool(moving.any())
        if not going:
            break

    residual = pull2.sqrt()
    x = torch.where(manifold.per_point(residual.isfinite()), manifold.project(x), math.nan)
    return Estimate(x.contiguous(), residual <= goal, residual)


def _rounding_floor(
    manifold: Space, pull_at: Field, x: Tensor, pull: Tensor, move: Move, spread_at: Field | None
) -> Tensor:
    """The residual that rounding alone explains: that of a move by an ulp, and of the sum.

    The move is made as the descent makes it, since that of a large matrix misses by many ulps.
    """
    nudged = move(x, 2 * rounding_step(manifold, x))
    change = manifold.norm(x, manifold.to_tangent(x, pull_at(nudged) - pull))
    resolution = max(torch.finfo(x.dtype).eps, manifold.resolution)
    return 4 * (change + resolution * spread_at(x) if spread_at else change)
