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
    """`lift(manifold, P, X)` is a tangent at P, and `lower(manifold, P, D)` its inverse."""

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
GEODESIC_PAIR = TangentPair(Grassmann.log, Grassmann.exp)


@dataclass(frozen=True)
class SuppressOutliers:
    """An aggregator that leaves out subspaces whose principal angles are unusually large.

    The nearer half, by the 2-norm of the angles, keeps its weight. That of the others fades by
    Tukey's biweight, to nothing at `cutoff` robust standard deviations above the median.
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
    """Lift frames (..., N, n, p) to the tangent space, aggregate, lower the result, and repeat.

    `aggregate` is by default the weighted mean. With it, `NORMAL_PAIR` gives the normal mean, which
    minimises the sum of 1 - cos θ over all principal angles, and `GEODESIC_PAIR` the Karcher mean.
    A step that overshoots is shortened. `residual` is the length of the aggregate, and the other
    options are those of `karcher_mean`. It has no gradient.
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
