"""The shortest geodesic between two points: straighten a path, then shoot along it."""

import functools
import math

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet.linalg import matmul
from manifoldnet.manifolds.level_set.equations import Equations, Normals, generic, length
from manifoldnet.manifolds.level_set.flow import flow
from manifoldnet.manifolds.level_set.straightening import bow, straighten

# No path is shorter than its chord. A quarter circle is 1.11 times as long.
_NEARLY_STRAIGHT = 1.12
_RIVALS = 8
_MAX_SHOTS, _MAX_SHOT_STEPS = 16, 200
# In tolerances: the miss that ends the search, and one that will do if no shot comes nearer.
_HIT, _NEAR_MISS = 2, 10


def shortest(equations: Equations, x: Tensor, y: Tensor, tol: float) -> tuple[Tensor, ...]:
    """The velocities at both ends of the shortest geodesics found, and by how much they miss y.

    Without a geodesic that arrives, the velocities are NaN.
    """
    nodes, chord = max(3, round(-math.log10(tol)) | 1), length(y - x)
    landed = straighten(equations, x, y, nodes, max_iter=0).offsets.nan_to_num(0, 0, 0)
    # The slight bow lets a path slide off a ridge, where it is a geodesic but not a shortest one.
    path = straighten(equations, x, y, nodes, tol, landed + bow(nodes, 1e-3 * chord * generic(x)))
    v, arrival, miss = _aim(equations, x, y, path.velocity, tol)
    for refinement, width, enough in [(2, 0.5, _NEARLY_STRAIGHT), (5, 1.5, math.inf)]:
        known = length(v).nan_to_num(math.inf, math.inf)
        doubtful = (known.isinf() | (known > enough * chord)) & (chord > 8 * _rounding(x, y))
        far = doubtful[:, 0].nonzero()[:, 0]
        if not len(far):
            break
        start, length2 = _best_rival(equations, x[far], y[far], refinement * nodes, width)
        hopeful = length2.sqrt() < (1 - max(tol, 1e-7)) * known[far, 0]
        far, start = far[hopeful], start[hopeful]
        if len(far):
            path = straighten(equations, x[far], y[far], refinement * nodes, tol, start)
            shot = _aim(equations, x[far], y[far], path.velocity, tol)
            shorter = (length(shot[0]) < known[far])[:, 0]
            for best, rival in zip((v, arrival, miss), shot, strict=True):
                best[far[shorter]] = rival[shorter]
    return v, arrival, miss


def mismatch(end: Tensor, y: Tensor, v: Tensor, at_x: Normals, at_y: Normals) -> Tensor:
    """n equations for v: the miss, which is tangent at y, plus the normal part of v, turned."""
    return end - y + at_y.combine(at_x.times(at_x.frame, v))


def _rounding(x: Tensor, y: Tensor) -> Tensor:
    return 16 * torch.finfo(x.dtype).eps * (length(x) + length(y))


def _best_rival(
    equations: Equations, x: Tensor, y: Tensor, nodes: int, width: float
) -> tuple[Tensor, Tensor]:
    """Offsets and squared length of the best of some paths that bow out all around the chord."""
    chord, sides = length(y - x), [(y - x) / length(y - x)]
    for side in generic(x, 2):
        for known in sides:
            side = side - known * (known * side).sum(-1, keepdim=True)
        sides.append(torch.nn.functional.normalize(side, dim=-1, eps=1e-4))
    angles = x.new_tensor(range(_RIVALS))[:, None, None] * (2 * math.pi / _RIVALS)
    middles = width * chord * (angles.cos() * sides[1] + angles.sin() * sides[2])
    xs, ys = x.repeat(_RIVALS, 1), y.repeat(_RIVALS, 1)
    paths = straighten(equations, xs, ys, nodes, 1e-3, bow(nodes, middles.flatten(0, 1)))
    length2, best = paths.length2.nan_to_num(math.inf, math.inf).view(_RIVALS, -1).min(0)
    return paths.offsets[best * len(x) + torch.arange(len(x), device=x.device)], length2


def _aim(equations: Equations, x: Tensor, y: Tensor, v: Tensor, tol: float) -> tuple[Tensor, ...]:
    """Gauss-Newton on the initial velocity; a step that misses by more is halved."""
    found, arrival = torch.full_like(x, math.nan), torch.full_like(x, math.nan)
    least = torch.full_like(x[:, :1], math.inf)
    items, base, step = torch.arange(len(x), device=x.device), v, torch.zeros_like(x)
    for _ in range(_MAX_SHOTS):
        end, carried = flow(equations, x, v.unsqueeze(1), tol, _MAX_SHOT_STEPS)
        miss, speed, rounding, final = length(end - y), length(v), _rounding(x, y), carried[:, 0]
        excess, better = (miss - rounding) / (tol * speed), miss < least[items]
        least[items] = torch.fmin(miss, least[items])
        # By Gauss's lemma, the miss along the geodesic is all that its length lacks.
        short = ((y - end) * final).sum(-1, keepdim=True) / speed.square()
        stretch = torch.where(speed > 100 * rounding, 1 + short, 1)
        hit = (better & ((excess <= _NEAR_MISS) | (miss == 0)))[:, 0]
        found[items[hit]], arrival[items[hit]] = (stretch * v)[hit], (stretch * final)[hit]
        going = least[items].isfinite() & ~(excess <= _HIT) & (miss != 0)
        kept = (going & (better | found[items, :1].isnan()))[:, 0].nonzero()[:, 0]
        if not len(kept):
            break
        items, base, step, better = (t[kept] for t in (items, base, step, better))
        x, y, v, end, final = shots = [t[kept] for t in (x, y, v, end, final)]
        cost = 128 * x.shape[1] ** 2
        newton = in_blocks(functools.partial(_newton_step, equations, tol), cost, *shots)
        base, step = torch.where(better, v, base), torch.where(better, newton, 0.5 * step)
        v = _turned(base, step)
    return found, arrival, least[:, 0]


def _turned(v: Tensor, step: Tensor) -> Tensor:
    """v + step in polar coordinates, in which exp is far more nearly linear near a focus."""
    moved = v + step
    return moved * ((moved * v).sum(-1, keepdim=True) / (length(moved) * length(v)))


def _newton_step(
    equations: Equations, tol: float, x: Tensor, y: Tensor, v: Tensor, end: Tensor, final: Tensor
) -> Tensor:
    """The Jacobian comes from n neighbouring shots, which cost no more calls than one."""
    n, speed = x.shape[1], length(v)
    at_x, at_end = (Normals(equations.linearized(t)[1]) for t in (x, end))
    spacing = tol ** (1 / 3) * speed
    nudges = spacing * torch.eye(n, dtype=x.dtype, device=x.device).unsqueeze(1)
    along = (nudges * v).sum(-1, keepdim=True) / speed.square()
    shots = _turned(v, at_x.reject(nudges) - along * v).reshape(-1, 1, n)
    ends = flow(equations, x.repeat(n, 1), shots, tol, _MAX_SHOT_STEPS)[0]
    ends = ends.reshape(n, -1, n) + along * final  # a longer shot ends further along
    jacobian = mismatch(ends, end, nudges, at_x, at_end) / spacing
    inverse = torch.linalg.pinv(jacobian.permute(1, 2, 0).nan_to_num(0, 0, 0), atol=tol)
    step = at_x.reject(matmul(inverse, at_end.reject(y - end).unsqueeze(-1)).squeeze(-1))
    return step * (0.25 * speed / length(step)).clamp_max(1)
