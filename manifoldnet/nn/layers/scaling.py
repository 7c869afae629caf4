"""The first layer of a model that takes inputs as they come."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self, get_args

import torch
from torch import Tensor, nn

from manifoldnet._core.blocks import block_length
from manifoldnet._core.messages import require_one_of

Layout = Literal["array", "hw", "chw", "hwc", "ct", "tc"]

_SMALLEST_IMAGE = 12
_SINGLE_OFFSET = 1e4  # deviations from zero, at which float32 rounds by 0.06% of a deviation
_SINGLE_RANGE = 1e18  # whose squares float32 still holds


class FixedPrecision(nn.Module):
    """A module whose buffers follow `.to()` to another device, but keep their digits.

    `like` is an empty tensor with the dtype that the module was asked to take.
    """

    like: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("like", torch.empty(0), persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = dict(self.named_buffers(recurse=False))
        # A real dtype would drop the imaginary parts.
        super()._apply(lambda t: t.to(fn(t.real).device) if t.is_complex() else fn(t), recurse)
        for name, old in before.items():
            if name != "like" and getattr(self, name).dtype != old.dtype:
                setattr(self, name, old.to(self.like.device))
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, own in list(self.named_buffers(recurse=False)):
            # Fitting decides their dtype and, for images, their shape.
            if (saved := state.get(prefix + name)) is not None and saved.ndim == own.ndim:
                fits = all(size in (1, new) for size, new in zip(own.shape, saved.shape))  # noqa: B905
                shape = saved.shape if fits else own.shape
                setattr(self, name, own.new_empty(shape, dtype=saved.dtype))
        super()._load_from_state_dict(state, prefix, *args)


class Scaling(FixedPrecision):
    """The base class of first layers that are fitted to the training inputs, and not trained.

    A subclass defines `fit`, `examples` and `forward`. It takes inputs in any dtype, and returns
    features in the dtype of the module. A config names one as `model.scaling`.

    Attributes:
        input_shape: The shape of one input.
        output_shape: The shape of one output.
        complex: Whether inputs may be complex.
    """

    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    complex: bool = False  # whether its inputs may be

    def fit(self, inputs: Tensor, /) -> None:
        """Fit the layer to the training `inputs` (N, *input_shape)."""
        raise NotImplementedError

    def examples(self, count: int) -> Tensor:
        """`count` synthetic inputs that resemble the training inputs, the same in every call.

        They are used to find the number of features, and to trace and check exports.
        """
        raise NotImplementedError

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        state.pop(prefix + "seen", None)  # training inputs, which older checkpoints hold
        super()._load_from_state_dict(state, prefix, *args)


class InputScaling(Scaling):
    """Centres and scales inputs by the training set's statistics, and puts any channels first.

    Each entry of a real vector, and each channel of an image or a signal, has its own mean and
    scale. Other arrays have one scale for all entries, which keeps their proportions. In arrays and
    images, a row or column that is in other units than the rest gets its own scale. Inputs are
    centred before they are rounded to the precision of the model.

    Args:
        input_shape: The shape of one input.
        layout: `array`; the order of an image's height, width and channels; or the order of a
            signal's channels and time.
        complex: Take complex inputs. Their real and imaginary parts become a last axis or channels.

    Examples:
        >>> layer = mn.nn.InputScaling((1,))
        >>> layer.fit(torch.tensor([[10.0], [30.0]]))
        >>> layer(torch.tensor([[40.0]]))
        tensor([[2.]])
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self, input_shape: Sequence[int], layout: Layout = "array", complex: bool = False
    ) -> None:
        super().__init__()
        require_one_of("layout", layout, get_args(Layout))
        self.input_shape, self.layout, self.complex = tuple(input_shape), layout, complex
        self.output_shape = tuple(self.arranged(torch.zeros(1, *input_shape)).shape[1:])
        shape = (
            self.output_shape
            if layout == "array"
            else (self.output_shape[0], *[1] * (len(self.output_shape) - 1))
        )
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    def forward(self, inputs: Tensor) -> Tensor:
        """(inputs - mean) / scale, from (N, *input_shape) to (N, *output_shape)."""
        values = self.arranged(inputs).to(torch.promote_types(self.mean.dtype, self.like.dtype))
        return ((values - self.mean) / self.scale).to(self.like.dtype)

    @torch.no_grad()
    def fit(self, batches: Tensor | Iterable[Tensor]) -> None:
        """Take the mean and standard deviation from `batches`.

        They are one tensor (N, *input_shape), or an iterable of such tensors.
        """
        if isinstance(batches, Tensor):
            batches = batches.split(block_length(batches, *self.input_shape))
        entries, wide = _moments(map(self.arranged, filter(len, batches)))
        axes = list(range(self.layout != "array", len(self.output_shape)))
        if self.layout == "array":
            mean, axes = entries.mean, axes if len(axes) > 1 else []
        else:
            mean = entries.pooled(axes).mean
        scale = entries.standardized(mean, 1.0).pooled(axes).deviation
        constant = scale <= _rounding(wide) * mean.abs()
        scale = scale.where(~constant, mean.abs().clamp_min(1))
        is_signal = self.layout in ("ct", "tc")  # whose moments in time share their units
        for axis in axes[: len(axes) - (is_signal or (self.complex and self.layout == "array"))]:
            shift, factor = _other_units(entries.standardized(mean, scale), axis, axes)
            if (factor != 1).any():
                mean, scale = mean + scale * shift, scale * factor
        # Single precision holds any scale that data of single precision has.
        dtype = torch.float64 if wide and needs_double(mean, scale) else torch.float32
        self.mean, self.scale = (
            each.to(self.like.device, dtype).contiguous()
            for each in torch.broadcast_tensors(mean, scale)
        )

    def examples(self, count: int) -> Tensor:
        """Synthetic inputs, in single precision unless they need double."""
        generator, mean, scale = torch.Generator().manual_seed(0), self.mean, self.scale
        noise = torch.rand(count, *self.input_shape, generator=generator).to(mean.device)
        if self.complex:
            return torch.complex(noise - 0.5, noise.flip(0) - 0.5) * float(scale.mean())
        wide = mean.dtype == torch.float64 and needs_double(mean, scale)
        values = mean + (2 * self.arranged(noise) - 1) * scale
        values = values.movedim(1, -1) if self.layout in ("hwc", "tc") else values
        return values.reshape(noise.shape).to(torch.float64 if wide else torch.float32)

    def arranged(self, inputs: Tensor) -> Tensor:
        """`inputs` rearranged to (N, *output_shape), but not centred or scaled."""
        item = inputs.shape[inputs.ndim - len(self.input_shape) :]
        if self.layout == "array" and item != self.input_shape:  # it would broadcast
            raise ValueError(
                f"inputs have shape {tuple(inputs.shape)}, but must end with {self.input_shape}"
            )
        if inputs.is_complex() and not self.complex:
            raise ValueError("the model was trained on real inputs: give it real ones")
        if self.layout != "array":
            inputs = channels_first(inputs, self.layout)
        if not self.complex:
            return inputs
        parts = [inputs.real, inputs.imag if inputs.is_complex() else torch.zeros_like(inputs)]
        return torch.stack(parts, -1) if self.layout == "array" else torch.cat(parts, 1)

    def extra_repr(self) -> str:
        return f"layout={self.layout!r}, complex={self.complex}"


def channels_first(inputs: Tensor, layout: Layout) -> Tensor:
    """A batch of images as (N, C, H, W), or of signals as (N, C, T)."""
    if inputs.ndim - 1 == len(layout.replace("c", "")):
        return inputs.unsqueeze(1)
    return inputs.movedim(-1, 1) if layout.endswith("c") else inputs


def needs_double(center: Tensor, spread: Tensor, offset: float = _SINGLE_OFFSET) -> bool:
    """Whether a `spread` is extreme, or over `offset` times smaller than its `center`."""
    extreme = (spread < 1 / _SINGLE_RANGE) | (spread > _SINGLE_RANGE)
    return bool(((spread > 0) & (extreme | (center.abs() > offset * spread))).any())


def single_if_enough(values: Tensor, center: Tensor, spread: Tensor) -> Tensor:
    """`values` in single precision, unless their `center` and `spread` need double."""
    single = torch.complex64 if values.is_complex() else torch.float32
    return values if needs_double(center, spread) else values.to(single)


def likely_layout(shape: Sequence[int]) -> Layout:
    """Two neighbouring axes of 12 or more are an image; a third, shorter one is its channels."""
    if len(shape) == 2 and min(shape) >= _SMALLEST_IMAGE:
        return "hw"
    if len(shape) == 3:
        layout: Layout = "chw" if shape[0] <= shape[2] else "hwc"
        if min(shape[1:] if layout == "chw" else shape[:2]) >= _SMALLEST_IMAGE:
            return layout
    return "array"


class _Moments(NamedTuple):
    """Of each entry over the samples, in double precision."""

    mean: Tensor
    deviation: Tensor
    low: Tensor
    high: Tensor

    def standardized(self, center: Tensor, scale: Tensor | float) -> "_Moments":
        mean, low, high = ((each - center) / scale for each in (self.mean, self.low, self.high))
        return _Moments(mean, self.deviation / scale, low, high)

    def pooled(self, axes: list[int]) -> "_Moments":
        if not axes:
            return self
        mean = self.mean.mean(axes, keepdim=True)
        squares = (self.deviation.square() + (self.mean - mean).square()).mean(axes, keepdim=True)
        return _Moments(mean, squares.sqrt(), self.low.amin(axes, True), self.high.amax(axes, True))


def _moments(batches: Iterable[Tensor]) -> tuple[_Moments, bool]:
    """And whether the batches have more digits than single precision."""
    count, wide = 0, False
    mean = squares = torch.zeros((), dtype=torch.float64)
    low, high = mean + torch.inf, mean - torch.inf
    for batch in batches:
        wide |= batch.dtype in (torch.float64, torch.int32, torch.int64)
        values, count = batch.double(), count + len(batch)
        variance, center = torch.var_mean(values, 0, correction=0)
        step, share = center - mean, len(batch) / count
        squares = squares + len(batch) * (variance + step.square() * (1 - share))
        mean = mean + step * share
        low, high = values.amin(0).minimum(low), values.amax(0).maximum(high)
    if not (count and squares.isfinite().all()):
        raise ValueError("there are no inputs, or some hold NaN or infinity: give finite ones")
    deviation = (squares / count).sqrt()
    varies = deviation > _rounding(wide) * mean.abs()
    return _Moments(mean, deviation * varies, *(t.where(varies, mean) for t in (low, high))), wide


def _rounding(wide: bool) -> float:
    """The relative deviation under which all that varies is rounding."""
    return 1e-14 if wide else 1e-7


def _other_units(entries: _Moments, axis: int, axes: list[int]) -> tuple[Tensor, Tensor]:
    """The mean and deviation of each slice across `axis` that the others dwarf; else 0 and 1."""
    whole, slices = entries.pooled(axes), entries.pooled([a for a in axes if a != axis])
    extent = slices.high - slices.low
    share = extent / (whole.high - whole.low)
    # The rim of a picture, which little ink ever reaches, is faint but in the same units.
    filled = 20 * slices.deviation > extent
    dwarfed = (share < torch.where(filled, 0.1, 1e-3)) & (share > _rounding(True))
    return slices.mean * dwarfed, slices.deviation.where(dwarfed, 1)
