"""What a model knows of the inputs that it was trained on, and what it says of unlike ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data.formats.reading import warn_of_data
from manifoldnet.data.stream import blocks, spread_over
from manifoldnet.data.user_files.arrays import Arrays

_BRIGHTEST = 2  # resampling takes pixels from 0 to 1 a little beyond
_FAINT = 12  # times under the median size, as one normal number in 22 is by chance
_FEWEST_FAINT, _FEWEST_IN_A_COLUMN = 6, 16
_MOST_COLUMNS = 1 << 16


@dataclass(frozen=True)
class InputRange:
    """For each column of the training inputs, its ends and the median of its sizes other than 0.

    The columns of an array with more axes lie along `axis`, or with None it is one column.
    `whole` says that all were whole numbers, and `pixels` that they came from image files.
    A vector of several inputs begins with `arrays` of these lengths, each of which is one column:
    its largest size, from 0 up.
    """

    low: Tensor
    high: Tensor
    typical: Tensor
    axis: int | None = 0
    whole: bool = False
    pixels: bool = False
    arrays: Sequence[int] = ()

    @classmethod
    def of(
        cls, inputs: Any, axis: int | None, pixels: bool = False, arrays: Sequence[int] = ()
    ) -> "InputRange":
        """From a tensor or a stream (N, ...). Complex numbers count by their moduli."""
        axis = (
            None if axis is None or inputs.shape[1 + axis] - sum(arrays) > _MOST_COLUMNS else axis
        )
        parts, ends, whole = list(blocks(inputs.shape)), [], True
        for part in parts:
            values = _columns(inputs[part], axis, arrays)
            ends += [values.amin(0), values.amax(0)]
            whole = whole and bool((values == values.round()).all())
        some = inputs[spread_over(len(inputs), min(1024, parts[0].stop))]
        sizes = _columns(some, axis, arrays).abs()
        typical = sizes.where(sizes > 0, torch.nan).nanmedian(0).values.nan_to_num()
        low, high = torch.stack(ends).aminmax(dim=0)
        low[: len(arrays)] = 0
        return cls(low, high, typical, axis, whole, pixels, tuple(arrays))

    @property
    def white(self) -> int:
        """What a white pixel of an image file is among these inputs."""
        if (high := float(self.high.max())) <= _BRIGHTEST:
            return 1
        if self.whole and self.low.min() >= 0 and high <= 255:
            return 255
        raise ValueError(
            f"image files are read from 0 to 1, but the model was trained on numbers up to "
            f"{high:.3g}: give arrays made as those were"
        )

    def levels(self) -> tuple[float, float]:
        """Black and white, were the inputs a picture: 0 and 1, 0 and 255, or else their ends."""
        low, high = float(self.low.min()), float(self.high.max())
        if self.pixels or (low >= 0 and high <= 255 and (high <= 1 or self.whole or high > 128)):
            return 0, 1 if high <= _BRIGHTEST else 255
        return low, high if high > low else low + 1

    def check(self, inputs: Tensor) -> None:
        """Warn of a batch (N, ...) that is unlike the training inputs."""
        watch = Watch(self)
        watch.see(inputs)
        watch.warn()


class Watch:
    """Gathers, batch by batch, how inputs differ from those of training."""

    def __init__(self, known: InputRange) -> None:
        self.known, self.far = known, list[np.ndarray]()
        self.first: tuple[int, float] | None = None
        self.nonzero = self.largest = torch.zeros_like(known.low)
        width = known.high - known.low
        width = width.where(width > 0, known.high.abs().clamp_min(width.max()))
        self.least, self.most = known.low - width, known.high + width

    def see(self, inputs: Tensor) -> None:
        if not len(inputs):
            return
        values = _columns(inputs.detach(), self.known.axis, self.known.arrays)
        sizes = values.abs().nan_to_num()
        if self.known.pixels and sizes.max() > _BRIGHTEST:
            raise ValueError(
                f"the model was trained on image files, which are read from 0 to 1, but these "
                f"inputs reach {sizes.max():.3g}: divide 8-bit pixels by 255"
            )
        outside = (values < self.least) | (values > self.most)
        if self.first is None and outside.any():
            row, column = outside.nonzero()[0].tolist()
            self.first = column, float(values[row, column])
        self.far.append(outside.reshape(len(inputs), -1).any(1).numpy())
        self.nonzero = self.nonzero + sizes.count_nonzero(0)
        self.largest = self.largest.maximum(sizes.amax(0))

    def warn(
        self, where: Callable[[int], str] = "inputs[{}]".format, names: Sequence[str] = ()
    ) -> None:
        """`where` words an input's place, and `names` are those of the columns."""
        known = self.known

        def compared(column: int, finding: str) -> str:
            name = names[column] if len(names) == len(known.low) else f"at index {column}"
            return (
                f"{f'column {name}' if len(known.low) > 1 else 'it'} {finding}, but ran from "
                f"{known.low[column]:.4g} to {known.high[column]:.4g} in training. The error and "
                "the radius do not hold for such inputs: check their units"
            )

        if self.first:
            far = np.concatenate(self.far)
            warn_of_data(
                f"{far.sum():,} of {len(far):,} inputs, first {where(int(far.argmax()))}, lie far "
                f"outside the training inputs: {compared(self.first[0], f'is {self.first[1]:.4g}')}"
            )
            return
        faint = (self.nonzero > 0) & (_FAINT * self.largest < known.typical)
        if self.nonzero[faint].sum() < self.nonzero.sum().clamp_min(_FEWEST_FAINT):
            faint &= self.nonzero >= _FEWEST_IN_A_COLUMN
        if faint.any():
            column = int(faint.int().argmax())
            warn_of_data(
                "the inputs are far smaller than those of training: "
                + compared(column, f"stays within {self.largest[column]:.4g} of zero")
            )


def with_white(arrays: Arrays, known: InputRange | None) -> Arrays:
    """`arrays`, with any image files of `x` on the scale of the training inputs."""
    if not (known and arrays.holds_images) or known.pixels or known.white == 1:
        return arrays
    return replace(arrays, found=arrays.found | {"x": _Brightened(arrays.found["x"], known.white)})


@dataclass(frozen=True)
class _Brightened:
    images: Any
    white: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.images.shape

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.white * self.images[rows]


def _columns(inputs: Tensor, axis: int | None, arrays: Sequence[int]) -> Tensor:
    if arrays:
        *parts, rest = inputs.split([*arrays, inputs.shape[1] - sum(arrays)], 1)
        inputs = torch.column_stack([*[part.abs().amax(1) for part in parts], rest])
    values = (inputs.abs() if inputs.is_complex() else inputs).double()
    if axis is None:
        return values.reshape(-1, 1)
    return values.movedim(1 + axis, -1).reshape(-1, values.shape[1 + axis])
