"""Train the model that a config describes."""

import copy
import math
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.callbacks import Checkpoint as SavesCheckpoints
from lightning.pytorch.callbacks import EarlyStopping, ProgressBar
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from manifoldnet._core.convergence import roughly
from manifoldnet.data.samples import joined
from manifoldnet.nn import Head, InputScaling
from manifoldnet.nn.backbones.vision import PublishedNetwork
from manifoldnet.nn.heads.base import as_head
from manifoldnet.training.config.settings import Config
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.errors import measure
from manifoldnet.training.inference import format_1
from manifoldnet.training.inference.checkpoint import FORMAT, HEADER, Checkpoint, restore_model
from manifoldnet.training.inference.model import (
    PARTS,
    ManifoldModel,
    build_model,
    head_targets,
    weight_of,
)
from manifoldnet.training.inference.target_scaling import TargetScaling
from manifoldnet.training.modules.augmentation import build_augmentation
from manifoldnet.training.modules.callbacks import (
    Record,
    RunProgress,
    SafeCheckpointIO,
    SaveEachEpoch,
    SeedEachEpoch,
    copied_weights,
)
from manifoldnet.training.modules.classifier import SphereClassifier
from manifoldnet.training.modules.regressor import ManifoldRegressor
from manifoldnet.training.selection.copies import with_copies
from manifoldnet.training.selection.evaluation import head_inputs
from manifoldnet.training.selection.fitted import Fitted
from manifoldnet.training.selection.frozen import with_features
from manifoldnet.training.selection.isolation import isolated
from manifoldnet.training.selection.logs import RunLoggers, hyperparameters
from manifoldnet.training.selection.solving import solve
from manifoldnet.training.specs import build, build_nested, describe, find_class


def describe_run(config: Config, data: ManifoldData) -> dict[str, Any]:
    """The header of its checkpoints."""
    splits, settings = data.splits, config["model"]
    seen = (splits.train, splits.val, splits.calibration)
    header: dict[str, Any] = {
        "format": FORMAT,
        "architecture": {
            "manifold": describe(splits.manifold),
            "input_shape": list(splits.train.inputs.shape[1:]),
            "scaling": settings.get("scaling") or describe(data.scaling),
            "backbone": settings["backbone"],
            "head": settings["head"],
            "target_scaling": _target_scaling(settings, data) is not None,
            "double": str(config["trainer"]["precision"]).startswith("64"),
        },
        "data": config["data"],
        "seen_groups": list(dict.fromkeys(name for part in seen if part for name in part.groups)),
        "identity": data.identity(),
        "fingerprint": data.fingerprint(),
        "classes": data.classes,
        "input_range": asdict(data.input_range),
        **data.to_store(),
    }
    loss = settings["loss"]
    if loss and hasattr(find_class(loss["class_path"], object), "dist"):
        header["architecture"]["metric"] = loss
    if data.stored and "format_1" in data.stored:
        format_1.carry_over(data.stored, header)
    if data.start:
        data.start.carry_over(header)
    return header


def _target_scaling(settings: Config, data: ManifoldData) -> TargetScaling | None:
    head = find_class(settings["head"]["class_path"], object)
    offset = getattr(head, "largest_offset", Head.largest_offset)
    return TargetScaling.fitted(data.splits.manifold, data.held.points[:], offset)


def is_first_process(config: Config) -> bool:
    """Whether this is the one that writes, of the processes that the trainer's settings ask for."""
    return _build_trainer(config["trainer"] | {"logger": False}, [], None, True).is_global_zero


class Training:
    """One model of a config, built and checked but not yet trained. `fit` makes these.

    A head that can `solve` for its weights does so, without epochs, if the backbone has no
    parameters to train.

    Args:
        config: What `read_config` returned. Its `candidates` are ignored.
        data: The data module.
        resume_file: Where the state is saved after each epoch, and resumed from if it exists.
        trial: Write no checkpoint, progress bar or log, as for a fold of a cross-validation.
    """

    def __init__(
        self,
        config: Config,
        data: ManifoldData,
        resume_file: Path | None = None,
        trial: bool = False,
    ) -> None:
        resume_file = None if trial else resume_file
        self.data, self.resume_file, self.record = data, resume_file, Record()
        self.header, settings = describe_run(config, data), config["model"]
        seed_everything(config["seed_everything"], verbose=False)
        self.model = build_model(self.header["architecture"])
        head = as_head(self.model.head)
        learns = any(each.requires_grad for each in self.model.backbone.parameters())
        self.solves = head.solves() and not learns
        if data.start:
            data.start.load_into(self.model, with_head=not self.solves)
        else:
            resumes = resume_file is not None and resume_file.exists() and not self.solves
            _prepare(self.model, settings, data, fetch=not resumes)
        self.for_head = partial(
            head_targets, head=self.model.head, scaling=self.model.target_scaling
        )
        self.augmentation = build_augmentation(settings.get("augmentation"), data)
        if self.solves:
            return
        if not data.start:
            head.initialize(*map(self.for_head, (data.some_targets(), data.pole(settings["pole"]))))
        self.regressor = _build_regressor(settings, self.model)
        if data.start:  # its weights stay unless an epoch does better
            self.record.begin_with(self._validation_error(), self.regressor)
            self.model.train()
        self.regressor.augmentation = self.augmentation
        self.regressor.settings = hyperparameters(config)
        callbacks = [SeedEachEpoch(config["seed_everything"]), self.record]
        if resume_file:
            seconds = config.get("checkpoint_seconds", 0.0)
            callbacks.append(SaveEachEpoch(resume_file, self.header, seconds))
        logs = config["trainer"]["logger"]
        if not isinstance(logs, RunLoggers):
            logs = RunLoggers(config, resume_file and resume_file.parent)
        logs.started |= logs.live and not trial
        arguments = config["trainer"] | {"logger": logs.for_training(trial)}
        self.trainer = _build_trainer(arguments, callbacks, resume_file, trial)
        if config.get("cuda_graph"):
            if self.trainer.world_size > 1 or "mixed" in self.trainer.precision:
                raise ValueError("--cuda_graph is for one device, without mixed precision")
            self.regressor.capture_steps()

    def fit(self, effort: float = 1.0) -> Fitted:
        """`run` with that `effort`, then load the model from its checkpoint, ready to calibrate."""
        checkpoint = self.run(effort)
        device = "cpu" if self.solves else self.trainer.strategy.root_device
        return Fitted(
            restore_model(checkpoint, "the run").to(device), self.data, checkpoint[HEADER]
        )

    @isolated()
    def run(self, effort: float = 1.0) -> Checkpoint:
        """Train, and return the checkpoint of the epoch that did best in validation.

        `effort` is the share of its usual work that a head spends if it solves for its weights.
        """
        if self.solves:
            head = as_head(self.model.eval().head)
            earlier = self.data.start.earlier if self.data.start else []
            samples = joined([self.data.splits.train, *earlier])
            features: Callable[[Tensor], Tensor] = self.model.features
            if self.augmentation:
                samples = with_copies(samples, self.augmentation, features, effort)
                features = nn.Identity()
            with roughly("karcher_mean"):
                solve(head, samples, features, self.for_head, effort)
        else:
            self._train()
        weights = copied_weights(self.model)
        return {HEADER: {**self.header, "history": self.record.history}, "state_dict": weights}

    def _train(self) -> None:
        torch.backends.cudnn.deterministic = True  # or no two runs on a GPU agree
        resume = self.resume_file if self.resume_file and self.resume_file.exists() else None
        data, device = self.data, self.trainer.strategy.root_device
        if not self.regressor.augmentation:
            data = with_features(data, self.model, device, resume) or data
        self.regressor.given_features = data is not self.data
        self.trainer.fit(self.regressor, datamodule=data, ckpt_path=resume, weights_only=True)
        if not self.record.best:
            raise ValueError("no epoch was run: raise trainer.max_epochs or trainer.max_steps")
        if not self.regressor.averages_at_end:
            self.regressor.load_state_dict(self.record.best)
        if weight_of(self.model).element_size() < 4:  # half precision is for training alone
            self.regressor.float()
        model, val, history = self.model.eval(), self.data.splits.val, self.record.history
        with torch.no_grad():
            as_head(model.head).calibrate(*head_inputs(model, val))
        if self.regressor.averages_at_end:  # Lightning does not validate the average
            last = {key: value for key, value in history[-1].items() if not key.startswith("val/")}
            history[-1] = last | {"val/geodesic": self._validation_error(), "averaged": True}

    def _validation_error(self) -> float:
        model = self.model.eval()
        return measure(model.unchecked, self.data.splits.val, model.gauge).summary()["geodesic"]


def _prepare(model: ManifoldModel, settings: Config, data: ManifoldData, fetch: bool) -> None:
    """Give a new model its scalings and, with `fetch`, any published weights."""
    if model.target_scaling:
        model.target_scaling = _target_scaling(settings, data)
    pretrained = [m for m in model.modules() if isinstance(m, PublishedNetwork) and m.pretrained]
    for part in pretrained if fetch else ():
        part.load_pretrained()
    if model.scaling and settings.get("scaling"):
        model.scaling.fit(data.held.inputs[:])
    elif model.scaling and data.scaling and not pretrained:
        model.scaling.load_state_dict(data.scaling.state_dict())
    elif isinstance(model.scaling, InputScaling):  # published weights expect pixels from 0 to 1
        black, white = data.input_range.levels()
        model.scaling.mean.fill_(black)
        model.scaling.scale.fill_(white - black)


def _build_regressor(settings: Config, model: ManifoldModel) -> ManifoldRegressor:
    optimizer, scheduler = settings["optimizer"], settings["scheduler"]
    if scheduler and issubclass(find_class(scheduler["class_path"], object), ReduceLROnPlateau):
        # Lightning steps it after the epoch's checkpoint, so every restart would lose a step.
        raise ValueError("a run with ReduceLROnPlateau cannot be resumed exactly: use another")
    loss = settings["loss"] and build(settings["loss"], PARTS, manifold=model.manifold)
    module = SphereClassifier if as_head(model.head).classifies else ManifoldRegressor
    regressor = module(
        model.backbone,
        model.head,
        loss,
        settings["pole"],
        lambda parameters: build(optimizer, Optimizer, params=parameters),
        (lambda made: build(scheduler, LRScheduler, optimizer=made)) if scheduler else None,
    )
    regressor.target_scaling = model.target_scaling
    return regressor


def _build_trainer(
    settings: Config, callbacks: list[Callback], resume_file: Path | None, trial: bool
) -> Trainer:
    arguments = build_nested(settings)
    for callback in _listed(arguments.pop("callbacks")):
        if isinstance(callback, EarlyStopping):  # Lightning counts validations, and users epochs
            callback = copy.copy(callback)
            between = arguments["check_val_every_n_epoch"] or 1
            callback.patience = math.ceil(callback.patience / between)
        if not (trial and isinstance(callback, SavesCheckpoints | ProgressBar)):
            callbacks = [*callbacks, callback]
    if trial:
        arguments["enable_progress_bar"] = False
    saves = any(isinstance(callback, SavesCheckpoints) for callback in callbacks)
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if arguments["enable_progress_bar"] is not False and not has_bar:
        callbacks.append(RunProgress())
    arguments["use_distributed_sampler"] = False  # ManifoldData shares out the samples itself
    if arguments["accelerator"] == "auto" and MPSAccelerator.is_available():
        arguments["accelerator"] = "cpu"  # Apple's GPU has no double precision, which geometry uses
    try:
        trainer = Trainer(
            callbacks=callbacks,
            plugins=[SafeCheckpointIO(), *_listed(arguments.pop("plugins"))],
            enable_checkpointing=saves,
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
    # Lightning believes any RANK in the environment, even with one process.
    rank_zero_only.rank = trainer.global_rank  # type: ignore[attr-defined]
    return trainer


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
