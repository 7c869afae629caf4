"""Images of known motions, with sharp edges: (..., C, size, size) from 0 to 1.

Places are in pixels from the centre, x to the right and y down; angles are radians, clockwise.
"""

import math

import torch
from torch import Tensor

from manifoldnet._core.dtypes import at_least_single
from manifoldnet.data.synthetic.meshes import toy_mesh
from manifoldnet.data.synthetic.rendering import render_mesh
from manifoldnet.manifolds import arguments

_WAVES = 24


def translating_disc(centers: Tensor, size: int = 64, radius: float | None = None) -> Tensor:
    """Draw a white disc on black, with an antialiased edge.

    Args:
        centers: (..., 2), x to the right and y down, in pixels from the center of the image.
        size: Pixels along a side.
        radius: In pixels; None means size / 6.

    Returns:
        Images (..., 1, size, size) from 0 to 1.

    Examples:
        >>> disc = mn.data.translating_disc(torch.zeros(2), size=32, radius=10)
        >>> round(disc.sum().item() / torch.pi)
        100
    """
    centers = _real(centers)
    if centers.shape[-1:] != (2,):
        raise ValueError(f"centers has shape {tuple(centers.shape)}, but needs (..., 2)")
    x, y = _places(size, centers)
    across, down = centers[..., None, None].split(1, -3)
    return _edge((size / 6 if radius is None else radius) - torch.hypot(x - across, y - down))


def wedgelets(angles: Tensor, offsets: Tensor | float = 0.0, size: int = 64) -> Tensor:
    """Draw a straight antialiased edge: white where x cos(angle) + y sin(angle) > offset.

    Args:
        angles: (...), the direction of the edge's normal, in radians clockwise from the x axis.
        offsets: (...), the edge's distance from the center, in pixels. It broadcasts with `angles`.
        size: Pixels along a side.

    Returns:
        Images (..., 1, size, size) from 0 to 1.

    Examples:
        >>> mn.data.wedgelets(torch.tensor(0.0), 0.25, size=4)[0, 0]
        tensor([0.0000, 0.0000, 0.7500, 1.0000])
    """
    x, y = _places(size, _real(angles))
    angles, offsets = (torch.as_tensor(v).to(x)[..., None, None, None] for v in (angles, offsets))
    return _edge(x * angles.cos() + y * angles.sin() - offsets)


def turning_texture(
    angles: Tensor,
    scales: Tensor | float = 1.0,
    size: int = 64,
    *,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Draw a disc of random dark and light patches on black, rotated and magnified.

    Args:
        angles: (...), in radians clockwise.
        scales: (...), the magnification. It broadcasts with `angles`.
        size: Pixels along a side.
        generator: Draws the pattern. Without it, the pattern is always the same.

    Returns:
        Images (..., 1, size, size) from 0 to 1.
    """
    x, y = _places(size, _real(angles))
    angles, scales = (torch.as_tensor(v).to(x)[..., None, None, None] for v in (angles, scales))
    u = (x * angles.cos() + y * angles.sin()) / scales
    v = (y * angles.cos() - x * angles.sin()) / scales
    generator = generator or torch.Generator().manual_seed(0)
    draws = torch.rand(_WAVES, 3, generator=generator, device=generator.device).tolist()
    field = torch.zeros_like(u)
    for direction, phase, pitch in draws:
        along = u * math.cos(math.tau * direction) + v * math.sin(math.tau * direction)
        field = field + torch.cos(math.tau * (along * (2 + 4 * pitch) / size + phase))
    patches = 0.35 + 0.65 * _edge(field * scales * size / 90)  # the field's slope is near 90 / size
    return patches * _edge(scales * (0.38 * size - torch.hypot(u, v)))


def turning_cube(angles: Tensor, size: int = 64, tilt: float = 0.5, *, lit: bool = True) -> Tensor:
    """Draw a cube with six colored faces on black, rotated about its upright axis.

    Args:
        angles: (...), in radians. At 0, a face looks at the camera.
        size: Pixels along a side.
        tilt: The camera's elevation, in radians.
        lit: Whether a fixed lamp shades the faces. If not, each keeps its brightness as it turns.

    Returns:
        Images (..., 3, size, size) from 0 to 1.
    """
    angles = _real(angles)
    about_x = angles.new_tensor([[0, 0, 0], [0, 0, -1], [0, 1, 0]])
    about_y = angles.new_tensor([[0, 0, 1], [0, 0, 0], [-1, 0, 0]])
    rotations = (tilt * about_x).matrix_exp() @ (angles[..., None, None] * about_y).matrix_exp()
    return render_mesh(toy_mesh("cube"), rotations, size, ambient=0.2 if lit else 1.0)


def _real(values: Tensor) -> Tensor:
    return at_least_single(torch.as_tensor(values))


def _places(size: int, like: Tensor) -> tuple[Tensor, Tensor]:
    line = torch.arange(arguments.size("size", size)).to(like) - (size - 1) / 2
    return line[None], line[:, None]


def _edge(depth: Tensor) -> Tensor:
    """The share of a pixel inside an edge, from the depth of its centre."""
    return (depth + 0.5).clamp(0, 1)
