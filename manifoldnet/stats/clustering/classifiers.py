"""Classifiers of points. Labels and probabilities are NumPy arrays, as scikit-learn's are."""

import copy
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.pairwise.blocks import Neighbors
from manifoldnet.manifolds.pairwise.tables import Metric
from manifoldnet.stats.centers.groups import group_centers
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.estimator import NamedColumns, data_set, detached, encode_labels
from manifoldnet.stats.sample import Center, Points, normalized


class KNeighborsClassifier(ClassifierMixin, NamedColumns):
    """Classifies points by a vote of the nearest training points.

    A tied vote goes to the first of `classes_`. The full distance matrix is never held in memory.

    Args:
        manifold: The space of the points.
        n_neighbors: The number of points that vote.
        weights: With `"distance"`, a vote counts by the inverse of its distance.
        metric: A function of two batches of points, such as `manifold.chordal_dist`. `None` is the
            geodesic distance.

    Attributes:
        classes_: The sorted labels.

    Examples:
        >>> model = mn.stats.KNeighborsClassifier(mn.Sphere(3), 1).fit(torch.eye(3), list("xyz"))
        >>> model.predict([[0.6, 0.8, 0.0]]).tolist()
        ['y']
    """

    def __init__(
        self,
        manifold: Manifold,
        n_neighbors: int = 5,
        weights: Literal["uniform", "distance"] = "uniform",
        metric: Metric | None = None,
    ) -> None:
        self.manifold = manifold
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric

    def fit(self, X: Points, y: Any) -> Self:
        """Learn from the points X (N, *shape) and their labels y (N,)."""
        if self.weights not in ("uniform", "distance"):
            raise ValueError(f'weights must be "uniform" or "distance", not {self.weights!r}')
        self._points = data_set(self.manifold, X)
        size("n_neighbors", self.n_neighbors, most=len(self._points))
        self.classes_, places = encode_labels(y, len(self._points))
        self._places = places.to(self._points.device)
        self._remember_columns(X)
        return self

    def kneighbors(self, X: Points | None = None, n_neighbors: int | None = None) -> Neighbors:
        """The distances and indices (N, n_neighbors) of the training points nearest to each of X.

        The nearest comes first. Without X, each training point is a query and is itself left out.
        """
        check_is_fitted(self)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if X is None:
            return self.manifold.nearest(self._points, k=k, metric=self.metric)
        queries = data_set(self.manifold, self._as_fitted(X), self._points)
        return self.manifold.nearest(queries, self._points, k, metric=self.metric)

    def predict_proba(self, X: Points | None) -> np.ndarray:
        """The share (N, classes) of the vote for each of the points X (N, *shape).

        `None` stands for the training points, each left out in turn.
        """
        distances, indices = self.kneighbors(X)
        votes = torch.ones_like(distances)
        if self.weights == "distance":
            votes = (distances[:, :1] / distances).nan_to_num(1)  # exact matches vote alone
        tally = widen(votes).new_zeros(len(votes), len(self.classes_))
        tally.scatter_add_(1, self._places[indices], widen(votes))
        return (tally / tally.sum(1, keepdim=True)).numpy(force=True)

    def predict(self, X: Points | None) -> np.ndarray:
        """The label (N,) of each of the points X (N, *shape)."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


class _BayesRule(ClassifierMixin, NamedColumns):
    """All answers of a classifier, from the logarithm of each class's prior times its density."""

    classes_: np.ndarray

    def _log_joint(self, X: Points) -> Tensor:
        raise NotImplementedError

    def predict_log_proba(self, X: Points) -> np.ndarray:
        """The log-posteriors (N, classes) of the points X, in the order of `classes_`."""
        return self._log_joint(X).log_softmax(-1).numpy(force=True)

    def predict_proba(self, X: Points) -> np.ndarray:
        """The posterior probabilities (N, classes) of the points X (N, *shape)."""
        return np.exp(self.predict_log_proba(X))

    def decision_function(self, X: Points) -> np.ndarray:
        """The log-posteriors of the points X; for two classes, the log-odds (N,) of the second."""
        logs = self.predict_log_proba(X)
        return logs[:, 1] - logs[:, 0] if len(self.classes_) == 2 else logs

    def predict(self, X: Points) -> np.ndarray:
        """The label (N,) of each of the points X (N, *shape)."""
        best = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]


class NearestCentroid(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _BayesRule):
    """Assigns each point to the class with the nearest centre (minimum distance to mean, MDM).

    Its probabilities are those of equally likely, isotropic normal classes with one shared
    variance. They do not depend on the unit of length.

    Args:
        manifold: The space of the points.
        center: The function that finds the centre of a class, such as `karcher_mean`.
        metric: A function of two batches of points. `None` is the geodesic distance.

    Attributes:
        classes_: The sorted labels.
        centroids_: The centre of each class, `(classes, *shape)`.
        variance_: The variance within the classes, for each dimension.

    Examples:
        >>> x = torch.tensor([[0.0], [2], [8], [10]])
        >>> model = mn.stats.NearestCentroid(mn.Euclidean(1)).fit(x, [0, 0, 1, 1])
        >>> model.centroids_.tolist(), model.predict([[6.0]]).tolist()
        ([[1.0], [9.0]], [1])
    """

    def __init__(
        self, manifold: Manifold, center: Center = karcher_mean, metric: Metric | None = None
    ) -> None:
        self.manifold = manifold
        self.center = center
        self.metric = metric

    def fit(self, X: Points, y: Any) -> Self:
        """Learn from the points X (N, *shape) and their labels y (N,)."""
        points = data_set(self.manifold, X)
        self.classes_, places = encode_labels(y, len(points))
        weights, places = points.real.new_ones(len(points)), places.to(points.device)
        self.centroids_ = group_centers(self.manifold, self.center, points, weights, places)
        distance = self.metric or self.manifold.dist
        within, between = (
            float(widen(distance(self.centroids_[own], points)).square().mean())
            for own in (places, places.roll(1))
        )
        # Classes without any spread take it from the gaps between them.
        spread = within if within > 1e-12 * between else between or 1
        self.variance_ = spread / max(self.manifold.dim, 1)
        self._n_features_out = len(self.classes_)
        self._remember_columns(X)
        return self

    def transform(self, X: Points) -> Tensor:
        """The distances (N, classes) from the points X (N, *shape) to the centres."""
        return self._distances(X)

    def _log_joint(self, X: Points) -> Tensor:
        return widen(self._distances(X)).square() / (-2 * self.variance_)

    def _distances(self, X: Points) -> Tensor:
        """`transform`, whose result `set_output` may turn into a DataFrame."""
        check_is_fitted(self)
        points = data_set(self.manifold, self._as_fitted(X), self.centroids_)
        return self.manifold.cdist(points, self.centroids_, metric=self.metric)


class LikelihoodClassifier(_BayesRule):
    """Fits one distribution to each class, and classifies by Bayes' rule.

    For two classes of equal prior, `decision_function` is the log-likelihood ratio.

    Args:
        law: How to fit a distribution. `law.fit(points)`, or else `law(points)`, must return an
            object with `log_prob(points)`. All densities must share one reference measure.
        priors: The probability of each of `classes_`. `None` takes the class frequencies.

    Attributes:
        classes_: The sorted labels.
        laws_: The fitted distribution of each class.
        priors_: The prior probability of each class.
    """

    def __init__(self, law: Any, priors: Sequence[float] | None = None) -> None:
        self.law = law
        self.priors = priors

    def fit(self, X: Points, y: Any) -> Self:
        """Learn from the points X (N, *shape) and their labels y (N,)."""
        points = detached(X)
        classes, places = encode_labels(y, len(points))
        groups = points[places.argsort(stable=True)].split(places.bincount().tolist())
        priors = [len(group) for group in groups] if self.priors is None else self.priors
        if len(priors) != len(groups):
            raise ValueError(f"there are {len(priors)} priors for the {len(groups)} classes")
        self.priors_ = normalized(detached(priors), len(groups), widen(groups[0]), "priors")
        self.laws_ = [self._fitted_law(*pair) for pair in zip(classes, groups, strict=True)]
        self.classes_ = classes
        self._remember_columns(X)
        return self

    def log_likelihood(self, X: Points) -> Tensor:
        """The log-density (N, classes) of the points X (N, *shape) under each of `laws_`."""
        check_is_fitted(self)
        points = detached(self._as_fitted(X), self.priors_)
        table = torch.stack([law.log_prob(points) for law in self.laws_], -1).detach()
        if (lost := table.isnan().any(-1) | (table == -torch.inf).all(-1)).any():
            raise ValueError(
                f"X{first_item(lost)} has a likelihood of NaN, or of zero in every class: "
                "check that it is a point, and that each class has enough samples for its law"
            )
        return table

    def _log_joint(self, X: Points) -> Tensor:
        return self.log_likelihood(X) + self.priors_.log()

    def _fitted_law(self, label: Any, points: Tensor) -> Any:
        try:
            return self._law_of(label, points)
        except ValueError as error:
            raise ValueError(
                f"among the {len(points)} samples of class {label}: {error}"
            ) from error

    def _law_of(self, label: Any, points: Tensor) -> Any:
        law = copy.deepcopy(self.law)  # its fit may change it and return it, as an estimator's does
        return getattr(law, "fit", law)(points)
