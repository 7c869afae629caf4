"""Read a mass matrix as finite-element codes save it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from manifoldnet.data.formats.containers import map_npy, open_npz
from manifoldnet.data.formats.reading import listed, reading, require_loadable
from manifoldnet.manifolds.grassmann.mass import Mass

_USUAL_NAMES = ("m", "mass")


def read_mass(path: str | os.PathLike[str], n: int | None = None) -> Tensor:
    """Read a mass matrix, for `Grassmann(n, p, mass=...)`.

    Args:
        path: A file of `scipy.sparse.save_npz`, a Matrix Market file (.mtx), or a .npy, .npz or
            .mat file with one matrix or diagonal. Among several, it is the one named M or mass.
        n: The number of rows that it must have.

    Returns:
        A vector if it is diagonal; else a dense or a sparse matrix, as it was saved. It is in
        double precision, and was checked to be symmetric and positive definite.

    Examples:
        >>> np.save("mass.npy", np.diag([1.0, 2.0, 4.0]))
        >>> mn.data.read_mass("mass.npy").tolist()
        [1.0, 2.0, 4.0]
    """
    path = Path(path)
    with reading(path):
        require_loadable(path.stat().st_size, "it")
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if suffix not in _READERS:
            raise ValueError(f"a mass matrix is read from {', '.join(_READERS)}: save it as one")
        matrix = _READERS[suffix](path)
        try:
            return Mass(matrix, n).tensor()
        except TypeError as error:
            raise ValueError(str(error)) from error


def _from_npz(path: Path) -> Any:
    from scipy import sparse  # SciPy is slow to import

    arrays = open_npz(path)
    if not {"format", "shape", "data"} <= set(arrays):
        return arrays[_chosen(arrays)]()
    matrix = sparse.load_npz(path)
    if hasattr(matrix, "check_format"):  # indices out of range would crash a product
        matrix.check_format()
    return matrix


def _from_matrix_market(path: Path) -> Any:
    from scipy.io import mmread

    return mmread(path)


def _from_mat(path: Path) -> Any:
    import h5py
    from scipy import io, sparse

    if not h5py.is_hdf5(path):
        name = _chosen({name: None for name, _, _ in io.whosmat(path)})
        return io.loadmat(path, variable_names=[name])[name]
    with h5py.File(path, "r") as file:
        found = file[_chosen({name: None for name in file if not name.startswith("#")})]
        if "MATLAB_sparse" not in found.attrs:
            require_loadable(found.nbytes, "it")
            return found[()].T
        values, rows, starts = (found[name][()] for name in ("data", "ir", "jc"))
        shape = int(found.attrs["MATLAB_sparse"]), len(starts) - 1
    matrix = sparse.csc_array((values, rows.astype(np.int64), starts.astype(np.int64)), shape)
    matrix.check_format()
    return matrix


def _chosen(arrays: Mapping[str, Any]) -> str:
    names = [name for name in arrays if len(arrays) == 1 or name.lower() in _USUAL_NAMES]
    if len(names) != 1:
        held = listed(list(arrays)) or "nothing"
        raise ValueError(f"it holds {held}: save the mass matrix alone, or name it M")
    return names[0]


_READERS = {".npz": _from_npz, ".npy": map_npy, ".mtx": _from_matrix_market, ".mat": _from_mat}
