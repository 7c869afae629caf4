"""The numbers in a file of one sample: which array or columns they are, and in what shape."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manifoldnet.data.formats.cells import is_word
from manifoldnet.data.formats.containers import Loaders, map_npy, open_npz
from manifoldnet.data.formats.headers import bare_header, find_header
from manifoldnet.data.formats.matlab import open_mat
from manifoldnet.data.formats.reading import abridged, reading, whole
from manifoldnet.data.formats.tables import Table
from manifoldnet.data.user_files.lengths import Resizing, Shape, for_recordings, for_snapshots

ARCHIVES = {".npz": open_npz, ".mat": open_mat}
_TIME = re.compile(r"(?i)time.*|.*[\W_]time(stamp)?")
_PERHAPS_TIME = re.compile(r"(?i)(t|ts|sec(ond)?s?|ms|index|sample|frame|column1)([\W_].*)?")
_ABOUT = re.compile(r"(?i)(label|class|target|group|subject|participant|trial)([\W_]*id)?|id")
_UNNAMED = re.compile(r"column\d+")
_SHORTEST_CLOCK = 16


@dataclass(frozen=True)
class FileOptions:
    """How to read the files that hold one sample each.

    Attributes:
        size: The height and width of images.
        white: The value of white in images of floats.
        variables: Names or patterns of the columns or arrays to take.
        length: The number of steps of a recording.
        snapshots: Whether targets are snapshots in columns, whose number may then vary.
        layouts: By role, the `columns` and any `shape` that a trained model's files were read with.
    """

    size: Sequence[int] | None = None
    white: float | None = None
    variables: str | Sequence[str] | None = None
    length: int | None = None
    snapshots: bool = False
    layouts: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @classmethod
    def of_run(cls, header: Mapping[str, Any], settings: Mapping[str, Any]) -> "FileOptions":
        """From the data `settings`, and the `header` of a run if there is one."""
        # A run that recorded no layouts took every column.
        every = "*" if header and "sample_files" not in header else None
        return cls(
            settings.get("size"),
            header.get("white"),
            settings.get("variables") or every,
            settings.get("length"),
            settings.get("rank") is not None,
            header.get("sample_files", {}),
        )

    def resizing(
        self, shapes: Sequence[Shape], key: str, is_input: bool, input_shape: Sequence[int] | None
    ) -> Resizing | None:
        """How samples of these `shapes` get one shape, if they may. `key` is that of `layouts`."""
        if not is_input:
            return for_snapshots(shapes) if self.snapshots else None
        # A model of equally long recordings takes others only where no one length is meant.
        shape = self.layouts.get(key, {}).get("shape")
        if not shape and input_shape and for_recordings(shapes):
            shape = input_shape
        return for_recordings(shapes, self.length, shape)

    def named(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that `variables` asks for, in its order."""
        wanted = self.variables.split(",") if isinstance(self.variables, str) else self.variables
        folded = {name: name.lower() for name in names}
        patterns = [each.strip().lower() for each in wanted or ()]
        matches = (n for p in patterns for n, f in folded.items() if f == p or fnmatchcase(f, p))
        return list(dict.fromkeys(matches))


class Matrix(NamedTuple):
    """`values`, the `columns` or the array that they come from, and those that were `left`."""

    values: np.ndarray
    columns: list[str]
    left: list[str]


@dataclass(frozen=True)
class MatrixReader:
    """Reads the files of one role alike.

    `columns` are those to take, once they are known. Inputs have `answers`: the names of the
    targets and groups, which would give the answer away if they were read as channels.
    """

    options: FileOptions
    answers: Collection[str] | None = None
    columns: Sequence[str] = ()

    def __call__(self, file: Path) -> Matrix:
        with reading(file):
            if file.suffix.lower() == ".npy":
                return Matrix(map_npy(file), [], [])
            if opener := ARCHIVES.get(file.suffix.lower()):
                return self._from_archive(opener(file))
            return self._from_table(file)

    def _from_archive(self, loaders: Loaders) -> Matrix:
        known = [name for name in self.columns if name in loaders]
        names = known or self.options.named(list(loaders)) or list(loaders)
        if len(names) > 1 and not self.options.variables:  # a matrix beside its times and settings
            names = [name for name in names if _is_matrix(loaders, name)]
        if len(names) != 1:
            raise ValueError(
                f"it holds {abridged(list(loaders))}: name one of them with --data.variables"
            )
        return Matrix(whole(loaders[names[0]]()), names, [n for n in loaders if n != names[0]])

    def _from_table(self, file: Path) -> Matrix:
        header = bare_header(file) or find_header(
            file, _could_be_header, "give it numbers alone, or one header"
        )
        table = Table(file, header)
        cells = {name: table.typical(name) for name in header.names if name}
        numeric = [name for name, cell in cells.items() if cell and not is_word(cell)]
        if not numeric:
            raise ValueError("it holds no numbers: move it out of the folder")
        if len(numeric) == len(table.lines):  # square, so its rows go with its columns
            for corner in set(header.names).difference(numeric):
                if sorted(rows := table.text(corner).tolist()) == sorted(numeric):
                    numeric = rows  # so that the diagonal is where the two names agree
            if list(self.columns) != numeric and sorted(self.columns) == sorted(numeric):
                raise ValueError(
                    "it has other columns than the first file: give all the same order"
                )
        names = self._chosen(table, numeric, list(cells))
        values = table.numbers(*names)
        values = values.reshape(-1) if 1 in values.shape else values
        return Matrix(values, names, [name for name in cells if name not in names])

    def _chosen(self, table: Table, numeric: list[str], present: list[str]) -> list[str]:
        named = self.options.named(numeric)
        if self.answers is None and self.options.snapshots:
            return named or numeric
        if self.columns and not any(map(_UNNAMED.fullmatch, [self.columns[0], numeric[0]])):
            if lacking := [name for name in self.columns if name not in present]:
                raise ValueError(
                    f"it has other columns than the first training file, and no {abridged(lacking)}"
                    ": give all files the same columns"
                )
            return list(self.columns)
        if named or self.answers is None or len(numeric) == 1:
            return named or numeric
        about = [n for n in numeric if n.lower() in self.answers or _ABOUT.fullmatch(n)]
        return [n for n in numeric if n not in about and not _is_clock(table, n)] or numeric


def _could_be_header(names: list[str]) -> bool:
    """A row with decimal commas would seem wider than its header, if it were split at them."""
    return any(names[1:] or names) and not any(";" in name or "\t" in name for name in names)


def _is_clock(table: Table, name: str) -> bool:
    """Time stamps are no channel, and would tell a model when each class was recorded."""
    is_named = _TIME.fullmatch(name)
    if not (is_named or _PERHAPS_TIME.fullmatch(name)) or len(table.lines) < _SHORTEST_CLOCK:
        return False
    steps = np.diff(table.numbers(name)[:, 0])
    steps = steps[np.isfinite(steps)]
    if is_named:
        return bool((steps >= 0).all() and steps.any())
    return bool(steps.any() and 0 < steps.max() < 1.5 * steps.min())  # it ticks evenly


def _is_matrix(loaders: Loaders, name: str) -> bool:
    try:
        return sum(size > 1 for size in loaders[name]().shape) > 1
    except ValueError:  # such as a string or a sparse matrix
        return False
