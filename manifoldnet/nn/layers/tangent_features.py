"""From points to vectors, which any ordinary layer can read."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn

from manifoldnet._core.messages import require_one_of
from manifoldnet.manifolds import Manifold
from manifoldnet.nn.layers.centers import RunningMeans, displaced
from manifoldnet.nn.pole import WithPole
from manifoldnet.stats.centers.karcher import karcher_mean

Mode = Literal["fixed", "learnt", "running"]


class TangentFeatures(WithPole):
    """The logarithm at a pole, in orthonormal coordinates: points (..., *shape) to (..., dim).

    The length of the output is the distance from the pole. On SPD matrices, with the pole at the
    identity, this equals `LogEig`. A pole that moves takes its axes along by parallel transport, so
    each feature keeps its meaning during training.

    Args:
        manifold: The manifold of the inputs.
        pole: One point. By default the identity, or the manifold's first axes; see `initialize`.
        mode: `fixed` has no parameters. `learnt` trains an `offset` (dim,) from the pole, with any
            optimiser. `running` follows the mean of the training batches.
        momentum: The fraction of the way that a `running` pole moves to each batch's mean.

    Examples:
        >>> pole, point, _ = torch.eye(3)
        >>> features = mn.nn.TangentFeatures(mn.Sphere(3), pole)(point)
        >>> features.shape, features.norm()  # π / 2
        (torch.Size([2]), tensor(1.5708))
    """

    def __init__(
        self,
        manifold: Manifold,
        pole: Tensor | None = None,
        mode: Mode = "fixed",
        momentum: float = 0.1,
    ) -> None:
        super().__init__()
        require_one_of("mode", mode, get_args(Mode))
        self.manifold, self.mode, self.out_features = manifold, mode, manifold.dim
        self._register_pole(pole)
        self.offset = nn.Parameter(torch.zeros(manifold.dim)) if mode == "learnt" else None
        self.running = RunningMeans(manifold, self.pole, 1, momentum) if mode == "running" else None

    @torch.no_grad()
    def initialize(self, points: Tensor) -> None:
        """Put the pole at the Karcher mean of points (..., *shape), before training."""
        self.manifold.validate(points, "points")
        self.set_pole(karcher_mean(self.manifold, points.reshape(-1, *self.manifold.shape)).point)
        if self.offset is not None:
            self.offset.zero_()
        if self.running is not None:
            self.running.settle(0, self.pole)

    def forward(self, points: Tensor) -> Tensor:
        """Points (..., *shape) to real features (..., dim)."""
        manifold, pole = self.manifold, self.pole_for(points)
        if self.offset is not None:
            center = displaced(manifold, pole, self.offset)
        elif self.running is not None:
            center = self.running.pole_for(points)[0].clone()  # the buffer changes before backward
        else:
            return manifold.to_coords(pole, manifold.log(pole, points))
        logs = manifold.log(center, points)
        if self.running is not None and self.training:
            self.running.follow(logs.detach().reshape(1, -1, *manifold.shape).mean(1))
        return manifold.to_coords(pole, manifold.transport(center, pole, logs))

    def extra_repr(self) -> str:
        return f"{self.manifold}, mode={self.mode!r}"
