"""Find the inputs, targets and groups in a user's file, whatever its format."""

import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from manifoldnet.data import containers, images
from manifoldnet.data.containers import Loaders
from manifoldnet.data.reading import abridged, plain_label, reading, require_loadable
from manifoldnet.data.roles import TITLES, Names, Roles, indices, numbered, quaternion_order
from manifoldnet.data.tables import Table, find_header
from manifoldnet.rotations import Order

SampleAxis = Literal["first", "last"] | None

MOST_SAMPLES = 10**8
MOST_NUMBERS = 1 << 26
"""In one sample."""
FEWEST_SAMPLES = 10

_OPENERS: dict[str, Callable[[Path], Loaders]] = {
    ".npz": containers.open_npz,
    ".npy": containers.open_npy,
    ".mat": containers.open_mat,
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], containers.open_hdf5),
}
TABLES = (".csv", ".tsv", ".txt")
_NO_LABEL = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL"}


@dataclass(frozen=True)
class Arrays:
    """Arrays by role, with samples first. Each has a `shape` and is indexed by an array of rows."""

    path: Path
    found: dict[str, Any]
    lines: np.ndarray | None = None
    quaternion: Order | None = None
    """The order, where the columns' own names give it."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """The columns or arrays that were taken for each role, in the order used."""
    left: Sequence[str] = ()
    """The columns, arrays, sheets and files that were not."""

    def __len__(self) -> int:
        return self.found["x"].shape[0]

    @property
    def holds_images(self) -> bool:
        """Whether `x` is read from image files."""
        x = self.found["x"]
        return isinstance(x, _FileArray) and _suffix(x.files[0]) in images.SUFFIXES

    def where(self, role: str, row: int) -> str:
        """A sample's place, as the user would look it up."""
        if self.lines is not None:
            return f"{role} in line {self.lines[row]}"
        return f"{role} of sample {row + 1}" if _suffix(self.path) == ".mat" else f"{role}[{row}]"

    def labels(self, role: str) -> np.ndarray:
        """One word for each sample, or "" where it is missing. The number 3.0 is 3."""
        if math.prod(self.found[role].shape[1:]) != 1:
            raise ValueError(f"{self.path}: {role} must hold one label for each sample")
        values = self.found[role][np.arange(len(self))].reshape(-1)
        distinct, index = np.unique(values, return_inverse=True)
        typed = np.char.decode(distinct) if distinct.dtype.kind == "S" else distinct.astype(str)
        words = [plain_label(word.strip()) for word in typed.tolist()]
        missing = _NO_LABEL | {"-100"} if role == "y" else _NO_LABEL  # torch's ignore_index
        return np.array(["" if word in missing else word for word in words])[index]

    def summary(self, titles: Mapping[str, str] = TITLES) -> str:
        """What was taken for each role and, in a second line, what was left."""
        taken = "; ".join(f"{titles[role]} {abridged(names)}" for role, names in self.names.items())
        left = f"\nNot used: {abridged(self.left, 20)}" if self.left else ""
        return f"Read {len(self):,} samples from {self.path.name}: {taken}{left}"


def read_arrays(
    path: str | os.PathLike[str],
    roles: Mapping[str, Names],
    *,
    text: Collection[str] = ("group", "id"),
    sample_axis: SampleAxis = None,
    size: Sequence[int] | None = None,
    input_shape: Sequence[int] | None = None,
    exact: Mapping[str, Sequence[str]] | None = None,
    patterns_by_name: bool = False,
    keep_empty: bool = False,
) -> Arrays:
    """The arrays or columns that play each of `roles`: `x`, `y`, `group` or `id`.

    A role's value lists names, or patterns whose matches come in the file's order (or, with
    `patterns_by_name`, sorted). None stands for the usual names, and then only `x` and `y` must
    exist; "" says that there is none. Roles in `text` hold labels.

    `input_shape` is that of a trained model, and `exact` the `names` that it was trained on, which
    come before `roles`. With `keep_empty`, a table's row of empty cells is a sample of NaN.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist: check --data.path")
    with reading(path):
        arrays = _read(path, Roles(roles, text, exact or {}, patterns_by_name), keep_empty)
        found = _oriented(arrays.found, _suffix(path) == ".mat", sample_axis, input_shape)
        for role in {"x", "y"} & set(found) - set(text):
            if isinstance(found[role], np.ndarray) and found[role].dtype.kind == "U":
                found[role] = _listed_files(found[role], path, role, size, input_shape)
        _require_matching(found)
        if input_shape and len(arrays.names["x"]) == math.prod(input_shape) > 1:
            found["x"] = found["x"].reshape(len(found["x"]), *input_shape)
    return replace(arrays, found=found)


def _read(path: Path, roles: Roles, keep_empty: bool) -> Arrays:
    if _suffix(path) in TABLES:
        header = find_header(path, roles.has_inputs, roles.headings())
        names, chosen = header.names, roles.choose(header.names)
        text = [name for role in roles.text for name in chosen.get(role, [])]
        table = Table(path, header, text, keep_empty)
        found = {role: _columns(table, each, role in roles.text) for role, each in chosen.items()}
        lines = table.lines
    else:
        loaders, lines = open_arrays(path), None
        names, chosen = list(loaders), roles.choose(list(loaders))
        found = {role: _joined(loaders, each) for role, each in chosen.items()}
    for role, each in chosen.items():
        if not roles.wanted[role] and numbered(each, role) == each:
            found[role] = _as_matrices(found[role], each)
    taken = {name for each in chosen.values() for name in each}
    left = [name for name in names if name and name not in taken]
    return Arrays(path, found, lines, quaternion_order(chosen.get("y", chosen["x"])), chosen, left)


def open_arrays(path: Path) -> Loaders:
    """What a folder or a file other than a table holds, by name."""
    files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
    if path.is_dir() and (arrays := [file for file in files if _suffix(file) == ".npy"]):
        return {file.stem: partial(containers.map_npy, file) for file in arrays}
    if pictures := [file.name for file in files if _suffix(file) in images.SUFFIXES]:
        return dict.fromkeys(["image", "id"], lambda: np.array(pictures))
    if path.is_dir():
        raise ValueError(
            "the folder has no x.npy and y.npy: give a file or a manifest, or, for one sub-folder "
            "of images per subject, --config subject_folders"
        )
    if _suffix(path) not in _OPENERS:
        raise ValueError(f"its format is unknown: use one of {', '.join([*_OPENERS, *TABLES])}")
    return _OPENERS[_suffix(path)](path)


def _columns(table: Table, names: list[str], is_text: bool) -> np.ndarray:
    if is_text or _suffix(Path(table.first(names[0]))) in {*images.SUFFIXES, ".npy"}:
        values = np.stack([table.text(name) for name in names], 1)
    else:
        values = table.numbers(*names)
    return values[:, 0] if len(names) == 1 else values


def _joined(loaders: Loaders, names: list[str]) -> Any:
    """The arrays of those names, side by side."""
    parts = [loaders[name]() for name in names]
    if len(parts) == 1:
        return parts[0]
    require_loadable(8 * sum(math.prod(part.shape) for part in parts), " with ".join(names[:2]))
    whole = [part[np.arange(part.shape[0])] for part in parts]
    return np.column_stack([a.reshape(-1) if a.size == max(a.shape) else a for a in whole])


def _as_matrices(values: Any, names: list[str]) -> Any:
    """Columns such as y_0_0, y_0_1, ... become matrices."""
    places = [indices(name) for name in names]
    if len(names) == 1 or len(places[0]) < 2:
        return values
    shape = [len(set(axis)) for axis in zip(*places, strict=False)]
    if math.prod(shape) != len(names):
        raise ValueError(f"the columns {names[0]} to {names[-1]} leave gaps: give every entry")
    return values.reshape(-1, *shape)


def _oriented(
    found: dict[str, Any], matlab: bool, axis: SampleAxis, input_shape: Sequence[int] | None
) -> dict[str, Any]:
    """With samples first. In MATLAB they are as often last, and each array may have its own way."""
    for role, array in found.items():
        if not array.shape or not math.prod(array.shape):
            raise ValueError(f"{role} has shape {array.shape}: give one entry for each sample")
    if axis == "first" or not (matlab or axis):
        return dict(found)
    x = found["x"].shape
    counts = {x[-1]} if axis else {x[0], x[-1]}
    if input_shape is not None and not axis:
        fits = [n for n, rest in [(x[0], x[1:]), (x[-1], x[:-1])] if rest == tuple(input_shape)]
        counts = set(fits[:1] or x[:1])
        if len(fits) == 2 and x[0] > 1:
            raise ValueError(
                f"x has shape {x}, so its samples could lie along either end: give "
                "--data.sample_axis first or last"
            )
    elif not axis:
        counts = {n for n in counts if all(n in (a.shape[0], a.shape[-1]) for a in found.values())}
        counts = {n for n in counts if n >= FEWEST_SAMPLES} or {max(counts, default=x[0])}
    if len(counts) > 1:
        raise ValueError(
            f"it could hold {x[0]} samples or {x[-1]}: give --data.sample_axis first or last"
        )
    (count,) = counts
    return {
        role: a.transpose(len(a.shape) - 1, *range(len(a.shape) - 1))
        if a.shape[-1] == count and (axis or a.shape[0] != count)
        else a
        for role, a in found.items()
    }


def _require_matching(found: dict[str, Any]) -> None:
    for role, array in found.items():
        if array.shape[0] != found["x"].shape[0]:
            raise ValueError(
                f"x has shape {found['x'].shape} but {role} {array.shape}: give both one entry "
                "for each sample, along the first axis"
            )
        if array.shape[0] > MOST_SAMPLES or math.prod(array.shape[1:]) > MOST_NUMBERS:
            raise ValueError(
                f"{role} has shape {array.shape}, over the limit of {MOST_SAMPLES:,} samples of "
                f"{MOST_NUMBERS:,} numbers: use fewer or smaller samples"
            )


@dataclass(frozen=True)
class _FileArray:
    """One file for each sample."""

    files: list[Path]
    item_shape: tuple[int, ...]
    read: Callable[[Path], np.ndarray]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.files), *self.item_shape)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self._item(self.files[row]) for row in rows])

    def _item(self, file: Path) -> np.ndarray:
        if (item := self.read(file)).shape != self.item_shape:
            raise ValueError(
                f"{file} has shape {item.shape} but {self.files[0]} {self.item_shape}: "
                "give all the same shape"
            )
        return np.array(item)


def _listed_files(
    names: np.ndarray,
    path: Path,
    role: str,
    size: Sequence[int] | None,
    input_shape: Sequence[int] | None,
) -> _FileArray:
    folder = path if path.is_dir() else path.parent
    files = [folder / name.strip().replace("\\", "/") for name in names.reshape(-1)]
    if _suffix(files[0]) == ".npy":
        return _FileArray(files, containers.map_npy(files[0]).shape, containers.map_npy)
    if role == "y" or _suffix(files[0]) not in images.SUFFIXES:
        raise ValueError(
            f"{role} holds text, such as {files[0].name!r}: give numbers or the names of files"
            + (", or use --manifold classes" if role == "y" else "")
        )
    if input_shape is not None and (len(input_shape) != 3 or input_shape[0] not in (1, 3)):
        raise ValueError(
            f"the model takes arrays of shape {tuple(input_shape)}, not image files: give arrays, "
            "or train on a manifest of image files"
        )
    channels, height, width = input_shape or images.image_shape(files, size)
    read = partial(images.read_image, channels=channels, height=height, width=width)
    return _FileArray(files, (channels, height, width), read)


def _suffix(path: Path) -> str:
    return path.suffix.lower()
