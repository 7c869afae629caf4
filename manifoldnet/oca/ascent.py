"""One run of a search, with its history and its best point."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from manifoldnet.manifolds.bases import Space, as_basis, as_point, basis_manifold
from manifoldnet.oca.criteria import Criterion, accuracy
from manifoldnet.oca.sample import Items, Sample
from manifoldnet.oca.searches import Objective, Search

Record = dict[str, Any]
Figures = dict[str, list[float]]  # one value for each chain
Objectives = Callable[[Iterator[Sample]], Iterator[Objective]]  # one objective for each batch

_CHECK_EVERY = 5


class Maximum(NamedTuple):
    """The best basis of a run, the record of its step, and all the records of its chain."""

    basis: Tensor
    record: Record
    history: list[Record]


@dataclass
class Ascent:
    """What all the runs of one fit share. `progress` is a tqdm bar, and `steps` counts them all."""

    criterion: Criterion
    space: Space
    search: Search
    batch_size: int
    generator: torch.Generator
    progress: Any
    steps: int = 0

    def run(
        self,
        stage: str,
        sample: Sample,
        starts: Tensor,
        steps: int,
        validation: Items | None = None,
        *,
        jitter: float = 0.0,
        surrogate: Objectives | None = None,
    ) -> Maximum:
        """Search from `starts` (chains, n, d), for the best point by `validation` if there is one.

        Queries get Gaussian noise of standard deviation `jitter`. A `surrogate` is maximised in
        place of the criterion, over all matrices, and only its last points are candidates.
        """
        manifold = basis_manifold("euclidean" if surrogate else self.space, *starts.shape[1:])
        start = as_point(manifold, starts)
        batches = sample.batches(self.batch_size, self.generator)
        watched, basis_of = next(batches), functools.partial(as_basis, manifold)
        if surrogate:
            objectives = surrogate(batches)
        else:
            objectives = self._objectives(basis_of, starts.shape[-1], batches, jitter)
        path = self.search.run(manifold, objectives, start, steps, self.generator)
        self.progress.set_description(stage, refresh=False)
        self.progress.reset(steps)

        checks: dict[int, Figures] = {}
        judge, peak = "val_criterion" if validation else "criterion", -torch.inf
        for step, points in enumerate(itertools.chain([start], path)):
            self.steps += step > 0
            self.progress.update(step > 0)
            if step % _CHECK_EVERY and step < steps:
                continue
            bases = basis_of(points)
            checks[step] = figures = self._measure(bases, watched, sample, validation)
            self.progress.set_postfix({k: max(v) for k, v in figures.items()}, refresh=False)
            if (value := max(figures[judge])) > peak and (step == steps or not surrogate):
                chain = figures[judge].index(value)
                peak, best, best_step = value, bases[chain], step
        records = {
            step: {"stage": stage, "iteration": step} | {k: v[chain] for k, v in figures.items()}
            for step, figures in checks.items()
        }
        return Maximum(best, records[best_step], list(records.values()))

    @torch.no_grad()
    def _measure(
        self, bases: Tensor, watched: Sample, whole: Sample, validation: Items | None
    ) -> Figures:
        """The criterion and accuracy of `bases` (chains, n, d), on `watched` and `validation`."""
        projections = {"": watched.project(bases)}
        if validation:
            projections["val_"] = replace(whole, queries=validation).project(bases)
        figures = {}
        for prefix, projection in projections.items():
            figures[f"{prefix}criterion"] = values = self.criterion(projection)
            if not (values.isfinite().all() and bases.isfinite().all()):
                raise ValueError(
                    f"the criterion {self.criterion} or its gradient is not finite: check it for "
                    "divisions by zero, and the data for extreme values"
                )
            if projection.labels is not None:
                figures[f"{prefix}accuracy"] = accuracy(projection)
        return {name: values.tolist() for name, values in figures.items()}

    def _objectives(
        self, basis_of: Callable[[Tensor], Tensor], d: int, batches: Iterator[Sample], jitter: float
    ) -> Iterator[Objective]:
        """One object for as long as nothing is drawn anew, so that a search may reuse values."""

        def value(batch: Sample, noise: Tensor | None, points: Tensor) -> Tensor:
            projection = batch.project(basis_of(points))
            if noise is not None and projection.queries is not None:
                projection = projection._replace(queries=projection.queries + noise)
            return self.criterion(projection)

        previous = None
        for batch in batches:
            if jitter:
                rows = (batch.queries or batch.train).rows
                noise = rows.new_empty(len(rows), d).normal_(0, jitter, generator=self.generator)
                objective = functools.partial(value, batch, noise)
            elif batch is not previous:
                objective = functools.partial(value, batch, None)
            previous = batch
            yield objective
