"""Goodall's test: the analysis of variance in chordal distances."""

import torch

from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.centers.extrinsic import extrinsic_mean
from manifoldnet.stats.inference.hotelling import Significance, pooled
from manifoldnet.stats.sample import Points


def goodall_test(manifold: Manifold, X: Points, Y: Points) -> Significance:
    """Goodall's F test that two samples have the same extrinsic mean.

    The statistic compares the squared chordal distance between the means with the scatter around
    them. For n points it follows F(dim, (n - 2) dim), if both samples have the same small,
    isotropic spread. If the spread is not isotropic, the p-value is too small. For landmarks, the
    distance and the means are the full Procrustes ones (Goodall 1991).

    Args:
        manifold: Where the points lie.
        X: The first sample (..., N₁, *shape).
        Y: The second sample (..., N₂, *shape).

    Returns:
        A named tuple of `statistic` (...) and `pvalue` (...), in float64.
    """
    from scipy.special import fdtrc  # slow to import

    points, sizes = pooled(manifold, [X, Y], ["X", "Y"])
    axis, count = manifold.sample_axis, sum(sizes)
    groups = manifold.project(widen(points)).split(sizes, axis)
    means = [extrinsic_mean(manifold, group).point for group in groups]
    first, second = (
        manifold.chordal_dist2(mean.unsqueeze(axis), group).sum(-1)
        for mean, group in zip(means, groups, strict=True)
    )
    between = manifold.chordal_dist2(*means) * sizes[0] * sizes[1] / count
    rounding = (16 * torch.finfo(between.dtype).eps) ** 2 * count * manifold.chordal_norm2(means[0])
    ratio = (between / (first + second) * (count - 2)).masked_fill(between <= rounding, 0)
    pvalue = fdtrc(manifold.dim, (count - 2) * manifold.dim, ratio.numpy(force=True))
    return Significance(ratio, torch.as_tensor(pvalue).to(ratio))
