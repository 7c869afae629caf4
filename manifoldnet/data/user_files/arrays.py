"""Find the inputs, targets and groups in a user's file, whatever its format."""

import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from manifoldnet.data.formats.reading import abridged, plain_label, reading, require_loadable, whole
from manifoldnet.data.formats.sample_axes import SampleAxis, SamplesFirst, samples_first
from manifoldnet.data.user_files.lengths import unequal_shapes
from manifoldnet.data.user_files.matrix_files import FileOptions
from manifoldnet.data.user_files.packing import Packed, Packing
from manifoldnet.data.user_files.roles import (
    TITLES,
    Names,
    Roles,
    indices,
    numbered,
    option_of,
    quaternion_order,
)
from manifoldnet.data.user_files.sample_files import FileArray, Listing, file_array, listed_pages
from manifoldnet.data.user_files.sources import Taken, take
from manifoldnet.rotations import Order

MOST_SAMPLES = 10**8
MOST_NUMBERS = 1 << 26
"""In one sample."""
FEWEST_SAMPLES = 10
"""To train on."""
_MOST_COORDINATES = 4  # of a vector that is not mistaken for a few samples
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
    packing: Packing | None = None
    """How `x` holds several inputs, if it does."""
    layouts: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """How the files of single samples were read, as `FileOptions` takes it."""
    notes: Sequence[str] = ()

    def __len__(self) -> int:
        return self.found["x"].shape[0]

    @property
    def holds_images(self) -> bool:
        """Whether `x` is read from image files."""
        return self.white is not None and not self.packing

    @property
    def white(self) -> float | None:
        """What was taken for white in any image files of floats, or None without image files."""
        return getattr(self.found["x"], "white", None)

    def where(self, role: str, row: int) -> str:
        """A sample's place, as the user would look it up."""
        name = role.rpartition(":")[2]
        if self.lines is not None:
            return f"{name} in line {self.lines[row]}"
        if isinstance(files := self.found.get(role), FileArray) and files.pages[row]:
            return f"{name} in {files.pages[row]}"
        return f"{name} of sample {row + 1}" if _is_matlab(self.path) else f"{name}[{row}]"

    def labels(self, role: str) -> np.ndarray:
        """One word for each sample, or "" where it is missing. The number 3.0 is 3."""
        if math.prod(self.found[role].shape[1:]) != 1:
            raise ValueError(f"{self.path}: {role} must hold one label for each sample")
        values = self.found[role][np.arange(len(self))].reshape(-1)
        distinct, index = np.unique(values, return_inverse=True)
        typed = np.char.decode(distinct) if distinct.dtype.kind == "S" else distinct.astype(str)
        words = [plain_label(word.strip()) for word in typed.tolist()]
        missing = _NO_LABEL | {"-100"} if option_of(role) == "y" else _NO_LABEL  # ignore_index
        return np.array(["" if word in missing else word for word in words])[index]

    def summary(self, titles: Mapping[str, str] = TITLES) -> str:
        """What was taken for each role and, in further lines, what was left."""
        parts = [f"{titles[option_of(role)]} {abridged(each)}" for role, each in self.names.items()]
        taken = "; ".join(parts)
        left = f"\nNot used: {abridged(self.left, 20)}" if self.left else ""
        read = f"Read {len(self):,} samples from {self.path.name}: {taken}{left}"
        return "\n".join([read, *self.notes])


def read_arrays(
    path: str | os.PathLike[str],
    roles: Mapping[str, Names],
    *,
    text: Collection[str] = ("group", "id"),
    sample_axis: SampleAxis = None,
    input_shape: Sequence[int] | Packing | None = None,
    exact: Mapping[str, Sequence[str]] | None = None,
    patterns_by_name: bool = False,
    keep_empty: bool = False,
    **files: Any,
) -> Arrays:
    """The arrays or columns that play each of `roles`: `x`, `y`, `group`, `split` or `id`.

    A role's value lists names, or patterns whose matches come in the file's order (or, with
    `patterns_by_name`, sorted). None stands for the usual names, and then only `x` and `y` must
    exist; "" says that there is none. Roles in `text` hold labels. Each of several targets has
    the role "y:" and its name. Inputs that do not fit side by side are packed.

    `input_shape` and `exact` are a trained model's shape or packing, and its `names`, which come
    before `roles`. With `keep_empty`, a table's empty row is a sample of NaN. `files` are the
    fields of `FileOptions`, for samples that have a file each.
    """
    wanted = Roles(roles, text, exact or {}, patterns_by_name)
    return read_roles(Path(path), wanted, sample_axis, input_shape, keep_empty, **files)


def read_roles(
    path: Path,
    roles: Roles,
    sample_axis: SampleAxis = None,
    input_shape: Sequence[int] | Packing | None = None,
    keep_empty: bool = False,
    **files: Any,
) -> Arrays:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist: check --data.path")
    packing, input_shape = (
        (input_shape, None) if isinstance(input_shape, Packing) else (None, input_shape)
    )
    with reading(path):
        taken = take(path, roles, keep_empty)
        read = _Files(path if path.is_dir() else path.parent, FileOptions(**files), taken.names)
        for role, names in taken.names.items():
            for name in filter(taken.arrays.__contains__, names if taken.lines is None else ()):
                shape = input_shape if role == "x" and not names[1:] else None
                key = name if names[1:] else role
                taken.arrays[name] = read.joined(taken.arrays[name], key, shape)
        for role in ("group", "split"):
            taken = _without_lone_label(taken, roles, role)
        found = taken.arrays
        if taken.lines is None:
            found = _by_role(taken, roles, sample_axis, _is_matlab(path), input_shape)
        for role in {role for role in found if option_of(role) in ("x", "y")} - set(roles.text):
            values, names = found[role], taken.names[role]
            if isinstance(values, dict):
                found[role] = _packed(values, read, packing)
                taken.names[role] = list(found[role].arrays)
            elif role == "x" and packing:
                raise ValueError(f"the model takes {packing}: give each under its own name")
            elif role == "x" and input_shape and len(names) > 1 and _fits(values, input_shape):
                found[role] = values.reshape(-1, *input_shape)
            elif not roles.wanted[role] and numbered(names, role) == names and names[1:]:
                found[role] = read(_as_matrices(values, names), role, input_shape)
            else:
                found[role] = read(values, role, input_shape)
        _require_matching(found, roles)
    order = quaternion_order(taken.names.get("y", taken.names["x"]))
    packing = getattr(found["x"], "packing", None)
    return Arrays(
        path, found, taken.lines, order, taken.names, taken.left, packing, read.layouts, read.notes
    )


@dataclass
class _Files:
    """Reads the files that samples name, and gathers how. `names` are those of each role."""

    folder: Path
    options: FileOptions
    names: Mapping[str, Sequence[str]]
    layouts: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __call__(self, values: Any, key: str, shape: Sequence[int] | None) -> Any:
        """`values`, or what the files hold that they name. `key` is a role or an input's name."""
        if isinstance(values, np.ndarray) and values.dtype.kind == "U":
            values = listed_pages(values, self.folder, option_of(key))
        return self.joined(values, key, shape)

    def joined(self, values: Any, key: str, shape: Sequence[int] | None) -> Any:
        """One array for a `Listing`, or for samples of unequal shapes; anything else as it is."""
        is_input = key == "x" or (key not in self.names and key in self.names["x"])
        if shapes := unequal_shapes(values):
            if not (resize := self.options.resizing(shapes, key, is_input, shape)):
                odd = next(place for place, each in enumerate(shapes) if each != shapes[0])
                raise ValueError(
                    f"{key}: entry {odd + 1} has size {shapes[odd]} but the first {shapes[0]}: "
                    "give all the same size, or --data.rank for snapshots"
                )
            self.layouts[key] = {"shape": list(resize.shape)}
            self.notes += resize.notes
            return np.stack([resize(each) for each in values]).view(SamplesFirst)
        if not isinstance(values, Listing):
            return values
        others = {name.lower() for role in self.names.keys() - {"x"} for name in self.names[role]}
        found = file_array(values, key, self.options, shape, others if is_input else None)
        self.layouts[key] = found.layout
        self.notes += found.notes
        return found


def _packed(inputs: dict[str, Any], read: Callable[..., Any], known: Packing | None) -> Packed:
    if known and len(known.shapes) != len(inputs):
        raise ValueError(f"the model takes {abridged(list(known.shapes))}: give as many inputs")
    shapes = known.shapes.values() if known else [None] * len(inputs)
    pairs = zip(inputs.items(), shapes, strict=True)
    packed = Packed({name: read(values, name, shape) for (name, values), shape in pairs})
    if known:
        packed.require_like(known)
    return packed


def _without_lone_label(taken: Taken, roles: Roles, role: str) -> Taken:
    """A file may say whose it is, or which split. That divides nothing, unless it was asked for."""
    name = taken.names.get(role, [""])[0]
    if not name or roles.is_named(role) or name.lower() in ("group", "groups"):
        return taken
    key = name if taken.lines is None else role
    values = taken.arrays[key]
    if math.prod(values.shape) > 1 and len(np.unique(whole(values))) > 1:
        return taken
    del taken.names[role], taken.arrays[key]
    return taken._replace(left=[name, *taken.left])


def _by_role(
    taken: Taken, roles: Roles, axis: SampleAxis, matlab: bool, input_shape: Sequence[int] | None
) -> dict[str, Any]:
    """Arrays with their samples first, and side by side where a role has several."""
    arrays = taken.arrays
    if not any(isinstance(each, FileArray) for each in arrays.values()):
        fewest = FEWEST_SAMPLES if roles.has_targets else _MOST_COORDINATES + 1
        input_shape = input_shape if len(taken.names["x"]) == 1 else None
        arrays = {name: arrays[name] for name in [*taken.names["x"], *arrays]}
        arrays = samples_first(arrays, axis, matlab, fewest, input_shape)
    return {
        role: _joined({n: arrays[n] for n in names}, names, role == "x" and roles.packs)
        for role, names in taken.names.items()
    }


def _joined(parts: dict[str, Any], names: list[str], may_differ: bool) -> Any:
    """One array; or, where they `may_differ` and do, the `parts` as they are."""
    if len(names) == 1:
        return parts[names[0]]
    has_files = any(isinstance(a, np.ndarray) and a.dtype.kind == "U" for a in parts.values())
    if may_differ and (has_files or len({each.shape[2:] for each in parts.values()}) > 1):
        return parts
    require_loadable(8 * sum(math.prod(parts[name].shape) for name in names), abridged(names))
    if len({(each.shape[0], each.shape[2:]) for each in parts.values()}) > 1:
        shapes = abridged([f"{name} {each.shape}" for name, each in parts.items()])
        raise ValueError(f"{shapes} do not fit side by side: give each a row for each sample")
    return np.column_stack([whole(parts[name]) for name in names])


def _fits(values: np.ndarray, shape: Sequence[int]) -> bool:
    return math.prod(values.shape[1:]) == math.prod(shape)


def _as_matrices(values: Any, names: list[str]) -> Any:
    """Columns such as y_0_0, y_0_1, ... become matrices."""
    places = [indices(name) for name in names]
    if max(map(len, places)) < 2:
        return values
    shape = [len(set(axis)) for axis in zip(*places, strict=False)]
    if math.prod(shape) != len(names) or not _fits(values, shape):
        raise ValueError(f"the columns {abridged(names)} leave gaps: give every entry, once")
    return values.reshape(-1, *shape)


def _require_matching(found: dict[str, Any], roles: Roles) -> None:
    for role, array in found.items():
        if array.shape[0] != found["x"].shape[0]:
            raise ValueError(
                f"x has shape {found['x'].shape} but {role} {array.shape}: give both one entry "
                f"for each sample, along the first axis{roles.way_out(role)}"
            )
        if array.shape[0] > MOST_SAMPLES or math.prod(array.shape[1:]) > MOST_NUMBERS:
            raise ValueError(
                f"{role} has shape {array.shape}, over the limit of {MOST_SAMPLES:,} samples of "
                f"{MOST_NUMBERS:,} numbers: use fewer or smaller samples"
            )


def _is_matlab(path: Path) -> bool:
    return path.suffix.lower() == ".mat"
