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
from manifoldnet.manifolds.grassmann.mass import Mass
from manifoldnet.stats.columns import column_names
from manifoldnet.training.datamodules.own_files import Files
from manifoldnet.training.specs import Spec

DATA_FILE, MASS_FILE = "data.npz", "mass.npz"
_TITLE = "the data"


@dataclass(frozen=True)
class GivenArrays:
    """Copies of a caller's arrays by role, the `names` that they are saved under, and any mass."""

    found: dict[str, np.ndarray]
    names: dict[str, list[str]] = field(default_factory=dict)
    mass: Any = None

    @classmethod
    def of(cls, x: Any, y: Any, groups: Any = None, mass: Any = None) -> "GivenArrays":
        """From arrays, tensors, lists or DataFrames, each with a row for each sample."""
        given = {"x": x, "y": y} | ({} if groups is None else {"groups": groups})
        found = {name.rstrip("s"): as_array(values, name).copy() for name, values in given.items()}
        for name, values in zip(given, found.values(), strict=True):
            if len(values) != len(found["x"]):
                raise ValueError(
                    f"x has shape {found['x'].shape} but {name} {values.shape}: give both one "
                    "entry for each sample, along the first axis"
                )
        columns = column_names(x) or []
        if not all(isinstance(name, str) for name in columns) or len(set(columns)) < len(columns):
            columns = []
        names = {role: [role] for role in found} | {"x": columns or ["x"]}
        taken = {name.lower() for name in columns}
        for role in set(names) - {"x"}:
            while names[role][0] in taken:
                names[role][0] += "_"
        return cls(found, names, None if mass is None else Mass(mass).matrix)

    def settings(self, folder: Path) -> Spec:
        """Those of `Files` that read them again from what `files` puts in `folder`."""
        named = {role: each for role, each in self.names.items() if each != [role]}
        named |= {"group": named["group"][0]} if "group" in named else {}  # type: ignore[dict-item]
        mass = {} if self.mass is None else {"mass": str(folder / MASS_FILE)}
        return {"path": str(folder / DATA_FILE), "sample_axis": "first", **named, **mass}

    def files(self) -> dict[str, memoryview]:
        """The content of each file, by its name."""
        arrays: dict[str, np.ndarray] = {}
        for role, names in self.names.items():
            values = self.found[role]
            arrays |= zip(names, values.T if len(names) > 1 else [values], strict=True)
        files = {DATA_FILE: _npz(arrays)}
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
        super().__init__(**settings | {"path": _TITLE})
        self.given, self.stored = given, stored

    @cached_property
    def arrays(self) -> Arrays:
        return Arrays(Path(_TITLE), dict(self.given.found), names=self.given.names)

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
