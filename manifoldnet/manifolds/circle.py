"""The intrinsic mean on a circle, where descent finds only one of up to N local minima."""

import math

import torch
from torch import Tensor

from manifoldnet._ops.rule import transformed
from manifoldnet.linalg import widen


def mean_angle(angles: Tensor, weights: Tensor, period: float = 2 * math.pi) -> Tensor:
    """The global mean (...), in double precision, of angles (..., N) that lie within one period.

    Every local minimum is the plain mean of the angles unrolled from some cut, so all N cuts are
    compared, in O(N log N).
    """
    angles, weights = torch.broadcast_tensors(angles, weights)
    order = _argsort(angles.detach())
    angles, weights = widen(angles.gather(-1, order)), widen(weights.gather(-1, order))
    weights = weights / weights.sum(-1, keepdim=True)

    # Cut j moves the first j + 1 angles on by one period, and the variance by 2 period `change`.
    moments = weights * angles
    moved, mean = weights.cumsum(-1), moments.sum(-1, keepdim=True)
    with torch.no_grad():
        change = moments.cumsum(-1)
        change.addcmul_(moved, torch.add(period / 2 - mean, moved, alpha=-period / 2))
    return (mean + period * moved.gather(-1, change.argmin(-1, keepdim=True))).squeeze(-1)


def mean_direction(directions: Tensor, weights: Tensor, axial: bool = False) -> Tensor:
    """The same for unit vectors (..., N, 2). If `axial`, a vector and its negative are one."""
    cosines, sines = directions.movedim(-1, 0).contiguous()
    angles = torch.atan2(sines, cosines)
    period = math.pi if axial else 2 * math.pi
    best = mean_angle(angles.remainder(period) if axial else angles, weights, period)
    best = best + 0 * (cosines.sum(-1) + sines.sum(-1))  # atan2 would hide an infinity
    return torch.stack([best.cos(), best.sin()], -1).to(directions.dtype)


def _argsort(values: Tensor) -> Tensor:
    """NumPy's vectorised sort is several times quicker than torch's on the host."""
    if values.is_cpu and not transformed():
        return torch.from_numpy(values.numpy().argsort())
    return values.argsort()
