"""Optimal Component Analysis from a stream of mini-batches."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from manifoldnet.linalg import full_precision
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.bases import Space, as_point
from manifoldnet.nn import ManifoldLinear
from manifoldnet.oca.criteria import (
    Criterion,
    Function,
    Projection,
    Recognition,
    accuracy,
    require_defined,
)
from manifoldnet.optim import RiemannianAdam
from manifoldnet.training.inference.model import as_inputs
from manifoldnet.training.modules.regressor import with_cosine_schedule


class OCAModule(LightningModule):
    """A LightningModule for Optimal Component Analysis, on batches of `(x, label)` or of `x`.

    Neighbours are found within a batch, so classes must repeat in it: use the batch sampler
    `mn.oca.ClassBatches`. It logs `criterion` and `accuracy` under `train/`, `val/` and `test/`.

    Args:
        in_features: The numbers in one input, which is flattened.
        n_components: The number of features to make.
        criterion: What to maximise. By default `Recognition()`.
        space: `grassmann`, `stiefel`, `directions` or `euclidean`.
        init: The start (n_components, in_features), such as an OCA's `components_`; else random.
        lr: The peak learning rate. It warms up, then falls to zero along a cosine.
    """

    def __init__(
        self,
        in_features: int,
        n_components: int,
        criterion: Function | None = None,
        space: Space = "grassmann",
        init: Any = None,
        lr: float = 0.1,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore=["criterion", "init"])  # objects would need unpickling
        self.criterion, self.lr = Criterion.of(criterion or Recognition()), lr
        size("n_components", n_components, most=in_features)
        self.linear = ManifoldLinear(in_features, n_components, space, bias=False)
        self._checked = False
        if init is not None:
            start = torch.as_tensor(init).to(self.linear.point)
            if start.shape != self.components.shape or not start.isfinite().all():
                raise ValueError(f"init must be finite, of shape {(n_components, in_features)}")
            self.linear.point.data.copy_(as_point(self.linear.manifold, start.detach().T))

    @property
    def components(self) -> Tensor:
        """(n_components, in_features)."""
        return self.linear.weight

    def forward(self, inputs: Tensor) -> Tensor:
        """The features (N, n_components) of `inputs` (N, ...)."""
        with full_precision(self.components):  # rounded features would tie as neighbours
            return self.linear(as_inputs(inputs, self).flatten(1))

    def training_step(self, batch: Any) -> Tensor:
        projection = self._project(batch)
        if not self._checked:
            self._require_usable(projection)
        return -self._judge("train", projection)

    def validation_step(self, batch: Any) -> None:
        self._judge("val", self._project(batch))

    def test_step(self, batch: Any) -> None:
        self._judge("test", self._project(batch))

    def predict_step(self, batch: Any) -> Tensor:
        return self._project(batch).features

    def configure_optimizers(self) -> Any:
        optimizer = RiemannianAdam(self.parameters(), self.lr, (0.9, 0.99), eps=1e-20)
        return with_cosine_schedule(optimizer, self.trainer.estimated_stepping_batches)

    def _project(self, batch: Any) -> Projection:
        inputs, *rest = [batch] if isinstance(batch, Tensor) else batch
        labels = rest[0].flatten().unique(return_inverse=True)[1] if rest else None
        return Projection(self.components.T, self(inputs), labels)

    def _judge(self, stage: str, projection: Projection) -> Tensor:
        if not projection.features.isfinite().all():
            raise ValueError(f"a {stage} batch gives NaN or infinity: drop or repair such inputs")
        value = self.criterion(projection)
        figures = {f"{stage}/criterion": value}
        if projection.labels is not None:
            figures[f"{stage}/accuracy"] = accuracy(projection)
        count = len(projection.features)
        self.log_dict(
            figures, prog_bar=True, on_step=False, on_epoch=True, batch_size=count, sync_dist=True
        )
        return value

    def _require_usable(self, projection: Projection) -> None:
        require_defined(self.criterion, self.linear.space, projection)
        labels = projection.labels
        recognizes = self.criterion.needs_labels and labels is not None
        if recognizes and not 1 < int(labels.max()) + 1 < len(labels):  # type: ignore[union-attr,arg-type]
            raise ValueError(
                "the first batch has one class only, or no class twice, so nothing can be learnt "
                "from it: give the DataLoader batch_sampler=mn.oca.ClassBatches(labels)"
            )
        self._checked = True
