"""Warps and their algebra: batched, differentiable and on any device.

A flow (..., 2, H, W) holds x (right) and y (down) in pixels, as OpenCV's and torchvision's do. The
flow f from a to b lies on the pixels of a, and says that a(p) = b(p + f(p)).
"""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from manifoldnet.flow.checks import as_field, as_flow
from manifoldnet.linalg import full_precision
from manifoldnet.manifolds.arguments import size

Mode = Literal["bilinear", "bicubic", "nearest"]

_FULL_STEPS = 3


def warp(image: Tensor, flow: Tensor, mode: Mode = "bilinear") -> Tensor:
    """Read an image at p + flow(p). Warping b by the flow from a to b gives a.

    It is differentiable in both arguments, and runs on any device.

    Args:
        image: (..., C, H, W), with any number of channels. Beyond the frame, its border repeats.
        flow: (..., 2, H, W), x and y in pixels. Batch axes broadcast with those of `image`.
        mode: How to interpolate between pixels.

    Returns:
        The warped image (..., C, H, W).

    Examples:
        >>> image, flow = torch.arange(4.0).expand(1, 2, 4), torch.ones(2, 2, 4)
        >>> mn.flow.warp(image, flow)[0, 0]
        tensor([1., 2., 3., 3.])
    """
    image = as_field(image, "image")
    flow = as_flow(flow, like=image)
    dtype = torch.promote_types(image.dtype, flow.dtype)
    image, flow = image.to(dtype), flow.to(dtype)
    if image.shape[:-3] != flow.shape[:-3]:
        batch = torch.broadcast_tensors(image[..., 0, 0, 0], flow[..., 0, 0, 0])[0].shape
        image, flow = image.expand(*batch, -1, -1, -1), flow.expand(*batch, -1, -1, -1)
    # grid_sample wants places from -1 to 1, and is fastest if x and y lie in planes of their own.
    pixels = pixel_grid(flow)
    scale = 2 / (pixels[:, -1:, -1:] + 1)
    places = (pixels + flow).mul_(scale).add_(scale / 2 - 1)
    grid = places.reshape(-1, *places.shape[-3:]).permute(0, 2, 3, 1)
    with full_precision(image):
        images = image.reshape(-1, *image.shape[-3:])
        warped = functional.grid_sample(images, grid, mode, "border", align_corners=False)
    # It reads the corner where a place is NaN, which would hide it.
    return warped.view(image.shape).addcmul(*places.detach().split(1, -3), value=0)


def compose(first: Tensor, second: Tensor) -> Tensor:
    """Chain two flows: first(p) + second(p + first(p)). It is differentiable.

    Args:
        first: The flow (..., 2, H, W) from a to b.
        second: The flow (..., 2, H, W) from b to c.

    Returns:
        The flow (..., 2, H, W) from a to c.
    """
    first = as_flow(first, "first")
    return first + warp(as_flow(second, "second"), first)


def invert(flow: Tensor, steps: int = 6) -> Tensor:
    """Invert a smooth flow, differentiably.

    It uses Newton's method with the mean Jacobian, so a large rotation converges like a small one.

    Args:
        flow: The flow (..., 2, H, W) from a to b.
        steps: The number of Newton steps. A strong local stretch needs more.

    Returns:
        The flow (..., 2, H, W) from b to a.
    """
    flow = as_flow(flow)
    along_x, along_y = (flow.detach().diff(dim=axis).mean((-2, -1)) for axis in (-1, -2))
    (a, c), (b, d) = (slope[..., None, None].unbind(-3) for slope in (along_x, along_y))
    a, d = a + 1, d + 1
    determinant = (a * d - b * c).clamp_min(0.05)
    inverse = last = torch.zeros_like(flow)
    rate = torch.ones_like(flow[..., :1, :, :])
    for done in range(size("steps", steps)):
        x, y = compose(inverse, flow).unbind(-3)
        step = torch.stack([d * x - b * y, a * y - c * x], -3) / determinant[..., None]
        if done >= _FULL_STEPS:
            # Where the stretch is twice the mean, steps swing to and fro, and would double edges.
            swings = (last * (last + 3 * step)).sum(-3, keepdim=True) < 0
            rate = rate.where(~swings, rate / 2)
        inverse, last = inverse - rate * step, step
    return inverse


def push(image: Tensor, flow: Tensor) -> Tensor:
    """Move an image's content along a flow: the exponential map of an image manifold.

    It is a bicubic `warp` by the inverse flow, and is differentiable.

    Args:
        image: (..., C, H, W).
        flow: A smooth flow (..., 2, H, W) on the pixels of `image`.

    Returns:
        The moved image (..., C, H, W). Pushing a along the flow from a to b gives b.
    """
    return sharp_warp(image, invert(flow))


def sharp_warp(image: Tensor, flow: Tensor) -> Tensor:
    """A bicubic `warp` whose ringing stays within 0 to 1, or the image's own range if wider."""
    warped, axes = warp(image, flow, "bicubic"), (-3, -2, -1)
    return warped.clamp(image.amin(axes, True).clamp_max(0), image.amax(axes, True).clamp_min(1))


def pixel_grid(like: Tensor) -> Tensor:
    """The x and y (2, H, W) of every pixel of `like`."""
    y, x = (torch.arange(n, dtype=like.dtype, device=like.device) for n in like.shape[-2:])
    return torch.stack(torch.broadcast_tensors(x, y.unsqueeze(1)))


def stays_inside(flow: Tensor) -> Tensor:
    """Whether each pixel (..., 1, H, W) ends within the frame."""
    pixels = pixel_grid(flow)
    middle = pixels[:, -1:, -1:] / 2
    return (flow.detach() + (pixels - middle)).abs_().sub_(middle).amax(-3, keepdim=True) <= 0.5


def smooth(field: Tensor, passes: int = 1) -> Tensor:
    """A binomial blur of the last two axes, with a variance of `passes` / 2 pixels²."""
    for axis in (-1, -2) * passes:
        side = field.shape[axis]
        padded = torch.cat([field.narrow(axis, 0, 1), field, field.narrow(axis, -1, 1)], axis)
        pairs = padded.narrow(axis, 0, side + 1) + padded.narrow(axis, 1, side + 1)
        field = (pairs.narrow(axis, 0, side) + pairs.narrow(axis, 1, side)).mul_(0.25)
    return field
