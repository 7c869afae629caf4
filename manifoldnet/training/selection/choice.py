"""Choose among candidate models, score the choice on samples that it did not use, and refit it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from manifoldnet.data import Samples
from manifoldnet.training.candidates import OWN, SIMPLE, candidate_config
from manifoldnet.training.config.settings import Config
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.errors import Errors, standard_error
from manifoldnet.training.inference.calibration import Calibration, Calibrations
from manifoldnet.training.inference.checkpoint import HEADER, Checkpoint
from manifoldnet.training.inference.model import weight_of
from manifoldnet.training.selection.evaluation import Evaluation, evaluate
from manifoldnet.training.selection.fitted import Fitted
from manifoldnet.training.selection.fitting import Training
from manifoldnet.training.selection.folds import Folds, learning_from
from manifoldnet.training.selection.temperatures import temperatures_of

Tell = Callable[[str], object]

_FEW_SAMPLES, _VERY_FEW, _FEW_GROUPS = 300, 40, 72
_TRIAL_EFFORT, _FOLD_EFFORT = 0.2, 0.5
_LEFT_BEHIND, _LEFT_AFTER_TRIAL = 1.5, 2.0  # times the best error, beyond which one is dropped
_CLEARLY = 3.0  # standard errors
_AUGMENTED = "augmented_"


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
        samples, always = self._samples_to_refit(), self.config["refit"] == "always"
        if samples and (count := self._count_folds(samples)):
            return self._by_folds(samples, count)
        name, fitted = self._by_validation(is_final=not always)
        fitted.calibrate(self.config.get("learn_doubt", True))
        if not samples or (fitted.header["history"] and not always):  # a network is expensive
            return self._noted(fitted.checkpoint(), name)
        splits, temperatures = self.data.splits, temperatures_of(fitted.model)
        if self.data.test_is_given:
            return self._refitted(name, samples, None, fitted.model.calibration, temperatures)
        # Once they have given their score, the test samples can steady the radius too.
        calibration = fitted.calibration(*filter(None, [splits.calibration, splits.test]))
        evaluation = evaluate(fitted.model, self.data)
        return self._refitted(name, samples, evaluation, calibration, temperatures)

    def _samples_to_refit(self) -> Samples | None:
        """All that the final model may learn from, unless it is to see the training split alone."""
        config, trainer = self.config, self.config["trainer"]
        refit, folds = config["refit"], config.get("cross_validate")
        several = trainer["devices"] != 1 or trainer["num_nodes"] != 1
        if several and (refit or folds or config["candidates"] != [OWN]):
            raise ValueError(
                "models are chosen, cross-validated and refitted on one device: give "
                f"--candidates [{OWN}] --refit false to train on several"
            )
        samples = self.data.all_samples() if refit or folds else None
        if samples is None and (folds or refit == "always"):
            raise ValueError(
                "this data keeps its own training and validation splits, so it cannot be "
                "cross-validated or refitted: leave out --cross_validate and --refit, or the split"
            )
        return samples

    def _count_folds(self, samples: Samples) -> int:
        """0 stands for one split into training and validation samples."""
        asked = self.config.get("cross_validate")
        foldable = self.data.can_fold() and not self.data.start
        if asked is None:
            few = len(samples) <= _FEW_SAMPLES or 0 < len(samples.groups) < _FEW_GROUPS
            usual = 4 if len(samples) > _FEW_SAMPLES else 8 if len(samples) <= _VERY_FEW else 5
            return usual if few and foldable else 0
        units = len(samples.unit_index.unique())
        if asked and not foldable:
            raise ValueError(
                "these samples cannot be cross-validated, as their rows are a recording or an "
                "earlier run has learnt from some: leave out --cross_validate, and sweep over "
                "data.fold"
            )
        if asked and not 2 <= asked <= units:
            raise ValueError(
                f"--cross_validate is {asked}, but there are {units:,} independent samples or "
                f"groups: give 2 to {units:,} folds"
            )
        return asked

    def _refitted(
        self,
        name: str,
        samples: Samples,
        evaluation: Evaluation | None,
        calibration: Calibration | Calibrations | None,
        temperatures: dict[str, float],
    ) -> Checkpoint:
        """The candidate fitted to all `samples`. Test samples that the user gave score it anew."""
        test = self.data.splits.test if self.data.test_is_given else None
        kind = "training samples" if test else "samples"
        self.tell(f"Fitting the final model to all {len(samples):,} {kind}")
        whole = learning_from(self.data, self.data.splits.manifold, samples, test)
        fitted = self._fit(name, whole, trial=False)
        assert calibration is not None
        fitted.adopt(calibration, temperatures)
        fitted.header["refit"] = True
        if test or evaluation is None:
            evaluation = evaluate(fitted.model, whole)
        return self._noted(fitted.checkpoint(), name) | {"held_out": evaluation.to_store()}

    def _noted(self, checkpoint: Checkpoint, name: str) -> Checkpoint:
        if self.config["candidates"] != [OWN]:
            checkpoint[HEADER]["choice"] = {"chosen": name, "validation": self.tried}
        return checkpoint

    def _fit(
        self, name: str, data: ManifoldData, effort: float = 1.0, trial: bool = True
    ) -> Fitted:
        config = candidate_config(name, self.config, effort)
        training = Training(config, data, self.resume_file, trial)
        if not trial:
            self.data.warn_about(training.model.head)
        fitted = training.fit(effort)
        if not trial and fitted.header["history"]:  # another network would take up its state
            self.resume_file = None
        self.device = weight_of(fitted.model).device
        return fitted

    def _by_validation(self, is_final: bool) -> tuple[str, Fitted]:
        """A quick trial of each candidate, then the best two in full if they are close."""
        names = self.config["candidates"]
        if len(names) > 1:
            self.tell(f"Trying {', '.join(names)}")
            trials = {name: self._fit(name, self.data, _TRIAL_EFFORT) for name in names}
            names = _leaders(self._validated(trials, "a short trial"), _LEFT_AFTER_TRIAL)[:2]
        found = {name: self._fit(name, self.data, trial=not is_final) for name in names}
        name = _best(self._validated(found, "full training")) if names[1:] else names[0]
        self._announce(name)
        return name, found[name]

    def _validated(self, found: dict[str, Fitted], stage: str) -> dict[str, Errors]:
        val = self.data.splits.val
        errors = {name: each.errors(val) for name, each in found.items()}
        self._record(errors, f"{len(val):,} validation samples, after {stage}")
        return errors

    def _by_folds(self, samples: Samples, count: int) -> Checkpoint:
        folds = Folds(self.data, samples, count, self.config["data"]["init_args"].get("seed", 0))
        names, large = self.config["candidates"], len(samples) > _FEW_SAMPLES
        effort = _FOLD_EFFORT if large and not self.config.get("cross_validate") else 1.0
        models = "the model" if names == [OWN] else ", ".join(names)
        self.tell(f"Cross-validating {models} in {len(folds)} folds")
        for fold in range(len(folds)):
            for name in names:
                folds.advance(name, partial(self._fit, name, effort=effort))
            self._record(folds.errors(), f"after {fold + 1} of {len(folds)} folds")
            kept = {*_survivors(folds.errors(), fold, large), SIMPLE}  # it is a baseline too
            folds.keep(names := [name for name in names if name in kept])
        self._announce(name := _best(folds.errors()))
        outcome = folds.outcome(_best, self.config.get("learn_doubt", True))
        del folds  # its models may be large
        return self._refitted(name, samples, *outcome)

    def _announce(self, name: str) -> None:
        if len(self.config["candidates"]) > 1:
            why = "had the lowest validation error"
            if self.tried[name] > self.tried.get(name.removeprefix(_AUGMENTED), math.inf):
                why = "is more robust to shifts and was not significantly worse"
            self.tell(f"Chose {name}, which {why}")

    def _record(self, errors: dict[str, Errors], title: str) -> None:
        scores = {name: each.score() for name, each in errors.items()}
        if len(self.config["candidates"]) > 1 or self.config.get("cross_validate"):
            if not self.tried:
                self.tell(f"Validation error ({next(iter(errors.values())).score_name})")
            self.tell(f"  {title}: " + ", ".join(f"{n} {score:.4g}" for n, score in scores.items()))
        self.tried |= scores


def _best(errors: dict[str, Errors]) -> str:
    return _leaders(errors, 1)[0]


def _leaders(errors: dict[str, Errors], factor: float) -> list[str]:
    """The best first, and those within `factor` of it.

    Held-out images lie as the training ones do, and so cannot show what augmentation gains on new
    ones. The best model's augmented twin thus comes before it, unless it is clearly worse.
    """
    scores = {name: each.score() for name, each in errors.items()}
    ranked = sorted(scores, key=scores.__getitem__)
    close = [name for name in ranked if scores[name] <= factor * scores[ranked[0]]]
    twin = _AUGMENTED + ranked[0]
    if twin in errors and not _clearly_worse(errors[twin], errors[ranked[0]]):
        return list(dict.fromkeys([twin, *close]))
    return close


def _clearly_worse(errors: Errors, best: Errors) -> bool:
    losses = errors.losses - best.losses
    margin = _CLEARLY * (standard_error(losses, errors.units) or 0)
    return errors.score() > _LEFT_BEHIND * best.score() or float(losses.mean()) > margin


def _survivors(errors: dict[str, Errors], fold: int, large: bool) -> list[str]:
    """Large fits are expensive, so they thin out at once. On a few samples, a gap may be luck."""
    leaders = _leaders(errors, _LEFT_BEHIND)
    if large:
        return leaders[: 1 if fold else 2]
    best = min(errors.values(), key=Errors.score)
    return [n for n, each in errors.items() if n in leaders or best.compared_with(each) != "better"]
