"""The LightningModule that trains any backbone, head and loss."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import StochasticWeightAveraging
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from manifoldnet._core.torch_private import unscale_before_step
from manifoldnet.nn import TangentLoss
from manifoldnet.nn.heads.base import Head, as_head
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.inference.model import as_inputs, head_targets
from manifoldnet.training.inference.target_scaling import TargetScaling
from manifoldnet.training.modules.captured_loss import CapturedLoss
from manifoldnet.training.modules.replay import warmup_cosine

Batch = tuple[Tensor, Tensor]

_LOGGED_TOGETHER = 50


class ManifoldRegressor(LightningModule):
    """A LightningModule that trains `head(backbone(inputs))` on batches of `(inputs, points)`.

    It logs `train/loss`, `val/geodesic` and `test/geodesic`.

    Args:
        backbone: Maps inputs to features (N, F).
        head: Maps features to points of `head.manifold`.
        loss: Compares the head's output with the target. None means `head.loss` if there is one,
            else `TangentLoss` for a `TangentHead` and `GeodesicLoss` for any other.
        pole: How a new head without a pole gets one from the training targets: `frechet` for their
            mean, another kind that the data module offers, or None to leave the head as it is.
        optimizer: Makes the optimizer from the parameters. If some are on manifolds, Adam, AdamW
            and SGD are replaced by their Riemannian forms.
        scheduler: Makes a scheduler that steps once an epoch. With None the learning rate rises
            for 5% of all steps, then falls to zero along a cosine.

    Examples:
        >>> head = mn.nn.ProjectionHead(8, mn.Sphere(3))
        >>> regressor = mn.training.ManifoldRegressor(torch.nn.Linear(5, 8), head)
        >>> regressor(torch.randn(4, 5)).shape  # train it with lightning.Trainer
        torch.Size([4, 3])
    """

    def __init__(
        self,
        backbone: nn.Module,
        head: nn.Module,
        loss: nn.Module | None = None,
        pole: str | None = "frechet",
        optimizer: Callable[[Iterable[nn.Parameter]], Optimizer] = AdamW,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
    ) -> None:
        super().__init__()
        loss = _loss_for(as_head(head), loss)
        self.backbone, self.loss = backbone, loss
        self.head: Any = head
        self.pole, self.make_optimizer, self.make_scheduler = pole, optimizer, scheduler
        self.target_scaling: TargetScaling | None = None
        self.augmentation: Callable[[Tensor], Tensor] | None = None
        self._captured: CapturedLoss | None = None
        self.given_features = False  # whether batches hold what a frozen backbone made of inputs
        self.settings: dict[str, Any] | None = None  # for loggers, if a config describes it
        self._unlogged: tuple[Any, int] = (0.0, 0)
        self.reads = getattr(loss, "reads", None)
        if self.reads and not hasattr(head, self.reads):
            raise ValueError(
                f"{type(loss).__name__} reads a head's {self.reads} output, which "
                f"{type(head).__name__} lacks: change the head, or use GeodesicLoss"
            )

    def forward(self, inputs: Tensor) -> Tensor:
        points = self.head(self._features(inputs))
        return self.target_scaling(points) if self.target_scaling else points

    def _features(self, inputs: Tensor) -> Tensor:
        if self.given_features:
            return as_inputs(inputs, self.head)
        return self.backbone(as_inputs(inputs, self.head, self.backbone))

    def _for_head(self, targets: Tensor) -> Tensor:
        return head_targets(targets, self.head, self.target_scaling)

    def setup(self, stage: str) -> None:
        # Lightning would round a batch to half precision before it is centred, targets too.
        self.trainer.precision_plugin.convert_input = _unchanged  # type: ignore[method-assign]

    @property
    def averages_at_end(self) -> bool:
        """Whether a callback will replace the weights by their average when training ends."""
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        return any(isinstance(each, StochasticWeightAveraging) for each in callbacks)

    def on_validation_model_eval(self) -> None:
        self._project_averages()  # with batch normalisation, the last epoch has averaged weights
        super().on_validation_model_eval()

    def on_train_end(self) -> None:
        self._project_averages()

    def _project_averages(self) -> None:
        if self.averages_at_end and self._has_manifold_parameters():
            from manifoldnet.optim import project_parameters

            project_parameters(self)

    def _has_manifold_parameters(self) -> bool:
        return any(hasattr(each, "manifold") for each in self.parameters())

    def on_fit_start(self) -> None:
        # `save_hyperparameters` would pickle the modules, or pass their names to the constructor.
        parts = {"backbone": self.backbone, "head": self.head, "loss": self.loss or self.head}
        names = {f"model.{key}": type(part).__name__ for key, part in parts.items()}
        for logger in self.loggers:
            own = {"manifold": str(self.head.manifold), **names, "model.pole": self.pole}
            logger.log_hyperparams(self.settings or own)

    def on_train_start(self) -> None:
        head = as_head(self.head)
        if self.pole and head.needs_start:
            targets, center = self._start(self.pole)
            head.initialize(
                self._for_head(targets), center if center is None else self._for_head(center)
            )
            state = {name: value.cpu() for name, value in head.state_dict().items()}
            head.load_state_dict(self.trainer.strategy.broadcast(state))
        if isinstance(self.loss, TangentLoss):
            self.loss.set_pole(self.head.pole)

    def _start(self, kind: str) -> tuple[Tensor, Tensor | None]:
        """Training targets, and their centre of that kind if the data module offers it."""
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, ManifoldData):
            return data.some_targets(), data.pole(kind)
        if kind != "frechet":
            raise ValueError(f"the pole {kind!r} needs a ManifoldData that offers it: use frechet")
        loader: Any = self.trainer.train_dataloader
        return torch.cat([target for _, target in loader]), None

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        inputs, targets = batch
        if self.augmentation:
            inputs = self.augmentation(inputs)
        loss = (self._captured or self._batch_loss)(inputs, targets)
        self._log_loss(loss.detach(), len(targets), batch_idx)
        return loss

    def _batch_loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return self.loss_of(self._features(inputs), self._for_head(targets))

    def capture_steps(self) -> None:
        """On one GPU, and without autocast, replay each step's passes from CUDA graphs."""
        self._captured = CapturedLoss(self, self._batch_loss)

    def _log_loss(self, loss: Tensor, count: int, batch_idx: int) -> None:
        """In bulk, because `log` takes an eighth of a small network's step."""
        total, seen = self._unlogged if batch_idx else (0.0, 0)
        total, seen = total + count * loss.float(), seen + count
        trainer = self.trainer
        last = trainer.is_last_batch or batch_idx + 1 == trainer.num_training_batches
        if last or batch_idx % _LOGGED_TOGETHER == 0 or self.global_step + 1 == trainer.max_steps:
            self._log_mean("train/loss", total / seen, seen)
            total, seen = 0.0, 0
        self._unlogged = (total, seen)

    def loss_of(self, features: Tensor, targets: Tensor) -> Tensor:
        """The training loss, from the backbone's `features` (N, F) and `targets` (N, *shape)."""
        if self.loss is None:
            return self.head.loss(features, targets)
        read = getattr(self.head, self.reads) if self.reads else self.head
        return self.loss(read(features), targets)

    def validation_step(self, batch: Batch) -> None:
        self._log_distance("val/geodesic", batch)

    def test_step(self, batch: Batch) -> None:
        self._log_distance("test/geodesic", batch)

    def predict_step(self, batch: Batch | Tensor) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def _log_distance(self, name: str, batch: Batch) -> None:
        inputs, targets = batch
        metric: Any = self.loss if hasattr(self.loss, "dist") else as_head(self.head).metric
        self._log_mean(name, metric.dist(self(inputs), targets).mean(), len(targets))

    def _log_mean(self, name: str, value: Tensor, count: int) -> None:
        self.log(
            name,
            value,
            prog_bar=True,
            on_step=False,
            on_epoch=True,
            batch_size=count,
            sync_dist=True,
        )

    def _optimizer(self) -> Optimizer:
        """A part with an `lr_factor`, such as a pretrained backbone, learns that much slower."""
        slow: list[Any] = [part for part in self.modules() if getattr(part, "lr_factor", 1) != 1]
        taken = {id(each) for part in slow for each in part.parameters()}
        optimizer = self.make_optimizer([p for p in self.parameters() if id(p) not in taken])
        for part in slow:
            lr = optimizer.param_groups[0]["lr"] * part.lr_factor
            optimizer.add_param_group({"params": list(part.parameters()), "lr": lr})
        return optimizer

    def configure_optimizers(self) -> Any:
        optimizer = self._optimizer()
        if self._has_manifold_parameters():
            from manifoldnet.optim import riemannian  # other models need not wait for geoopt

            optimizer = riemannian(optimizer)
        if self.trainer.gradient_clip_val:
            # A fused optimizer would unscale the gradients itself, too late for their clipping.
            unscale_before_step(optimizer)
        if self.make_scheduler:
            scheduler = self.make_scheduler(optimizer)
            return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "val/geodesic"}
        return with_cosine_schedule(optimizer, self.trainer.estimated_stepping_batches)


def with_cosine_schedule(optimizer: Optimizer, steps: float) -> Any:
    """What `configure_optimizers` returns for a rate that warms up, then falls to zero."""
    if not 0 < steps < math.inf:  # training has no planned end to fall toward
        return optimizer
    schedule = LambdaLR(optimizer, lambda step: warmup_cosine(step, steps))
    return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def _unchanged(data: Any) -> Any:
    return data


def _loss_for(head: Head, loss: nn.Module | None) -> nn.Module | None:
    """None stands for the head's own loss."""
    if loss is None or not head.own_loss:
        return head.default_loss() if loss is None else loss
    if type(loss) is not type(getattr(head, "criterion", None)):
        raise ValueError(
            f"{type(head).__name__} has its own loss, and {type(loss).__name__} would not train "
            "all of it: leave the loss out, or give --model.loss null"
        )
    return None
