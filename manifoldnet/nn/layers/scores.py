"""Class scores of points, for `cross_entropy`: from a learnt point of the manifold per class."""

import torch
from torch import Tensor, nn

from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import prepare, size
from manifoldnet.nn.layers.centers import displaced
from manifoldnet.nn.pole import WithPole
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.sample import as_tensor, checked_sample


class _ClassPoints(WithPole):
    """A point for each class, learnt as `offsets` (classes, dim) from the pole."""

    def __init__(self, manifold: Manifold, classes: int, pole: Tensor | None) -> None:
        super().__init__()
        self.manifold, self.classes = manifold, size("classes", classes)
        self._register_pole(pole)
        self.offsets = nn.Parameter(torch.zeros(classes, manifold.dim))

    @property
    def points(self) -> Tensor:
        """The points of the classes, (classes, *shape)."""
        return displaced(self.manifold, self.pole, self.offsets)

    def _paired(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The pole, the points of the classes, and the inputs with an axis for those."""
        (points,) = prepare(self.manifold, ["points"], [points])
        pole = self.pole_for(points)
        own = displaced(self.manifold, pole, self.offsets)
        return pole, own, points.unsqueeze(self.manifold.sample_axis)

    def extra_repr(self) -> str:
        return f"{self.manifold}, {self.classes}"


class PrototypeScores(_ClassPoints):
    """Class scores from distances: -scale d²(prototype, x), with a learnt prototype per class.

    It maps `points` (..., *shape) to logits (..., classes). After `initialize` it is the
    nearest-mean classifier, and training refines the prototypes, which are its attribute `points`.

    Args:
        manifold: The manifold of the inputs.
        classes: The number of classes.
        pole: Where the prototypes start without `initialize`.

    Examples:
        >>> M = mn.Grassmann(6, 2)
        >>> points, layer = M.random(3), mn.nn.PrototypeScores(M, 3)
        >>> layer.initialize(points, torch.tensor([2, 0, 1]))
        >>> layer(points).argmax(-1)
        tensor([2, 0, 1])
    """

    def __init__(self, manifold: Manifold, classes: int, pole: Tensor | None = None) -> None:
        super().__init__(manifold, classes, pole)
        self.log_scale = nn.Parameter(torch.zeros(()))

    @torch.no_grad()
    def initialize(self, points: Tensor, labels: Tensor) -> None:
        """Put each prototype at the mean of its class, from `points` (N, *shape) and `labels`."""
        manifold = self.manifold
        points = checked_sample(manifold, points)
        labels = as_tensor(labels).to(points.device)
        if labels.shape != points.shape[: points.ndim - len(manifold.shape)]:
            raise ValueError(f"labels have shape {tuple(labels.shape)}: give one for each point")
        if labels.unique().tolist() != list(range(self.classes)):
            raise ValueError(f"labels must be 0 to {self.classes - 1}, each at least once")
        groups = [points[labels == label] for label in range(self.classes)]
        means = torch.stack([karcher_mean(manifold, group).point for group in groups])
        self.set_pole(karcher_mean(manifold, means).point)
        pole = self.pole_for(means)
        self.offsets.copy_(manifold.to_coords(pole, manifold.log(pole, means)))
        # In units of the classes' distance from their middle, so that scores start near 1.
        apart = manifold.dist2(pole, means).mean()
        self.log_scale.copy_(-apart.where(apart > 0, 1).log())

    def forward(self, points: Tensor) -> Tensor:
        _, prototypes, points = self._paired(points)
        return -self.log_scale.exp() * self.manifold.dist2(prototypes, points)


class HyperplaneScores(_ClassPoints):
    """Class scores from hyperplanes: ⟨a, log(p, x)⟩, with a learnt point p and tangent a per class.

    It maps `points` (..., *shape) to logits (..., classes), and in flat space equals `nn.Linear`.
    It takes one logarithm for each class, where `TangentFeatures` followed by `nn.Linear` takes one
    in all.

    Args:
        manifold: The manifold of the inputs.
        classes: The number of classes.
        pole: Where the classes' points start; best at the mean of the inputs.
    """

    def __init__(self, manifold: Manifold, classes: int, pole: Tensor | None = None) -> None:
        super().__init__(manifold, classes, pole)
        self.normals = nn.Parameter(torch.zeros(classes, manifold.dim))

    def forward(self, points: Tensor) -> Tensor:
        manifold = self.manifold
        pole, own, points = self._paired(points)
        normals = manifold.from_coords(pole, self.normals.to(pole.real.dtype))
        normals = manifold.transport(pole, own, normals)
        return manifold.inner(own, normals, manifold.log(own, points))
