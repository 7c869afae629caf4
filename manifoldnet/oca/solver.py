"""The two ways to fit: the search as published, and the regularised one."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import torch
from torch import Tensor

from manifoldnet.oca import pyramid
from manifoldnet.oca.climb import Climber, Record
from manifoldnet.oca.criteria import require_defined
from manifoldnet.oca.discriminant import ClassRegression, Discriminant
from manifoldnet.oca.sample import Items, Sample, by_class
from manifoldnet.oca.spectrum import Spectrum, centered_product
from manifoldnet.oca.starts import Start, discriminants, independent_components

_JITTER = 0.4  # in deviations within a class
_HANDICAPS = {"points": 1, "rays": 1.2}  # gains are fitted to all items, which flatters rays
_MOST_HELD_OUT = 2000
_SCATTER = 0.3  # how far further chains start from the first, for each unit column


class Data(NamedTuple):
    """What is searched, what is recognised among it, and what decides when to stop."""

    train: Items
    queries: Items | None = None
    validation: Items | None = None

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Data":
        """With `function` applied to the rows of each part."""
        train, *others = (part and Items(function(part.rows), part.labels) for part in self)
        return Data(cast(Items, train), *others)


class Solution(NamedTuple):
    """A basis (n, d) in float64, the records of its search, and its ridge if it has one."""

    basis: Tensor
    history: list[Record]
    ridge: float | None = None


class _Plan(NamedTuple):
    """The model of a class (None: try both), the start to refine from, and the step to stop at."""

    model: str | None = None
    chain: int = 0
    step: int = 0


class _Candidate(NamedTuple):
    """A basis in the coordinates of `fisher`, with its left-out error."""

    error: float
    fisher: Discriminant
    basis: Tensor
    history: list[Record]


@dataclass(frozen=True)
class Solver:
    """The settings of `OCA`, checked. Its docstring says what they mean."""

    climber: Climber
    d: int
    init: Start | Tensor
    chains: int
    steps: int
    regularize: bool
    ridge: float | None
    validation_fraction: float
    reduce: bool | None

    def solve(self, data: Data, shape: pyramid.Shape = (), levels: int = 0) -> Solution:
        """With `levels`, start from the solution for images of half the size."""
        if not levels:
            return self._regularized(data) if self.regularize else self._published(data)
        init = pyramid.shrink(self.init.T, shape).T if isinstance(self.init, Tensor) else self.init
        small = data.mapped(lambda rows: pyramid.shrink(rows, shape))
        coarse = replace(self, init=init).solve(small, pyramid.halved(shape), levels - 1)
        start, steps = pyramid.lift(coarse.basis, shape), math.ceil(self.steps / 4)
        fine = replace(self, init=start, steps=steps).solve(data)
        return fine._replace(history=coarse.history + fine.history)

    def _published(self, data: Data) -> Solution:
        rows, labels = data.train
        count, n = rows.shape
        self._require_defined(data)
        init = ("pca" if labels is None else "fda") if _is(self.init, "auto") else self.init
        spectral = _is(init, "pca", "ica", "fda")
        reduce = self.reduce
        if reduce is None:  # the axes cost about as much as `count` steps of one column each
            pays = spectral or self.steps * self.chains * max(10, self.d) > 2 * count
            seen = count + (len(data.queries.rows) if data.queries else 0)
            reduce = pays and 2 * seen < n and not self.climber.criterion.reads_basis
        spectrum = Spectrum.of(rows, self.d) if spectral or reduce else None
        fisher = None
        if spectrum and labels is not None and _is(init, "fda"):
            fisher = ClassRegression(spectrum, labels, self.ridge).discriminant()
        start = self._start(init, rows, spectrum, fisher)

        if spectrum and reduce:
            # Data cannot tell apart directions outside their span, so d of them are enough.
            outside = [start, self._noise(n, self.d, like=start)]
            if data.queries:
                outside.append((data.queries.rows - spectrum.mean).T)
            spectrum = spectrum.including(torch.cat(outside, 1))
            data, start = _in_coordinates(data, spectrum), spectrum.axes.T @ start
        else:
            mean = rows.mean(0)
            data, spectrum = data.mapped(lambda each: each - mean), None
        starts = self._chains(start).to(rows.dtype)
        sample = Sample(data.train, data.queries)
        summit = self.climber.climb("search", sample, starts, self.steps, data.validation)
        basis = spectrum.axes @ summit.basis.double() if spectrum else summit.basis.double()
        return Solution(basis, summit.history)

    def _regularized(self, data: Data) -> Solution:
        """Validation makes the plan. Items that were held out for that then join a second fit."""
        self._require_defined(data)
        if data.validation:
            return self._two_stages(data)[0]
        trial = self._hold_out(data)
        plan = self._two_stages(trial, label="trial: ")[1] if trial else _Plan()
        del trial  # a copy of the data
        return self._two_stages(data, plan)[0]

    def _two_stages(
        self, data: Data, plan: _Plan | None = None, label: str = ""
    ) -> tuple[Solution, _Plan]:
        """Search among the discriminants, then refine among all directions."""
        rows, labels = data.train
        assert labels is not None
        spectrum = Spectrum.of(rows, self.d)
        regression, found = ClassRegression(spectrum, labels, self.ridge), {}
        models = ["points", "rays"] if len(regression.shares) > self.d + 1 else ["points"]
        for model in [plan.model] if plan and plan.model else models:
            fisher = regression.discriminant(regression.gains() if model == "rays" else None)
            found[model] = self._among_discriminants(data, spectrum, fisher, label + model)
        model = min(found, key=lambda name: found[name].error * _HANDICAPS[name])
        _, fisher, start, history = found[model]

        data = _in_coordinates(data, spectrum, fisher.whitening)
        sample = Sample(data.train, data.queries, fisher.shifts.to(rows.dtype))
        # Classes made of several clusters can hide from the discriminants, but not from PCA.
        others = [fisher.inverse[:, : self.d]] if _is(self.init, "auto") else []
        starts = torch.stack([_unit_columns(each) for each in (start, *others)]).to(rows.dtype)
        climb = functools.partial(self.climber.climb, f"{label}refinement", sample)
        if plan:
            summit = climb(starts[plan.chain, None], self.steps, stop=plan.step)
        else:
            summit = climb(starts, self.steps, data.validation, cautious=True)
            plan = _Plan(model, summit.chain, summit.step)
        basis = spectrum.axes @ (fisher.whitening @ summit.basis.double())
        return Solution(basis, history + summit.history, regression.ridge), plan

    def _among_discriminants(
        self, data: Data, spectrum: Spectrum, fisher: Discriminant, stage: str
    ) -> _Candidate:
        rows, m = data.train.rows, fisher.rank
        init = "fda" if _is(self.init, "auto") else self.init
        start = fisher.inverse @ (spectrum.axes.T @ self._start(init, rows, spectrum, fisher))
        if m <= self.d:
            return _Candidate(0, fisher, start, [])
        data = _in_coordinates(data._replace(validation=None), spectrum, fisher.whitening[:, :m])
        sample = Sample(data.train, data.queries, fisher.shifts.to(rows.dtype))
        starts = self._chains(start[:m]).to(rows.dtype)
        jitter = _JITTER * float(fisher.deviations[: self.d].square().mean().sqrt())
        summit = self.climber.climb(stage, sample, starts, self.steps, jitter=jitter)
        record = next(each for each in summit.history if each["iteration"] == summit.step)
        end = torch.nn.functional.pad(summit.basis, (0, 0, 0, len(start) - m)).double()
        return _Candidate(1 - record["accuracy"], fisher, end, summit.history)

    def _hold_out(self, data: Data) -> Data | None:
        """A share of each class, of which two items stay. None if that leaves nothing to hold."""
        labels = data.train.labels
        assert labels is not None
        order, ranks = by_class(labels, self.climber.generator)
        sizes = labels.bincount()[labels[order]]
        share = min(self.validation_fraction, _MOST_HELD_OUT / len(labels))
        held = ranks < torch.minimum((share * sizes).ceil(), sizes - 2)
        if not held.any():
            return None
        return Data(data.train.take(order[~held]), data.queries, data.train.take(order[held]))

    def _start(
        self,
        init: Start | Tensor,
        rows: Tensor,
        spectrum: Spectrum | None,
        fisher: Discriminant | None,
    ) -> Tensor:
        """The basis (n, d) that `init` names, in float64."""
        like = rows.new_empty((), dtype=torch.float64)
        if isinstance(init, Tensor):
            return init.to(like)
        if init == "axes":
            return torch.eye(rows.shape[1], self.d).to(like)
        if init == "random":
            return self._noise(rows.shape[1], self.d, like=like)
        assert spectrum is not None
        if init == "pca":
            return spectrum.axes[:, : self.d]
        if init == "ica":
            seed = self.climber.generator.initial_seed()
            return independent_components(spectrum, self.d, seed)
        assert fisher is not None
        return discriminants(spectrum, fisher, self.d)

    def _chains(self, start: Tensor) -> Tensor:
        """`start`, then copies of it that are moved at random."""
        start = _unit_columns(start)
        noise = self._noise(self.chains - 1, *start.shape, like=start) / math.sqrt(len(start))
        others = noise if _is(self.init, "random") else start + _SCATTER * noise * start.norm(dim=0)
        return torch.cat([start.unsqueeze(0), others])

    def _noise(self, *shape: int, like: Tensor) -> Tensor:
        return like.new_empty(shape).normal_(generator=self.climber.generator)

    def _require_defined(self, data: Data) -> None:
        rows, climber = data.train.rows, self.climber
        batch = next(Sample(data.train, data.queries).batches(256, climber.generator))
        basis = torch.linalg.qr(self._noise(rows.shape[1], self.d, like=rows))[0]
        require_defined(climber.criterion, climber.space, batch.project(basis))


def _is(init: Start | Tensor, *names: Start) -> bool:
    return isinstance(init, str) and init in names


def _unit_columns(basis: Tensor) -> Tensor:
    """Scaled as a whole, so that steps mean the same in the Euclidean space as in the others."""
    return basis / basis.square().sum(0).mean().sqrt().clamp_min(1e-300)


def _in_coordinates(data: Data, spectrum: Spectrum, matrix: Tensor | None = None) -> Data:
    """The scores of every part along the axes, times `matrix`."""
    dtype = data.train.rows.dtype

    def convert(rows: Tensor) -> Tensor:
        scores = spectrum.scores
        if rows is not data.train.rows:
            scores = centered_product(rows, spectrum.mean, spectrum.axes, scores.dtype)
        return scores.to(dtype) if matrix is None else centered_product(scores, 0, matrix, dtype)

    return data.mapped(convert)
