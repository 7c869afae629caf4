"""Arrays in Python, read as `Files` would read them from the file that a saved run keeps."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from manifoldnet.data.user_files.arrays import Arrays
from manifoldnet.data.user_files.lengths import (
    Resizing,
    for_recordings,
    for_snapshots,
    unequal_shapes,
)
from manifoldnet.data.user_files.packing import Packed
from manifoldnet.data.user_files.several_targets import PREFIX, target_roles
from manifoldnet.manifolds.grassmann.mass import Mass
from manifoldnet.stats.columns import column_names
from manifoldnet.training.datamodules.own_files import Files
from manifoldnet.training.specs import Spec

DATA_FILE, MASS_FILE = "data.npz", "mass.npz"
_TITLE = "the data"


@dataclass(frozen=True)
class GivenArrays:
    """Copies of a caller's arrays `by_name`, the `names` that play each role, and any `mass`."""

    by_name: dict[str, np.ndarray]
    names: dict[str, list[str]]
    mass: Any = None
    layouts: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, x: Any, y: Any, groups: Any = None, mass: Any = None, snapshots: bool = False
    ) -> "GivenArrays":
        """From arrays, tensors, lists or DataFrames; or dicts of several inputs or targets.

        A list may hold recordings of unequal lengths, or `snapshots` in unequal numbers.
        """
        layouts = {}
        if (shapes := unequal_shapes(x)) and (resize := for_recordings(shapes)):
            x, layouts = resized(x, resize), {"x": {"shape": list(resize.shape)}}
        if snapshots and (shapes := unequal_shapes(y)) and (resize := for_snapshots(shapes)):
            y = resized(y, resize)
        columns = column_names(x) or []
        if columns and len({name for name in columns if isinstance(name, str)}) == len(columns):
            x = dict(zip(columns, as_array(x, "x").T, strict=True))
        roles = {"x": x if isinstance(x, Mapping) else {"x": x}}
        if isinstance(y, Mapping):
            keys = target_roles({key: key for key in y}, list(y))
            roles |= {role: {key: y[key]} for role, key in keys.items()}
        else:
            roles["y"] = {"y": y}
        roles |= {} if groups is None else {"group": {"groups": groups}}
        by_name: dict[str, np.ndarray] = {}
        names: dict[str, list[str]] = {role: [] for role in roles}
        for role, arrays in roles.items():
            for name, values in arrays.items():
                array = as_array(values, name).copy()
                first, other = next(iter(by_name.items()), (name, array))
                if len(array) != len(other):
                    raise ValueError(
                        f"{first} has shape {other.shape} but {name} {array.shape}: give both one "
                        "entry for each sample, along the first axis"
                    )
                while name in by_name:
                    name += "_"
                by_name[name] = array
                names[role].append(name)
        return cls(by_name, names, None if mass is None else Mass(mass).matrix, layouts)

    def arrays(self) -> Arrays:
        """As `read_arrays` would find them in the file."""
        found: dict[str, Any] = {role: self.by_name[each[0]] for role, each in self.names.items()}
        names, inputs = dict(self.names), {name: self.by_name[name] for name in self.names["x"]}
        if len({each.shape[2:] for each in inputs.values()}) > 1:
            found["x"] = Packed(inputs)
            names["x"] = list(found["x"].arrays)
        elif len(inputs) > 1:
            found["x"] = np.column_stack(list(inputs.values()))
        packing = getattr(found["x"], "packing", None)
        return Arrays(Path(_TITLE), found, names=names, packing=packing, layouts=self.layouts)

    def settings(self, folder: Path) -> Spec:
        """Those of `Files` that read them again from what `files` puts in `folder`."""
        named: Spec = {role: each[0] for role, each in self.names.items()} | {"x": self.names["x"]}
        if targets := [role for role in named if role.startswith(PREFIX)]:
            named["y"] = {role.removeprefix(PREFIX): named.pop(role) for role in targets}
        # The usual names need no mention, and then other files may use other usual names.
        named = {role: None if n in (["x"], "y", "groups") else n for role, n in named.items()}
        none = dict.fromkeys(["group", "test_path", "val_path", "calibration_path"])
        mass = {} if self.mass is None else {"mass": str(folder / MASS_FILE)}
        return {"path": str(folder / DATA_FILE), "sample_axis": "first"} | none | named | mass

    def files(self) -> dict[str, memoryview]:
        """The content of each file, by its name."""
        files = {DATA_FILE: _npz(self.by_name)}
        if isinstance(self.mass, np.ndarray):
            files[MASS_FILE] = _npz({"mass": self.mass})
        elif self.mass is not None:
            from scipy.sparse import save_npz

            save_npz(buffer := io.BytesIO(), self.mass)
            files[MASS_FILE] = buffer.getbuffer()
        return files


class InMemory(Files):
    """`Files` with those `settings`, on `given` arrays. `stored` is as in `ManifoldData`."""

    def __init__(self, given: GivenArrays, settings: Spec, stored: Spec | None = None) -> None:
        settings = settings | {"path": _TITLE}
        super().__init__(**settings)
        self.given, self.stored = given, stored

    @cached_property
    def arrays(self) -> Arrays:  # type: ignore[override]
        return self.given.arrays()

    def _mass(self) -> Tensor | None:
        return super()._mass() if self.given.mass is None else Mass(self.given.mass).tensor()


def as_array(values: Any, name: str) -> np.ndarray:
    """An array (N, ...) of numbers or of text, which may share its memory with `values`."""
    if hasattr(values, "toarray"):
        raise ValueError(f"{name} is sparse: give {name}.toarray()")
    if isinstance(values, Tensor):
        values = (values.float() if values.itemsize == 2 else values).numpy(force=True)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: give every sample the same shape") from error
    if not array.ndim or not array.size:
        raise ValueError(f"{name} holds no samples: give an array with one along each first index")
    if array.dtype != object:
        return array
    if any(isinstance(each, str) for each in array.flat):
        return np.where(np.equal(array, None), "", array).astype(str)  # type: ignore[call-overload]
    try:
        return np.array(array.tolist(), float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers of one shape for each sample") from error


def resized(samples: Any, resize: Resizing) -> np.ndarray:
    return np.stack([resize(as_array(each, "a sample")) for each in samples])


def with_own_files(data: Spec, run: Path) -> Spec:
    """A run's `data` section. If the run holds its data and has moved, the paths follow it."""
    settings, folder = dict(data.get("init_args", {})), run if run.is_dir() else run.parent
    for key, name in (("path", DATA_FILE), ("mass", MASS_FILE)):
        before = Path(str(settings.get(key)))
        if before.name == name and not before.exists() and (folder / name).exists():
            settings[key] = str(folder / name)
    return data | {"init_args": settings}


def _npz(arrays: Mapping[str, np.ndarray]) -> memoryview:
    """Unlike `np.savez`, for any names."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, values, allow_pickle=False)
    return buffer.getbuffer()
