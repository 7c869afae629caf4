"""The extrinsic mean."""

import functools

import torch
from torch import Tensor

from manifoldnet._core.convergence import Estimate, warn_unconverged
from manifoldnet._solvers.descent import descend
from manifoldnet._solvers.space import rounding_noise
from manifoldnet.manifolds import Euclidean, Grassmann, Kendall, Manifold, Power, Product
from manifoldnet.manifolds.arguments import prepare
from manifoldnet.manifolds.base import inherits
from manifoldnet.manifolds.shapes.curve_space import CurveSpace
from manifoldnet.stats.centers.flags import flag_mean
from manifoldnet.stats.centers.starts import start
from manifoldnet.stats.sample import (
    Points,
    as_tensor,
    distances_from,
    exact,
    pick,
    weighted_sample,
    weighted_sum,
)


@functools.singledispatch
def extrinsic_mean(manifold: Manifold, points: Points, weights: Points | None = None) -> Estimate:
    """The point with the least weighted sum of squared chordal distances, `chordal_dist2`.

    On most manifolds it is the projection of the ordinary average. For subspaces it is the flag
    mean, and for landmarks the full Procrustes mean. The closed forms are differentiable, and warn
    if several points are equally good.

    Curves, landmarks in space or with mirror images, and a manifold that overrides `chordal_dist2`
    use gradient descent, and the result is not differentiable. Add a closed form for your manifold
    with `extrinsic_mean.register`, as for any `functools.singledispatch` function.

    Args:
        manifold: Where the points lie.
        points: The sample (..., N, *shape).
        weights: Non-negative weights (..., N), which need not sum to 1. Equal by default.

    Returns:
        A named tuple of `point` (..., *shape), `converged` (...) and `residual` (...).

    Examples:
        >>> mn.stats.extrinsic_mean(mn.Sphere(3), torch.eye(3), [3, 4, 0]).point
        tensor([0.6000, 0.8000, 0.0000])
    """
    equal = weights is None
    points, weights = weighted_sample(manifold, points, weights)
    if not inherits(manifold, "chordal_dist2"):
        return _by_descent(manifold, points.detach(), weights.detach())
    flat, points = Euclidean(*manifold.embedding_shape), manifold.embed(points)
    average = points.mean(flat.sample_axis) if equal else weighted_sum(flat, points, weights)
    mean = manifold.unembed(average)
    with torch.no_grad():  # where there are many nearest points, rounding chooses among them
        embedded = manifold.embed(mean)
        scale = flat.largest(embedded.abs())
        nudge = 16 * flat.per_point(scale) * rounding_noise(flat.shape, mean)
        moved = manifold.embed(manifold.unembed(average + nudge))
        tied = flat.largest((moved - embedded).abs()) > 0.05 * scale
    return exact(manifold, mean, tied)


@extrinsic_mean.register
def _of_subspaces(manifold: Grassmann, points: Points, weights: Points | None = None) -> Estimate:
    # The flag mean would take frames of any width.
    points = as_tensor(points)
    prepare(manifold, ["points"], [points])
    return flag_mean(manifold, points, weights)


@extrinsic_mean.register
def _of_landmarks(manifold: Kendall, points: Points, weights: Points | None = None) -> Estimate:
    """The full Procrustes mean. In the plane a shape is a complex line, with a closed form."""
    points, weights = weighted_sample(manifold, points, weights)
    if manifold.m > 2 or manifold.mirror:
        return _by_descent(manifold, points.detach(), weights.detach())
    lines = torch.view_as_complex(points.contiguous()).unsqueeze(-1)
    mean = flag_mean(Grassmann(manifold.k, 1, complex=True), lines, weights)
    shape = torch.view_as_real(mean.point.squeeze(-1).resolve_conj())
    return mean._replace(point=manifold.align(pick(manifold, points, weights.argmax(-1)), shape))


@extrinsic_mean.register
def _of_curves(manifold: CurveSpace, points: Points, weights: Points | None = None) -> Estimate:
    points, weights = (t.detach() for t in weighted_sample(manifold, points, weights))
    axis = manifold.sample_axis

    def pull_at(x: Tensor) -> Tensor:
        aligned = manifold.align(x.unsqueeze(axis), points)
        return manifold.to_tangent(x, weighted_sum(manifold, aligned, weights) - x)

    mean = descend(
        manifold,
        pull_at,
        start(manifold, points, weights, None),
        tol=None,
        max_iter=200,
        move=manifold.retract,
        spread_at=lambda x: (weights * distances_from(manifold, x, points)).sum(-1),
    )
    warn_unconverged("extrinsic_mean", mean.converged, mean.residual, "look for non-finite samples")
    return mean


@extrinsic_mean.register
def _of_product(manifold: Product, points: Points, weights: Points | None = None) -> Estimate:
    points, weights = weighted_sample(manifold, points, weights)
    pairs = zip(manifold.factors, manifold.split(points), strict=True)
    means, converged, residuals = zip(
        *[extrinsic_mean(factor, part, weights) for factor, part in pairs], strict=True
    )
    return _joined(manifold.join(*means), torch.stack(converged, -1), torch.stack(residuals, -1))


@extrinsic_mean.register
def _of_power(manifold: Power, points: Points, weights: Points | None = None) -> Estimate:
    points, weights = weighted_sample(manifold, points, weights)
    parts = points.transpose(manifold.sample_axis, manifold.sample_axis + 1)
    return _joined(*extrinsic_mean(manifold.manifold, parts, weights.unsqueeze(-2)))


def _joined(point: Tensor, converged: Tensor, residuals: Tensor) -> Estimate:
    return Estimate(point, converged.all(-1), torch.linalg.vector_norm(residuals, dim=-1))


def _by_descent(manifold: Manifold, points: Tensor, weights: Tensor) -> Estimate:
    @torch.func.grad
    def gradient(x: Tensor) -> Tensor:
        return (weights * manifold.chordal_dist2(x.unsqueeze(manifold.sample_axis), points)).sum()

    mean = descend(
        manifold,
        lambda x: -0.5 * manifold.riemannian_gradient(x, gradient(x)),
        start(manifold, points, weights, None),
        tol=None,
        max_iter=500,
    )
    remedy = "look for non-finite samples, or register a closed form"
    warn_unconverged("extrinsic_mean", mean.converged, mean.residual, remedy)
    return mean
