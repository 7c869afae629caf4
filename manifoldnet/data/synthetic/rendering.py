"""A differentiable renderer of meshes, in plain torch and with a kernel for the CPU.

A pixel holds the exact area that each face covers of it, by Green's theorem along the edges. So an
image is continuous in the pose, and its gradient includes the motion of every outline.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet._core.torch_private import is_plain_memory
from manifoldnet._ops.guard import guarded, kernels_enabled
from manifoldnet._ops.rule import Gradients, Rule, differentiating, transformed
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
    """Draw a mesh on black, differentiably in `rotation`, `light` and `shift`.

    The camera is orthographic. It looks down the z axis, and sees x (right) and y (up) from -1 to
    1. A face with the normal n shows its colour times ambient + (1 - ambient) max(n · light, 0).
    There are no cast shadows.

    Each pixel holds the exact area that each face covers of it, so gradients include the motion of
    outlines. Only a pixel in which edges of several layers meet is approximate: the mean error
    against ray casting is under 0.003 at size 32. The renderer is for small models: edges x size²
    must stay under 2²⁸. Batch axes broadcast.

    Args:
        mesh: The model.
        rotation: Its rotation about the origin, `(..., 3, 3)`.
        size: The number of pixels along each side.
        light: Points at a distant lamp in the camera's axes, `(..., 3)`. Its length is the lamp's
            strength.
        ambient: The share of the light that reaches every face.
        shift: The translation of the model in the image plane, `(..., 2)`.

    Returns:
        Images `(..., channels, size, size)`, in the dtype and on the device of `rotation`.

    Examples:
        >>> cube = mn.data.Mesh.of_boxes([((0, 0, 0), (1, 1, 1), (1,))])
        >>> image = mn.data.render_mesh(cube, torch.eye(3), size=8, ambient=1)
        >>> image.shape, round(image.mean().item(), 3)  # a quarter of the view
        (torch.Size([1, 8, 8]), 0.25)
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

    eager = not (torch.compiler.is_compiling() or transformed())
    compiled = eager and is_plain_memory(rotation) and kernels_enabled() and batch.numel() > 0

    def draw(rotation: Tensor, light: Tensor, shift: Tensor) -> Tensor:
        ends = torch.einsum("bij,ekj->beki", rotation[:, :2], edges) + shift[:, None, None]
        ends = (1 + ends * ends.new_tensor([1, -1])).flatten(2) * (size / 2)
        facing = ((light[:, None] @ rotation) @ normals.mT).relu()
        shades = colors.mT * (ambient + (1 - ambient) * facing)
        paint = _Painting.apply if compiled else _paint
        return paint(size, ends, shades, incidence, occluders)

    views = [
        part.expand((*batch, *item)).reshape(-1, *item)
        for part, item in [(rotation, (3, 3)), (light, (3,)), (shift, (2,))]
    ]
    held = cost * (_TEMPORARIES if rotation.is_cpu else 1)
    if compiled:
        held = colors.shape[1] * size**2 + 4 * len(edges)
    with full_precision(rotation):
        images = in_blocks(draw, held, *views)
    return images.reshape(*batch, colors.shape[1], size, size)


def _paint(size: int, ends: Tensor, shades: Tensor, incidence: Tensor, occluders: Tensor) -> Tensor:
    """Images (B, channels, size²) of faces with these shades (B, channels, F).

    `ends` (B, E, 4) holds the column and the row of each edge's start, and then of its end.
    """
    x, y = ends.unflatten(-1, (2, 2)).permute(3, 2, 0, 1)
    # Faces seen from behind have negative areas, and drop out.
    covered = (incidence @ _area_right_of(x, y, size).flatten(-2)).relu()
    seen = covered * (1 - occluders @ covered).relu()
    # Where edges of several layers share a pixel, their shares are scaled to fill it once.
    opacity = covered.sum(1, keepdim=True).clamp_max(1)
    return shades @ seen * ((opacity + 1e-3) / (seen.sum(1, keepdim=True) + 1e-3))


def _gradients(size: int, *inputs_and_grad: Tensor) -> Gradients:
    """Those of the ends and the shades, by autograd, which can differentiate them again."""
    ends, shades, *mesh, grad = inputs_and_grad
    _, pull = torch.func.vjp(lambda *moving: _paint(size, *moving, *mesh), ends, shades)[:2]
    return pull(grad)


def _by_kernel(size: int, *tensors: Tensor) -> Any:
    from manifoldnet._ops.cpu import painting  # Numba loads slowly

    return painting.paint(size, *tensors)


class _Painting(Rule):
    """`_paint` by the CPU kernel. Forward mode and `torch.func` take `_paint` itself."""

    jvp = None

    @staticmethod
    def value(size: int, *inputs: Tensor) -> Tensor:
        return guarded("cpu", _by_kernel, _paint)(size, *inputs)

    @staticmethod
    def vjp(size: int, _: Any, grad: Tensor, *inputs: Tensor) -> Gradients:
        if differentiating(grad, *inputs) or not is_plain_memory(grad):
            return _gradients(size, *inputs, grad)
        return guarded("cpu", _by_kernel, _gradients)(size, *inputs, grad)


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
