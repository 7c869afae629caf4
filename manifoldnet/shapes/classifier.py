"""Class models of shapes, to classify and to draw new shapes."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.optimize
import scipy.special
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from manifoldnet.distributions import TangentNormal
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Euclidean, Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.shapes.densities import evenly, fit_central, fit_local
from manifoldnet.stats.centers.groups import group_centers
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.clustering.classifiers import LikelihoodClassifier
from manifoldnet.stats.components.covariance import tangent_covariance
from manifoldnet.stats.estimator import data_set, encode_labels
from manifoldnet.stats.sample import Points

_TRIALS = 256  # the training shapes whose leave-one-out scores set the weights
_USUAL_WEIGHTS = 0.3, 0.0, 0.0  # where few trials say little


class ShapeClassifier(LikelihoodClassifier):
    """Classifies shapes by models of their classes, and draws new shapes of a class.

    A class is scored by a weighted sum of three log-densities. Each is built from Student t
    distributions in tangent spaces, with covariances shrunk toward a multiple of the identity.

    - **Local:** a mixture with one component at each training shape, stretched toward its 32
      nearest classmates. It suits classes that are curved or have several kinds of member, and it
      does not depend on a mean, of which a class of curves has many local optima.
    - **Pooled:** one distribution at the class mean, with the covariance within all classes, as
      in linear discriminant analysis. It suits landmarks of closely related groups.
    - **Separate:** the same with the covariance of that class alone. It is used only if the median
      class has more shapes than the manifold has dimensions.

    The weights minimise the leave-one-out log-loss of up to 256 training shapes, which also
    calibrates the probabilities. A prediction costs one `log` for each component. Every class
    needs two different shapes. Any manifold works.

    Args:
        manifold: The space of the shapes.
        rank: The number of principal axes in each of `laws_`; all other directions share one
            variance. `None` shrinks the full covariance. It does not change `predict`.
        priors: The probability of each of `classes_`. `None` takes the class frequencies.
        n_prototypes: The most local components in a class. A larger class gives an evenly
            spaced subset of its shapes.

    Attributes:
        classes_: The sorted labels.
        priors_: Their prior probabilities.
        weights_: The weights `(3,)` of the local, pooled and separate log-densities.
        laws_: One `TangentNormal` for each class, at its Karcher mean, as in Srivastava, Joshi,
            Mio and Liu (2005). `sample` and `log_likelihood` use these.

    Examples:
        >>> space = mn.Kendall(5)
        >>> shapes = space.project(space.random(2).repeat(6, 1, 1) + torch.randn(12, 5, 2) / 50)
        >>> model = mn.shapes.ShapeClassifier(space).fit(shapes, ["oak", "elm"] * 6)
        >>> model.predict(model.sample("elm", 3)).tolist()
        ['elm', 'elm', 'elm']
    """

    def __init__(
        self,
        manifold: Manifold,
        rank: int | None = None,
        priors: Sequence[float] | None = None,
        n_prototypes: int = 100,
    ) -> None:
        self.manifold = manifold
        self.rank = rank
        self.priors = priors
        self.n_prototypes = n_prototypes

    def fit(self, X: Points, y: Any) -> Self:
        """Learn from the shapes X (N, *shape) and their labels y (N,). Returns the classifier."""
        manifold, count = self.manifold, size("n_prototypes", self.n_prototypes, least=2)
        points = data_set(manifold, X)
        classes, places = encode_labels(y, len(points))
        places, ones = places.to(points.device), points.real.new_ones(len(points))
        means = group_centers(manifold, karcher_mean, points, ones, places)
        self._means = dict(zip(classes, means, strict=True))
        super().fit(X, y)

        sizes = places.bincount()
        trials = places.argsort(stable=True)[evenly(len(points), _TRIALS, places)]
        kinds = 3 if sizes.median() > manifold.dim else 2
        self._models, scores = [], []
        for place, mean in enumerate(means):
            own = places == place
            local = fit_local(manifold, points, own.nonzero()[:, 0], trials, count)
            fitted = [local, *fit_central(manifold, points, places, mean, own, trials)][:kinds]
            self._models.append([model for model, _ in fitted])
            scores.append(torch.stack([left_out for _, left_out in fitted], -1))
        self.weights_ = _stacked(torch.stack(scores, 1), places[trials], sizes)
        return self

    def sample(self, label: Any, count: int, generator: torch.Generator | None = None) -> Tensor:
        """Draw `count` new shapes (count, *shape) of the class `label`, seeded by `generator`."""
        check_is_fitted(self)
        classes = self.classes_.tolist()
        if label not in classes:
            raise ValueError(f"{label!r} is not among the classes {classes[:20]}")
        return self.laws_[classes.index(label)].sample((count,), generator=generator)

    def _log_joint(self, X: Points) -> Tensor:
        check_is_fitted(self)
        points = data_set(self.manifold, self._as_fitted(X), self._models[0][0].centers)
        table = self.priors_.log().repeat(len(points), 1)
        for place, models in enumerate(self._models):
            for weight, model in zip(self.weights_.tolist(), models, strict=False):
                if weight:
                    table[:, place] += weight * model.at(self.manifold, points)
        return table

    def _law_of(self, label: Any, points: Tensor) -> TangentNormal:
        """`TangentNormal.fit` around a known mean: finding all means at once is far faster."""
        mean, rows = tangent_covariance(
            self.manifold, points, mean=self._means[label], correction=0
        )
        flat = TangentNormal.fit(
            Euclidean(self.manifold.dim),
            rows * len(rows) ** 0.5,
            rank=self.rank,
            shrinkage="auto" if self.rank is None else 0.0,
        )
        return TangentNormal(
            self.manifold,
            mean if flat.loc.dtype == rows.dtype else widen(mean),
            flat.scale,
            factor=flat.factor,
            covariance=flat.covariance,
            measure="tangent",
        )


def _stacked(scores: Tensor, places: Tensor, sizes: Tensor) -> np.ndarray:
    """The weights (3,), none negative, of least log-loss for scores (trials, classes, kinds)."""
    gaps = scores - scores.take_along_dim(places[:, None, None], 1)
    offsets = (sizes / sizes[places, None]).log()
    table, base = (t.numpy(force=True).astype(float) for t in (gaps, offsets))
    usual = np.array(_USUAL_WEIGHTS[: table.shape[-1]])

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, off = table @ weights + base, weights - usual
        losses = scipy.special.logsumexp(logits, 1, keepdims=True)
        gradient = np.einsum("qc,qck->k", np.exp(logits - losses), table)
        return losses.sum() + off @ off / 2, gradient + off

    best = scipy.optimize.minimize(loss, usual, jac=True, bounds=[(0, None)], tol=1e-14).x
    return np.pad(best, (0, len(_USUAL_WEIGHTS) - len(best)))
