"""Tangent PCA as the start of exact principal geodesic analysis, and how good a start it is."""

from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet.curvature import exp_differential
from manifoldnet.linalg import dot, matmul, safe_sqrt, widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.components.covariance import TangentCovariance
from manifoldnet.stats.components.projection import Projector, projector
from manifoldnet.stats.sample import Points, as_tensor, checked_sample, normalized


class Indicators(NamedTuple):
    """Two lengths for each number of components. Both are 0 in a vector space."""

    distortion: Tensor
    """The standard deviation of (length of the tangent residual - d(y, x))."""
    slope: Tensor
    """The mean length of the gradient of d²(y, x) along the subspace."""


@torch.no_grad()
def pga_indicators(
    manifold: Manifold,
    points: Points,
    n_components: int = 1,
    *,
    weights: Points | None = None,
    mean: Points | None = None,
) -> Indicators:
    """Measure how far tangent PCA is from exact PGA, without an exact fit.

    Both indicators are lengths, and are 0 in a vector space. If they are small compared with the
    spread of the data, `ExactPGA` will find nearly the components of `TangentPCA`.

    Args:
        manifold: Where the points lie.
        points: One sample (N, *shape).
        n_components: The number k of components.
        weights: Non-negative weights (N,).
        mean: A base point to use in place of the Karcher mean.

    Returns:
        A named tuple of `distortion` (k,) and `slope` (k,), whose entry i is for the first i + 1
            components. Let y be the exp of the linear projection of a point x. The distortion is
            the standard deviation of the difference between the tangent residual's length and
            d(y, x). The slope is the mean length of the gradient of d²(y, x) along the subspace.
    """
    points = checked_sample(manifold, points)
    onto, weights, tangent = tangent_start(manifold, points, n_components, weights, mean)
    distortions, slopes = [], []
    for i in range(len(tangent)):
        axes = tangent[: i + 1]
        linear = matmul(matmul(onto.coords, axes.mT), axes)
        value, gradient = onto.gap(linear, onto.points)
        error = (onto.coords - linear).norm(dim=-1) - value.sqrt()
        distortions.append(dot((error - dot(error, weights, 1)).square(), weights, 1).sqrt())
        # Lengths along the subspace are in its own metric, which exp stretches.
        v, directions = (manifold.from_coords(onto.mean, c) for c in (linear[:, None], axes))
        y, along = manifold.exp(onto.mean, v), exp_differential(manifold, onto.mean, v, directions)
        metric = manifold.inner(y[:, None], along[:, None], along[:, :, None])
        partial = matmul(gradient, axes.mT).unsqueeze(-1)
        raised = matmul(torch.linalg.pinv(metric, hermitian=True), partial)
        slopes.append(dot(safe_sqrt(dot(partial, raised, 2).clamp_min(0)), weights, 1))
    return Indicators(*(torch.stack(t).to(points.real.dtype) for t in (distortions, slopes)))


def tangent_start(
    manifold: Manifold, points: Tensor, k: int, weights: Points | None, mean: Points | None
) -> tuple[Projector, Tensor, Tensor]:
    """The projector, weights that sum to 1, and the axes (k, dim) of tangent PCA."""
    if points.ndim != len(manifold.shape) + 1:
        raise ValueError(f"points has shape {tuple(points.shape)}: give one sample (N, *shape)")
    k = size("the number of components", k, most=min(len(points), manifold.dim))
    points = in_double(manifold, points)
    weights = normalized(weights, len(points), points)
    if weights.ndim != 1 or not weights.isfinite().all():
        raise ValueError("the weights must be one finite number for each sample")
    if mean is None:
        base = karcher_mean(manifold, points, weights).point
    else:
        mean = as_tensor(mean, points)
        manifold.validate(mean, "mean")
        if mean.shape != manifold.shape:
            raise ValueError(
                f"mean has shape {tuple(mean.shape)}: give one point, {manifold.shape}"
            )
        base = manifold.project(mean.to(points))
    onto = projector(manifold, base.detach(), points.detach())
    if (lost := ~onto.coords.isfinite().all(-1)).any():
        raise ValueError(f"no geodesic from the mean reaches sample {first_item(lost)}: drop it")
    factor = weights.sqrt().unsqueeze(1) * onto.coords
    return onto, weights, TangentCovariance(base, factor).principal(k)[1]


def in_double(manifold: Manifold, points: Tensor) -> Tensor:
    wide = widen(points)
    return points if wide.dtype == points.dtype else manifold.project(wide)
