"""Train the model that a config describes."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from manifoldnet.nn import ClassHead, ProjectionHead, Torchvision
from manifoldnet.training.callbacks import (
    Record,
    RunProgress,
    SafeCheckpointIO,
    SaveEachEpoch,
    SeedEachEpoch,
)
from manifoldnet.training.checkpoint import FORMAT, HEADER, Checkpoint
from manifoldnet.training.classifier import SphereClassifier
from manifoldnet.training.config import Config
from manifoldnet.training.datamodule import ManifoldData
from manifoldnet.training.model import PARTS, build_model
from manifoldnet.training.regressor import ManifoldRegressor
from manifoldnet.training.specs import build, build_nested, describe, find_class


class Training:
    """Everything that a config describes, built and checked, but not yet run.

    With `resume_file`, the state is saved there after each epoch and taken up if it exists.
    """

    def __init__(self, config: Config, data: ManifoldData, resume_file: Path | None = None) -> None:
        self.data, self.resume_file, self.record = data, resume_file, Record()
        splits, model = data.splits, config["model"]
        architecture = {
            "manifold": describe(splits.manifold),
            "input_shape": list(splits.train.inputs.shape[1:]),
            "scaling": describe(data.scaling),
            "backbone": model["backbone"],
            "head": model["head"],
        }
        seen = (splits.train, splits.val, splits.calibration)
        self.header = {
            "format": FORMAT,
            "architecture": architecture,
            "data": config["data"],
            "seen_groups": [name for part in seen if part for name in part.groups],
            "identity": data.identity(),
            "classes": data.classes,
            "units": data.units,
        }
        seed_everything(config["seed_everything"], verbose=False)
        self.regressor = _build_regressor(model, architecture)
        for part in self.regressor.backbone.modules():
            if isinstance(part, Torchvision):
                part.load_pretrained()
        if data.scaling:
            scaling = self.regressor.backbone.get_submodule("scaling")
            scaling.load_state_dict(data.scaling.state_dict())
        pole = data.pole(model["pole"])
        if isinstance(self.regressor.head, ProjectionHead):
            self.regressor.head.start_at(pole)  # as a tangent head does
        callbacks = [SeedEachEpoch(config["seed_everything"]), self.record]
        if resume_file:
            callbacks.append(SaveEachEpoch(resume_file, self.header))
        self.trainer = _build_trainer(config["trainer"], callbacks, resume_file)

    def run(self) -> Checkpoint:
        """Train, and return the checkpoint of the epoch that did best in validation."""
        torch.backends.cudnn.deterministic = True  # or no two runs on a GPU agree
        resume = self.resume_file if self.resume_file and self.resume_file.exists() else None
        self.trainer.fit(self.regressor, datamodule=self.data, ckpt_path=resume, weights_only=True)
        if not self.record.best:
            raise ValueError("no epoch was run: raise trainer.max_epochs or trainer.max_steps")
        weights = {k: v for k, v in self.record.best.items() if not k.startswith("loss.")}
        return {HEADER: {**self.header, "history": self.record.history}, "state_dict": weights}


def _build_regressor(settings: Config, architecture: Config) -> ManifoldRegressor:
    model = build_model(architecture)
    optimizer, scheduler = settings["optimizer"], settings["scheduler"]
    if scheduler and issubclass(find_class(scheduler["class_path"], object), ReduceLROnPlateau):
        # Lightning steps it after the epoch's checkpoint, so every restart would lose a step.
        raise ValueError("a run with ReduceLROnPlateau cannot be resumed exactly: use another")
    loss = settings["loss"] and build(settings["loss"], PARTS, manifold=model.manifold)
    module = SphereClassifier if isinstance(model.head, ClassHead) else ManifoldRegressor
    return module(
        model.backbone,
        model.head,
        loss,
        settings["pole"],
        lambda parameters: build(optimizer, Optimizer, params=parameters),
        (lambda made: build(scheduler, LRScheduler, optimizer=made)) if scheduler else None,
    )


def _build_trainer(
    settings: Config, callbacks: list[Callback], resume_file: Path | None
) -> Trainer:
    arguments = build_nested(settings)
    callbacks = callbacks + _listed(arguments.pop("callbacks"))
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if arguments["enable_progress_bar"] is not False and not has_bar:
        callbacks.append(RunProgress())
    arguments["use_distributed_sampler"] = False  # ManifoldData shares out the samples itself
    try:
        trainer = Trainer(
            callbacks=callbacks,
            plugins=[SafeCheckpointIO(), *_listed(arguments.pop("plugins"))],
            enable_checkpointing=resume_file is not None,
            default_root_dir=resume_file.parent if resume_file else None,
            **arguments,
        )
    except MisconfigurationException as error:
        raise ValueError(f"the trainer's settings do not work here: {error}") from error
    if getattr(
        trainer.strategy.launcher, "_start_method", None
    ):  # its results stay in the children
        raise ValueError(
            "a run cannot be spawned or forked: use --trainer.strategy ddp, in a script"
        )
    return trainer


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
