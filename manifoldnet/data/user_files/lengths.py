"""Bring samples of unequal lengths to one shape: recordings, and matrices of snapshots."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]

_SHORTEST = 16  # steps of what can be a recording
_LONGEST = 2  # times the median, so that one long recording does not set the length of all


class Resizing(NamedTuple):
    """Samples are cut at the end to `shape`, or extended by `zeros` or else by repeating them.

    Columns of zeros change no singular vector. A repeated recording keeps its sampling rate, and
    nearly its mean and covariance, all of which zeros or resampling would change.
    """

    shape: Shape
    zeros: bool = False
    notes: Sequence[str] = ()

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = values[tuple(map(slice, self.shape))]
        more = [(0, size - own) for size, own in zip(self.shape, values.shape, strict=True)]
        return np.pad(values, more, "constant" if self.zeros else "wrap")


def for_snapshots(shapes: Sequence[Shape]) -> Resizing | None:
    """None unless they are matrices that differ at most in their number of columns."""
    alike = {(len(shape), shape[:1]) for shape in shapes} == {(2, shapes[0][:1])}
    return Resizing(max(shapes), zeros=True) if alike else None


def for_recordings(
    shapes: Sequence[Shape], length: int | None = None, shape: Sequence[int] | None = None
) -> Resizing | None:
    """To a given `shape` or `length`; else, only if lengths vary, to about the longest.

    Time is the longer axis. None if there is nothing to do, or if they differ in another way.
    """
    if {len(each) for each in [*shapes, shape or shapes[0]]} not in ({1}, {2}):
        return None
    sizes = np.array(shapes)
    axis = int(np.argmax(shape or np.median(sizes, 0)))
    steps, new = sizes[:, axis], list(shape or shapes[0])
    if not shape:
        if not (length or (np.ptp(steps) and np.median(steps) >= _SHORTEST)):
            return None
        new[axis] = length or int(min(steps.max(), _LONGEST * np.median(steps)))
    if np.delete(sizes - new, axis, 1).any() or not steps.all():
        return None
    if np.argmax(new) != axis:
        raise ValueError(f"--data.length is {length}: give more steps than there are channels")
    changes = {"repeated": (steps < new[axis]).sum(), "cut": (steps > new[axis]).sum()}
    done = " and ".join(f"{count:,} are {word}" for word, count in changes.items() if count)
    span = " to ".join(f"{each:,}" for each in np.unique([steps.min(), steps.max()]))
    note = f"The recordings have {span} steps: {done} to the model's length of {new[axis]:,}"
    return Resizing(tuple(new), notes=[note] * bool(done))


def unequal_shapes(values: Any) -> list[Shape]:
    """The shapes in a list of arrays, if they differ; nothing for anything else."""
    is_cells = isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
    if not (is_cells or isinstance(values, list | tuple)) or not all(
        hasattr(each, "shape") for each in values
    ):
        return []
    shapes = [tuple(each.shape) for each in values]
    return shapes if len(set(shapes)) > 1 else []
