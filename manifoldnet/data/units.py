"""Let the same numbers mean the same in a new file as in training, whatever type holds them.

Bytes and image files are pixels, with 255 for 1, while every other type is read as it is.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypedDict

import numpy as np

from manifoldnet.data.arrays import Arrays
from manifoldnet.data.checks import read_numbers
from manifoldnet.data.stream import blocks

_BRIGHTEST = 2  # resampling takes pixels from 0 to 1 a little beyond
_DIMMEST = 32  # the least that the brightest byte of some pictures is


class Units(TypedDict):
    """How inputs are stored, the largest of them, and whether all are whole, from 0 to 255."""

    stored: Literal["bytes", "images", "numbers"]
    largest: float
    fit_bytes: bool


def units_of(arrays: Arrays, inputs: Any) -> Units:
    """Of the tensor `inputs`, which was read from `arrays`."""
    largest, fit_bytes = 0.0, True
    for block in blocks(inputs.shape):
        values = inputs[block].numpy()
        largest, fit_bytes = max(largest, float(values.real.max())), fit_bytes and _fit(values)
    stored: Any = "bytes" if values.dtype == np.uint8 else "numbers"
    stored = "images" if arrays.holds_images else stored
    return {"stored": stored, "largest": largest, "fit_bytes": fit_bytes}


def as_in_training(arrays: Arrays, trained: Units) -> Arrays:
    """`arrays`, with an `x` of whole numbers from 0 to 255 in the type that training had."""
    if arrays.holds_images:
        if trained["stored"] == "numbers" and trained["largest"] > _BRIGHTEST:
            raise ValueError(
                f"{arrays.path}: image files are read from 0 to 1, but the model was trained on "
                f"numbers up to {trained['largest']:.3g}: give arrays made as those were"
            )
        return arrays
    x, were_bytes = arrays.found["x"], trained["stored"] == "bytes"
    are_bytes = read_numbers(arrays, "x", np.arange(1)).dtype == np.uint8
    if are_bytes == were_bytes or not trained["fit_bytes"]:
        return arrays
    largest = 0.0
    for block in blocks(x.shape):
        if not _fit(values := read_numbers(arrays, "x", np.arange(block.start, block.stop))):
            return arrays
        largest = max(largest, float(values.max()))
    before = trained["largest"]
    of_bytes, of_numbers = (before, largest) if were_bytes else (largest, before)
    if of_numbers == 1 and of_bytes >= _DIMMEST:  # both are pixels, each in its own convention
        return arrays
    return replace(arrays, found={**arrays.found, "x": _Cast(x, "u1" if were_bytes else "f4")})


def _fit(values: np.ndarray) -> bool:
    if values.dtype == np.uint8 or values.dtype.kind == "c":
        return values.dtype == np.uint8
    return bool(values.min() >= 0 and values.max() <= 255 and (values == values.astype("u1")).all())


@dataclass(frozen=True)
class _Cast:
    array: Any
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.array[rows].astype(self.dtype)
