"""The loss that a geometric one has to beat."""

import torch
from torch import Tensor, nn

from manifoldnet.manifolds import Manifold


class FrobeniusLoss(nn.Module):
    """Squared error between a head's `ambient` output and the target, as a baseline for geometry.

    Use it with `ProjectionHead`, whose projection then applies to predictions only.

    Args:
        manifold: Needed where the head's raw output is an embedding of the points, as on a torus.
    """

    reads = "ambient"

    def __init__(self, manifold: Manifold | None = None) -> None:
        super().__init__()
        self.manifold = manifold

    def forward(self, ambient: Tensor, target: Tensor) -> Tensor:
        target = self.manifold.embed(target) if self.manifold else target
        difference = (ambient - target).flatten(1)
        return torch.linalg.vecdot(difference, difference).real.mean()
