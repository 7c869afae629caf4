"""Bootstrap confidence regions for a centre."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from manifoldnet._core.blocks import block_length
from manifoldnet._core.messages import require_one_of
from manifoldnet._core.seeding import noise
from manifoldnet.linalg import cholesky, gram, matmul, widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.components.covariance import tangent_coords
from manifoldnet.stats.sample import (
    Center,
    Points,
    as_tensor,
    checked_sample,
    narrowed,
    near_origin,
    warm_started,
)


@dataclass(frozen=True)
class ConfidenceRegion:
    """The points whose `distance` from `center` is at most `radius`.

    A ball has no `covariance`, and its distance is the geodesic one. For an ellipsoid it is the
    Mahalanobis length of `to_coords(center, log(center, ·))`.
    """

    manifold: Manifold
    center: Tensor
    radius: Tensor
    covariance: Tensor | None = None

    def distance(self, point: Points) -> Tensor:
        """The distance (...) of a point (..., *shape), on the scale of `radius`."""
        point = as_tensor(point, self.center)
        self.manifold.validate(point, "point", allow_nan=True)
        if self.covariance is None:
            return self.manifold.dist(self.center, point)
        coords = self.manifold.to_coords(self.center, self.manifold.log(self.center, point))
        return _mahalanobis(coords, self.covariance)

    def contains(self, point: Points) -> Tensor:
        """Whether each point (..., *shape) lies in the region."""
        return self.distance(point) <= self.radius


@torch.no_grad()
def bootstrap_region(
    manifold: Manifold,
    points: Points,
    level: float = 0.95,
    *,
    shape: Literal["ball", "ellipsoid"] = "ball",
    center: Center = karcher_mean,
    resamples: int = 999,
    generator: torch.Generator | None = None,
) -> ConfidenceRegion:
    """A bootstrap confidence region for the centre of a population.

    The deviation of each resample's centre is studentised by that resample's own spread, which
    keeps the coverage right in small samples. A ball is larger than necessary if dim is over N. Its
    radius is infinite for two or three points, because too many resamples repeat a single point.

    Args:
        manifold: Where the points lie.
        points: The sample (..., N, *shape).
        level: The probability that the region contains the centre.
        shape: A geodesic "ball", or an "ellipsoid" that follows the covariance and needs N > 2 dim.
        center: A function that is called like `karcher_mean`.
        resamples: The number of bootstrap samples.
        generator: The source of the resamples.

    Returns:
        A region with `center` (..., *shape), `radius` (...) and, for an ellipsoid, `covariance`
            (..., dim, dim). Its `distance(point)` is the geodesic distance from the centre, or the
            Mahalanobis distance for an ellipsoid. `contains(point)` compares that with the radius.

    Examples:
        >>> region = mn.stats.bootstrap_region(mn.Euclidean(2), torch.randn(50, 2), resamples=199)
        >>> region.contains([[0.0, 0.0], [1.0, 0.0]])
        tensor([ True, False])
    """
    points, axis = checked_sample(manifold, points), manifold.sample_axis
    count, batch = points.shape[axis], points.shape[:axis]
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, as in 0.95, not {level}")
    resamples = size("resamples, at this level,", resamples, math.ceil(level / (1 - level) - 1e-9))
    require_one_of("shape", shape, ("ball", "ellipsoid"))
    if count <= (least := 1 if shape == "ball" else 2 * manifold.dim):
        raise ValueError(
            f"a confidence {shape} on {manifold} needs more than {least} samples, not {count}"
        )
    points, offset = near_origin(manifold, points)
    middle = center(manifold, points, None).point
    base, recenter = middle.unsqueeze(axis), warm_started(center)
    coords = widen(tangent_coords(manifold, middle, points))
    lengths2 = coords.square().sum(-1, keepdim=True)

    def spread(weights: Tensor) -> Tensor:
        """The covariance (..., B, dim, dim) under each row of weights; for a ball, its trace."""
        means = weights @ coords
        if shape == "ball":
            return (weights @ lengths2 - means.square().sum(-1, keepdim=True))[..., 0].clamp_min(0)
        return gram(weights.sqrt().unsqueeze(-1) * (coords.unsqueeze(-3) - means.unsqueeze(-2)))

    share = coords.new_full((1, count), 1 / count)
    pivots, step = [], block_length(points, points.numel())
    for done in range(0, resamples, step):
        rows = min(step, resamples - done)
        draws = (count * noise(torch.rand, (rows, count), coords, generator)).long()
        weights = coords.new_zeros(rows, count).scatter_add_(1, draws, share.expand_as(draws))
        centers = recenter(manifold, points.unsqueeze(axis - 1), weights, base).point
        shifts = widen(tangent_coords(manifold, middle, centers))
        if shape == "ball":
            pivots.append(shifts.norm(dim=-1) / spread(weights).sqrt())
        else:
            pivots.append(_mahalanobis(shifts, spread(weights)))

    order = math.ceil(level * (resamples + 1) - 1e-9)
    bound = torch.cat(pivots, -1).nan_to_num(math.inf, math.inf).kthvalue(order).values
    whole, dtype = spread(share).squeeze(len(batch)), points.real.dtype
    if shape == "ellipsoid":
        return ConfidenceRegion(manifold, middle + offset, bound.to(dtype), narrowed(whole, dtype))
    radius = (bound * whole.sqrt()).masked_fill(whole == 0, 0)
    return ConfidenceRegion(manifold, middle + offset, radius.to(dtype))


def _mahalanobis(coords: Tensor, covariance: Tensor) -> Tensor:
    inverse_root = cholesky(widen(covariance))[1].to(coords.dtype)
    return torch.linalg.vector_norm(matmul(inverse_root, coords.unsqueeze(-1)), dim=(-2, -1))
