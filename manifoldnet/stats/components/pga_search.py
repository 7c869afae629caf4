"""The search for the axes of exact principal geodesic analysis, from several starts at once."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.seeding import host_noise
from manifoldnet._solvers import line_search
from manifoldnet._solvers.active import take
from manifoldnet.linalg import gram, matmul, polar
from manifoldnet.linalg.factor import identity
from manifoldnet.stats.components.projection import Objective, Projector
from manifoldnet.stats.leading_eigenpairs import leading_eigen

# Starts race until their gains are known to about the square of this, and the winner goes on.
_RACE_TOL, _RACE_STEPS = 1e-2, 10
_LONGEST_TURN, _SHORTEST_STEP = 0.5, 1e-3
_LEAP = 20  # times as far as a turn of the axes would move the scores in a vector space


@dataclass
class AxisSearch:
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
        return host_noise(shape, self.factor, self.generator)

    def _race(self, fixed: Tensor, starts: Tensor, span: Tensor | None) -> tuple[Tensor, Tensor]:
        """The best free axes (j, dim) beside the fixed ones, from starts (S, j, dim)."""
        ascent = _Ascent(self, fixed, span)
        at = ascent.visit(starts, 0.0)
        if len(starts) > 1:
            at = ascent.climb(at, max(self.tol, _RACE_TOL), min(self.max_iter, _RACE_STEPS))
            at = take(at, at.value.nan_to_num(math.inf).argmin().unsqueeze(0))
        at = ascent.finish(at)
        return at.free[0], at.residual[0]


class _Place(NamedTuple):
    """S sets of free axes, minus their gains, and their scores less the linear ones."""

    free: Tensor
    value: Tensor
    gradient: Tensor
    scaling: Tensor
    residual: Tensor
    excess: Tensor
    longest: Tensor


@dataclass
class _Ascent(line_search.Problem):
    """L-BFGS, in which no step may lower the gain.

    The variance of a point jumps where its nearest point does, and has a crease where that crosses
    the cut locus of the mean. No step gets along either of those.
    """

    search: AxisSearch
    fixed: Tensor
    span: Tensor | None

    def finish(self, at: _Place) -> _Place:
        """Climb from a single start. Where it is stuck, go on afresh without the obstacles."""
        search, idle, self.trial = self.search, 0, at
        while idle < 2:  # a stall with no obstacle is rounding, which one fresh visit clears
            at = self.climb(at, search.tol, search.max_iter)
            if not _is_stuck(at):
                break
            known = search.projector.ambiguous
            if search.objective == "variance":
                search.projector.ambiguous = known | self._obstacles(at, self.trial)
            idle += torch.equal(known, search.projector.ambiguous)
            at = self.visit(at.free, at.excess)
        return at

    def climb(self, at: _Place, tol: float, max_iter: int) -> _Place:
        self.tol, first = tol, -2 * self.precondition(at, at.gradient)
        rounding = torch.full_like(at.value, 1e-10 * self.search.projector.spread**2)
        return line_search.search(self, at, first, rounding, max_iter)

    def move(self, at: _Place, way: Tensor) -> _Place:
        self.trial = self.visit(polar((at.free + way).mT).mT, at.excess)
        return self.trial._replace(longest=(2 * at.longest).clamp_max(_LONGEST_TURN))

    def stay(self, at: _Place, refused: _Place) -> _Place:
        return at._replace(longest=0.25 * (refused.free - at.free).norm(dim=(1, 2)))

    def going(self, at: _Place, way: Tensor) -> Tensor:
        return (at.residual > self.tol) & ~_is_stuck(at)

    def precondition(self, at: _Place, v: Tensor) -> Tensor:
        return matmul(at.scaling, v)

    def admit(self, at: _Place, way: Tensor) -> Tensor:
        return line_search.shortened(self._across(at.free, way), at.longest)

    def _obstacles(self, at: _Place, trial: _Place) -> Tensor:
        """The points (N,) whose variance is not smooth between here and a trial close by."""
        onto, turn = self.search.projector, (trial.free - at.free).norm()
        leaps = (trial.excess - at.excess)[0].norm(dim=-1) > (_LEAP * turn + 1e-4) * onto.spread
        axes = torch.cat([self.fixed, at.free[0]])
        scores = matmul(onto.coords, axes.mT) + at.excess[0]
        return leaps | onto.near_cut_locus(matmul(scores, axes))

    def _across(self, free: Tensor, rows: Tensor) -> Tensor:
        rows = _confined(rows, self.fixed, self.span)
        return rows - matmul(matmul(rows, free.mT), free)

    def visit(self, free: Tensor, excess: Tensor | float) -> _Place:
        search = self.search
        axes = torch.cat([self.fixed.expand(len(free), -1, -1), free], 1)
        linear = matmul(search.projector.coords, axes.mT)
        gain, gradient, scores = search.projector.gain(
            axes, search.weights, search.objective, linear + excess
        )
        gradient = self._across(free, -gradient[:, len(self.fixed) :])
        # So scaled, the gradient in a vector space is a step of subspace iteration.
        own = gram(matmul(search.factor, free.mT))
        scaling = torch.linalg.inv(2 * own + 1e-5 * search.projector.spread**2 * identity(own))
        residual = matmul(scaling, gradient).norm(dim=(1, 2))
        longest = torch.full_like(gain, _LONGEST_TURN)
        return _Place(free, -gain, gradient, scaling, residual, scores - linear, longest)


def _is_stuck(at: _Place) -> Tensor:
    return at.longest < _SHORTEST_STEP * at.residual.clamp_max(_LONGEST_TURN)


def _confined(rows: Tensor, earlier: Tensor, span: Tensor | None) -> Tensor:
    """The parts of the rows that are within `span` and orthogonal to the earlier axes."""
    if span is not None:
        rows = matmul(matmul(rows, span.mT), span)
    return rows - matmul(matmul(rows, earlier.mT), earlier) if len(earlier) else rows
