"""Raw closed polygons, brought to m vertices. Planar points are complex numbers here."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet._core.convergence import first_item
from manifoldnet.linalg import widen

Outline = Tensor | np.ndarray | Sequence[Any]
"""A polygon (n, 2), a batch (..., n, 2), or a list of polygons of different lengths."""


def resample_outline(points: Outline, m: int) -> Tensor:
    """Sample a closed polygon anticlockwise, at equal steps of arc length.

    The first point is the vertex farthest from the centroid. So the result does not depend on where
    the polygon starts, which way it runs, or which of its points are repeated.

    Args:
        points: A polygon `(n, 2)`, a batch `(..., n, 2)`, or a list of polygons of any lengths.
        m: The number of points to return.

    Returns:
        Points `(..., m, 2)`, in the coordinates of the input.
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
        vertices, dtypes = zip(*each, strict=True)
        return torch.stack(vertices), functools.reduce(torch.promote_types, dtypes)
    raw = points if isinstance(points, Tensor) else torch.from_numpy(np.array(points, order="C"))
    if raw.ndim < 2 or raw.shape[-1] != 2 or raw.shape[-2] < 3 or raw.is_complex():
        raise ValueError(
            f"{name} has shape {tuple(raw.shape)}, but an outline is (..., n, 2) with n ≥ 3: "
            "give its points in rows, as x and y, without the middle axis of an OpenCV contour"
        )
    batch, n = raw.shape[:-2], raw.shape[-2]
    sample = functools.partial(_at_equal_steps, m=m)
    vertices, fullness = in_blocks(sample, 16 * (n + m), raw.reshape(-1, n, 2))
    if (flat := ~(fullness.view(batch) > 1e-9)).any():
        if (broken := ~raw.flatten(-2).isfinite().all(-1)).any():
            raise ValueError(f"{name}{first_item(broken)} holds NaN or infinity: drop those points")
        raise ValueError(
            f"{name}{first_item(flat)} encloses no area: give three or more points around the "
            "shape, in order"
        )
    return vertices.view(*batch, m), torch.promote_types(raw.dtype, torch.float32)


def fullness_of(polygons: Tensor) -> Tensor:
    """The area over the squared perimeter of polygons (B, n, 2); NaN for a single point."""
    return _at_equal_steps(polygons, 1)[1][:, 0]


def _at_equal_steps(polygons: Tensor, m: int) -> tuple[Tensor, Tensor]:
    """For polygons (B, n, 2): m vertices (B, m), and the area over the squared perimeter (B, 1)."""
    z = as_complex(widen(polygons))
    edges = z.roll(-1, -1) - z
    lengths = edges.abs()
    ends = lengths.cumsum(-1)
    starts, perimeter = ends - lengths, ends[:, -1:]
    rays = z - (lengths * z.add(edges, alpha=0.5)).sum(-1, keepdim=True) / perimeter
    area = (rays.conj() * edges).imag.sum(-1, keepdim=True) / 2
    first = starts.gather(-1, rays.abs().argmax(-1, keepdim=True))
    steps = torch.arange(m, dtype=ends.dtype, device=ends.device) / m
    wanted = (first + area.sign() * perimeter * steps) % perimeter
    edge = torch.searchsorted(ends, wanted, right=True).clamp_max(z.shape[-1] - 1)
    along = (wanted - starts.gather(-1, edge)) * edges.gather(-1, edge).sgn()
    return z.gather(-1, edge) + along, area.abs() / perimeter.square()
