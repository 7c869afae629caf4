"""The two ways to fit: the search as published, and the regularised one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import torch
from torch import Tensor

from manifoldnet.oca import pyramid
from manifoldnet.oca.ascent import Ascent, Record
from manifoldnet.oca.criteria import require_defined
from manifoldnet.oca.discriminant import ClassRegression, Discriminant
from manifoldnet.oca.likelihood import PenalizedLikelihood
from manifoldnet.oca.sample import Items, Sample, by_class
from manifoldnet.oca.spectrum import Spectrum, centered_product
from manifoldnet.oca.starts import Start, discriminants, independent_components

_CONDITIONING = 0.1  # the ridge of the coordinates in which the likelihood is maximised
_START, _REACH = 0.7, 3  # its first scale within a class, and the factor on its steps
_JITTER = 0.4  # in deviations within a class
_RAY_HANDICAP = 1.2  # gains are fitted to all items, which flatters rays
_MOST_HELD_OUT = 2000
_SCATTER = 0.3  # how far further chains start from the first, for each unit column


class Data(NamedTuple):
    """What is searched, what is recognised among it, and what validates the result."""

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


class _Candidate(NamedTuple):
    """A basis (r, d) along the principal axes, its left-out error, and its search's records."""

    basis: Tensor
    error: float
    history: list[Record]


@dataclass(frozen=True)
class Solver:
    """The settings of `OCA`, checked. Its docstring says what they mean."""

    ascent: Ascent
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
            reduce = pays and 2 * seen < n and not self.ascent.criterion.reads_basis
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
        end = self.ascent.run("search", sample, starts, self.steps, data.validation)
        basis = spectrum.axes @ end.basis.double() if spectrum else end.basis.double()
        return Solution(basis, end.history)

    def _regularized(self, data: Data) -> Solution:
        """Validation chooses the model. Items that were held out for that join a second fit."""
        self._require_defined(data)
        models: tuple[str, ...] = ("points", "rays", "likelihood")
        if not data.validation:
            trial = self._hold_out(data)
            models = (self._best_of(models, trial, "trial: ")[1],) if trial else models[:2]
            del trial  # a copy of the data
        return self._best_of(models, data)[0]

    def _best_of(
        self, models: tuple[str, ...], data: Data, label: str = ""
    ) -> tuple[Solution, str]:
        """The solution of the best of `models`, and its name."""
        rows, labels = data.train
        assert labels is not None
        spectrum = Spectrum.of(rows, self.d)
        regression, found = ClassRegression(spectrum, labels, self.ridge), {}
        for model in models:
            if model == "likelihood":
                found[model] = self._by_likelihood(data, spectrum, label + model)
            elif model == "points" or len(regression.shares) > self.d + 1:
                fisher = regression.discriminant(regression.gains() if model == "rays" else None)
                found[model] = self._among_discriminants(data, spectrum, fisher, label + model)

        def merit(model: str) -> float:
            if not data.validation:
                return -found[model].error * (_RAY_HANDICAP if model == "rays" else 1)
            # A few validation items cannot settle it, and the likelihood is most often the best.
            benefit = (model == "likelihood") / len(data.validation.rows)
            return self._validated(found[model].basis, data, spectrum) + benefit

        best = max(found, key=merit)
        basis, _, history = found[best]
        return Solution(spectrum.axes @ basis, history, regression.ridge), best

    def _among_discriminants(
        self, data: Data, spectrum: Spectrum, fisher: Discriminant, stage: str
    ) -> _Candidate:
        rows, m = data.train.rows, fisher.rank
        start = self._whitened_start(rows, spectrum, fisher)
        if m <= self.d:  # nothing is left to search
            m, steps, starts, jitter = len(start), 0, _unit_columns(start).unsqueeze(0), 0.0
        else:
            steps, starts = self.steps, self._chains(start[:m])
            jitter = _JITTER * float(fisher.deviations[: self.d].square().mean().sqrt())
        whitening = fisher.whitening[:, :m]
        data = _in_coordinates(data._replace(validation=None), spectrum, whitening)
        sample = Sample(data.train, data.queries, fisher.shifts.to(rows.dtype))
        end = self.ascent.run(stage, sample, starts.to(rows.dtype), steps, jitter=jitter)
        return _Candidate(whitening @ end.basis.double(), 1 - end.record["accuracy"], end.history)

    def _by_likelihood(self, data: Data, spectrum: Spectrum, stage: str) -> _Candidate:
        """Search all directions, and the scale of each, for the best penalised likelihood."""
        rows, labels = data.train
        assert labels is not None
        regression = ClassRegression(spectrum, labels, _CONDITIONING)
        fisher = regression.discriminant()
        starts = self._chains(self._whitened_start(rows, spectrum, fisher)) * (_START / _REACH)
        whitening, means = _REACH * fisher.whitening, regression.moments / regression.shares
        within = (spectrum.variances - (regression.moments * means).sum(0)).clamp_min(0)
        likelihood = PenalizedLikelihood(
            len((data.queries or data.train).rows),
            (means @ whitening).to(rows.dtype),
            (spectrum.axes @ whitening * math.sqrt(regression.unit)).to(rows.dtype),
            (within / regression.unit).to(rows.dtype),
            self.ascent.generator,
        )
        train, queries, validation = _in_coordinates(data, spectrum, whitening)
        sample, starts = Sample(train, queries), starts.to(rows.dtype)
        end = self.ascent.run(stage, sample, starts, self.steps, validation, surrogate=likelihood)
        # The decay shrinks a useless component towards nothing, but the basis must keep its rank.
        left, scales, right = torch.linalg.svd(end.basis.double(), full_matrices=False)
        basis = left * scales.clamp_min(1e-3 * scales[0]) @ right
        return _Candidate(whitening @ basis, 1 - end.record["accuracy"], end.history)

    def _validated(self, basis: Tensor, data: Data, spectrum: Spectrum) -> float:
        """The criterion on the validation items, for a basis along the principal axes."""
        train, _, validation = _in_coordinates(data, spectrum, basis)
        axes = torch.eye(self.d).to(train.rows)
        return float(self.ascent.criterion(Sample(train, validation).project(axes)))

    def _whitened_start(self, rows: Tensor, spectrum: Spectrum, fisher: Discriminant) -> Tensor:
        init = "fda" if _is(self.init, "auto") else self.init
        return fisher.inverse @ (spectrum.axes.T @ self._start(init, rows, spectrum, fisher))

    def _hold_out(self, data: Data) -> Data | None:
        """A share of each class, of which two items stay. None if that leaves nothing to hold."""
        labels = data.train.labels
        assert labels is not None
        order, ranks = by_class(labels, self.ascent.generator)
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
            seed = self.ascent.generator.initial_seed()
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
        return like.new_empty(shape).normal_(generator=self.ascent.generator)

    def _require_defined(self, data: Data) -> None:
        rows, ascent = data.train.rows, self.ascent
        batch = next(Sample(data.train, data.queries).batches(256, ascent.generator))
        basis = torch.linalg.qr(self._noise(rows.shape[1], self.d, like=rows))[0]
        require_defined(ascent.criterion, ascent.space, batch.project(basis))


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
