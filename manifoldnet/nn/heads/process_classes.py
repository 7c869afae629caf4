"""Classes from a Gaussian process."""

from torch import Tensor

from manifoldnet.manifolds import Euclidean, Manifold
from manifoldnet.nn.heads.classes import ClassHead, quarters
from manifoldnet.nn.heads.gaussian_process import GaussianProcessHead

_SHARPNESS = 8.0  # about the best factor from a regressed probability to a logit


class GaussianProcessClassHead(ClassHead):
    """A `ClassHead` whose logits come from Gaussian-process regression on one-hot labels.

    It has no parameters to train. Call `solve`, which also sets the temperature on a held-out
    quarter of the samples.

    Args:
        in_features: The number of input features.
        manifold: `Sphere(classes)`.
    """

    def __init__(self, in_features: int, manifold: Manifold) -> None:
        super().__init__(1, manifold, "cross_entropy")
        del self.linear
        self.process = GaussianProcessHead(in_features, Euclidean(self.manifold.n), "tangent")

    def solve(
        self,
        features: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
        snapshots: Tensor | None = None,
        groups: Tensor | None = None,
        effort: float = 1.0,
    ) -> None:
        like = features.new_empty(len(features), self.manifold.n)
        shares = self.roots(targets, like).square()
        held = quarters(len(features), groups) == 3
        if held.any():
            rest = None if groups is None else groups[~held]
            self.process.solve(features[~held], shares[~held], groups=rest, effort=effort / 2)
            self.calibrate(features[held], targets[held])
        self.process.solve(features, shares, groups=groups, effort=effort)

    def _output(self, features: Tensor) -> Tensor:
        return _SHARPNESS * self.process(features)
