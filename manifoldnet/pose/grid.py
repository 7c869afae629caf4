"""Rotations spread evenly over SO(3)."""

import math

import torch
from torch import Tensor

from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.rotations.quaternions import quaternion_to_matrix

_PERIODS = math.sqrt(2), 1.533751168755204288  # the second solves t⁴ = t + 4


def rotation_grid(
    count: int, *, dtype: torch.dtype | None = None, device: torch.device | str | None = None
) -> Tensor:
    """Spread rotations evenly over SO(3), on the super-Fibonacci spiral of Alexa (2022).

    The plain average of a function over them approximates its integral over the Haar measure.

    Args:
        count: The number of rotations. Any number works.
        dtype: That of the result.
        device: That of the result.

    Returns:
        Rotation matrices `(count, 3, 3)`.
    """
    steps = torch.arange(size("count", count), dtype=torch.float64, device="cpu") + 0.5
    radii = (steps / count).sqrt(), (1 - steps / count).sqrt()
    parts = [
        radius * wave(2 * math.pi * steps / period)
        for radius, period in zip(radii, _PERIODS, strict=True)
        for wave in (torch.sin, torch.cos)
    ]
    rotations = quaternion_to_matrix(torch.stack(parts, -1), True)
    return rotations.to(device, dtype or torch.get_default_dtype())
