"""Ensembles of known motions, which take parameters (N, K) from -1 to 1."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

import manifoldnet as mn

Render = Callable[[Tensor], Tensor]


def scenes(size: int, seed: int) -> dict[str, tuple[int, Render]]:
    """The number of parameters and the renderer of each ensemble. `seed` draws the patterns."""

    def texture(angles: Tensor, scales: Tensor | float = 1.0) -> Tensor:
        pattern = torch.Generator().manual_seed(seed)
        return mn.data.turning_texture(angles, scales, size, generator=pattern)

    def wedgelets(angle: float, offset: float) -> Render:
        return lambda p: mn.data.wedgelets(p[:, 0] * angle, p[:, 1] * offset * size, size)

    return {
        "Wedgelets": (2, wedgelets(0.3, 1 / 8)),
        "Wide wedgelets": (2, wedgelets(math.pi / 4, 1 / 4)),
        "Translating disc": (2, lambda p: mn.data.translating_disc(p * size / 5, size)),
        "Silhouette": (2, lambda p: _silhouette(p, size, seed)),
        "Cartoon face": (2, lambda p: _face(p, size)),
        "Turning texture": (1, lambda p: texture(p[:, 0] * math.radians(40))),
        "Turning and growing": (2, lambda p: texture(p[:, 0] * 0.4, (p[:, 1] * 0.2).exp())),
    }


def _plane(parameters: Tensor, size: int) -> tuple[Tensor, ...]:
    """x and y from -1 to 1, and each parameter as (N, 1, 1, 1)."""
    line = (2 * torch.arange(size) + 1) / size - 1
    return line, line[:, None], *parameters.T[..., None, None, None]


def _silhouette(parameters: Tensor, size: int, seed: int) -> Tensor:
    """A binary mask of a random blob, which turns by up to 30 degrees and moves sideways."""
    x, y, turn, shift = _plane(parameters, size)
    x = x - shift / 4
    angle = torch.atan2(y, x) - turn * math.pi / 6
    phases = math.tau * torch.rand(4, generator=torch.Generator().manual_seed(seed))
    radius = 0.42 + sum(0.06 * (k * angle + phase).cos() for k, phase in enumerate(phases, 2))
    return (torch.hypot(x, y) < radius).float()


def _face(parameters: Tensor, size: int) -> Tensor:
    """A face in flat colors, whose eyes and nose move sideways and whose mouth bends."""
    x, y, look, smile = _plane(parameters, size)
    shift, lips = 0.2 * look, 0.42 + 1.2 * smile * (0.07 - x * x)
    parts = [
        (0.92 - torch.hypot(x, y), (1.0, 0.85, 0.3)),
        (0.13 - torch.hypot((x - shift).abs() - 0.3, y + 0.3), (0.1, 0.2, 0.5)),
        (0.09 - torch.hypot(x - shift, y), (0.9, 0.45, 0.1)),
        (torch.minimum(0.07 - (y - lips).abs(), 0.42 - x.abs()), (0.6, 0.05, 0.1)),
    ]
    image = torch.ones(len(parameters), 3, size, size)
    for depth, color in parts:
        image = image.lerp(torch.tensor(color)[:, None, None], (depth * size / 2 + 0.5).clamp(0, 1))
    return image
