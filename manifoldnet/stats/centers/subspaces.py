"""The predictor-corrector mean of subspaces, after Marks, Kirby and Peterson."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.convergence import Estimate, warn_unconverged
from manifoldnet._solvers.descent import REMEDY, descend
from manifoldnet.linalg import matmul
from manifoldnet.linalg.factor import right_singular, svdvals
from manifoldnet.linalg.spectral import compose
from manifoldnet.manifolds import Grassmann
from manifoldnet.stats.centers.flags import require_grassmann
from manifoldnet.stats.centers.starts import start
from manifoldnet.stats.sample import Points, upper_median, weighted_sample

Aggregator = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(tangents (..., N, n, p), weights (..., N), ascending angles (..., N, p)) -> (..., n, p)."""

_DEVIATIONS_PER_MAD = 1.4826


class TangentPair(NamedTuple):
    """A map from subspaces to a tangent space, and its inverse, for `subspace_mean`.

    Attributes:
        lift: `lift(manifold, P, X)` gives the tangent (..., n, p) at the frame P that stands for X.
        lower: `lower(manifold, P, D)` gives the frame (..., n, p) that the tangent D stands for.
    """

    lift: Callable[[Grassmann, Tensor, Tensor], Tensor]
    lower: Callable[[Grassmann, Tensor, Tensor], Tensor]


def _normal_lift(manifold: Grassmann, base: Tensor, x: Tensor) -> Tensor:
    """(I - PPᴴ) X Q, with Q the polar factor of XᴴP. Its singular values are the sines."""
    return manifold.to_tangent(base, manifold.align(base, x))


def _normal_lower(manifold: Grassmann, base: Tensor, tangent: Tensor) -> Tensor:
    """P (I - DᴴD)^½ + D."""
    sines2, vectors = right_singular(manifold.gram(tangent))
    return matmul(base, compose((1 - sines2).clamp_min(0).sqrt(), vectors)) + tangent


NORMAL_PAIR = TangentPair(_normal_lift, _normal_lower)
"""Lifts X to (I - PPᴴ) X Q, with Q the polar factor of XᴴP, and lowers D to P (I - DᴴD)^½ + D.

These maps are our reconstruction, and may differ from those of Marks, Kirby and Peterson.
"""

GEODESIC_PAIR = TangentPair(Grassmann.log, Grassmann.exp)
"""Lifts by `log`, and lowers by `exp`."""


@dataclass(frozen=True)
class SuppressOutliers:
    """An `aggregate` for `subspace_mean` that leaves out subspaces with unusually large angles.

    The nearer half of the sample, by the 2-norm of the principal angles, keeps its weight. The
    weights of the others fall by Tukey's biweight. This removes outliers that are well separated
    from the other samples. If they are not, the medians do better.

    Args:
        cutoff: Where the weight reaches zero, in robust standard deviations above the median.
    """

    cutoff: float = 3.0

    def __post_init__(self) -> None:
        if not self.cutoff > 0:
            raise ValueError(f"cutoff must be positive, not {self.cutoff}")

    def __call__(self, tangents: Tensor, weights: Tensor, angles: Tensor) -> Tensor:
        distances = torch.linalg.vector_norm(angles, dim=-1)
        excess = distances - upper_median(distances, weights)
        spread = _DEVIATIONS_PER_MAD * upper_median(excess.abs(), weights)
        fade = (excess / (self.cutoff * spread + torch.finfo(spread.dtype).eps)).clamp(0, 1)
        kept = weights * (1 - fade.square()).square()
        return _weighted_sum(tangents, kept / kept.sum(-1, keepdim=True))


@torch.no_grad()
def subspace_mean(
    manifold: Grassmann,
    points: Points,
    weights: Points | None = None,
    *,
    pair: TangentPair = NORMAL_PAIR,
    aggregate: Aggregator | None = None,
    init: Points | None = None,
    tol: float | None = None,
    max_iter: int = 500,
) -> Estimate:
    """The predictor-corrector mean of subspaces, after Marks, Kirby and Peterson.

    Each iteration maps the subspaces to the tangent space at the current estimate, aggregates the
    tangents, and maps the result back. A step that overshoots is shortened. The result is not
    differentiable.

    Args:
        manifold: The Grassmannian of the points.
        points: Frames (..., N, n, p).
        weights: Non-negative weights (..., N), which need not sum to 1. Equal by default.
        pair: The two maps. With the default `aggregate`, `NORMAL_PAIR` minimises the sum of
            1 - cos θ over all principal angles θ, and `GEODESIC_PAIR` gives the Karcher mean.
        aggregate: A function from the tangents (..., N, n, p), weights (..., N) and ascending
            principal angles (..., N, p) to one tangent (..., n, p), such as `SuppressOutliers()`.
            By default the weighted mean.
        init: A start (..., n, p). By default a central sample.
        tol: The residual at which to stop. The default is that of `karcher_mean`.
        max_iter: The most iterations.

    Returns:
        A named tuple of `point` (..., n, p), `converged` (...) and `residual` (...). The residual
            is the length of the aggregated tangent.
    """
    require_grassmann("subspace_mean", manifold)
    points, weights = weighted_sample(manifold, points, weights)

    def pull_at(x: Tensor) -> Tensor:
        base = x.unsqueeze(-3)
        tangents = pair.lift(manifold, base, points)
        if aggregate is None:
            return _weighted_sum(tangents, weights)
        return aggregate(tangents, weights, _angles(manifold, base, points))

    def move(x: Tensor, tangent: Tensor) -> Tensor:
        return pair.lower(manifold, x, tangent)

    x = start(manifold, points, weights, init)
    mean = descend(manifold, pull_at, x, tol, max_iter, move=move, longest_step=1)
    warn_unconverged("subspace_mean", mean.converged, mean.residual, REMEDY)
    return mean


def _angles(manifold: Grassmann, base: Tensor, points: Tensor) -> Tensor:
    """Quicker than `principal_angles`, but accurate only relative to the largest angle."""
    sines = svdvals(manifold.gram(manifold.to_tangent(base, points))).sqrt().flip(-1)
    return torch.atan2(sines, svdvals(manifold.overlap(base, points)))


def _weighted_sum(tangents: Tensor, weights: Tensor) -> Tensor:
    return (weights[..., None, None] * tangents).sum(-3)
