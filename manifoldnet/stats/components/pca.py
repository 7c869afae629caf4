"""Principal components in the tangent space at the mean."""

from typing import Any, Self

import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from manifoldnet.linalg import matmul
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.columns import in_order
from manifoldnet.stats.components.covariance import tangent_coords, tangent_covariance
from manifoldnet.stats.estimator import NamedColumns, detached
from manifoldnet.stats.sample import Points, as_tensor, checked_sample


class TangentPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NamedColumns):
    """PCA of the logarithms at the Karcher mean, in the manifold's metric.

    Leading axes of the points (..., N, *shape) are independent data sets. No matrix larger than
    min(N, dim) x min(N, dim) is decomposed, so a high dimension is cheap.

    Args:
        manifold: Where the points lie.
        n_components: The number k of components. By default all min(N, dim).

    Attributes:
        mean_: The base point (..., *shape).
        components_: Orthonormal tangents (..., k, *shape) at the mean.
        explained_variance_: The variance (..., k) along each component, with the divisor N - 1.
        explained_variance_ratio_: Each component's share (..., k) of the total variance.

    Examples:
        >>> angles = torch.tensor([-0.5, 0.0, 0.5])
        >>> equator = torch.stack([angles.cos(), angles.sin(), 0 * angles], 1)
        >>> mn.stats.TangentPCA(mn.Sphere(3), 1).fit(equator).explained_variance_
        tensor([0.2500])
    """

    def __init__(self, manifold: Manifold, n_components: int | None = None) -> None:
        self.manifold = manifold
        self.n_components = n_components

    def fit(
        self,
        X: Points,
        y: Any = None,
        sample_weight: Points | None = None,
        *,
        mean: Points | None = None,
    ) -> Self:
        """Find the mean and the components, and return the estimator.

        Args:
            X: The points (..., N, *shape).
            y: Ignored.
            sample_weight: Non-negative weights (..., N).
            mean: A base point to use in place of the Karcher mean.
        """
        points = checked_sample(self.manifold, detached(X), "X")
        base = None if mean is None else detached(mean, points)
        covariance = tangent_covariance(
            self.manifold,
            points,
            None if sample_weight is None else detached(sample_weight),
            mean=base,
        )
        self.explained_variance_, axes = covariance.principal(self.n_components)
        dtype = points.dtype if base is None else torch.promote_types(points.dtype, base.dtype)
        self._axes, self._n_features_out = axes.to(dtype.to_real()), axes.shape[-2]
        self._remember_columns(X)
        total = covariance.trace().unsqueeze(-1)
        self.explained_variance_ratio_ = self.explained_variance_ / total.masked_fill(total == 0, 1)
        self.mean_ = covariance.mean.to(dtype)
        self.components_ = self.manifold.from_coords(self._base(), self._axes)
        return self

    def transform(self, X: Points) -> Tensor:
        """The scores (..., N, k) of the points X (..., N, *shape). They are differentiable."""
        check_is_fitted(self)
        points = as_tensor(self._as_fitted(X), self.mean_)
        coords = tangent_coords(
            self.manifold, self.mean_, checked_sample(self.manifold, points, "X")
        )
        return matmul(coords, self._axes.mT.to(coords.dtype))

    def inverse_transform(self, X: Points) -> Tensor:
        """The points (..., N, *shape) that have the scores X (..., N, k)."""
        scores = checked_scores(self, X)
        dtype = torch.promote_types(scores.dtype, self._axes.dtype)
        coords = matmul(scores.to(dtype), self._axes.to(dtype))
        return self.manifold.exp(self._base(), self.manifold.from_coords(self._base(), coords))

    def _base(self) -> Tensor:
        return self.mean_.unsqueeze(self.manifold.sample_axis)


def checked_scores(model: Any, X: Points) -> Tensor:
    """Scores (..., N, k) for a fitted `model`. A DataFrame's columns are taken by their names."""
    check_is_fitted(model)
    names = list(model.get_feature_names_out())
    scores, k = as_tensor(in_order(X, names, strict=False), model.mean_), len(names)
    if scores.ndim < 2 or scores.shape[-1] != k:
        raise ValueError(f"X has shape {tuple(scores.shape)}, but scores are (..., N, {k})")
    return scores
