"""The first layer of a model that takes inputs as they come."""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from manifoldnet.blocks import block_length

Layout = Literal["array", "hw", "chw", "hwc"]

_SMALLEST_IMAGE = 12


class InputScaling(nn.Module):
    """Centre and scale inputs as the training set says, and put an image's channels first.

    Each entry of a real vector, and each channel of an image, has its own mean and scale. Other
    arrays have one scale for all entries, which keeps their proportions.

    Args:
        input_shape: The shape of one input.
        layout: `array`, or the order of an image's height, width and channels.
        complex: Take complex inputs, and give their two parts as a last axis, or as channels.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self, input_shape: Sequence[int], layout: Layout = "array", complex: bool = False
    ) -> None:
        super().__init__()
        if layout not in get_args(Layout):
            raise ValueError(f"layout must be one of {', '.join(get_args(Layout))}, not {layout!r}")
        self.input_shape, self.layout, self.complex = tuple(input_shape), layout, complex
        self.output_shape = tuple(self._arranged(torch.zeros(1, *input_shape)).shape[1:])
        shape = self.output_shape if layout == "array" else (self.output_shape[0], 1, 1)
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, inputs: Tensor) -> Tensor:
        """(inputs - mean) / scale, from (N, *input_shape) to (N, *output_shape)."""
        return (self._arranged(inputs) - self.mean) / self.scale

    @torch.no_grad()
    def fit(self, batches: Tensor | Iterable[Tensor]) -> None:
        """Take the mean and the deviation from inputs (N, *input_shape), or batches of them."""
        if isinstance(batches, Tensor):
            batches = batches.split(block_length(batches, *self.input_shape))
        axes = (0,) if self.layout == "array" else (0, 2, 3)
        count, mean, squares = 0, self.mean.double() * 0, self.mean.double() * 0
        for batch in filter(len, batches):
            values = self._arranged(batch).double()
            added = values.numel() // mean.numel()
            variance, center = (
                each[0] for each in torch.var_mean(values, axes, correction=0, keepdim=True)
            )
            step, count = center - mean, count + added
            squares += added * (variance + step.square() * (1 - added / count))
            mean += step * (added / count)
        if not (count and squares.isfinite().all()):
            raise ValueError("there are no inputs, or some hold NaN or infinity: give finite ones")
        if self.layout == "array" and mean.ndim > 1:
            squares = squares.mean().expand_as(mean)
        deviation = (squares / count).sqrt()
        constant = deviation <= 1e-7 * mean.abs() + 1e-30  # all that varies is rounding
        self.mean.copy_(mean)
        self.scale.copy_(deviation.where(~constant, mean.abs().clamp_min(1)))

    def _arranged(self, inputs: Tensor) -> Tensor:
        item = inputs.shape[inputs.ndim - len(self.input_shape) :]
        if self.layout == "array" and item != self.input_shape:  # it would broadcast
            raise ValueError(
                f"inputs have shape {tuple(inputs.shape)}, but must end with {self.input_shape}"
            )
        if inputs.is_complex() and not self.complex:
            raise ValueError("the model was trained on real inputs: give it real ones")
        if self.layout in ("hw", "hwc"):
            inputs = inputs.unsqueeze(1) if self.layout == "hw" else inputs.permute(0, 3, 1, 2)
        if not self.complex:
            return inputs
        parts = [inputs.real, inputs.imag if inputs.is_complex() else torch.zeros_like(inputs)]
        return torch.stack(parts, -1) if self.layout == "array" else torch.cat(parts, 1)

    def extra_repr(self) -> str:
        return f"layout={self.layout!r}, complex={self.complex}"


def likely_layout(shape: Sequence[int]) -> Layout:
    """Two neighbouring axes of 12 or more are an image; a third, shorter one is its channels."""
    if len(shape) == 2 and min(shape) >= _SMALLEST_IMAGE:
        return "hw"
    if len(shape) == 3:
        layout: Layout = "chw" if shape[0] <= shape[2] else "hwc"
        if min(shape[1:] if layout == "chw" else shape[:2]) >= _SMALLEST_IMAGE:
            return layout
    return "array"
