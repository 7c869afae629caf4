"""The best re-parametrisation of one closed curve onto another."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._ops.layout import WARP_REACH, WARP_STEPS
from manifoldnet._ops.precision import widen
from manifoldnet._ops.primitive import primitive
from manifoldnet._ops.warp_settings import (
    DETAIL_PRICE,
    FIRST_DAMPING,
    LEAST_GAIN,
    LEAST_GAP,
    ROUGH,
    VELOCITY_WEIGHTS,
)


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

    The places make a polygon on the `Spline` of q. Damped Gauss-Newton steps in all of them and in
    the rotation lower its cost: 1 less its cosine with p, times a factor that grows where one chord
    spans more detail of q than it can hold. As a factor, it leaves a copy of p at no cost.
    """
    p, q = (torch.complex(*widen(t).unbind(-1)) for t in (p, q))
    p, q, given = torch.broadcast_tensors(p, q, places.squeeze(-2))
    places, m, way = widen(given), p.shape[-1], q.sgn()
    roughness = (way.roll(1, -1) - 2 * way + way.roll(-1, -1)).abs()
    curve, needs = Spline.through(q * q.abs()), (roughness / ROUGH).clamp_max(1) ** (1 / 3)
    best = _inscribed(p, curve, needs, places)
    first, damping = best.cost, torch.full_like(best.cost, FIRST_DAMPING)
    for _ in range(steps):
        places = best.places + _gauss_newton(p, curve, needs, best, damping)
        gaps = spans(places).clamp_min(LEAST_GAP)
        rising = (gaps.cumsum(-1) - gaps) * (m / gaps.sum(-1, keepdim=True))
        trial = _inscribed(p, curve, needs, rising + (places - rising).mean(-1, keepdim=True))
        better = trial.cost < best.cost
        best = _Polygon(*(new.where(better, old) for new, old in zip(trial, best, strict=True)))
        damping = damping * torch.where(better, 0.5, 4)
    return best.places.to(given.dtype).where(best.cost < first - LEAST_GAIN / m**2, given)


class Spline(NamedTuple):
    """The cubic through the vertices of a closed polygon, which passes vertex j at place j.

    A polygon resampled on its straight edges would lose every corner a little, each time.
    `leaving` and `arriving` are the velocities at the two ends of each edge, less that edge.
    """

    edges: Tensor
    leaving: Tensor
    arriving: Tensor

    @staticmethod
    def through(edges: Tensor) -> "Spline":
        """From complex edges (..., m). The first vertex is at 0."""
        first, second, third = (
            weight * (edges.roll(-k, -1) + edges.roll(k + 1, -1))
            for k, weight in enumerate(VELOCITY_WEIGHTS)
        )
        velocities = first + second + third
        return Spline(edges, velocities - edges, velocities.roll(-1, -1) - edges)

    def point(self, places: Tensor) -> Tensor:
        s, _, leaving, arriving = self._pieces(places)
        return integral(self.edges, places) + s * (1 - s) * ((1 - s) * leaving - s * arriving)

    def velocity(self, places: Tensor) -> Tensor:
        s, edge, leaving, arriving = self._pieces(places)
        return edge + (1 - s) * (1 - 3 * s) * leaving - s * (2 - 3 * s) * arriving

    def _pieces(self, places: Tensor) -> tuple[Tensor, ...]:
        whole = places.floor()
        index = whole.long() % self.edges.shape[-1]
        return places - whole, *(part.gather(-1, index) for part in self)


class _Polygon(NamedTuple):
    """`roots` is its square-root velocity, and `total` their product with p.

    `lacks` are the samples that each chord is short of, and `factor` is the price of them all.
    """

    places: Tensor
    cost: Tensor
    factor: Tensor
    total: Tensor
    chords: Tensor
    roots: Tensor
    lacks: Tensor


def _inscribed(p: Tensor, curve: Spline, needs: Tensor, places: Tensor) -> _Polygon:
    lap = torch.cat([places, places[..., :1] + p.shape[-1]], -1)
    chords, lacks = curve.point(lap).diff(), (integral(needs, lap).diff() - 1).relu()
    lengths = chords.abs().clamp_min(1e-12)
    roots = chords * (lengths * lengths.sum(-1, keepdim=True)).rsqrt()
    total = (p.conj() * roots).sum(-1, keepdim=True)
    factor = 1 + DETAIL_PRICE * lacks.square().mean(-1, keepdim=True)
    cost = (1 - total.abs()).relu() * factor
    return _Polygon(places, cost, factor, total, chords, roots, lacks)


def _gauss_newton(p: Tensor, curve: Spline, needs: Tensor, at: _Polygon, damping: Tensor) -> Tensor:
    """The step of the places. Each root depends on two of them, so its system is tridiagonal."""
    places, cost, factor, total, chords, roots, lacks = at
    weights, miss = roots.abs().square(), p * total.sgn() / roots - total.abs()
    tangents, need = curve.velocity(places), needs.gather(-1, places.floor().long() % p.shape[-1])
    # How the logarithm of a root changes with the place behind it, and with that ahead.
    behind, ahead = (t - t.real / 2 for t in (-tangents / chords, tangents.roll(-1, -1) / chords))
    spring = (-miss.real).relu() / (2 * spans(places).square())  # so that a gap does not close
    price = (lacks > 0) * (2 * DETAIL_PRICE / p.shape[-1] * cost / factor.square())

    def by_place(term: Callable[[Tensor], Tensor]) -> Tensor:
        return weights * term(behind) + (weights * term(ahead)).roll(1, -1)

    diagonal = by_place(lambda rate: rate.abs().square() + spring)
    diagonal = (diagonal + (price + price.roll(1, -1)) * need.square()) * (1 + damping)
    upper = weights * ((behind.conj() * ahead).real - spring) - price * need * need.roll(-1, -1)
    forces, turns = by_place(lambda rate: (rate.conj() * miss).real), by_place(torch.imag)
    forces = forces + need * (price * lacks - (price * lacks).roll(1, -1))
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
