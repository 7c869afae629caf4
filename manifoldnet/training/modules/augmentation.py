"""The transforms of `model.augmentation`, applied to training batches as the data holds them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from manifoldnet.nn.layers.jitter import RandomJitter
from manifoldnet.nn.layers.scaling import Layout, channels_first, likely_layout
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.specs import Spec, build

_PICTURES = ("hw", "chw", "hwc")


class Augmentation:
    """Maps a batch of raw inputs to one like it. It is no module, so that no checkpoint holds it.

    Args:
        transforms: Each is given one image (C, H, W) at a time, with pixels from 0 to 1, as
            torchvision's draw once for each call. A `RandomJitter` is given the whole batch.
        layout: The order of the axes of a raw input.
        levels: The raw values of black and of white.
    """

    def __init__(
        self,
        transforms: Sequence[Callable[[Tensor], Tensor]],
        layout: Layout = "chw",
        levels: tuple[float, float] = (0, 1),
    ) -> None:
        self.transforms, self.layout, self.levels = transforms, layout, levels

    def __call__(self, inputs: Tensor) -> Tensor:
        black, white = self.levels
        images = channels_first(inputs, self.layout)
        dtype = torch.promote_types(images.dtype, torch.float32)
        images = (images.to(dtype, memory_format=torch.contiguous_format) - black) / (white - black)
        with torch.autocast(images.device.type, enabled=False):
            for transform in self.transforms:
                images = _transformed(images, transform)
        images = images * (white - black) + black
        return (images.movedim(1, -1) if self.layout == "hwc" else images).reshape(inputs.shape)


def _transformed(images: Tensor, transform: Callable[[Tensor], Tensor]) -> Tensor:
    if isinstance(transform, RandomJitter):
        return transform(images)
    name, shape = type(transform).__name__, tuple(images.shape[1:])
    try:
        changed = torch.stack([transform(image) for image in images])
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"model.augmentation: {name} fails on an image of shape {shape} with pixels from 0 "
            f"to 1 ({error}): change its settings, or leave it out"
        ) from error
    if changed.shape != images.shape:
        raise ValueError(
            f"model.augmentation: {name} turns images of shape {shape} into "
            f"{tuple(changed.shape[1:])}, which is not what the model will be given: make it keep "
            "the shape, and resize with --data.size"
        )
    return changed


def build_augmentation(specs: Sequence[Spec] | None, data: ManifoldData) -> Augmentation | None:
    """That of a config's `model.augmentation`, tried on two inputs; None if it is empty."""
    if not specs:
        return None
    inputs = data.held.inputs[:2]
    layout = getattr(data.scaling, "layout", likely_layout(inputs.shape[1:]))
    if layout not in _PICTURES or inputs.is_complex():
        raise ValueError(
            f"model.augmentation is for real images, but the inputs are {inputs.dtype} of shape "
            f"{tuple(inputs.shape[1:])}: leave it out, or name their axes with --data.x_layout"
        )
    augmentation = Augmentation(list(map(_built, specs)), layout, data.input_range.levels())
    with torch.random.fork_rng(devices=[]):
        augmentation(inputs)
    return augmentation


def with_full_path(spec: Spec) -> Spec:
    """A transform that is named without its module is ours or torchvision's."""
    path = spec.get("class_path")
    if not isinstance(path, str) or set(spec) - {"class_path", "init_args"}:
        raise ValueError(f"model.augmentation: write {spec} as a class_path with its init_args")
    if "." not in path:
        package = "manifoldnet.nn" if path == "RandomJitter" else "torchvision.transforms.v2"
        path = f"{package}.{path}"
    return {"class_path": path, "init_args": spec.get("init_args") or {}}


def _built(spec: Spec) -> nn.Module:
    try:
        return build(spec, nn.Module)
    except (TypeError, ValueError) as error:
        raise ValueError(f"model.augmentation: {error}") from error
