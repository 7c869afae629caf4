"""Find the inputs, targets and groups in a user's file, whatever its format."""

import math
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from manifoldnet.data import containers, images
from manifoldnet.data.containers import Loaders
from manifoldnet.data.reading import reading, require_loadable
from manifoldnet.data.tables import Table, find_header
from manifoldnet.rotations import Order

Names = str | Sequence[str] | None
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
_USUAL_NAMES = {
    "x": ["x", "image", "file", "filename", "path"],
    "y": ["y", "label", "class"],
    "group": ["group", "groups"],
    "id": ["id"],
}
_QUATERNION = ["qw", "qx", "qy", "qz"]
_ORDERS: dict[str, Order] = {"qw qx qy qz": "wxyz", "qx qy qz qw": "xyzw"}


@dataclass(frozen=True)
class Arrays:
    """Arrays by role, with samples first. Each has a `shape` and is indexed by an array of rows."""

    path: Path
    found: dict[str, Any]
    lines: np.ndarray | None = None
    quaternion: Order | None = None
    """The order, where the columns' own names give it."""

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
        """One word for each sample; the number 3.0 is 3."""
        if math.prod(self.found[role].shape[1:]) != 1:
            raise ValueError(f"{self.path}: {role} must hold one label for each sample")
        values = self.found[role][np.arange(len(self))].reshape(-1)
        if values.dtype.kind == "f":
            words = np.array(["" if math.isnan(v) else str(v).removesuffix(".0") for v in values])
        else:
            words = np.char.decode(values) if values.dtype.kind == "S" else values.astype(str)
            words = np.char.strip(words)
        if (blank := words == "").any():
            raise ValueError(
                f"{self.path}: {self.where(role, blank.argmax())} is empty: fill it in"
            )
        return words


def read_arrays(
    path: str | os.PathLike[str],
    roles: Mapping[str, Names],
    *,
    text: Collection[str] = ("group", "id"),
    sample_axis: SampleAxis = None,
    size: Sequence[int] | None = None,
    input_shape: Sequence[int] | None = None,
) -> Arrays:
    """The arrays or columns that play each of `roles`: `x`, `y`, `group` or `id`.

    A role's value lists names or patterns; None stands for the usual names, and then only `x` and
    `y` must exist. Roles in `text` hold labels. `input_shape` is that of a trained model.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist: check --data.path")
    with reading(path):
        arrays = _read(path, roles, text)
        found = _oriented(arrays.found, _suffix(path) == ".mat", sample_axis, input_shape)
        for role in {"x", "y"} & set(found) - set(text):
            if isinstance(found[role], np.ndarray) and found[role].dtype.kind == "U":
                found[role] = _listed_files(found[role], path, role, size, input_shape)
        _require_matching(found)
    return Arrays(path, found, arrays.lines, arrays.quaternion)


def _read(path: Path, roles: Mapping[str, Names], text: Collection[str]) -> Arrays:
    if _suffix(path) in TABLES:
        header = find_header(
            path, lambda cells: bool(_match(cells, "x", roles["x"])), _headings(roles)
        )
        chosen = _choose(header.names, roles)
        table = Table(path, header, [name for role in text for name in chosen.get(role, [])])
        found = {role: _columns(table, names, role in text) for role, names in chosen.items()}
        lines = table.lines
    else:
        loaders, lines = open_arrays(path), None
        chosen = _choose(list(loaders), roles)
        found = {role: _joined(loaders, names) for role, names in chosen.items()}
    found = {role: a if roles[role] else _as_matrices(a, chosen[role]) for role, a in found.items()}
    last = chosen.get("y", chosen["x"])[-4:]
    return Arrays(path, found, lines, _ORDERS.get(" ".join(last).lower()))


def _headings(roles: Mapping[str, Names]) -> str:
    if roles["x"]:
        return f"it needs one with all of {roles['x']}, or other names in --data.x"
    if "y" in roles:
        return "head them x0, x1, ... and y0, y1, ..., or name them with --data.x and --data.y"
    return "head them x0, x1, ..., or name them with --data.x"


def _choose(names: list[str], roles: Mapping[str, Names]) -> dict[str, list[str]]:
    """The names that make up each role that is present."""
    chosen = {role: _match(names, role, wanted) for role, wanted in roles.items()}
    for role, wanted in roles.items():
        if not chosen[role] and (wanted or role in ("x", "y")):
            raise ValueError(
                f"it has no {wanted or role}, only {', '.join(names[:20]) or 'nothing'}: "
                f"name the right one with --data.{role}"
            )
    if both := set(chosen["x"]) & set(chosen.get("y", [])):
        raise ValueError(f"{min(both)} is both an input and a target: take it out of one")
    return {role: found for role, found in chosen.items() if found}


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


def _match(names: Sequence[str], role: str, wanted: Names) -> list[str]:
    """Those of `names` that make up a role, in their order in it."""

    def like(pattern: str) -> list[str]:
        pattern = pattern.strip().lstrip("/")
        loose = [n for n in names if n.lower() == pattern.lower()]
        fitting = (n for n in names if n and fnmatchcase(n.lower(), pattern.lower()))
        # By name, as the next file may have its columns in another order.
        loose = loose or sorted(fitting, key=lambda n: (re.sub(r"\d+", "", n.lower()), _indices(n)))
        return [pattern] if pattern in names else loose

    if wanted:
        matches = [
            like(each) for each in (wanted.split(",") if isinstance(wanted, str) else wanted)
        ]
        return [name for match in matches for name in match] if all(matches) else []
    options = [like(name) for name in _USUAL_NAMES[role]]
    if role in ("x", "y"):
        numbered = re.compile(rf"{role}([\W_]*\d++)+\W*", re.IGNORECASE)
        options.insert(1, sorted(filter(numbered.fullmatch, names), key=_indices))
    if role == "y":
        options.insert(2, _match(names, role, ["tx", "ty", "tz", *_QUATERNION]))
        options.insert(3, _match(names, role, _QUATERNION))
    return next(filter(None, options), [])


def _indices(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]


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
    indices = [_indices(name) for name in names]
    if len(names) == 1 or len(indices[0]) < 2:
        return values
    shape = [len(set(axis)) for axis in zip(*indices, strict=False)]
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
