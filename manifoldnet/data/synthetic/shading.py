"""Lambertian shading of height maps, with attached and cast shadows.

Maps are (..., H, W), seen from straight ahead, with heights in pixels. A light is a unit vector
(right, up, toward the camera) that points at a distant source.
"""

from itertools import pairwise

import torch
from torch import Tensor


def light_directions(azimuth: Tensor, elevation: Tensor) -> Tensor:
    """Unit vectors (..., 3) from angles in degrees; (0, 0) is the camera's direction."""
    azimuth, elevation = azimuth.deg2rad(), elevation.deg2rad()
    level = elevation.cos()
    return torch.stack([level * azimuth.sin(), elevation.sin(), level * azimuth.cos()], dim=-1)


def surface_normals(height: Tensor) -> Tensor:
    """Unit normals (3, ..., H, W)."""
    downward, rightward = torch.gradient(height, dim=(-2, -1))
    normals = torch.stack([-rightward, downward, torch.ones_like(height)])
    return normals * (1 + downward.square() + rightward.square()).rsqrt()


def shade(height: Tensor, albedo: Tensor, normals: Tensor, light: Tensor) -> Tensor:
    """albedo · max(normal · light, 0), and zero where other parts of the surface hide the light."""
    facing = torch.tensordot(light, normals, dims=1).clamp_(min=0)
    return facing.mul_(albedo).mul_(visibility(height, light))


def visibility(height: Tensor, light: Tensor) -> Tensor:
    """1 where the surface sees the light and 0 in cast shadow, with an edge one pixel deep."""
    right, up, forward = light.tolist()
    if max(abs(right), abs(up)) < 1e-6:
        return torch.ones_like(height)
    if abs(right) > abs(up):
        return _sweep_rows(height.mT, down=right, across=-up, forward=forward).mT
    return _sweep_rows(height, down=-up, across=right, forward=forward)


def _sweep_rows(height: Tensor, down: float, across: float, forward: float) -> Tensor:
    """Carry the shadow's upper surface away from the light row by row: one pass, no ray tracing."""
    rows = height.movedim(-2, 0).contiguous()
    drift, drop = across / abs(down), forward / abs(down)
    ceiling = rows.clone()
    order = range(len(rows)) if down < 0 else range(len(rows) - 1, -1, -1)
    for previous, row in pairwise(order):
        cast = _shifted(ceiling[previous], drift).sub_(drop)
        torch.maximum(cast, rows[row], out=ceiling[row])
    return ceiling.sub_(rows).neg_().add_(1).clamp_(min=0).movedim(0, -2)


def _shifted(row: Tensor, drift: float) -> Tensor:
    """row[j + drift] for |drift| <= 1, by linear interpolation, extrapolated at the border."""
    if drift < 0:
        return _shifted(row.flip(-1), -drift).flip(-1)
    slope = row.diff()
    return row + drift * torch.cat([slope, slope[..., -1:]], dim=-1)
