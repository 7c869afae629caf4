"""The loss that a geometric one has to beat."""

import torch
from torch import Tensor, nn

from manifoldnet.manifolds import Manifold


class FrobeniusLoss(nn.Module):
    """Squared error between a head's raw output and the target's entries, ignoring the geometry.

    It pairs with `ProjectionHead`, whose projection is then used for predictions only. `manifold`
    is needed where that head reads an embedding of the points, as on a torus.
    """

    reads = "ambient"

    def __init__(self, manifold: Manifold | None = None) -> None:
        super().__init__()
        self.manifold = manifold

    def forward(self, ambient: Tensor, target: Tensor) -> Tensor:
        difference = (ambient - (self.manifold.embed(target) if self.manifold else target)).flatten(
            1
        )
        return torch.linalg.vecdot(difference, difference).real.mean()
