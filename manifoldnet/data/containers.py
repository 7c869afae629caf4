"""Open npz, npy, MATLAB and HDF5 files as named arrays, with no pickle and no needless reading."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from manifoldnet.data.reading import MOST_BYTES, require_loadable

Loaders = dict[str, Callable[[], Any]]

_MOST_COMPRESSION = 10_000


def open_npz(path: Path) -> Loaders:
    def load(name: str, size: int) -> np.ndarray:
        require_loadable(size, name)
        with np.load(path, allow_pickle=False) as archive:
            return archive[name]

    with zipfile.ZipFile(path) as archive:
        sizes = {item.filename.removesuffix(".npy"): item.file_size for item in archive.infolist()}
    return {name: partial(load, name, size) for name, size in sizes.items()}


def map_npy(path: Path) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")


def open_npy(path: Path) -> Loaders:
    """The fields of a structured array; any other array is `x`."""
    array = map_npy(path)
    if array.dtype.names:
        return {name: partial(array.__getitem__, name) for name in array.dtype.names}
    return {"x": lambda: array}


def open_mat(path: Path) -> Loaders:
    import h5py  # these two are slow to import
    from scipy.io import loadmat, whosmat

    def load(name: str, shape: tuple[int, ...], kind: str) -> np.ndarray:
        require_loadable(8 * int(np.prod(shape, dtype=float)), name)
        if kind == "struct":
            raise ValueError(f"{name} is a struct: save its fields, by save(file, '-struct', ...)")
        array = loadmat(path, variable_names=[name], appendmat=False)[name]
        if not isinstance(array, np.ndarray):
            raise ValueError(f"{name} is sparse: save full({name})")
        if kind in ("double", "single") and array.dtype == np.uint8:
            return array.astype(np.int16)  # MATLAB packs small whole numbers: these are no pixels
        return _from_cells(list(array.ravel())) if array.dtype == object else array

    if h5py.is_hdf5(path):
        return open_hdf5(path, matlab=True)
    return {each[0]: partial(load, *each) for each in whosmat(path, appendmat=False)}


def open_hdf5(path: Path, matlab: bool = False) -> Loaders:
    import h5py

    file, names = h5py.File(path, "r"), list[str]()
    file.visit(names.append)  # follows no link into another file
    return {
        name: partial(_from_matlab if matlab else _from_hdf5, file[name])
        for name in names
        if isinstance(file[name], h5py.Dataset) and not name.startswith("#")
    }


@dataclass(frozen=True)
class Hdf5Array:
    """A dataset with its axes in the order `axes`, indexed by an array of rows."""

    dataset: Any
    axes: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dataset.shape[axis] for axis in self.axes)

    @property
    def packed_rows(self) -> int:
        """How many rows have to be decompressed to get at one."""
        return self.dataset.chunks[self.axes[0]] if self.dataset.compression else 1

    def transpose(self, *axes: int) -> "Hdf5Array":
        return replace(self, axes=tuple(self.axes[axis] for axis in axes))

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        wanted, order = np.unique(rows, return_inverse=True)  # h5py takes ascending rows only
        unbroken = len(wanted) and wanted[-1] - wanted[0] + 1 == len(wanted)
        index = slice(wanted[0], wanted[-1] + 1) if unbroken else wanted
        block = self.dataset[(slice(None),) * self.axes[0] + (index,)]
        if block.dtype.names == ("real", "imag"):  # MATLAB's complex numbers
            block = block["real"] + 1j * block["imag"]
        return block.transpose(self.axes)[order]


def _require_stored(dataset: Any) -> None:
    """HDF5 answers with zeros for what was never written, and for a source that has gone."""
    name, stored = dataset.name[1:], dataset.id.get_storage_size()
    if dataset.is_virtual:
        folder = Path(dataset.file.filename).parent
        for source in {each.file_name for each in dataset.virtual_sources()}:
            if not (folder / source).exists():
                raise ValueError(f"{name} is a view of {folder / source}: put that file back")
    elif dataset.size and (
        not stored or dataset.nbytes > max(MOST_BYTES, _MOST_COMPRESSION * stored)
    ):
        raise ValueError(f"{name} has shape {dataset.shape}, but was never filled: write it again")


def _from_hdf5(dataset: Any) -> Any:
    _require_stored(dataset)
    if dataset.dtype.kind in "OS":
        require_loadable(dataset.nbytes, dataset.name)
        return np.array(dataset.asstr("utf-8")[()], dtype=str)
    return Hdf5Array(dataset, tuple(range(dataset.ndim)))


def _from_matlab(dataset: Any) -> Any:
    """MATLAB stores the axes in reverse, text as 16-bit codes, and cells as references."""
    kind = dataset.attrs.get("MATLAB_class", b"double")
    kind = kind.decode() if isinstance(kind, bytes) else kind
    if "MATLAB_object_decode" in dataset.attrs:
        raise ValueError(f"{dataset.name[1:]} is a MATLAB {kind}: save it as numbers or cellstr")
    _require_stored(dataset)
    if kind in ("char", "cell"):
        require_loadable(dataset.nbytes, dataset.name)
    if kind == "char":
        return np.array(["".join(map(chr, codes)) for codes in dataset[()].T])
    if kind == "cell":
        cells = (_from_matlab(dataset.file[reference]) for reference in dataset[()].ravel())
        return _from_cells([cell[np.arange(cell.shape[0])] for cell in cells])
    return Hdf5Array(dataset, tuple(reversed(range(dataset.ndim))))


def _from_cells(cells: list[np.ndarray]) -> np.ndarray:
    """A cell array with one sample in each cell."""
    for index, cell in enumerate(cells):
        if cell.shape != cells[0].shape:
            raise ValueError(
                f"cell {index + 1} has size {cell.shape} but the first {cells[0].shape}: "
                "give all the same size"
            )
    return np.stack([cell.squeeze() for cell in cells])
