"""A file for each split, read as one file that says which split each sample is in."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from manifoldnet.data.stream import long_axes
from manifoldnet.data.user_files.arrays import Arrays, read_arrays
from manifoldnet.data.user_files.roles import TITLES, Names


@dataclass(frozen=True)
class SplitFiles(Arrays):
    """The samples of `files`, one file after the other."""

    files: Sequence[Arrays] = ()

    @property
    def holds_images(self) -> bool:
        return self.files[0].holds_images

    @property
    def white(self) -> float | None:
        return self.files[0].white

    def where(self, role: str, row: int) -> str:
        for file in self.files:
            if row < len(file):
                break
            row -= len(file)
        return f"{file.where(role, row)} of {file.path}"

    def summary(self, titles: Mapping[str, str] = TITLES) -> str:
        first, *others = self.files
        lines = [first.summary(titles)]
        for file in others:
            lines += [f"Read {len(file):,} samples from {file.path.name}", *file.notes]
        return "\n".join(dict.fromkeys(lines))


def with_split_files(
    train: Arrays, paths: Mapping[str, str], roles: Mapping[str, Names], **options: Any
) -> Arrays:
    """`train`, followed by the file of each split in `paths`.

    Those are read as `train` was, by `read_arrays` with the same `roles` and `options`.
    """
    roles = {role: roles[role] if role in train.names else "" for role in roles} | {"split": ""}
    shape, held_out = train.packing or train.found["x"].shape[1:], {}
    options |= {"white": train.white, "layouts": train.layouts}
    for side, path in paths.items():
        if not Path(path).exists():
            raise FileNotFoundError(f"{path} does not exist: check --data.{side}_path")
        held_out[side] = read_arrays(path, roles, input_shape=shape, exact=train.names, **options)
    return _joined(train, held_out, options["text"]) if held_out else train


def _joined(train: Arrays, held_out: Mapping[str, Arrays], text: Collection[str]) -> Arrays:
    files, found = [train, *held_out.values()], dict[str, Any]()
    for role in train.found.keys() - {"split"}:
        for file in files[1:]:
            _require_alike(train, file, role)
        if role in text:
            found[role] = np.concatenate([file.labels(role) for file in files])
        else:
            found[role] = _Stacked([file.found[role] for file in files])
    words = train.labels("split") if "split" in train.found else np.full(len(train), "train")
    found["split"] = np.concatenate([words, np.repeat(list(held_out), list(map(len, files[1:])))])
    return SplitFiles(**vars(replace(train, found=found, lines=None)), files=files)


def _require_alike(train: Arrays, other: Arrays, role: str) -> None:
    if role not in other.found:
        raise ValueError(
            f"{other.path} has no {train.names[role][0]}, unlike {train.path}: add it, or give "
            f'--data.{role} ""'
        )
    shapes = [file.found[role].shape[1:] for file in (train, other)]
    axes = [long_axes(shape) for shape in shapes]
    # A table may hold matrices row by row.
    if axes[0] != axes[1] and [math.prod(shapes[0])] != axes[1]:
        raise ValueError(
            f"each {role} has shape {shapes[1]} in {other.path} but {shapes[0]} in {train.path}: "
            "give both the same shape"
        )
    if train.holds_images != other.holds_images:
        raise ValueError(
            f"only one of {train.path} and {other.path} names image files, whose pixels are read "
            "from 0 to 1: give both as files, or both as arrays"
        )


class _Stacked:
    """Arrays end to end, in the shape of the first, which stay on disk if they are there."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.arrays = arrays
        self.starts = np.cumsum([0, *[array.shape[0] for array in arrays]])
        self.shape = (int(self.starts[-1]), *arrays[0].shape[1:])
        self.dtype = np.result_type(*[array[np.arange(1)] for array in arrays])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for array, start in zip(self.arrays, self.starts, strict=False):
            if (own := (start <= rows) & (rows < start + array.shape[0])).any():
                values[own] = array[rows[own] - start].reshape(-1, *self.shape[1:])
        return values
