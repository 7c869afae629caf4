"""Open NumPy, PyTorch and Parquet files as named arrays, running none of their code."""

import pickle
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from manifoldnet.data.formats.reading import optional_module, require_loadable

Loaders = dict[str, Callable[[], Any]]
"""What is nested has a name such as train/x."""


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


def open_torch(path: Path) -> Loaders:
    """The entries of a dict, or of a tuple as 0, 1, ...; a lone tensor is `x`."""
    try:
        saved = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:  # whose own advice is to run the file's code
        raise ValueError(
            "it is damaged, or holds objects that could run code: save a dict of plain tensors, "
            "made with torch.as_tensor, and lists of strings"
        ) from error
    if isinstance(saved, tuple | list):
        saved = dict(enumerate(saved))
    return _entries(saved if isinstance(saved, Mapping) else {"x": saved}, "")


def _entries(saved: Mapping[Any, Any], prefix: str) -> Loaders:
    loaders: Loaders = {}
    for key, value in saved.items():
        if isinstance(value, Mapping):
            loaders |= _entries(value, f"{prefix}{key}/")
        else:
            loaders[f"{prefix}{key}"] = partial(_from_torch, value, f"{prefix}{key}")
    return loaders


def _from_torch(value: Any, name: str) -> np.ndarray:
    if isinstance(value, tuple | list):
        return stacked([_from_torch(item, name) for item in value])
    if not isinstance(value, torch.Tensor):
        return np.array(value)
    if value.layout != torch.strided:
        raise ValueError(f"{name} is sparse: save its to_dense()")
    if value.is_floating_point() and value.dtype not in (torch.half, torch.double):
        value = value.float()  # NumPy has no bfloat16
    return value.numpy(force=True)


def stacked(items: list[np.ndarray]) -> np.ndarray:
    """One array; or, if their shapes differ as those of recordings may, an array of arrays."""
    if len({each.shape for each in items}) > 1:
        return np.fromiter(items, object, len(items))
    return np.array(items)


def open_parquet(path: Path) -> Loaders:
    """Its columns. One of lists holds a vector or a matrix for each sample."""
    parquet = optional_module("pyarrow.parquet", "a Parquet file")
    with parquet.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        require_loadable(sum(group.total_byte_size for group in groups), "it")
        table = file.read().flatten()
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError("two columns have the same name: rename one")
    return {name: partial(_from_arrow, table[name], name) for name in table.column_names}


def _from_arrow(column: Any, name: str) -> np.ndarray:
    import pyarrow as pa

    column, shape = column.combine_chunks(), [len(column)]
    column = getattr(column, "storage", column)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    while hasattr(column, "value_lengths"):
        lengths = column.value_lengths().fill_null(0).to_numpy()
        if (odd := lengths != lengths[0]).any():
            row = odd.argmax() * shape[0] // len(odd)
            raise ValueError(f"{name}[{row}] differs in size from {name}[0]: give all one size")
        column, shape = column.flatten(), [*shape, int(lengths[0])]
    if pa.types.is_decimal(column.type) or (pa.types.is_boolean(column.type) and column.null_count):
        column = column.cast(pa.float64())
    values = column.to_numpy(zero_copy_only=False, writable=True)
    if values.dtype == object:
        values = column.cast(pa.string()).fill_null("").to_numpy(zero_copy_only=False).astype(str)
    return values.reshape(shape)
