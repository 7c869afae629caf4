"""Open a MATLAB file of either generation as named arrays. A struct's field is struct/field."""

import math
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from manifoldnet.data.formats.containers import Loaders, stacked
from manifoldnet.data.formats.hdf5 import Hdf5Array, require_stored
from manifoldnet.data.formats.reading import require_loadable, whole
from manifoldnet.data.formats.sample_axes import SamplesFirst


def open_mat(path: Path) -> Loaders:
    import h5py  # these two are slow to import
    from scipy.io import matlab

    if h5py.is_hdf5(path):
        return _members(h5py.File(path, "r"))
    require_loadable(path.stat().st_size, "it")
    loaders: Loaders = {}
    with path.open("rb") as file:
        if matlab.matfile_version(file)[0] == 0:  # version 4, which holds matrices alone
            return {n: partial(_plain, v, n) for n, v in matlab.loadmat(file).items()}
        # One by one, as SciPy cannot list a file that holds a string, a datetime or a table.
        for name, variable in matlab.varmats_from_mat(file):
            loaders |= _variable(name, variable) if name else {}
    return loaders


def _variable(name: str, stream: Any) -> Loaders:
    from scipy.io import loadmat, whosmat

    try:
        ((_, shape, kind),) = whosmat(stream)
    except TypeError:
        if name == "None":  # before version 1.18, SciPy leaves an object's name in its first field
            name = loadmat(stream)[name][0][0].decode()
        return {name: partial(_refuse, name, "object")}

    def load() -> np.ndarray:
        require_loadable(8 * math.prod(shape), name)
        array = _plain(loadmat(stream)[name], name)
        is_packed = kind in ("double", "single") and array.dtype.kind in "iu"
        return array.astype(kind) if is_packed else array

    return _fields(loadmat(stream)[name], name) if kind == "struct" else {name: load}


def _fields(value: Any, name: str) -> Loaders:
    """In an array of structs, each is a sample."""
    if type(value) is not np.ndarray or not value.dtype.names:
        return {name: partial(_plain, value, name)}
    loaders: Loaders = {}
    for field in value.dtype.names:
        loaders |= _fields(
            value[field].item() if value.size == 1 else value[field], f"{name}/{field}"
        )
    return loaders


def _plain(value: Any, name: str) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        _refuse(name, "sparse matrix")
    if value.dtype.names:
        _refuse(name, "object, or a struct within a cell")
    if value.dtype == object:
        return _from_cells([_plain(cell, name) for cell in value.ravel("F")])
    return value


def _members(group: Any) -> Loaders:
    import h5py

    loaders: Loaders = {}
    for key in group:
        if key.startswith("#") or not isinstance(group.get(key, getlink=True), h5py.HardLink):
            continue
        member = group[key]
        if isinstance(member, h5py.Group) and _kind(member, "struct") == "struct":
            loaders |= _members(member)
        else:
            loaders[member.name[1:]] = partial(_from_hdf5, member, member.name[1:])
    return loaders


def _from_hdf5(dataset: Any, name: str) -> Any:
    """MATLAB stores the axes in reverse, text as 16-bit codes, and cells as references."""
    kind = _kind(dataset, "double")
    if "MATLAB_object_decode" in dataset.attrs or not hasattr(dataset, "dtype"):
        _refuse(name, "sparse matrix" if "MATLAB_sparse" in dataset.attrs else kind)
    if dataset.attrs.get("MATLAB_empty"):  # and then it holds its sizes
        return np.empty(0, str if kind == "char" else float)
    require_stored(dataset)
    if kind != "char" and dataset.dtype != object:
        return Hdf5Array(dataset, tuple(reversed(range(dataset.ndim))))
    require_loadable(dataset.nbytes, name)
    if kind == "char":
        return np.array(
            [codes.astype("<u2").tobytes().decode("utf-16-le") for codes in dataset[()].T]
        )
    cells = (_from_hdf5(dataset.file[reference], name) for reference in dataset[()].ravel())
    return _from_cells([whole(cell) for cell in cells])


def _kind(member: Any, default: str) -> str:
    kind = member.attrs.get("MATLAB_class", default)
    return kind.decode() if isinstance(kind, bytes) else kind


def _from_cells(cells: list[np.ndarray]) -> np.ndarray:
    """One sample in each cell, counted down the columns as MATLAB counts. '' is a missing label."""
    cells = [np.array("") if c.dtype.kind == "U" and not c.size else c.squeeze() for c in cells]
    return stacked(cells).view(SamplesFirst)


def _refuse(name: str, kind: str) -> NoReturn:
    raise ValueError(
        f"{name} is a MATLAB {kind}: save it as a full array of numbers, or as cellstr"
    )
