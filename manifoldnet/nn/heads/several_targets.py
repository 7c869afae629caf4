"""A Gaussian process for each of several targets."""

from typing import Any

import torch
from torch import Tensor, nn

from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.named_product import target_names
from manifoldnet.nn.heads.base import Head
from manifoldnet.nn.heads.gaussian_process import GaussianProcessHead


class GaussianProcessesHead(Head):
    """One `GaussianProcessHead` for each of several targets. Fit it with `solve`.

    Each target gets its own length scales and noise, so a noisy one does not blur a precise one.

    Args:
        in_features: The number of input features.
        manifold: A `NamedProduct` with one factor for each target.
    """

    manifold: Any

    def __init__(self, in_features: int, manifold: Manifold) -> None:
        super().__init__()
        if not target_names(manifold):
            raise ValueError(f"{manifold} is a single target: use GaussianProcessHead")
        self.manifold = manifold
        heads = [GaussianProcessHead(in_features, factor) for factor in self.manifold.factors]
        self.heads: Any = nn.ModuleList(heads)

    def solve(
        self,
        features: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
        snapshots: Tensor | None = None,
        groups: Tensor | None = None,
        effort: float = 1.0,
    ) -> None:
        for head, points in zip(self.heads, self.manifold.split(targets), strict=True):
            head.solve(features, points, groups=groups, effort=effort)

    def forward(self, features: Tensor) -> Tensor:
        """Features (..., in_features) to points (..., *manifold.shape)."""
        return self.manifold.join(*[head(features) for head in self.heads])

    def details(self, features: Tensor) -> dict[str, Tensor]:
        """`NAME_deviation` for each target."""
        pairs = zip(self.manifold.keys, self.heads, strict=True)
        return {f"{key}_deviation": head.details(features)["deviation"] for key, head in pairs}

    def doubt(self, features: Tensor) -> Tensor:
        """The uncertainty of each of the K targets, (..., K)."""
        return torch.stack([head.doubt(features) for head in self.heads], -1)
