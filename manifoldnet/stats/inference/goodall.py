"""Goodall's test: the analysis of variance in chordal distances."""

import torch

from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.centers.extrinsic import extrinsic_mean
from manifoldnet.stats.inference.hotelling import Significance, pooled
from manifoldnet.stats.sample import Points


def goodall_test(manifold: Manifold, X: Points, Y: Points) -> Significance:
    """Whether two samples (..., N, *shape) with one isotropic, small spread have a common mean.

    The statistic is the squared chordal distance between the extrinsic means over the scatter
    about them, and follows F(dim, (n - 2) dim). For landmarks these are the full Procrustes
    distance and means (Goodall 1991). Where the spread is not isotropic, p is too small.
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
