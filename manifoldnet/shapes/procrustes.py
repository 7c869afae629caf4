"""Generalised Procrustes analysis."""

from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet.convergence import first_item
from manifoldnet.manifolds import Kendall
from manifoldnet.stats.extrinsic import extrinsic_mean
from manifoldnet.stats.sample import Points, as_tensor


class Procrustes(NamedTuple):
    """The full Procrustes mean (..., k, m), and the specimens turned onto it at size 1.

    `sizes` (..., N) are the centroid sizes of the raw specimens, and `distances` their angles ρ to
    the mean. The full Procrustes fits are `aligned` times cos ρ.
    """

    mean: Tensor
    aligned: Tensor
    sizes: Tensor
    distances: Tensor


def generalized_procrustes(landmarks: Points, *, mirror: bool = False) -> Procrustes:
    """Align raw landmarks (..., N, k, m) on their mean, which is turned like the first specimen."""
    raw = as_tensor(landmarks)
    if raw.ndim < 3:
        raise ValueError(
            f"landmarks have shape {tuple(raw.shape)}: give (N, k, m), specimens first"
        )
    raw = raw.to(torch.promote_types(raw.dtype, torch.float32))
    sizes = torch.linalg.matrix_norm(raw - raw.mean(-2, keepdim=True))
    if (bad := ~((sizes > 0) & sizes.isfinite())).any():
        raise ValueError(
            f"landmarks{first_item(bad)} has missing points, or all in one place: leave it out"
        )
    space = Kendall(raw.shape[-2], raw.shape[-1], mirror)
    points = space.project(raw)
    mean = space.align(points[..., :1, :, :], extrinsic_mean(space, points).point.unsqueeze(-3))
    return Procrustes(mean.squeeze(-3), space.align(mean, points), sizes, space.dist(mean, points))
