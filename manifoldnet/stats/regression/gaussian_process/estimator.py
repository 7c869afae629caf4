"""Gaussian-process regression as a scikit-learn estimator."""

from typing import Literal, Self, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from manifoldnet._core.torch_private import tree_map
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.columns import column_names
from manifoldnet.stats.estimator import data_set, detached
from manifoldnet.stats.regression.base import PointRegressor, features
from manifoldnet.stats.regression.gaussian_process.fitting import fit_posterior
from manifoldnet.stats.regression.gaussian_process.spaces import SpaceName
from manifoldnet.stats.sample import Points


class GaussianProcessRegression(PointRegressor):
    """Gaussian process regression from numbers to points, which fits its own hyperparameters.

    Inputs are flattened, and need no rescaling. Five samples are enough to start.

    Args:
        manifold: Where the targets lie.
        space: What is regressed: `tangent` vectors at the mean, the `ambient` embedding, or, for
            subspaces, their `snapshots` or the `covariance` of these. `auto` takes the one with
            the least leave-one-out error.
        effort: Scales the work, and with it the number of samples that are kept.

    Attributes:
        space_: The space that was chosen.
        errors_: The mean leave-one-out distance in each space that was tried. The hyperparameters
            were fitted on the same samples, so expect larger errors on new ones.

    Examples:
        >>> x = torch.linspace(0, 5, 12).unsqueeze(1)
        >>> y = torch.cat([x.cos(), x.sin()], 1)
        >>> model = mn.stats.GaussianProcessRegression(mn.Sphere(2), "ambient", 0.1).fit(x, y)
        >>> model.predict([[1.0]]).round(decimals=2)  # cos 1, sin 1
        tensor([[0.5400, 0.8400]])
    """

    def __init__(self, manifold: Manifold, space: SpaceName = "auto", effort: float = 1.0) -> None:
        self.manifold = manifold
        self.space = space
        self.effort = effort

    def fit(
        self,
        X: Points,
        y: Points,
        weights: Points | None = None,
        snapshots: Points | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from inputs X (N, ...) and points y (N, *shape).

        Args:
            X: The inputs.
            y: Their points.
            weights: For subspaces that come from snapshots, the singular values (N, p) that belong
                to the columns of y.
            snapshots: The snapshots themselves, (N, n, m).
            groups: Labels (N,) that samples share if they depend on each other.
        """
        targets = data_set(self.manifold, y, name="y")
        inputs = features(X, targets, count=len(targets))
        weights, snapshots = (
            a if a is None else detached(a, targets) for a in (weights, snapshots)
        )
        numbers = None
        if groups is not None:
            labels = groups.numpy(force=True) if isinstance(groups, Tensor) else groups
            numbers = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
        posterior, self.space_, self.errors_ = fit_posterior(
            self.manifold, inputs, targets, self.space, weights, snapshots, numbers, self.effort
        )
        self._posterior = tree_map(lambda part: part.to(targets.device), posterior)
        self._like = targets.real.new_empty(0)
        self._remember_columns(X)
        self._target_columns = column_names(y)
        return self

    @overload
    def predict(self, X: Points, return_std: Literal[False] = False) -> Tensor: ...

    @overload
    def predict(self, X: Points, return_std: Literal[True]) -> tuple[Tensor, Tensor]: ...

    def predict(self, X: Points, return_std: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        """The points (Q, *shape) at the inputs X (Q, ...).

        With `return_std`, also the posterior standard deviations (Q,): the root mean square
        geodesic distance that the model expects between each point and the truth, without noise.
        """
        check_is_fitted(self)
        posterior, real = self._posterior, self._like.dtype
        inputs = features(self._as_fitted(X), self._like, width=len(posterior.process.kernel.low))
        inner = posterior.chart.inner_manifold(self.manifold)
        points = posterior.predict(inner, self.space_, inputs, real)
        return (points, posterior.deviation(inputs, False).to(real)) if return_std else points
