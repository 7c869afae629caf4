"""Hotelling's test in the tangent space at the pooled mean."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet._solvers.space import rounding_noise
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.columns import column_names, in_order
from manifoldnet.stats.components.covariance import tangent_coords
from manifoldnet.stats.leading_eigenpairs import leading_eigen
from manifoldnet.stats.sample import Points, checked_sample

_ULPS = 3  # a spread that this much rounding explains is none


class Significance(NamedTuple):
    """The outcome of a test, with one entry for each batch item. Both are in double precision."""

    statistic: Tensor
    pvalue: Tensor


def hotelling_test(
    manifold: Manifold, X: Points, Y: Points, *, components: int | None = None
) -> Significance:
    """Hotelling's T² test that two samples with a common covariance have the same mean.

    It works in the tangent space at the pooled mean. For n points in r dimensions, the statistic is
    T² (n - r - 1) / (r (n - 2)). It follows F(r, n - r - 1) if the tangents are normal, also when
    the r dimensions are principal components of the pooled sample (Läuter 1996).

    Args:
        manifold: Where the points lie.
        X: The first sample (..., N₁, *shape).
        Y: The second sample (..., N₂, *shape).
        components: The number r of principal components. By default the rank of the data, or
            (n - 2) / 2 if the rank is over n - 2. A smaller r gains power if the rank is near n.

    Returns:
        A named tuple of `statistic` (...) and `pvalue` (...), in float64.
    """
    from scipy.special import fdtrc  # slow to import

    points, (first, second) = pooled(manifold, [X, Y], ["X", "Y"])
    scores, rank = white_scores(manifold, points, 2, components)
    count = first + second
    explained = scores[..., :first, :].sum(-2).square().sum(-1) * count / (first * second)
    left = count - rank - 1
    ratio = explained / (1 - explained).clamp_min(0) * left / rank.clamp_min(1)
    pvalue = fdtrc(*(t.numpy(force=True) for t in (rank.clamp_min(1), left, ratio)))
    return Significance(ratio, torch.as_tensor(pvalue).to(ratio))


def pooled(
    manifold: Manifold, samples: Sequence[Points], names: Sequence[str]
) -> tuple[Tensor, list[int]]:
    """All groups as one sample, and their sizes."""
    axis = manifold.sample_axis
    groups = [
        checked_sample(manifold, in_order(group, column_names(samples[0]), name), name).detach()
        for group, name in zip(samples, names, strict=True)
    ]
    sizes = [group.shape[axis] for group in groups]
    if sum(sizes) <= len(sizes):
        raise ValueError("every group is a single point, so spread is unknown: add samples")
    batch = np.broadcast_shapes(*[group.shape[:axis] for group in groups])
    return torch.cat([g.expand(*batch, *g.shape[axis:]) for g in groups], axis), sizes


def centered_coords(manifold: Manifold, points: Tensor, mean: Tensor | None = None) -> Tensor:
    """Coordinates at the pooled mean, which does not depend on the grouping."""
    mean = karcher_mean(manifold, points).point if mean is None else mean
    coords = widen(tangent_coords(manifold, mean, points))
    coords = coords - coords[..., :1, :]  # so that copies of one point come to exactly zero
    return coords - coords.mean(-2, keepdim=True)


def white_scores(
    manifold: Manifold, points: Tensor, groups: int, components: int | None
) -> tuple[Tensor, Tensor]:
    """Principal scores (..., N, k) whose columns are zero or, `rank` of them, orthonormal."""
    mean = karcher_mean(manifold, points).point
    coords = centered_coords(manifold, points, mean)
    count, dim = coords.shape[-2:]
    noise = torch.zeros_like(coords)
    if manifold.resolution == 0:  # a noisy log would pass for rounding
        nudged = points + points * rounding_noise((count, *manifold.shape), points)
        noise = centered_coords(manifold, nudged, mean) - coords
        if components is None and dim <= count - groups:
            # With every direction in use, units do not matter: so keep small ones from being lost.
            scale = coords.norm(dim=-2, keepdim=True) + 1e3 * noise.norm(dim=-2, keepdim=True)
            scale = scale + (scale == 0)
            coords, noise = coords / scale, noise / scale
    squares, scores, _ = leading_eigen(coords.mT, min(count, dim))
    resolution = max(16 * torch.finfo(points.dtype).eps, 1e-7)
    real = squares > resolution**2 * squares[..., :1]
    # Tight data in a submanifold leave it by rounding, which must not count as a dimension.
    real &= squares.square() > _ULPS**2 * (noise @ (coords.mT @ scores)).square().sum(-2)
    rank = real.sum(-1)
    if components is None:
        rank = torch.where(rank > count - groups, max(1, (count - groups) // 2), rank)
    else:
        rank = rank.clamp_max(size("components", components, most=count - groups))
    used = real & (real.cumsum(-1) <= rank.unsqueeze(-1))
    return scores * used.unsqueeze(-2), rank
