"""What the regressors from numbers to points share."""

from collections.abc import Callable

import torch
from sklearn.base import RegressorMixin
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet._core.convergence import first_item
from manifoldnet._core.dtypes import as_real
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.columns import Names, in_order
from manifoldnet.stats.estimator import NamedColumns, detached
from manifoldnet.stats.sample import Points, checked_sample, normalized


class PointRegressor(RegressorMixin, NamedColumns):
    manifold: Manifold
    predict: Callable[..., Tensor]
    _target_columns: Names = None

    def score(self, X: Points, y: Points, sample_weight: Points | None = None) -> float:
        """R² of the predictions at the inputs X against the points y, weighted by `sample_weight`.

        It is 1 - Σ d²(y, prediction) / Σ d²(y, Karcher mean of y).
        """
        manifold, predicted = self.manifold, self.predict(X)
        axis = manifold.sample_axis
        y = in_order(y, self._target_columns, "y")
        targets = checked_sample(manifold, detached(y, predicted), "y")
        if (count := targets.shape[axis]) != predicted.shape[axis]:
            raise ValueError(f"X has {predicted.shape[axis]} samples, but y has {count}")
        weights = normalized(sample_weight, count, targets, "sample_weight").detach()
        mean = karcher_mean(manifold, targets, weights).point.unsqueeze(axis)
        misses = (widen(manifold.dist(each, targets)) for each in (predicted, mean))
        left, total = ((weights * miss.square()).sum(-1) for miss in misses)
        return float(torch.where(total > 0, 1 - left / total, (left == 0).to(left)).mean())


def features(X: Points, like: Tensor, count: int | None = None, width: int | None = None) -> Tensor:
    """Finite inputs (N, ...) as rows of real numbers, in their own precision or that of `like`."""
    inputs = detached(X, like)
    if inputs.ndim == 0 or len(inputs) == 0 or count not in (None, len(inputs)):
        raise ValueError(f"X has shape {tuple(inputs.shape)}: give one row for each sample")
    rows = as_real(inputs).reshape(len(inputs), -1)
    if width not in (None, rows.shape[1]):
        raise ValueError(f"X has {rows.shape[1]} numbers a sample, but the fit had {width}")
    if (broken := in_blocks(lambda part: ~part.isfinite().all(1), rows.shape[1], rows)).any():
        raise ValueError(f"X{first_item(broken)} holds NaN or infinity: drop or repair it")
    if not rows.is_floating_point():  # whole numbers may be time stamps, too long for float32
        return rows.float() if rows.element_size() <= 2 or rows.is_mps else rows.double()
    return rows.to(torch.promote_types(rows.dtype, like.real.dtype))
