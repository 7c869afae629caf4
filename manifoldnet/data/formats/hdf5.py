"""Open an HDF5 file as named arrays, which stay on disk."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from manifoldnet.data.formats.containers import Loaders
from manifoldnet.data.formats.reading import require_loadable


def open_hdf5(path: Path) -> Loaders:
    import h5py  # slow to import

    file, names = h5py.File(path, "r"), list[str]()
    file.visit(names.append)  # follows no link into another file
    return {n: partial(_load, file[n]) for n in names if isinstance(file[n], h5py.Dataset)}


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


def require_stored(dataset: Any) -> None:
    """HDF5 answers with zeros for what was never written, and for a source that has gone."""
    if not dataset.size:
        return
    if dataset.is_virtual:
        stored, whole = _mapped_entries(dataset), dataset.size
    elif dataset.chunks:
        counts = (
            math.ceil(n / each) for n, each in zip(dataset.shape, dataset.chunks, strict=True)
        )
        stored, whole = dataset.id.get_num_chunks(), math.prod(counts)
    else:
        stored, whole = bool(dataset.id.get_storage_size()), 1
    if stored < whole:
        raise ValueError(
            f"{dataset.name[1:]} has shape {dataset.shape}, but {1 - stored / whole:.0%} of it was "
            "never filled: write all of it, or resize it to the part that is filled"
        )


def _mapped_entries(view: Any) -> int:
    import h5py

    sources, here = view.virtual_sources(), Path(view.file.filename)
    for file, name in {(each.file_name, each.dset_name) for each in sources}:
        source = here if file == "." else here.parent / file
        if not source.exists():
            raise ValueError(f"{view.name[1:]} is a view of {source}: put that file back")
        with h5py.File(source, "r") as opened:
            if name not in opened:
                raise ValueError(f"{view.name[1:]} is a view of {name} in {source}: put that back")
            require_stored(opened[name])
    return sum(each.vspace.get_select_npoints() for each in sources)


def _load(dataset: Any) -> Any:
    require_stored(dataset)
    if dataset.dtype.kind in "OS":
        require_loadable(dataset.nbytes, dataset.name)
        return np.array(dataset.asstr("utf-8")[()], dtype=str)
    return Hdf5Array(dataset, tuple(range(dataset.ndim))) if dataset.ndim else np.array(dataset[()])
