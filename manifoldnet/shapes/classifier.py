"""A tangent normal law for each class of shapes."""

from collections.abc import Sequence
from typing import Any

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from manifoldnet.distributions import TangentNormal
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.clustering.classifiers import LikelihoodClassifier


class ShapeClassifier(LikelihoodClassifier):
    """Bayes' rule on normal laws in the tangent space at each class's mean.

    A class has few shapes and many dimensions, so its covariance is shrunk toward the isotropic
    one; or it keeps `rank` principal axes, and one variance for all others.
    """

    def __init__(
        self, manifold: Manifold, rank: int | None = None, priors: Sequence[float] | None = None
    ) -> None:
        self.manifold = manifold
        self.rank = rank
        self.priors = priors

    def law(self, points: Tensor) -> TangentNormal:
        shrinkage: Any = "auto" if self.rank is None else 0.0
        return TangentNormal.fit(
            self.manifold, points, rank=self.rank, shrinkage=shrinkage, measure="tangent"
        )

    def sample(self, label: Any, count: int, generator: torch.Generator | None = None) -> Tensor:
        """New shapes (count, *shape) of one class."""
        check_is_fitted(self)
        classes = self.classes_.tolist()
        if label not in classes:
            raise ValueError(f"{label!r} is not among the classes {classes[:20]}")
        return self.laws_[classes.index(label)].sample((count,), generator=generator)
