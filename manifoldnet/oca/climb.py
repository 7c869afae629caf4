"""One run of a search, watched: its history, and its best point."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.bases import Space, as_basis, as_point, basis_manifold
from manifoldnet.oca.criteria import Criterion, accuracy
from manifoldnet.oca.sample import Items, Sample
from manifoldnet.oca.searches import Objective, Search

Record = dict[str, Any]
Figures = dict[str, list[float]]  # one value for each chain

_CHECK_EVERY = 5
_MARGIN = 0.2  # over √(validation items): about the standard error of a difference in R
_PATIENCE = 0.3  # the share of the steps that may pass with no gain in validation


class Summit(NamedTuple):
    """The best basis of a run, the chain and the step that found it, and that chain's records."""

    basis: Tensor
    chain: int
    step: int
    history: list[Record]


class _Log:
    """The figures of every chain at each check, and the best basis by those named `prefix`."""

    def __init__(self, prefix: str, margin: float | None) -> None:
        self.prefix, self.margin = prefix, margin
        self.checks: dict[int, Figures] = {}
        self.latest_gain = 0

    def add(self, step: int, bases: Tensor, figures: Figures, final: bool) -> None:
        self.checks[step] = figures
        values = figures[f"{self.prefix}criterion"]
        if step == 0:
            self.best, self.peaks = (bases[0], 0, 0), list(values)
            self.bar = values[0] + (self.margin or 0)
        for chain, value in enumerate(values):
            if value > self.peaks[chain]:
                self.peaks[chain], self.latest_gain = value, step
            if final or (value > self.bar and self._recognizes_more(figures, chain)):
                self.best, self.bar = (bases[chain], chain, step), value

    def _recognizes_more(self, figures: Figures, chain: int) -> bool:
        name = f"{self.prefix}accuracy"
        return self.margin is None or figures[name][chain] >= self.checks[0][name][0]

    def summit(self, stage: str) -> Summit:
        basis, chain, step = self.best
        history = [
            {"stage": stage, "iteration": at}
            | {name: each[chain] for name, each in figures.items()}
            for at, figures in self.checks.items()
        ]
        return Summit(basis, chain, step, history)


@dataclass
class Climber:
    """What all the runs of one fit share. `progress` is a tqdm bar, and `steps` counts them all."""

    criterion: Criterion
    space: Space
    search: Search
    batch_size: int
    generator: torch.Generator
    progress: Any
    steps: int = 0

    def climb(
        self,
        stage: str,
        sample: Sample,
        starts: Tensor,
        steps: int,
        validation: Items | None = None,
        *,
        jitter: float = 0.0,
        cautious: bool = False,
        stop: int | None = None,
    ) -> Summit:
        """Search from `starts` (chains, n, d), for the best point by `validation` if there is one.

        Queries get Gaussian noise of deviation `jitter`. A `cautious` run keeps the first start
        unless a point clearly validates better, and ends once none gains. With `stop`, the result
        is the point of that step.
        """
        manifold = basis_manifold(self.space, *starts.shape[1:])
        start = as_point(manifold, starts)
        batches = sample.batches(self.batch_size, self.generator)
        watched, last = next(batches), steps if stop is None else stop
        objectives = self._objectives(manifold, batches, jitter)
        path = self.search.run(manifold, objectives, start, steps, self.generator)
        self.progress.set_description(stage, refresh=False)
        self.progress.reset(last)

        margin = _MARGIN / math.sqrt(len(validation.rows)) if validation and cautious else None
        log = _Log("val_" if validation else "", margin)
        for step, points in enumerate(itertools.chain([start], itertools.islice(path, last))):
            self.steps += step > 0
            self.progress.update(step > 0)
            if step % _CHECK_EVERY and step < last:
                continue
            bases = as_basis(manifold, points)
            figures = self._measure(bases, watched, sample, validation)
            log.add(step, bases, figures, final=step == stop)
            self.progress.set_postfix({k: max(v) for k, v in figures.items()}, refresh=False)
            if cautious and step - log.latest_gain > max(2 * _CHECK_EVERY, _PATIENCE * steps):
                break
        return log.summit(stage)

    def _objectives(
        self, manifold: Manifold, batches: Iterator[Sample], jitter: float
    ) -> Iterator[Objective]:
        """One object for as long as nothing is drawn anew, so that a search may reuse values."""

        def value(batch: Sample, noise: Tensor | None, points: Tensor) -> Tensor:
            projection = batch.project(as_basis(manifold, points))
            if noise is not None and projection.queries is not None:
                projection = projection._replace(queries=projection.queries + noise)
            return self.criterion(projection)

        previous, d = None, as_basis(manifold, torch.empty(manifold.shape, device="meta")).shape[1]
        for batch in batches:
            if jitter:
                rows = (batch.queries or batch.train).rows
                noise = rows.new_empty(len(rows), d).normal_(0, jitter, generator=self.generator)
                objective = functools.partial(value, batch, noise)
            elif batch is not previous:
                objective = functools.partial(value, batch, None)
            previous = batch
            yield objective

    @torch.no_grad()
    def _measure(
        self, basis: Tensor, watched: Sample, whole: Sample, validation: Items | None
    ) -> Figures:
        projections = {"": watched.project(basis)}
        if validation:
            projections["val_"] = replace(whole, queries=validation).project(basis)
        figures = {}
        for prefix, projection in projections.items():
            figures[f"{prefix}criterion"] = values = self.criterion(projection)
            if not (values.isfinite().all() and basis.isfinite().all()):
                raise ValueError(
                    f"the criterion {self.criterion} or its gradient is not finite: check it for "
                    "divisions by zero, and the data for extreme values"
                )
            if projection.labels is not None:
                figures[f"{prefix}accuracy"] = accuracy(projection)
        return {name: values.tolist() for name, values in figures.items()}
