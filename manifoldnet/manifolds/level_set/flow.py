"""The geodesic equation, with parallel vectors, integrated by extrapolated midpoint steps.

A vector w is parallel along a curve of velocity v if w' = -J⁺ H(v, w); for a geodesic, v itself is.
The midpoint sequences of one step run side by side, so order 2K takes only 2K calls in a row.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from manifoldnet._ops.guard import guarded, kernels_enabled
from manifoldnet._ops.pullback import recording
from manifoldnet.manifolds.level_set.equations import (
    Differentiated,
    Equations,
    Normals,
    land,
    length,
)
from manifoldnet.manifolds.level_set.tracing import Programs, geodesic_programs

MAX_STEPS = 2000


def flow(
    equations: Equations, x: Tensor, vectors: Tensor, tol: float, max_steps: int = MAX_STEPS
) -> tuple[Tensor, Tensor]:
    """Follow for time 1 the geodesics from x (B, n) with velocities vectors[:, 0].

    Returns their ends, and all `vectors` (B, m, n) carried there. Each item has its own steps,
    whose errors stay under `tol` times the lengths of its vectors.
    """
    sequences = min(8, max(2, round(1 - 0.58 * math.log10(tol))))
    state = torch.cat([x.unsqueeze(0), vectors.movedim(1, 0)])
    plain = not x.is_cpu or recording() or not kernels_enabled()
    traceable = isinstance(equations, Differentiated) and not plain
    follow: Callable[..., Tensor] = functools.partial(_follow, equations)
    if traceable and (programs := geodesic_programs(equations, state)):
        follow = guarded("cpu", functools.partial(_by_kernel, programs), follow)
    state = follow(state, tol, max_steps, sequences)
    return state[0], state[1:].movedim(0, 1)


def _by_kernel(
    programs: Programs, state: Tensor, tol: float, max_steps: int, sequences: int
) -> Tensor:
    from manifoldnet.manifolds.level_set.kernel import follow  # Numba loads slowly

    flat = state.double().transpose(0, 1).flatten(1).contiguous().numpy()
    limits = float(tol), torch.finfo(state.dtype).eps, max_steps
    ends = follow(programs, flat, state.shape[-1], limits, np.array(_tableau(sequences)))
    return torch.from_numpy(ends).to(state.dtype).unflatten(1, (len(state), -1)).movedim(1, 0)


def _follow(
    equations: Equations, state: Tensor, tol: float, max_steps: int, sequences: int
) -> Tensor:
    """The states (1 + m, B, n) at time 1."""
    state = _settled(equations, state)
    allowed = tol * length(torch.cat([state[1:2], state[1:]])) + torch.finfo(state.dtype).tiny
    left = step = torch.ones_like(allowed[0])
    items = torch.arange(state.shape[1], device=state.device)
    advance = functools.partial(_extrapolated, equations, sequences=sequences)
    ends, order = [], []
    for count in range(max_steps, -1, -1):
        change, error = advance(state, step)
        excess = (length(error) / allowed).amax(0).nan_to_num(math.inf, math.inf)
        accepted = excess <= 1
        if change.requires_grad and not (tame := excess < 1e12).all():
            # Overflow in a rejected trial would reach the gradient as 0 * inf.
            change = advance(state, step * tame)[0]
        if accepted.any():
            state = _settled(equations, state + torch.where(accepted, change, 0))
        left = left - step * accepted
        step = step * (0.85 * excess ** (-1 / (2 * sequences - 1))).clamp(0.1, 4)
        lost = ~length(state).sum(0).isfinite() | (step < 1e-10) | (count == 0)
        over = ((left == 0) | lost)[:, 0]
        step = left / (left / step).ceil()  # equal steps for the rest
        if over.any() or not len(items):
            gone, kept = over.nonzero()[:, 0], (~over).nonzero()[:, 0]
            ends.append(state.masked_fill(left > 0, math.nan)[:, gone])
            order.append(items[gone])
            if not len(kept):
                break
            state, allowed = state[:, kept], allowed[:, kept]
            items, left, step = items[kept], left[kept], step[kept]
    return torch.cat(ends, 1)[:, torch.cat(order).argsort()]


def _rate(equations: Equations, state: Tensor) -> Tensor:
    jacobian, products = equations.bending(state[0], state[1])
    normals = Normals(jacobian)
    return torch.cat([state[1:2], normals.lift(-normals.times(products, state[1:]))])


def _settled(equations: Equations, state: Tensor) -> Tensor:
    """The state (1 + m, B, n) without its drift off the manifold and off the tangent space."""
    move, normals = land(equations, state[0], max_steps=20)
    return torch.cat([(state[0] + move).unsqueeze(0), normals.reject(state[1:])])


def _extrapolated(
    equations: Equations, state: Tensor, step: Tensor, sequences: int
) -> tuple[Tensor, Tensor]:
    """The change over one step of Gragg, Bulirsch and Stoer, and an estimate of its error."""
    counts, weights, error_weights = state.new_tensor(_tableau(sequences))[..., None, None]
    state, substep = state.unsqueeze(1), step / counts
    first = _rate(equations, state)
    previous, current, double = torch.zeros_like(first), substep * first, 2 * substep
    finished = []
    for i in range(1, 2 * sequences):
        if i % 2 == 0:
            finished.append(current[:, -1:])
            previous, current, double = previous[:, :-1], current[:, :-1], double[:-1]
        rate = _rate(equations, state + current)
        previous, current = current, torch.addcmul(previous, double, rate)
    gaps = torch.cat([current, *finished[::-1]], 1) - current
    return current[:, 0] + (weights * gaps).sum(1), (error_weights * gaps.detach()).sum(1)


@functools.cache
def _tableau(sequences: int) -> list[list[float]]:
    """Substep counts, finest first; weights that extrapolate to substep 0; those of the error."""

    def to_zero(counts: list[float]) -> list[float]:
        return [math.prod(n * n / (n * n - m * m) for m in counts if m != n) for n in counts]

    counts = [2.0 * j for j in range(sequences, 0, -1)]
    best, rougher = to_zero(counts), [*to_zero(counts[:-1]), 0.0]
    return [counts, best, [a - b for a, b in zip(best, rougher, strict=True)]]
