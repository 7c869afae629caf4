"""Raw closed polygons, brought to m vertices. Planar points are complex numbers here."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifoldnet.convergence import first_item
from manifoldnet.linalg import widen

Outline = Tensor | np.ndarray | Sequence[Any]
"""A polygon (n, 2), a batch (..., n, 2), or a list of polygons of different lengths."""


def resample_outline(points: Outline, m: int) -> Tensor:
    """m points (..., m, 2) at equal steps along a closed polygon, anticlockwise.

    The first is the vertex farthest from the centroid, so the result does not depend on where the
    polygon starts, which way it runs, or which of its points are repeated.
    """
    vertices, dtype = _resampled(points, m)
    return torch.view_as_real(vertices).to(dtype)


def edges_of(points: Outline, m: int) -> tuple[Tensor, torch.dtype]:
    """The complex edges (..., m) of `resample_outline` in double precision, and its dtype."""
    vertices, dtype = _resampled(points, m)
    return vertices.roll(-1, -1) - vertices, dtype


def polygon_from(edges: Tensor) -> Tensor:
    """The centred vertices (..., m, 2) of the polygon with these complex edges."""
    z = edges.cumsum(-1) - edges
    return torch.view_as_real(z - z.mean(-1, keepdim=True))


def as_complex(points: Tensor) -> Tensor:
    return torch.complex(*points.unbind(-1))


def smooth_noise(noise: Tensor) -> Tensor:
    """White noise (..., m) as a periodic function of mean zero and of size about 1."""
    if not noise.numel():  # MKL refuses an empty batch
        return noise
    spectrum = torch.fft.fft(noise, norm="ortho")
    m = noise.shape[-1]
    k = torch.fft.fftfreq(m, 1 / m, dtype=spectrum.real.dtype, device=noise.device)
    smooth = torch.fft.ifft(spectrum * (k != 0) * (-((k / 5) ** 2)).exp() / 2, norm="forward")
    return smooth.real


def _resampled(points: Outline, m: int, name: str = "outline") -> tuple[Tensor, torch.dtype]:
    if isinstance(points, list | tuple) and points and np.ndim(points[0]) == 2:
        each = [_resampled(polygon, m, f"outline[{n}]") for n, polygon in enumerate(points)]
        return torch.stack([vertices for vertices, _ in each]), each[0][1]
    raw = points if isinstance(points, Tensor) else torch.from_numpy(np.array(points, order="C"))
    if raw.ndim < 2 or raw.shape[-1] != 2 or raw.shape[-2] < 3 or raw.is_complex():
        raise ValueError(
            f"{name} has shape {tuple(raw.shape)}, but an outline is (..., n, 2) with n ≥ 3: "
            "give its points in rows, as x and y"
        )
    z = as_complex(widen(raw))
    ahead = z.roll(-1, -1)
    edges = ahead - z
    lengths = edges.abs()
    perimeter = lengths.sum(-1, keepdim=True)
    _refuse(name, ~(perimeter < math.inf), "holds NaN or infinity: drop those points")
    rays = z - (lengths * (z + ahead)).sum(-1, keepdim=True) / (2 * perimeter)
    area = (rays.conj() * edges).imag.sum(-1, keepdim=True) / 2
    flat = ~(area.abs() > 1e-9 * perimeter.square())
    _refuse(name, flat, "encloses no area: give three or more points around the shape, in order")

    ends = lengths.cumsum(-1)
    starts = ends - lengths
    first = starts.gather(-1, rays.abs().argmax(-1, keepdim=True))
    steps = torch.arange(m, dtype=ends.dtype, device=ends.device) / m
    wanted = (first + area.sign() * perimeter * steps) % perimeter
    edge = torch.searchsorted(ends, wanted, right=True).clamp_max(z.shape[-1] - 1)
    along = (wanted - starts.gather(-1, edge)) * edges.gather(-1, edge).sgn()
    return z.gather(-1, edge) + along, torch.promote_types(raw.dtype, torch.float32)


def _refuse(name: str, bad: Tensor, problem: str) -> None:
    if bad.any():
        raise ValueError(f"{name}{first_item(bad[..., 0])} {problem}")
