"""The best re-parametrisation of one closed curve onto another."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet.linalg.kernels.layout import (
    CUT_PRICE,
    FIRST_DAMPING,
    LEAST_GAIN,
    LEAST_GAP,
    WARP_REACH,
    WARP_STEPS,
)
from manifoldnet.linalg.precision import widen
from manifoldnet.linalg.primitive import primitive


@primitive
def best_warp(p: Tensor, q: Tensor, guess: Tensor) -> tuple[Tensor, Tensor]:
    """Match square-root velocities (..., m, 2) by dynamic programming.

    `guess` (..., 1, 3) holds a start, and the cosine and sine of an angle.
    A path leads from (0, start) to (m, start + m), and a step (a, b) of it pairs a samples of p
    with b of q. As complex numbers, the step scores conj(Σp) Σq / √(ab). The best path has the
    largest real total after q is turned by the guessed angle. Returns its total before that turn,
    (..., 2), and the place in q of each vertex of p, (..., m), which rises from `start`.
    """
    m, reach = p.shape[-2], WARP_REACH
    batch = torch.broadcast_tensors(p[..., 0, 0], q[..., 0, 0], guess[..., 0, 0])[0].shape
    p, q = (torch.complex(*t.unbind(-1)).expand(*batch, m).reshape(-1, m) for t in (p, q))
    start, cosine, sine = guess.expand(*batch, 1, 3).reshape(-1, 3).unbind(-1)
    vertices = torch.arange(m + 1, device=p.device)
    a, b = torch.tensor(WARP_STEPS, device=p.device).T

    def windows(z: Tensor, lengths: Tensor) -> Tensor:
        """(items, steps, m + 1): the scaled sum of the samples before each vertex."""
        sums = torch.nn.functional.pad(z.cumsum(-1), (1, 0))
        before = sums[:, (vertices - lengths[:, None]).clamp_min(0)]
        return (sums[:, None] - before) / lengths[:, None].sqrt()

    left = windows(p, a).conj()
    right = windows(q.gather(-1, (start.long()[:, None] + vertices[:m]) % m), b)
    turned = right * torch.complex(cosine, sine)[:, None, None]
    scores = start.new_full((len(p), reach + m + 1, reach + m + 1), -torch.inf)
    scores[:, reach, reach] = 0
    chosen = torch.zeros((len(p), m + 1, m + 1), dtype=torch.uint8, device=p.device)
    for row in range(1, m + 1):
        before = scores[:, reach + row - a[:, None], reach + vertices - b[:, None]]
        options = before + (left[..., row, None] * turned).real
        scores[:, reach + row, reach:], chosen[:, row] = options.nan_to_num(-torch.inf).max(1)

    items = torch.arange(len(p), device=p.device)
    i = j = torch.full_like(items, m)
    total, places = p.new_zeros(len(p)), start.new_zeros(len(p), m)
    for _ in range(m):
        step, going = chosen[items, i, j].long(), (i > 0) & (j > 0)
        total = total + going * left[items, step, i] * right[items, step, j]
        line = j[:, None] - (i[:, None] - vertices[:m]) * (b / a).to(start)[step, None]
        places = torch.where(going[:, None] & (vertices[:m] < i[:, None]), line, places)
        i, j = (i - a[step]).clamp_min(0), (j - b[step]).clamp_min(0)
    places = places + start[:, None]
    return torch.view_as_real(total).reshape(*batch, 2), places.reshape(*batch, m)


@primitive
def refine_warp(p: Tensor, q: Tensor, places: Tensor, steps: int) -> Tensor:
    """Move the places (..., 1, m) of a warp by any part of a sample, to (..., m).

    The places make a polygon on q. Damped Gauss-Newton steps in all of them and in the rotation
    raise its score: its cosine with p, less CUT_PRICE / 2 times Σ (arc - chord)² / arc.
    """
    p, q = (torch.complex(*widen(t).unbind(-1)) for t in (p, q))
    p, edges, given = torch.broadcast_tensors(p, q * q.abs(), places.squeeze(-2))
    places, m = widen(given), p.shape[-1]
    first = best = _inscribed(p, edges, places).score
    damping = torch.full_like(first, FIRST_DAMPING)
    for _ in range(steps):
        trial = places + _gauss_newton(p, edges, places, damping)
        gaps = spans(trial).clamp_min(LEAST_GAP)
        rising = (gaps.cumsum(-1) - gaps) * (m / gaps.sum(-1, keepdim=True))
        trial = rising + (trial - rising).mean(-1, keepdim=True)
        score = _inscribed(p, edges, trial).score
        better = score > best
        places, best = trial.where(better, places), score.where(better, best)
        damping = damping * torch.where(better, 0.5, 4)
    return places.to(given.dtype).where(best > first + LEAST_GAIN / m**2, given)


class _Polygon(NamedTuple):
    """`roots` is its square-root velocity, `total` their product with p, `cuts` 1 - chord / arc."""

    score: Tensor
    total: Tensor
    chords: Tensor
    roots: Tensor
    cuts: Tensor


def _inscribed(p: Tensor, edges: Tensor, places: Tensor) -> _Polygon:
    lap = torch.cat([places, places[..., :1] + p.shape[-1]], -1)
    chords, arcs = integral(edges, lap).diff(), integral(edges.abs(), lap).diff().clamp_min(1e-12)
    lengths = chords.abs().clamp_min(1e-12)
    roots, cuts = chords * (lengths * lengths.sum(-1, keepdim=True)).rsqrt(), 1 - lengths / arcs
    total = (p.conj() * roots).sum(-1, keepdim=True)
    score = total.abs() - CUT_PRICE / 2 * (arcs * cuts.square()).sum(-1, keepdim=True)
    return _Polygon(score, total, chords, roots, cuts)


def _gauss_newton(p: Tensor, edges: Tensor, places: Tensor, damping: Tensor) -> Tensor:
    """The step of the places. Each root depends on two of them, so its system is tridiagonal."""
    _, total, chords, roots, cuts = _inscribed(p, edges, places)
    weights, miss = roots.abs().square(), p * total.sgn() / roots - total.abs()
    tangents = edges.gather(-1, places.floor().long() % p.shape[-1])
    # How the logarithm of a root changes with the place behind it, and with that ahead.
    behind, ahead = (t - t.real / 2 for t in (-tangents / chords, tangents.roll(-1, -1) / chords))
    spring = (-miss.real).relu() / (2 * spans(places).square())  # so that a gap does not close

    def by_place(term: Callable[[Tensor], Tensor]) -> Tensor:
        return weights * term(behind) + (weights * term(ahead)).roll(1, -1)

    def cut_slope(tangent: Tensor) -> Tensor:
        return CUT_PRICE * cuts * ((1 - cuts / 2) * tangent.abs() - (tangent / chords.sgn()).real)

    diagonal = by_place(lambda rate: rate.abs().square() + spring) * (1 + damping)
    upper = weights * ((behind.conj() * ahead).real - spring)
    forces, turns = by_place(lambda rate: (rate.conj() * miss).real), by_place(torch.imag)
    forces = forces + cut_slope(tangents) - cut_slope(tangents.roll(-1, -1)).roll(1, -1)
    moves, per_turn = _solve_cyclic(diagonal, upper, torch.stack([forces, turns]))
    turn = (turns * moves).sum(-1, keepdim=True) / (1 - (turns * per_turn).sum(-1, keepdim=True))
    return moves + turn * per_turn


def _solve_cyclic(diagonal: Tensor, upper: Tensor, right: Tensor) -> Tensor:
    """Cyclic reduction: each pass doubles the reach of `upper`, until damping leaves none of it."""
    for reach in (2**k for k in range(12)):
        lower = upper.roll(reach, -1)
        ahead, behind = upper / diagonal.roll(-reach, -1), lower / diagonal.roll(reach, -1)
        right = right - ahead * right.roll(-reach, -1) - behind * right.roll(reach, -1)
        diagonal, upper = diagonal - ahead * upper - behind * lower, -ahead * upper.roll(-reach, -1)
    return right / diagonal


def spans(places: Tensor) -> Tensor:
    """The steps from each of the places (..., m) of a warp to the next."""
    return places.diff(append=places[..., :1] + places.shape[-1])


def integral(values: Tensor, places: Tensor) -> Tensor:
    """The integral from 0 to `places` (..., n) of the periodic step function `values` (..., m)."""
    m, whole = values.shape[-1], places.floor()
    index, sums = whole.long() % m, values.cumsum(-1)
    before = sums.gather(-1, index) + (whole / m).floor() * sums[..., -1:]
    return before + (places - whole - 1) * values.gather(-1, index)
