"""A differentiable renderer of meshes, in plain torch.

A pixel holds the exact area that each face covers of it, by Green's theorem along the edges. So an
image is continuous in the pose, and its gradient includes the motion of every outline.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet.data.synthetic.meshes import Mesh
from manifoldnet.linalg import full_precision
from manifoldnet.manifolds import SO, arguments

Vector = Tensor | Sequence[float]

_ROTATIONS = SO(3)
_TEMPORARIES = 8  # that have to share a CPU's cache
_LARGEST_IMAGE = 2**28


def render_mesh(
    mesh: Mesh,
    rotation: Tensor,
    size: int = 32,
    *,
    light: Vector = (0.36, 0.48, 0.8),
    ambient: float = 0.2,
    shift: Vector = (0.0, 0.0),
) -> Tensor:
    """Images (..., channels, size, size) of `mesh` turned by `rotation` (..., 3, 3), on black.

    The camera looks down the z axis from afar, and sees x (right) and y (up) from -1 to 1, after
    the model has moved by `shift` (..., 2). `light` (..., 3) points at a distant lamp, in the
    camera's axes, and its length is the lamp's strength. A face with the normal n shows its colour
    times ambient + (1 - ambient) max(n · light, 0); there are no cast shadows.

    Batch axes broadcast. Images are differentiable in `rotation`, `light` and `shift`.
    """
    (rotation,) = arguments.prepare(_ROTATIONS, ["rotation"], [rotation])
    size = arguments.size("size", size)
    cost = len(mesh.edges) * (size + 1) ** 2
    if cost > _LARGEST_IMAGE:
        raise ValueError(
            f"{len(mesh.edges)} edges at size {size} are too much for this renderer: "
            f"keep edges x size² under {_LARGEST_IMAGE:,}"
        )
    light, shift = _vector("light", light, 3, rotation), _vector("shift", shift, 2, rotation)
    batch = torch.broadcast_tensors(rotation[..., 0, 0], light[..., 0], shift[..., 0])[0].shape
    edges, incidence, occluders, normals, colors = (
        part.to(rotation)
        for part in (mesh.edges, mesh.incidence, mesh.occluders, mesh.normals, mesh.colors)
    )

    def draw(rotation: Tensor, light: Tensor, shift: Tensor) -> Tensor:
        ends = torch.einsum("bij,ekj->ikbe", rotation[:, :2], edges) + shift.mT[:, None, :, None]
        strips = _area_right_of((1 + ends[0]) * (size / 2), (1 - ends[1]) * (size / 2), size)
        # Faces seen from behind have negative areas, and drop out.
        covered = (incidence @ strips.flatten(-2)).relu()
        seen = covered * (1 - occluders @ covered).relu()
        facing = ((light[:, None] @ rotation) @ normals.mT).relu()
        shades = colors.mT * (ambient + (1 - ambient) * facing)
        # Where edges of several layers share a pixel, their shares are scaled to fill it once.
        opacity = covered.sum(1, keepdim=True).clamp_max(1)
        return shades @ seen * ((opacity + 1e-3) / (seen.sum(1, keepdim=True) + 1e-3))

    views = [
        part.expand((*batch, *item)).reshape(-1, *item)
        for part, item in [(rotation, (3, 3)), (light, (3,)), (shift, (2,))]
    ]
    with full_precision(rotation):
        images = in_blocks(draw, cost * (_TEMPORARIES if rotation.is_cpu else 1), *views)
    return images.reshape(*batch, colors.shape[1], size, size)


def _vector(name: str, value: Vector, length: int, like: Tensor) -> Tensor:
    vector = torch.as_tensor(value, dtype=like.dtype, device=like.device)
    if vector.shape[-1:] != (length,):
        raise ValueError(f"{name} has shape {tuple(vector.shape)}, but needs (..., {length})")
    return vector


def _area_right_of(x: Tensor, y: Tensor, size: int) -> Tensor:
    """The signed area (..., size, size) of each pixel right of edges with ends x, y (2, ...)."""
    lines = torch.arange(size + 1, dtype=x.dtype, device=x.device)
    (x0, x1), (y0, y1) = x.unsqueeze(-1), y.unsqueeze(-1)
    drop = y1 - y0
    # A level edge lies wholly in one row, which is what its derivative has to know.
    along = ((lines - y0) / torch.where(drop.abs() < 1e-9, 1e-9, drop)).clamp(0, 1)
    heights = along.diff().abs() * drop
    crossings = x0 + along * (x1 - x0)
    left = torch.minimum(crossings[..., 1:], crossings[..., :-1]).unsqueeze(-1)
    width = crossings.diff().abs().unsqueeze(-1) + 1e-9
    # The area between the edge and each vertical line: a triangle, then a rectangle.
    past = (lines - left).relu()
    within = torch.minimum(past, width)
    return (torch.addcmul(past, within, within * (0.5 / width) - 1)).diff() * heights.unsqueeze(-1)
