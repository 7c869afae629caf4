"""What images and flows must look like."""

from typing import Any

from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet._core.dtypes import at_least_single

_OVERSHOOT = 1.0  # noise and ringing leave [0, 1] a little; values up to 255 are another scale


def as_field(field: Tensor, name: str) -> Tensor:
    """A real tensor (..., C, H, W) in at least single precision."""
    if not isinstance(field, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(field).__name__}: use torch.as_tensor")
    if not field.is_floating_point():
        raise TypeError(f"{name} is {field.dtype}: convert it to floats (8-bit images: {name}/255)")
    if field.ndim < 3 or min(field.shape[-2:]) < 2:
        raise ValueError(
            f"{name} has shape {tuple(field.shape)}, but needs (..., channels, height, width) "
            "with sides of 2 or more: a grey image is (1, H, W)"
        )
    return at_least_single(field)


def as_flow(flow: Tensor, name: str = "flow", like: Tensor | None = None) -> Tensor:
    """A field (..., 2, H, W), of the same size as `like`."""
    flow = as_field(flow, name)
    height, width = (flow if like is None else like).shape[-2:]
    if flow.shape[-3:] != (2, height, width):
        wanted = "H, W" if like is None else f"{height}, {width}"
        raise ValueError(
            f"{name} has shape {tuple(flow.shape)}, but needs (..., 2, {wanted}): "
            "put x and y before the pixels, as movedim(-1, -3) does for OpenCV's flows"
        )
    return flow


def as_images(images: Tensor, name: str, like: Tensor | None = None) -> Tensor:
    """Finite grey or colour images in [0, 1], of the same size as `like`."""
    images = as_field(images, name)
    if images.shape[-3] not in (1, 3):
        raise ValueError(
            f"{name} has shape {tuple(images.shape)}, but needs (..., 1 or 3, height, width): "
            "put the channels before the pixels, and drop an alpha channel"
        )
    if like is not None and images.shape[-3:] != like.shape[-3:]:
        raise ValueError(
            f"{name} has images of {tuple(images.shape[-3:])}, but the others are "
            f"{tuple(like.shape[-3:])}: bring all to one size and number of channels"
        )
    if images.numel() and not _in_range(*map(float, images.detach().aminmax())):
        low, high = images.detach().flatten(-3).aminmax(dim=-1)
        bad = ~_in_range(low, high)
        raise ValueError(
            f"{name}{first_item(bad)} runs from {low[bad][0]:.3g} to {high[bad][0]:.3g}: "
            "give finite values from 0 to 1"
        )
    return images


def _in_range(low: Any, high: Any) -> Any:
    return (low >= -_OVERSHOOT) & (high <= 1 + _OVERSHOOT)


def as_ensemble(images: Tensor, least: int = 1, like: Tensor | None = None) -> Tensor:
    """Images (N, C, H, W), detached."""
    images = as_images(images, "images", like)
    if images.ndim != 4 or len(images) < least:
        raise ValueError(
            f"images has shape {tuple(images.shape)}: give {least} or more, as (N, C, H, W)"
        )
    return images.detach()
