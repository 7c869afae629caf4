"""The LightningModule for classification as regression on the sphere."""

from typing import Any

import torch
from torch import Tensor, nn

from manifoldnet.nn import ClassHead
from manifoldnet.training.modules.regressor import Batch, ManifoldRegressor


class SphereClassifier(ManifoldRegressor):
    """A LightningModule that trains a classifier on batches of `(x, label)` or `(x, √p)`.

    Its output is √p, the square root of the class probabilities. Each validation during training
    sets the head's temperature. Under `val/` and `test/` it logs `accuracy`, `nll`,
    `calibration_error` and `geodesic`.

    Args:
        backbone: Maps inputs to features (N, F).
        head: A `ClassHead`, which also defines the loss.
        **kwargs: The other arguments of `ManifoldRegressor`.
    """

    def __init__(self, backbone: nn.Module, head: nn.Module, *args: Any, **kwargs: Any) -> None:
        if not isinstance(head, ClassHead):
            raise ValueError(f"SphereClassifier needs a ClassHead, not {type(head).__name__}")
        super().__init__(backbone, head, *args, **kwargs)
        self._seen: list[Batch] = []

    def validation_step(self, batch: Batch) -> None:
        self._seen.append((self._features(batch[0]).cpu(), batch[1].cpu()))

    test_step = validation_step

    def on_validation_batch_end(self, outputs: Any, batch: Any, batch_idx: int, *_: Any) -> None:
        trainer = self.trainer
        totals = (
            trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        )
        if batch_idx + 1 == totals[0]:  # before a callback takes averaged weights away again
            self.on_validation_epoch_end()

    def on_validation_epoch_end(self) -> None:
        if not self._seen:
            return
        features, targets = self._gathered()
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.head.calibrate(features, targets)
        self._log_scores("val", features, targets)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test", *self._gathered())

    def _gathered(self) -> Batch:
        """The epoch's features and targets from all processes: calibration is not a mean."""
        shares: list[Any] = [self._seen] * self.trainer.world_size
        if len(shares) > 1:
            torch.distributed.all_gather_object(shares, self._seen)
        features, targets = zip(*(batch for share in shares for batch in share), strict=True)
        self._seen = []
        return torch.cat(features).to(self.head.linear.weight), torch.cat(targets).to(self.device)

    def _log_scores(self, stage: str, features: Tensor, targets: Tensor) -> None:
        points = self.head(features)
        angle = self.head.manifold.dist(points, self.head.roots(targets, points)).mean()
        for name, value in {**self.head.scores(features, targets), "geodesic": angle}.items():
            self.log(
                f"{stage}/{name}", value, prog_bar=name == "accuracy", sync_dist=True, batch_size=1
            )
