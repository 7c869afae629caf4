"""The intrinsic mean on a circle, where descent finds only one of up to N local minima."""

import math

import torch
from torch import Tensor

from manifoldnet.convergence import Estimate
from manifoldnet.linalg import widen
from manifoldnet.linalg.rule import transformed
from manifoldnet.manifolds import SO, Grassmann, Manifold, Sphere
from manifoldnet.stats.descent import exact
from manifoldnet.stats.sample import Points, weighted_sample

CIRCUMFERENCES = {Sphere(2): 2 * math.pi, SO(2): 2 * math.pi, Grassmann(2, 1): math.pi}


def circle_mean(manifold: Manifold, points: Points, weights: Points | None = None) -> Estimate:
    """The global minimiser of the weighted squared distances, in O(N log N), with gradients.

    The manifold is `Sphere(2)`, `SO(2)`, or `Grassmann(2, 1)` for axes. Every local minimum is
    the plain mean of the angles unrolled from some cut, so all N cuts are compared.
    """
    if (period := CIRCUMFERENCES.get(manifold)) is None:
        raise ValueError(
            f"{manifold} is not Sphere(2), SO(2) or Grassmann(2, 1): use karcher_mean for it"
        )
    equal = weights is None
    points, weights = weighted_sample(manifold, points, weights)
    direction = points if len(manifold.shape) == 1 else points[..., 0]
    cosines, sines = direction.movedim(-1, 0).contiguous()
    angles = torch.atan2(sines, cosines)
    angles = (angles.remainder(period) if period == math.pi else angles).expand(weights.shape)
    order = _argsort(angles.detach())
    angles = widen(angles.gather(-1, order))
    weights = widen(weights if equal else weights.gather(-1, order))
    weights = weights / weights.sum(-1, keepdim=True)

    # Cut j moves the first j + 1 angles on by one period, and the variance by 2 period `change`.
    moments = weights * angles
    moved, mean = weights.cumsum(-1), moments.sum(-1, keepdim=True)
    with torch.no_grad():
        change = moments.cumsum(-1)
        change.addcmul_(moved, torch.add(period / 2 - mean, moved, alpha=-period / 2))
    best = (mean + period * moved.gather(-1, change.argmin(-1, keepdim=True))).squeeze(-1)
    best = best + 0 * (cosines.sum(-1) + sines.sum(-1))  # atan2 would hide an infinity

    cosine, sine = best.cos(), best.sin()
    entries = [cosine, -sine, sine, cosine] if isinstance(manifold, SO) else [cosine, sine]
    point = torch.stack(entries, -1).unflatten(-1, manifold.shape)
    return exact(manifold, point.to(points.dtype))


def _argsort(values: Tensor) -> Tensor:
    """NumPy's vectorised sort is several times quicker than torch's on the host."""
    if values.is_cpu and not transformed():
        return torch.from_numpy(values.numpy().argsort())
    return values.argsort()
