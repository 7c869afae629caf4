"""Along which axis a file's samples lie. In MATLAB they are as often last as first."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

SampleAxis = Literal["first", "last"] | None

_ASK = "give --data.sample_axis first or last"


class SamplesFirst(np.ndarray):
    """An array that was stacked from its samples, so that there is no doubt."""


def samples_first(
    arrays: dict[str, Any],
    axis: SampleAxis,
    either_end: bool,
    fewest: int,
    input_shape: Sequence[int] | None,
) -> dict[str, Any]:
    """The arrays, of which the first holds the inputs, with their samples first.

    With `either_end`, each may have its own way, and `axis` settles what the shapes leave open.
    A number of samples under `fewest` is not considered, if there is another.
    """
    for name, array in arrays.items():
        if not array.shape or not math.prod(array.shape):
            raise ValueError(f"{name} has shape {array.shape}: give one entry for each sample")
    if not either_end and axis != "last":
        return arrays
    name, x = next(iter(arrays.items()))
    fixed = isinstance(x, SamplesFirst) or len(x.shape) == 1
    if fixed or axis:
        count = x.shape[0 if fixed or axis == "first" else -1]
    elif input_shape is not None:
        axis = _fitting_axis(name, x.shape, tuple(input_shape))
        count = x.shape[-1 if axis == "last" else 0]
    else:
        count = _count(x.shape, [_ends(array) for array in arrays.values()], fewest)
    return {name: _turned(name, array, count, axis) for name, array in arrays.items()}


def _ends(array: Any) -> set[int]:
    return {array.shape[0], array.shape[0 if isinstance(array, SamplesFirst) else -1]}


def _fitting_axis(name: str, shape: tuple[int, ...], input_shape: tuple[int, ...]) -> SampleAxis:
    if shape[1:] == input_shape == shape[:-1] and shape[0] > 1:
        raise _either_end(name, shape)
    return "last" if shape[:-1] == input_shape else "first"


def _count(shape: tuple[int, ...], ends: list[set[int]], fewest: int) -> int:
    counts = set.intersection(*ends) or {shape[0]}
    counts = counts - {1} or counts
    if len(counts) > 1 and len(shape) == 3 and shape[1] in counts:  # a pile of square matrices
        counts -= {shape[1]}
    counts = {count for count in counts if count >= fewest} or counts
    if len(counts) > 1:
        raise ValueError(f"it could hold {shape[0]} samples or {shape[-1]}: {_ASK}")
    return counts.pop()


def _turned(name: str, array: Any, count: int, axis: SampleAxis) -> Any:
    shape = array.shape
    if isinstance(array, SamplesFirst):
        return np.asarray(array)
    if len(shape) > 1 and shape[0] == shape[-1] == count > 1 and not axis:
        raise _either_end(name, shape)
    if shape[-1] == count and (axis == "last" or shape[0] != count):
        return array.transpose(len(shape) - 1, *range(len(shape) - 1))
    return array


def _either_end(name: str, shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"{name} has shape {shape}, so its samples could lie along either end: {_ASK}"
    )
