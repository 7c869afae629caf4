"""Cross-validate candidates, so that each fold is scored by the choice that the others make."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data import Samples
from manifoldnet.data.stream import spread_over
from manifoldnet.manifolds import Manifold
from manifoldnet.training.candidates import SIMPLE
from manifoldnet.training.datamodules.base import ManifoldData, Splits
from manifoldnet.training.errors import Errors
from manifoldnet.training.inference.calibration import Calibration
from manifoldnet.training.selection.evaluation import Evaluation, doubts, score_baselines
from manifoldnet.training.selection.examples import as_measured, examples_of
from manifoldnet.training.selection.fitted import Fitted
from manifoldnet.training.selection.solving import smaller_twin
from manifoldnet.training.selection.temperatures import (
    best_temperatures,
    class_outputs,
    set_temperatures,
)

Item = TypeVar("Item")

_VALIDATED = 256


class Folds:
    """`samples` dealt by their units to at most `count` folds, and the models fitted to each."""

    def __init__(self, data: ManifoldData, samples: Samples, count: int, seed: int) -> None:
        manifold, samples, self._full_size = smaller_twin(data.splits.manifold, samples)
        self.data, self.samples = data, samples
        self.units = samples.unit_index
        distinct, index = self.units.unique(return_inverse=True)
        count = min(count, len(distinct))
        order = np.random.RandomState(seed).permutation(len(distinct))
        fold = torch.from_numpy(order % count)[index]
        self.held = [(fold == k).nonzero()[:, 0] for k in range(count)]
        self.parts = [
            learning_from(
                data, manifold, samples.subset((fold != k).nonzero()[:, 0]), samples.subset(held)
            )
            for k, held in enumerate(self.held)
        ]
        self.fitted: dict[str, list[Fitted]] = {}
        self._errors: dict[str, list[Errors]] = {}

    def __len__(self) -> int:
        return len(self.parts)

    def advance(self, name: str, fit: Callable[[ManifoldData], Fitted]) -> None:
        """Fit that candidate to its next fold, and score it there."""
        fitted, errors = self.fitted.setdefault(name, []), self._errors.setdefault(name, [])
        part = self.parts[fold := len(fitted)]
        fitted.append(fit(part))
        errors.append(self._placed(fitted[-1].errors(part.splits.test), fold))

    def keep(self, names: list[str]) -> None:
        """Forget the other candidates."""
        self.fitted = {name: each for name, each in self.fitted.items() if name in names}

    def errors(self, without: int | None = None) -> dict[str, Errors]:
        """Those of each candidate that is left, on all its folds but one."""
        return {name: Errors.joined(_all_but(without, self._errors[name])) for name in self.fitted}

    def outcome(
        self, choose: Callable[[dict[str, Errors]], str], learn_doubt: bool
    ) -> tuple[Evaluation, Calibration, dict[str, float]]:
        """The score of the model that `choose` names, its radii and any class temperatures."""
        temperatures = {name: self._calibrate_classes(name) for name in self.fitted}
        name, folds = choose(self.errors()), range(len(self))
        fitted = self.fitted[name]
        for each in fitted if learn_doubt else ():
            each.learn_doubt()
        logs = [doubts(each.model, each.data.splits.test) for each in fitted]

        def calibration(without: int | None) -> Calibration:
            known = self.errors(without)[name]
            groups = None if self.samples.units is None else known.units
            return Calibration.fitted(known.by_target, groups, torch.cat(_all_but(without, logs)))

        chosen = [choose(self.errors(fold)) for fold in folds]
        errors = Errors.joined([self._errors[chosen[fold]][fold] for fold in folds])

        def predict(places: Tensor) -> Tensor:
            rows, points = errors.rows[places], []
            for fold in folds:
                if len(own := rows[torch.isin(rows, self.held[fold])]):
                    model, (x, y) = self.fitted[chosen[fold]][fold].model, self.samples[own]
                    points.append(as_measured(model.gauge, model.unchecked(x), y))
            return self._full_size(torch.cat(points))

        evaluation = Evaluation(
            fitted[0].model,
            self.data,
            errors,
            self._baselines(name),
            radii=torch.cat([calibration(fold).radii(logs[fold]) for fold in folds]),
            groups=list(self.samples.groups),
            folds=len(self),
            examples=examples_of(errors, self.data.splits.manifold, predict),
        )
        return evaluation, calibration(None), temperatures[name]

    def _calibrate_classes(self, name: str) -> dict[str, float]:
        """Give each fold's model the temperatures from the other folds; return those from all."""
        fitted = self.fitted[name]
        if not fitted[0].needs_temperatures:
            return {}
        outputs = [class_outputs(each.model, each.data.splits.test) for each in fitted]
        for fold, each in enumerate(fitted):
            set_temperatures(each.model, best_temperatures(_all_but(fold, outputs)))
            self._errors[name][fold] = self._placed(each.errors(each.data.splits.test), fold)
        return best_temperatures(outputs)

    def _baselines(self, name: str) -> dict[str, Errors]:
        model, known = self.fitted[name][0].model, [SIMPLE] * (SIMPLE in self.fitted)
        rivals = [score_baselines(part, model, known) for part in self.parts]
        found = {
            key: Errors.joined([self._placed(each[key], fold) for fold, each in enumerate(rivals)])
            for key in rivals[0]
        }
        return found | {key: self.errors()[key] for key in known if key != name}

    def _placed(self, errors: Errors, fold: int) -> Errors:
        rows = self.held[fold][errors.rows]
        return replace(errors, rows=rows, units=self.units[rows])


def learning_from(
    data: ManifoldData, manifold: Manifold, train: Samples, test: Samples | None = None
) -> ManifoldData:
    """With no samples to spare, a network is watched on some of those that it trains on."""
    numbers = train.points.shape[1:].numel()
    watched = train.subset(spread_over(len(train), max(1, min(_VALIDATED, (1 << 22) // numbers))))
    return data.with_splits(Splits(manifold, train, watched, test or watched))


def _all_but(fold: int | None, by_fold: list[Item]) -> list[Item]:
    return [each for k, each in enumerate(by_fold) if k != fold]
