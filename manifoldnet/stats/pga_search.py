"""The search for the axes of exact principal geodesic analysis, from several starts at once."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet.linalg import dot, gram, matmul, polar
from manifoldnet.linalg.factor import identity
from manifoldnet.stats.leading import leading_eigen
from manifoldnet.stats.projection import Objective, Projector

# Starts race until their gains are known to about the square of this, and the winner goes on.
_RACE_TOL, _RACE_STEPS = 1e-2, 10
_LONGEST_TURN, _SHORTEST_STEP = 0.5, 1e-3
_MEMORY = 8
_LEAP = 20  # times as far as a turn of the axes would move the scores in a vector space


@dataclass
class Search:
    """Each method returns axes as rows (k, dim), and the residuals of their ascents."""

    projector: Projector
    weights: Tensor
    objective: Objective
    n_init: int
    tol: float
    max_iter: int
    generator: torch.Generator

    def __post_init__(self) -> None:
        self.factor = self.weights.sqrt().unsqueeze(1) * self.projector.coords

    def greedy(self, k: int, span: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """One axis after another, all within the rows of `span` if it is given."""
        axes, residuals = self.factor[:0], self.factor.new_zeros(k)
        room = self.factor.shape[1] if span is None else len(span)
        for i in range(k):
            starts = self._starts(axes, span, self.n_init if room - i > 1 else 1)
            new = starts[0]
            if room - i > 1:
                new, residuals[i] = self._race(axes, starts, span)
            axes = torch.cat([axes, polar(_confined(new, axes, span).mT).mT])
        return axes, residuals

    def joint(self, tangent_axes: Tensor) -> tuple[Tensor, Tensor]:
        """The best subspace of as many axes, and a greedy order of its directions."""
        k, dim = tangent_axes.shape
        axes, residuals = self.greedy(k)
        if k in (1, dim):
            return axes, residuals
        starts = [axes, tangent_axes]
        starts += [polar((axes + 0.5 * self._scatter(self.factor, k)).mT).mT] * (self.n_init > 2)
        span, residual = self._race(axes[:0], torch.stack(starts), None)
        axes, residuals = self.greedy(k, span)
        residuals[-1] = residual
        return axes, residuals

    def _starts(self, earlier: Tensor, span: Tensor | None, count: int) -> Tensor:
        """(count, 1, dim): the axis of tangent PCA, and blurred turns of it toward the next."""
        rest = _confined(self.factor, earlier, span)
        leading = leading_eigen(rest, min(2, *rest.shape)).vectors.mT
        angles = rest.new_tensor(range(count)).unsqueeze(1) * (math.pi / count)
        starts = angles.cos() * leading[0] + angles.sin() * leading[-1]
        starts = starts + 0.1 * (angles > 0) * self._scatter(rest, count)
        # Where no variance is left, the leading axes are arbitrary, and may be earlier ones.
        starts = _confined(starts + 1e-10 * self._noise(*starts.shape), earlier, span)
        return torch.nn.functional.normalize(_confined(starts, earlier, span), dim=-1).unsqueeze(1)

    def _scatter(self, factor: Tensor, count: int) -> Tensor:
        """Random unit vectors that favour the directions in which the rows vary."""
        draws = matmul(self._noise(count, len(factor)), factor)
        return torch.nn.functional.normalize(draws, dim=-1)

    def _noise(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device="cpu").to(self.factor)

    def _race(self, fixed: Tensor, starts: Tensor, span: Tensor | None) -> tuple[Tensor, Tensor]:
        """The best free axes (j, dim) beside the fixed ones, from starts (S, j, dim)."""
        ascent = _Ascent(self, fixed, span, starts)
        if len(starts) > 1:
            ascent.climb(max(self.tol, _RACE_TOL), min(self.max_iter, _RACE_STEPS))
            ascent.keep_best()
        ascent.finish()
        return ascent.at.free[0], ascent.at.residual[0]


class _Place(NamedTuple):
    """S sets of free axes, their gains and gradients, and their scores less the linear ones."""

    free: Tensor
    gain: Tensor
    gradient: Tensor
    scaling: Tensor
    residual: Tensor
    excess: Tensor


class _Ascent:
    """Limited-memory BFGS with backtracking, each start on its own course.

    No step may lower the gain. The variance of a point jumps where its nearest point does, and has
    a crease where that crosses the cut locus of the mean. No step gets along either of those.
    """

    def __init__(self, search: Search, fixed: Tensor, span: Tensor | None, free: Tensor) -> None:
        self.search, self.fixed, self.span = search, fixed, span
        self.at = self._visit(free, 0.0)
        self.step = torch.ones_like(self.at.gain)
        # The latest moves, and the falls of the gradient along them.
        self.memory = free.new_zeros(len(free), _MEMORY, 2, *free.shape[1:])

    def keep_best(self) -> None:
        winner = self.at.gain.nan_to_num(-math.inf).argmax().unsqueeze(0)
        self.at = _Place(*(t[winner] for t in self.at))
        self.step, self.memory = self.step[winner], self.memory[winner]

    def finish(self) -> None:
        """Climb from a single start. Where it is stuck, go on afresh without the obstacles."""
        search, idle = self.search, 0
        while idle < 2:  # a stall with no obstacle is rounding, which one fresh visit clears
            trial = self.climb(search.tol, search.max_iter)
            if self.step > _SHORTEST_STEP:
                return
            known = search.projector.ambiguous
            if search.objective == "variance":
                search.projector.ambiguous = known | self._obstacles(trial)
            idle += torch.equal(known, search.projector.ambiguous)
            self.at = self._visit(self.at.free, self.at.excess)
            self.step, self.memory = torch.ones_like(self.step), 0 * self.memory

    def climb(self, tol: float, max_iter: int) -> _Place:
        """Returns the last trial."""
        rounding, trial = 1e-10 * self.search.projector.spread**2, self.at
        for _ in range(max_iter):
            items = ((self.at.residual > tol) & (self.step > _SHORTEST_STEP)).nonzero()[:, 0]
            if not len(items):
                break
            at, step = _Place(*(t[items] for t in self.at)), self.step[items]
            way = self._tangent(at.free, _quasi_newton(at, self.memory[items]))
            move = way * (step * (_LONGEST_TURN / way.norm(dim=(1, 2))).clamp_max(1))[:, None, None]
            trial = self._visit(polar((at.free + move).mT).mT, at.excess)
            better = trial.gain >= at.gain - rounding
            self.step[items] = torch.where(better, (2 * step).clamp_max(1), 0.25 * step)
            pair = torch.stack([move, self._tangent(trial.free, at.gradient) - trial.gradient], 1)
            concave = better & (dot(pair[:, 0], pair[:, 1], 2) > 0)
            older = self.memory[items[concave], 1:]
            self.memory[items[concave]] = torch.cat([older, pair[concave].unsqueeze(1)], 1)
            self.memory[items[better & ~concave]] = 0
            for kept, new in zip(self.at, trial, strict=True):
                kept[items[better]] = new[better]
        return trial

    def _obstacles(self, trial: _Place) -> Tensor:
        """The points (N,) whose variance is not smooth between here and a trial close by."""
        onto, at = self.search.projector, self.at
        turn = (trial.free - at.free).norm()
        leaps = (trial.excess - at.excess)[0].norm(dim=-1) > (_LEAP * turn + 1e-4) * onto.spread
        axes = torch.cat([self.fixed, at.free[0]])
        scores = matmul(onto.coords, axes.mT) + at.excess[0]
        return leaps | onto.near_cut_locus(matmul(scores, axes))

    def _tangent(self, free: Tensor, rows: Tensor) -> Tensor:
        rows = _confined(rows, self.fixed, self.span)
        return rows - matmul(matmul(rows, free.mT), free)

    def _visit(self, free: Tensor, excess: Tensor | float) -> _Place:
        search = self.search
        axes = torch.cat([self.fixed.expand(len(free), -1, -1), free], 1)
        linear = matmul(search.projector.coords, axes.mT)
        gain, gradient, scores = search.projector.gain(
            axes, search.weights, search.objective, linear + excess
        )
        gradient = self._tangent(free, gradient[:, len(self.fixed) :])
        # So scaled, the gradient in a vector space is a step of subspace iteration.
        own = gram(matmul(search.factor, free.mT))
        scaling = torch.linalg.inv(2 * own + 1e-5 * search.projector.spread**2 * identity(own))
        residual = matmul(scaling, gradient).norm(dim=(1, 2))
        return _Place(free.clone(), gain, gradient, scaling, residual, scores - linear)


def _quasi_newton(at: _Place, memory: Tensor) -> Tensor:
    """The two-loop recursion. Pairs of zeros have no effect."""

    def ratio(a: Tensor, b: Tensor, empty: float = 0.0) -> Tensor:
        return torch.where(b > 0, a / b, empty)[:, None, None]

    pairs = [(move, fall, dot(move, fall, 2)) for move, fall in memory.permute(1, 2, 0, 3, 4)]
    way, shares = at.gradient, []
    for move, fall, bend in reversed(pairs):
        shares.append(ratio(dot(move, way, 2), bend))
        way = way - shares[-1] * fall
    _, fall, bend = pairs[-1]
    way = matmul(at.scaling, way) * ratio(bend, dot(fall, matmul(at.scaling, fall), 2), 2.0)
    for move, fall, bend in pairs:
        way = way + move * (shares.pop() - ratio(dot(fall, way, 2), bend))
    return way


def _confined(rows: Tensor, earlier: Tensor, span: Tensor | None) -> Tensor:
    """The parts of the rows that are within `span` and orthogonal to the earlier axes."""
    if span is not None:
        rows = matmul(matmul(rows, span.mT), span)
    return rows - matmul(matmul(rows, earlier.mT), earlier) if len(earlier) else rows
