"""What the scikit-learn estimators share: their checks of points, columns, labels and seeds."""

from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor

from manifoldnet.manifolds import Manifold
from manifoldnet.stats.columns import Names, column_names, in_order
from manifoldnet.stats.sample import Points, as_tensor, checked_sample

RandomState = int | np.random.RandomState | None


class NamedColumns(BaseEstimator):
    """An estimator that takes a later DataFrame by the column names of the one that it fitted."""

    _columns: Names = None

    def _remember_columns(self, X: Points) -> None:
        self._columns = column_names(X)
        for stale in ("feature_names_in_", "n_features_in_"):
            self.__dict__.pop(stale, None)
        if len(shape := list(getattr(X, "shape", []))) == 2:
            self.n_features_in_ = shape[1]
        if self._columns and all(isinstance(name, str) for name in self._columns):
            self.feature_names_in_ = np.array(self._columns, dtype=object)

    def _as_fitted(self, X: Points) -> Points:
        return in_order(X, self._columns)


def detached(values: Points, like: Tensor | None = None) -> Tensor:
    """A tensor without a graph, on the device of `like`."""
    tensor = as_tensor(values).detach()
    return tensor if like is None else tensor.to(like.device)


def data_set(manifold: Manifold, X: Points, like: Tensor | None = None, name: str = "X") -> Tensor:
    """Finite points (N, *shape), in the dtype and on the device of `like` if it is given."""
    points = checked_sample(manifold, detached(X, like), name)
    if points.ndim != len(manifold.shape) + 1:
        raise ValueError(
            f"{name} has shape {tuple(points.shape)}, but this estimator takes one data set "
            f"(N, {', '.join(map(str, manifold.shape))}): flatten the batch axes"
        )
    return points if like is None else points.to(like.dtype)


def encode_labels(y: Any, count: int) -> tuple[np.ndarray, Tensor]:
    """The distinct labels in order, and the place among them of each of `count` samples."""
    labels = y.numpy(force=True) if isinstance(y, Tensor) else np.asarray(y)
    if labels.shape != (count,):
        raise ValueError(f"y has shape {labels.shape}: give one label for each of {count} samples")
    check_classification_targets(labels)
    classes, places = np.unique(labels, return_inverse=True)
    return classes, torch.from_numpy(places)


def generator_from(random_state: RandomState) -> torch.Generator:
    """A generator on the host, so that a seed makes the same choices on every device."""
    return torch.Generator().manual_seed(int(check_random_state(random_state).randint(2**31 - 1)))
