"""Gibbs sampling of orthonormal frames, by rotating two rows at a time.

For both matrix distributions, the angle of such a rotation is von Mises given all else. Around a
mode the angles are independent normal coordinates, so high concentration does not slow the chain.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet._core.seeding import noise
from manifoldnet.distributions.von_mises_fisher import draw_versines

# From the frames and two lists of rows: the coefficients of cos mφ and sin mφ in the exponent.
Conditional = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def sweep(
    frames: Tensor,
    conditional: Conditional,
    multiple: int,
    sweeps: int,
    generator: torch.Generator | None,
) -> Tensor:
    """Frames (..., n, p) after every pair of rows has been turned `sweeps` times; m = `multiple`.

    A turn takes the rows a, b to a cos φ - b sin φ and a sin φ + b cos φ.
    """
    frames = frames.clone()
    for i, j in _rounds(frames.shape[-2], frames.device) * sweeps:
        of_cosine, of_sine = conditional(frames, i, j)
        versine = draw_versines(2, torch.hypot(of_cosine, of_sine), of_sine.shape, generator)
        side = noise(torch.rand, versine.shape, versine, generator) - 0.5
        angle = torch.atan2(of_sine, of_cosine) + 2 * (versine / 2).sqrt().asin().copysign(side)
        angle = angle.unsqueeze(-1) / multiple
        cosine, sine, a, b = angle.cos(), angle.sin(), frames[..., i, :], frames[..., j, :]
        frames[..., i, :], frames[..., j, :] = cosine * a - sine * b, sine * a + cosine * b
    return frames


def _rounds(n: int, device: torch.device) -> list[tuple[Tensor, Tensor]]:
    """A round-robin tournament: disjoint pairs in each round, and every pair once."""
    circle = n - 1 + n % 2
    rounds = torch.arange(circle, device=device).unsqueeze(-1)
    offsets = torch.arange(n % 2, (circle + 1) // 2, device=device)
    partners = torch.where(offsets == 0, n - 1, (rounds - offsets) % circle)
    return list(zip((rounds + offsets) % circle, partners, strict=True))
