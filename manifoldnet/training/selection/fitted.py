"""A model that has been trained, on its way to a checkpoint."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from manifoldnet.data import Samples
from manifoldnet.data.stream import spread_over
from manifoldnet.nn.heads.base import as_head
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.errors import EVALUATION_BATCH, Errors, measure
from manifoldnet.training.inference.calibration import Calibration, Calibrations
from manifoldnet.training.inference.checkpoint import HEADER, Checkpoint
from manifoldnet.training.inference.doubt import LearntDoubt
from manifoldnet.training.inference.model import ManifoldModel
from manifoldnet.training.selection.evaluation import doubts
from manifoldnet.training.selection.temperatures import (
    best_temperatures,
    class_outputs,
    set_temperatures,
    temperatures_of,
)

_MOST_NUMBERS = 1 << 25


@dataclass(frozen=True)
class Fitted:
    """A frozen model, the data that it learnt from, and the header that describes both."""

    model: ManifoldModel
    data: ManifoldData
    header: dict[str, Any]

    def errors(self, samples: Samples) -> Errors:
        classes = as_head(self.model.head).classifies
        return measure(self.model.unchecked, samples, self.model.gauge, classes)

    @torch.no_grad()
    def learn_doubt(self) -> None:
        """Learn where the model errs, from its training samples. Classes have probabilities."""
        model, train = self.model, self.data.held
        most = min(LearntDoubt.most_samples, _MOST_NUMBERS // train.inputs.shape[1:].numel())
        if (
            min(len(train), most) >= LearntDoubt.fewest_samples
            and not as_head(model.head).classifies
        ):
            train = train.subset(spread_over(len(train), most))
            inputs = train.inputs[:]
            features = torch.cat(list(map(model.features, inputs.split(EVALUATION_BATCH))))
            errors = self.errors(train).by_target
            model.learnt_doubt = LearntDoubt.fitted(model.scaled(inputs), features, errors)

    def calibration(self, *parts: Samples) -> Calibration:
        """From held-out splits, which share no unit."""
        errors = torch.cat([self.errors(part).by_target for part in parts])
        # Groups are numbered anew in each split.
        units = [len(parts) * p.units + k for k, p in enumerate(parts) if p.units is not None]
        logs = torch.cat([doubts(self.model, part) for part in parts])
        return Calibration.fitted(errors, torch.cat(units) if units else None, logs)

    def calibrate(self, learn_doubt: bool = True) -> None:
        """Set the model's radii on the calibration split, or else on the validation split."""
        splits = self.data.splits
        if not as_head(self.model.head).classifies:  # which has set its own temperature
            set_temperatures(self.model, best_temperatures([class_outputs(self.model, splits.val)]))
        if learn_doubt:
            self.learn_doubt()
        self.model.calibration = self.calibration(splits.calibration or splits.val)

    @property
    def needs_temperatures(self) -> bool:
        """Whether, with no validation split, its class probabilities would stay uncalibrated."""
        is_solved = as_head(self.model.head).classifies and not self.header["history"]
        return bool(temperatures_of(self.model)) and not is_solved

    def adopt(
        self, calibration: Calibration | Calibrations, temperatures: Mapping[str, float]
    ) -> None:
        """Take the calibration of models that were made in the same way, from fewer samples."""
        if self.needs_temperatures:
            set_temperatures(self.model, temperatures)
        self.model.calibration = calibration
        if calibration.uses_learnt_doubt:
            self.learn_doubt()

    def checkpoint(self) -> Checkpoint:
        model, header = self.model, dict(self.header)
        if not (model.calibration and model.calibration.uses_learnt_doubt):
            model.learnt_doubt = None
        if doubt := model.learnt_doubt:
            header["learnt_doubt"] = {"reads": doubt.reads, "width": doubt.width}
            header["learnt_doubt"] |= {"targets": doubt.targets} if doubt.targets > 1 else {}
        header |= {"temperatures": model.temperatures} if model.temperatures else {}
        weights = {key: value.cpu() for key, value in model.state_dict().items()}
        calibration = {"calibration": model.calibration.to_store()} if model.calibration else {}
        return {HEADER: header, "state_dict": weights, **calibration}
