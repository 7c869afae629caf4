"""What a run adds to Lightning's loop: repeatable randomness, a record, checkpoints, progress."""

import math
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins import TorchCheckpointIO
from numpy.random import SeedSequence
from torch import Tensor, nn
from tqdm.auto import tqdm

from manifoldnet._core.progress import is_watched
from manifoldnet.training.inference.checkpoint import HEADER, read_checkpoint, write_checkpoint


class SeedEachEpoch(Callback):
    """Make dropout and the like follow from the seed and the epoch, so that resuming is exact."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    # Lightning skips on_train_epoch_start in the first epoch after some restarts.
    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx == 0:
            mixed = SeedSequence([self.seed, trainer.current_epoch, trainer.global_rank])
            seed_everything(int(mixed.generate_state(1)[0]), verbose=False)


class Record(Callback):
    """Each epoch's figures, and the weights that did best in validation.

    Both travel inside the one resume checkpoint, so a kill cannot leave them out of step with it.
    """

    def __init__(self) -> None:
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Tensor] = {}
        self._validated_step, self._validated = -1, dict[str, Tensor]()

    def begin_with(self, error: float, module: nn.Module) -> None:
        """Take weights that were trained before, and their validation error, as epoch 0."""
        self.history, self.best = [{"epoch": 0, "val/geodesic": error}], copied_weights(module)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A later callback may have put averaged weights there, which it is about to take away.
        self._validated_step, self._validated = trainer.global_step, copied_weights(pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        figures = {key: float(value) for key, value in trainer.callback_metrics.items()}
        validated = self._validated_step == trainer.global_step
        if not validated:  # that figure is of earlier weights
            figures.pop("val/geodesic", None)
        epoch = trainer.current_epoch + 1
        if not all(map(math.isfinite, figures.values())) and not self._scaled(trainer):
            raise ValueError(f"training diverged in epoch {epoch}: lower the optimizer's lr")
        figures = {key: value for key, value in figures.items() if math.isfinite(value)}
        self.history.append({"epoch": epoch, **figures})
        if best_epoch(self.history) == epoch:
            self.best = self._validated if validated else copied_weights(pl_module)
        self._validated_step, self._validated = -1, {}

    @staticmethod
    def _scaled(trainer: Trainer) -> bool:
        """A loss scaler overflows now and then by design, and skips those steps."""
        return getattr(trainer.precision_plugin, "scaler", None) is not None

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.best = state_dict["history"], state_dict["best"]


def copied_weights(module: nn.Module) -> dict[str, Tensor]:
    return {key: value.to("cpu", copy=True) for key, value in module.state_dict().items()}


def best_epoch(history: list[dict[str, float]]) -> int:
    """The first with the least validation error, unless none has one or the last is an average."""
    if history[-1].get("averaged"):
        return int(history[-1]["epoch"])
    validated = [row for row in history if "val/geodesic" in row]
    return int(min(validated, key=lambda row: row["val/geodesic"], default=history[-1])["epoch"])


class SaveEachEpoch(Checkpoint):
    """Keep one checkpoint to resume from, which `manifoldnet.load` also opens.

    Epochs that are too short to be worth validating are not saved either, nor those that end
    within `seconds` of the start or of the last save.
    """

    def __init__(self, path: Path, header: dict[str, Any], seconds: float = 0.0) -> None:
        self.path, self.header, self.seconds = path, header, seconds
        self._saved = time.monotonic()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[HEADER] = self.header

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        due = trainer.strategy.reduce_boolean_decision(
            time.monotonic() >= self._saved + self.seconds
        )
        if due and (trainer.current_epoch + 1) % (trainer.check_val_every_n_epoch or 1) == 0:
            trainer.save_checkpoint(self.path, weights_only=False)
            self._saved = time.monotonic()


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's checkpoints through our atomic writer and our reader, which unpickles nothing."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_checkpoint(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)


class RunProgress(ProgressBar):
    """One bar for the whole run, so that it shows the time left; Lightning's covers an epoch."""

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True

    def enable(self) -> None:
        self.enabled = True

    def disable(self) -> None:
        self.enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar = tqdm(
            total=max(trainer.estimated_stepping_batches, 0),
            initial=trainer.global_step,
            desc="Training",
            unit="step",
            mininterval=0.5 if is_watched() else 30,  # a log file keeps every update
            maxinterval=60,
            dynamic_ncols=True,
            disable=not self.enabled,
        )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.bar.update(trainer.global_step - self.bar.n)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        figures = {"epoch": trainer.current_epoch + 1, **self.get_metrics(trainer, pl_module)}
        self.bar.set_postfix(figures, refresh=False)

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()
