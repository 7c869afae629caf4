"""Go once through a user's arrays: convert them, and say what is wrong and where."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data.formats.reading import distinct_labels, plain_label, spellings, warn_of_data
from manifoldnet.data.samples import Samples
from manifoldnet.data.stream import Stream, blocks, spread_over
from manifoldnet.data.user_files.arrays import Arrays
from manifoldnet.data.user_files.several_targets import PREFIX, ReadTarget, joined_targets
from manifoldnet.data.user_files.targets import require_heeded, target_form
from manifoldnet.manifolds import Manifold, Sphere
from manifoldnet.manifolds.targets import (
    NARROW_GAP,
    NOT_FINITE,
    Faults,
    TargetForm,
    Targets,
    largest_finite,
    narrowed,
    non_finite,
)
from manifoldnet.nn.layers.scaling import needs_double

MOST_CLASSES = 10_000
TARGET_OFFSET = 1e3
"""Deviations from zero, at which float32 rounds targets by 0.006% of a deviation."""
_SHOWN = 3
_PROBED = 64
_MOST_PACKED = 16

Convert = Callable[[np.ndarray], tuple[Tensor, Faults]]


class Wanted(NamedTuple):
    """Targets on `manifold`; for None, class labels, of which a trained model knows `classes`."""

    manifold: str | Manifold | None
    targets: Targets
    classes: Sequence[str] | None = None


@dataclass(frozen=True)
class Checked:
    """The sound samples of a file, the `rows` that they come from, and a checksum of the file.

    `forms` and `labels` hold, by role, how targets became points or what their classes are.
    `splits` holds each sample's word for its split, if the file has those.
    """

    manifold: Manifold
    samples: Samples
    rows: Tensor
    checksum: int
    forms: dict[str, TargetForm]
    labels: dict[str, list[str]]
    splits: np.ndarray | None = None

    @property
    def classes(self) -> list[str] | None:
        return self.labels.get("y")


def check_samples(
    arrays: Arrays, wanted: Mapping[str, Wanted], memory: float, skip_bad: bool = False
) -> Checked:
    """Samples with the targets `wanted` for each role. Arrays over `memory` bytes stream."""
    scan = _Scan(arrays, memory)
    inputs = scan.through("x", partial(_inputs, _input_dtype(_probe(arrays, "x"))))
    read = {role: _read_target(scan, role, *each) for role, each in wanted.items()}
    forms = {role: each.form for role, each in read.items() if each.form}
    if not (target := read.get("y")):
        target = joined_targets({role.removeprefix(PREFIX): each for role, each in read.items()})
        heeded = [option for form in forms.values() for option in form.options]
        for each in wanted.values():
            require_heeded(each.targets, heeded, target.manifold)
    samples = Samples(inputs, target.points, target.point_index)
    if target.form and wanted["y"].targets.rank and target.form.shape != target.manifold.shape:
        samples = replace(samples, snapshots=_snapshots(arrays, target.form.shape))
    if "group" in arrays.found:
        names, index = np.unique(scan.labels("group"), return_inverse=True)
        samples = replace(samples, groups=names.tolist(), group_index=torch.from_numpy(index))
    splits = scan.labels("split") if "split" in arrays.found else None
    rows = scan.sound_rows(skip_bad)
    samples = samples if len(rows) == len(samples) else samples.subset(rows)
    splits = None if splits is None else splits[rows.numpy()]
    labels = {role: each.classes for role, each in read.items() if each.classes}
    return Checked(target.manifold, samples, rows, scan.checksum, forms, labels, splits)


def _read_target(
    scan: "_Scan",
    role: str,
    manifold: str | Manifold | None,
    targets: Targets,
    classes: Sequence[str] | None,
) -> ReadTarget:
    arrays, alone = scan.arrays, role == "y"
    if manifold is None:
        labels = scan.labels(role)
        classes = list(classes or _classes(labels[labels != ""]))
        index = _places(labels, classes)
        unknown = (index < 0) & torch.from_numpy(labels != "")
        scan.faults[role, "is a class that the model does not know: remove it"] = unknown
        return ReadTarget(Sphere(len(classes)), torch.eye(len(classes)), index, classes)
    probe = _probe(arrays, role)
    if not alone and math.prod(targets.shape) != probe[0].size:  # it is meant for another
        targets = replace(targets, shape=())
    try:
        form = target_form(manifold, targets.like(probe, partial(_largest, arrays, role)), alone)
    except ValueError as error:
        if alone:
            raise
        raise ValueError(f"the target {role.removeprefix(PREFIX)}: {error}") from error
    points = scan.through(role, partial(form.points, dtype=_point_dtype(form, probe)))
    return ReadTarget(form.manifold, points, torch.arange(len(arrays)), form=form)


def read_inputs(arrays: Arrays, rows: np.ndarray) -> tuple[Tensor, Tensor]:
    """Those rows of `x`, and which of them are blank. The others are all finite."""
    values = read_numbers(arrays, "x", rows)
    wide = torch.complex128 if np.iscomplexobj(values) else torch.float64
    inputs, faults = _inputs(wide if np.result_type(values, "f4").char in "dD" else None, values)
    blank = inputs.isnan().flatten(1).all(1)
    if (broken := faults[NOT_FINITE] & ~blank).any():
        row = rows[int(broken.int().argmax())]
        raise ValueError(f"{arrays.path}: {arrays.where('x', row)} {NOT_FINITE}")
    return inputs, blank


class _Scan:
    def __init__(self, arrays: Arrays, memory: float) -> None:
        self.arrays, self.room, self.checksum = arrays, memory, 0
        self.faults: dict[tuple[str, str], Tensor] = {}

    def through(self, role: str, convert: Convert) -> Tensor | Stream:
        """All of an array: in memory if there is room, else as a stream."""
        read = partial(read_numbers, self.arrays, role)
        count, first = len(self.arrays), convert(read(np.arange(1)))[0]
        held = None
        if count * first.nbytes <= self.room:
            held = first.new_empty(count, *first.shape[1:])
            self.room -= held.nbytes
        elif (packed := getattr(self.arrays.found[role], "packed_rows", 1)) > _MOST_PACKED:
            self._warn(
                f"{role} is compressed in chunks of {packed:,} samples, so each batch will be slow "
                "to read: raise --data.memory, or save it uncompressed"
            )
        for block in blocks(self.arrays.found[role].shape):
            raw = read(np.arange(block.start, block.stop))
            values, faults = convert(raw)
            # In single precision where that serves, as the last digit of a parser does not count.
            digits = values.dtype if values.is_floating_point() or values.is_complex() else None
            self.checksum = zlib.crc32(
                _as(raw, digits or torch.float32).numpy().data, self.checksum
            )
            if held is not None:
                held[block] = values
            for fault, items in faults.items():
                if items.any():
                    self.faults.setdefault((role, fault), items.new_zeros(count))[block] = items
        if held is None:
            return Stream(
                lambda rows: convert(read(rows))[0], np.arange(count), tuple(first.shape[1:])
            )
        return held

    def labels(self, role: str) -> np.ndarray:
        labels = self.arrays.labels(role)
        self.checksum = zlib.crc32("\n".join(labels).encode(), self.checksum)
        self.faults[role, "has no label: fill it in"] = torch.from_numpy(labels == "")
        if role in ("group", "split"):  # joining two groups costs little; parting one would leak
            return spellings(labels)[1]
        return distinct_labels(labels, self.arrays.path, "classes")

    def sound_rows(self, skip_bad: bool) -> Tensor:
        bad, complaints = torch.zeros(len(self.arrays), dtype=torch.bool), []
        for (role, fault), items in self.faults.items():
            if fault == NARROW_GAP:
                self._warn(self._complaint(role, fault, items))
            elif items.any():
                bad |= items
                complaints.append(self._complaint(role, fault, items))
        if complaints and (bad.all() or not skip_bad):
            way_out = "" if bad.all() else "; --data.skip_bad true leaves such samples out"
            raise ValueError(f"{self.arrays.path}: {'; '.join(complaints)}{way_out}")
        if complaints:
            self._warn(f"left out {int(bad.sum()):,} samples: {'; '.join(complaints)}")
        return (~bad).nonzero()[:, 0]

    def _complaint(self, role: str, fault: str, items: Tensor) -> str:
        rows = items.nonzero()[:, 0]
        first, *others = (self.arrays.where(role, int(row)) for row in rows[:_SHOWN])
        count = f"{len(rows):,} of {len(items):,} samples, also {' and '.join(others)}"
        return f"{first} {fault}" + (f" ({count})" if others else "")

    def _warn(self, message: str) -> None:
        warn_of_data(f"{self.arrays.path}: {message}")


def read_numbers(arrays: Arrays, role: str, rows: np.ndarray) -> np.ndarray:
    try:
        values = arrays.found[role][rows]
    except OSError as error:
        raise ValueError(f"cannot read {role} from {arrays.path} ({error}): restore it") from error
    if values.dtype.kind not in "biufc":
        kind = "text" if values.dtype.kind in "US" else values.dtype
        raise ValueError(f"{arrays.path}: {role} holds {kind}: save it as plain numbers")
    return values


def _largest(arrays: Arrays, role: str) -> float:
    rows = (np.arange(block.start, block.stop) for block in blocks(arrays.found[role].shape))
    return max(largest_finite(read_numbers(arrays, role, each)) for each in rows)


def _snapshots(arrays: Arrays, shape: tuple[int, ...]) -> Stream:
    def read(rows: np.ndarray) -> Tensor:
        values = read_numbers(arrays, "y", rows)
        return torch.from_numpy(np.ascontiguousarray(values, np.result_type(values, "f4").char))

    return Stream(read, np.arange(len(arrays)), shape)


def _probe(arrays: Arrays, role: str) -> np.ndarray:
    """A few samples from all over the file."""
    most = min(_PROBED, max(2, next(blocks(arrays.found[role].shape)).stop))
    return read_numbers(arrays, role, spread_over(len(arrays), most).numpy())


def _input_dtype(probe: np.ndarray) -> torch.dtype | None:
    """Double precision where single would lose how an entry varies, as with time stamps."""
    values = _as(probe, torch.complex128 if np.iscomplexobj(probe) else torch.float64)
    sound = values[~non_finite(values)]
    if np.result_type(probe, "f4").char not in "dD" or len(sound) < 2:
        return None
    # More readily than InputScaling does, as a few samples only hint at the spread.
    return values.dtype if needs_double(sound.mean(0), sound.std(0) / 4) else None


def _inputs(dtype: torch.dtype | None, values: np.ndarray) -> tuple[Tensor, Faults]:
    """In `dtype`, or else in single precision. Bytes stay bytes, which only saves memory."""
    single = torch.complex64 if np.iscomplexobj(values) else torch.float32
    dtype = dtype or (torch.uint8 if values.dtype == np.uint8 else single)
    inputs = _as(values[:, None] if values.ndim == 1 else values, dtype)
    return inputs, {NOT_FINITE: non_finite(inputs.to(single))}


def _as(values: np.ndarray, dtype: torch.dtype) -> Tensor:
    wanted = torch.empty(0, dtype=dtype).numpy().dtype
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.array(values, wanted, order="C"))


def _point_dtype(form: TargetForm, probe: np.ndarray) -> torch.dtype:
    """Double precision where single would lose how the targets differ, as with map coordinates."""
    points, faults = form.points(probe)
    points = points[~faults[NOT_FINITE]]
    lost = len(points) > 1 and needs_double(points.abs().max(), points.std(0).max(), TARGET_OFFSET)
    single = narrowed(points.dtype)
    if not lost and len(points):  # such as a covariance with a channel under 1e-15
        vanishes = (points.abs() < 1e-30) & (points != 0)
        lost = bool(vanishes.all(0).any())
    return points.dtype if lost else single


def _classes(labels: np.ndarray) -> list[str]:
    """In order, with 2 before 10."""
    names = sorted(set(labels.tolist()), key=lambda name: (name.isdigit() and len(name), name))
    if not 2 <= len(names) <= min(MOST_CLASSES, max(2, len(labels) // 2)):
        raise ValueError(
            f"y has {len(names):,} different labels among {len(labels):,} samples: give 2 to "
            f"{MOST_CLASSES:,} classes that repeat, or use --manifold euclidean for numbers"
        )
    return names


def _places(labels: np.ndarray, classes: Sequence[str]) -> Tensor:
    """The class 3 is 3.0 in a table that pandas wrote from floats."""
    places = {plain_label(name): place for place, name in enumerate(classes)}
    return torch.tensor([places.get(label, -1) for label in labels.tolist()])
