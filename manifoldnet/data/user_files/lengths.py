"""Bring samples of unequal lengths to one shape: recordings, and matrices of snapshots."""

from collections.abc import Sequence

import numpy as np

Shape = tuple[int, ...]

_SHORTEST = 16  # steps of what can be a recording
_LONGEST = 2  # times the median, so that one long recording does not set the length of all


def recording_shape(
    shapes: Sequence[Shape], length: int | None, known: Sequence[int] | None
) -> Shape | None:
    """The one shape for recordings; None if there is nothing to change, or they are no recordings.

    Time is the one axis that varies, or else the longer. `known` is the shape that a model takes.
    """
    if len(set(map(len, shapes))) > 1 or len(shapes[0]) not in (1, 2):
        return None
    sizes = np.array(shapes)
    (varying,) = np.ptp(sizes, axis=0).nonzero()
    axis = int(np.median(sizes, 0).argmax())
    steps = sizes[:, axis]
    if set(varying) - {axis} or not (length or (varying.size and np.median(steps) >= _SHORTEST)):
        return None
    if known and len(known) == sizes.shape[1]:
        length = known[axis]
    length = length or int(min(steps.max(), _LONGEST * np.median(steps)))
    return (*shapes[0][:axis], length, *shapes[0][axis + 1 :])


def snapshots_shape(shapes: Sequence[Shape]) -> Shape | None:
    """That of the widest, if they are matrices that differ only in their number of columns."""
    alike = {(len(shape), shape[:1]) for shape in shapes} == {(2, shapes[0][:1])}
    return max(shapes) if alike else None


def differs_in_length(own: Shape, shape: Shape) -> bool:
    """Whether they differ at most along the longer axis of `shape`."""
    if len(own) != len(shape):
        return False
    return all(a == b or b == max(shape) for a, b in zip(own, shape, strict=True)) and min(own) > 0


def with_shape(values: np.ndarray, shape: Shape, zeros: bool) -> np.ndarray:
    """Cut at the end, or extended: by `zeros`, or else by starting again from the beginning.

    Columns of zeros change no singular vector. A repeated recording keeps its sampling rate, and
    nearly its mean and covariance, all of which zeros or resampling would change.
    """
    values = values[tuple(map(slice, shape))]
    more = [(0, size - own) for size, own in zip(shape, values.shape, strict=True)]
    return np.pad(values, more, "constant" if zeros else "wrap")


def length_note(shapes: Sequence[Shape], shape: Shape) -> str:
    """What `with_shape` does to recordings of these `shapes`."""
    steps, length = np.array(shapes)[:, np.argmax(shape)], max(shape)
    changes = {"repeated": (steps < length).sum(), "cut": (steps > length).sum()}
    done = " and ".join(f"{count:,} are {word}" for word, count in changes.items() if count)
    span = " to ".join(f"{each:,}" for each in np.unique([steps.min(), steps.max()]))
    return done and f"The recordings have {span} steps: {done} to the model's length of {length:,}"
