"""Manifolds that are products, taken apart: a sum of squared distances has a term for each."""

import torch
from torch import Tensor

from manifoldnet._core.convergence import Estimate
from manifoldnet.manifolds import Manifold


def split_points(manifold: Manifold, x: Tensor) -> list[Tensor]:
    """The part of x in each factor, with one more batch axis, last: that of a power's copies."""
    return [part for _, part in manifold.split_factors(x)]


def split_sample(manifold: Manifold, points: Tensor) -> list[tuple[Manifold, Tensor]]:
    """Each factor and its part of a sample, which keeps its own axis after that of the copies."""
    pairs = manifold.split_factors(points)
    return [(f, part.transpose(f.sample_axis, f.sample_axis - 1).contiguous()) for f, part in pairs]


def count_copies(factors: list[tuple[Manifold, Tensor]]) -> list[int]:
    """Of each factor that `split_sample` gave."""
    return [sample.shape[factor.sample_axis - 1] for factor, sample in factors]


def join_estimates(manifold: Manifold, estimates: list[Estimate]) -> Estimate:
    """One estimate, from those made of the parts that `split_sample` gave."""
    points, converged, residuals = zip(*estimates, strict=True)
    residual = torch.linalg.vector_norm(torch.cat(residuals, -1), dim=-1)
    point = manifold.join_factors(points)
    point = torch.where(manifold.per_point(residual.isnan()), torch.nan, point)
    return Estimate(point, torch.cat(converged, -1).all(-1), residual)
