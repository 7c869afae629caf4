"""Choose among candidate models, score the choice on samples that it did not use, and refit it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data import Samples
from manifoldnet.data.stream import spread_over
from manifoldnet.manifolds import Manifold
from manifoldnet.training.candidates import OWN, SIMPLE, candidate_config
from manifoldnet.training.config.settings import Config
from manifoldnet.training.datamodules.base import ManifoldData, Splits
from manifoldnet.training.errors import Errors
from manifoldnet.training.inference.calibration import Calibration
from manifoldnet.training.inference.checkpoint import HEADER, Checkpoint
from manifoldnet.training.inference.model import weight_of
from manifoldnet.training.selection.evaluation import Evaluation, doubts, evaluate, score_baselines
from manifoldnet.training.selection.fitted import Fitted
from manifoldnet.training.selection.fitting import Training
from manifoldnet.training.selection.solving import smaller_twin

Item = TypeVar("Item")
Tell = Callable[[str], object]

_FEW_SAMPLES, _VERY_FEW, _FEW_GROUPS = 300, 40, 72
_TRIAL_EFFORT, _FOLD_EFFORT = 0.2, 0.5
_LEFT_BEHIND, _LEFT_AFTER_TRIAL = 1.5, 2.0  # times the best error, beyond which one is dropped
_VALIDATED = 256


@dataclass
class Selection:
    """One run's way from its candidates to a checkpoint. `tell` is given each finding."""

    config: Config
    data: ManifoldData
    resume_file: Path | None = None
    tell: Tell = lambda _: None
    tried: dict[str, float] = field(default_factory=dict)
    device: torch.device | str = "cpu"  # where the last model was trained

    def run(self) -> Checkpoint:
        several = self.config["trainer"]["devices"] != 1 or self.config["trainer"]["num_nodes"] != 1
        if several and (self.config["refit"] or self.config["candidates"] != [OWN]):
            raise ValueError(
                f"models are chosen and refitted on one device: give --candidates [{OWN}] "
                "--refit false to train on several"
            )
        samples = self.data.all_samples() if self.config["refit"] else None
        few = samples and (len(samples) <= _FEW_SAMPLES or 0 < len(samples.groups) < _FEW_GROUPS)
        if samples and few and self.data.can_fold():
            name, evaluation, calibration = self._by_folds(samples)
        else:
            name, fitted = self._by_validation()
            fitted.calibrate()
            if not samples or fitted.header["history"]:  # a network is too dear to train twice
                return self._noted(fitted.checkpoint(), name)
            evaluation, splits = evaluate(fitted.model, self.data), self.data.splits
            # Once they have given their score, the test samples can steady the radius too.
            calibration = fitted.calibration(*filter(None, [splits.calibration, splits.test]))
        self.tell(f"Fitting the final model to the whole file of {len(samples):,} samples")
        whole = _learning_from(self.data, self.data.splits.manifold, samples)
        fitted = self._fit(name, whole, resumable=True)
        fitted.adopt(calibration)
        fitted.header["refit"] = True
        return self._noted(fitted.checkpoint(), name) | {"held_out": evaluation.to_store()}

    def _noted(self, checkpoint: Checkpoint, name: str) -> Checkpoint:
        if self.config["candidates"] != [OWN]:
            checkpoint[HEADER]["choice"] = {"chosen": name, "validation": self.tried}
        return checkpoint

    def _fit(
        self, name: str, data: ManifoldData, effort: float = 1.0, resumable: bool = False
    ) -> Fitted:
        config = candidate_config(name, self.config, effort)
        if not resumable:
            config["trainer"]["enable_progress_bar"] = False
        training = Training(config, data, self.resume_file if resumable else None)
        if resumable:
            self.data.warn_about(training.model.head)
        fitted = training.fit(effort)
        self.device = weight_of(fitted.model).device
        return fitted

    def _by_validation(self) -> tuple[str, Fitted]:
        """A quick trial of each candidate, then the best two in full if they are close."""
        names, val, found = self.config["candidates"], self.data.splits.val, {}
        for effort in (_TRIAL_EFFORT, 1.0):
            if len(names) > 1:
                found = {name: self._fit(name, self.data, effort, effort == 1) for name in names}
                errors = {name: _error(each.errors(val)) for name, each in found.items()}
                stage = "after a short trial" if effort < 1 else "after full training"
                self._record(errors, f"Error on {len(val):,} validation samples {stage}")
                names = _leaders(errors, _LEFT_AFTER_TRIAL if effort < 1 else 1)[:2]
            elif effort == 1:
                found = {names[0]: self._fit(names[0], self.data, resumable=True)}
        self._announce(names[0])
        return names[0], found[names[0]]

    def _announce(self, name: str) -> None:
        if len(self.config["candidates"]) > 1:
            self.tell(f"Chose {name}, which had the least error")

    def _by_folds(self, samples: Samples) -> tuple[str, Evaluation, Calibration]:
        """Cross-validation, in which each fold is scored by the choice that the others make."""
        manifold, samples = smaller_twin(self.data.splits.manifold, samples)
        units = torch.arange(len(samples)) if samples.units is None else samples.units
        large = len(samples) > _FEW_SAMPLES
        folds = _folds(units, 4 if large else 8 if len(samples) <= _VERY_FEW else 5, self.config)
        parts = [
            _learning_from(self.data, manifold, samples.subset(rest), samples.subset(held))
            for rest, held in folds
        ]
        found: dict[str, list[Fitted]] = {name: [] for name in self.config["candidates"]}
        errors: dict[str, list[Errors]] = {name: [] for name in found}

        def placed(each: Errors, fold: int) -> Errors:
            rows = folds[fold][1][each.rows]
            return replace(each, rows=rows, units=units[rows])

        for fold, part in enumerate(parts):
            for name, fitted in found.items():
                fitted.append(self._fit(name, part, _FOLD_EFFORT if large else 1.0))
                errors[name].append(placed(fitted[-1].errors(part.splits.test), fold))
            means = {name: _error(*errors[name]) for name in found}
            self._record(means, f"Error on {fold + 1} of {len(parts)} folds")
            so_far = {name: Errors.joined(errors[name]) for name in found}
            kept = {*_survivors(so_far, fold, large), SIMPLE}  # which is a baseline too
            found = {name: each for name, each in found.items() if name in kept}

        def best(without: int | None) -> str:
            return min(found, key=lambda name: _error(*_all_but(without, errors[name])))

        self._announce(name := best(None))
        for each in found[name]:
            each.learn_doubt()
        logs = [doubts(each.model, each.data.splits.test) for each in found[name]]

        def calibration(without: int | None) -> Calibration:
            known = Errors.joined(_all_but(without, errors[name]))
            groups = None if samples.units is None else known.units
            return Calibration.fitted(known.distances, groups, torch.cat(_all_but(without, logs)))

        rivals = [
            score_baselines(part, found[name][0].model.head, (SIMPLE,) * (SIMPLE in found))
            for part in parts
        ]
        baselines = {
            key: Errors.joined([placed(each[key], fold) for fold, each in enumerate(rivals)])
            for key in rivals[0]
        }
        if SIMPLE in found and name != SIMPLE:
            baselines[SIMPLE] = Errors.joined(errors[SIMPLE])
        evaluation = Evaluation(
            found[name][0].model,
            self.data,
            Errors.joined([errors[best(fold)][fold] for fold in range(len(parts))]),
            baselines,
            radii=torch.cat([calibration(fold).radii(logs[fold]) for fold in range(len(parts))]),
            groups=list(samples.groups),
            folds=len(parts),
        )
        return name, evaluation, calibration(None)

    def _record(self, errors: dict[str, float], title: str) -> None:
        self.tried |= errors
        if len(self.config["candidates"]) > 1:
            self.tell(f"{title}: " + ", ".join(f"{n} {error:.4g}" for n, error in errors.items()))


def _all_but(fold: int | None, by_fold: list[Item]) -> list[Item]:
    return [each for k, each in enumerate(by_fold) if k != fold]


def _error(*parts: Errors) -> float:
    return Errors.joined(parts).score()


def _leaders(errors: dict[str, float], factor: float) -> list[str]:
    """The best first, and those within `factor` of it."""
    ranked = sorted(errors, key=errors.__getitem__)
    return [name for name in ranked if errors[name] <= factor * errors[ranked[0]]]


def _survivors(errors: dict[str, Errors], fold: int, large: bool) -> list[str]:
    """Large fits are dear, so they thin out at once. On a few samples, a gap may be luck."""
    leaders = _leaders({name: each.score() for name, each in errors.items()}, _LEFT_BEHIND)
    if large:
        return leaders[: 1 if fold else 2]
    best = errors[leaders[0]]
    return [n for n, each in errors.items() if n in leaders or best.compared_with(each) != "better"]


def _folds(units: Tensor, most: int, config: Config) -> list[tuple[Tensor, Tensor]]:
    """For each fold, the samples to learn from and those to hold out."""
    distinct, index = units.unique(return_inverse=True)
    random = np.random.RandomState(config["data"]["init_args"].get("seed", 0))
    count = min(most, len(distinct))
    fold = torch.from_numpy(random.permutation(len(distinct)) % count)[index]
    return [((fold != k).nonzero()[:, 0], (fold == k).nonzero()[:, 0]) for k in range(count)]


def _learning_from(
    data: ManifoldData, manifold: Manifold, train: Samples, test: Samples | None = None
) -> ManifoldData:
    """With no samples to spare, a network is watched on some of those that it trains on."""
    numbers = train.points.shape[1:].numel()
    watched = train.subset(spread_over(len(train), max(1, min(_VALIDATED, (1 << 22) // numbers))))
    return data.with_splits(Splits(manifold, train, watched, test or watched))
