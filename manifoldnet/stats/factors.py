"""Manifolds that are products, taken apart: a sum of squared distances has a term for each."""

import torch
from torch import Tensor

from manifoldnet.convergence import Estimate
from manifoldnet.manifolds import SE3, SO, Euclidean, Manifold, Power, Product

_POSE = Euclidean(3), SO(3)


def factors_of(manifold: Manifold) -> tuple[Manifold, ...]:
    """In the order of `to_coords`; none for a manifold that is no product, or is a subclass."""
    if type(manifold) is Power:
        return (manifold.manifold,)
    if type(manifold) is Product:
        return manifold.factors
    return _POSE if type(manifold) is SE3 else ()


def split_points(manifold: Manifold, x: Tensor) -> tuple[Tensor, ...]:
    """The part of x in each factor, with one more batch axis, last: that of a power's copies."""
    if isinstance(manifold, Power):
        return (x,)
    assert isinstance(manifold, Product | SE3)
    parts = manifold.split(x)[:: -1 if isinstance(manifold, SE3) else 1]
    pairs = zip(factors_of(manifold), parts, strict=True)
    return tuple(part.unsqueeze(factor.sample_axis) for factor, part in pairs)


def split_sample(manifold: Manifold, points: Tensor) -> list[Tensor]:
    """`split_points` for a sample, which keeps its own axis after the new one."""
    pairs = zip(factors_of(manifold), split_points(manifold, points), strict=True)
    return [part.transpose(f.sample_axis, f.sample_axis - 1).contiguous() for f, part in pairs]


def join_estimates(manifold: Manifold, estimates: list[Estimate]) -> Estimate:
    """One estimate, from those made of the parts that `split_sample` gave."""
    points, converged, residuals = zip(*estimates, strict=True)
    point = points[0]
    if isinstance(manifold, Product | SE3):
        parts = [
            p.squeeze(f.sample_axis) for f, p in zip(factors_of(manifold), points, strict=True)
        ]
        point = manifold.join(*parts[:: -1 if isinstance(manifold, SE3) else 1])
    residual = torch.linalg.vector_norm(torch.cat(residuals, -1), dim=-1)
    point = torch.where(manifold.per_point(residual.isnan()), torch.nan, point)
    return Estimate(point, torch.cat(converged, -1).all(-1), residual)
