"""Samples that have a file each, an image or a matrix: from a manifest, or a folder of them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from manifoldnet.data.formats import images
from manifoldnet.data.formats.cells import is_word
from manifoldnet.data.formats.containers import Loaders, map_npy, open_npz
from manifoldnet.data.formats.headers import bare_header, find_header
from manifoldnet.data.formats.image_files import Page, pages
from manifoldnet.data.formats.matlab import open_mat
from manifoldnet.data.formats.reading import abridged, files_under, reading
from manifoldnet.data.formats.tables import Table

_ARCHIVES = {".npz": open_npz, ".mat": open_mat}
SUFFIXES = {*images.SUFFIXES, ".npy", *_ARCHIVES, ".csv", ".tsv", ".txt"}


@dataclass(frozen=True)
class FileArray:
    """One file, or one page of a file, for each sample. A sample without one is NaN."""

    pages: Sequence[Page | None]
    item_shape: tuple[int, ...]
    read: Callable[[Page], np.ndarray]
    white: float | None
    """That of images of floats; None for matrices."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.pages), *self.item_shape)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self._item(self.pages[row]) for row in rows])

    def _item(self, page: Page | None) -> np.ndarray:
        if page is None:
            return np.full(self.item_shape, np.nan, np.float32)
        if (item := self.read(page)).shape != self.item_shape:
            raise ValueError(
                f"{page} has shape {item.shape} but {next(filter(None, self.pages))} "
                f"{self.item_shape}: give all the same shape"
            )
        return np.array(item)


def names_file(cell: object) -> bool:
    return isinstance(cell, str) and Path(cell.strip()).suffix.lower() in SUFFIXES


def listed_pages(names: np.ndarray, folder: Path, role: str) -> list[Page | None]:
    """The files that a manifest names, relative to its folder."""
    cells = [name.strip().replace("\\", "/") for name in names.reshape(-1).tolist()]
    first = next(filter(None, cells), "")
    if len(cells) > len(names) and names_file(first):
        raise ValueError(f"{role} names several files for each sample: join them in one .npy file")
    if not names_file(first) or (role == "y" and _is_image(Path(first))):
        raise ValueError(
            f"{role} holds text, such as {first!r}: give numbers or the names of files"
            + (", or use --manifold classes" if role == "y" else "")
        )
    return [Page(folder / cell) if cell else None for cell in cells]


def open_samples(path: Path) -> tuple[Loaders, list[str]]:
    """The pages of an image, or a folder's files of the commonest kind; and what else it holds.

    Images may each have a note beside them, and are sought in sub-folders only if none lie above.
    """
    folder = path if path.is_dir() else path.parent
    files = sorted(files_under(path, SUFFIXES)) if path.is_dir() else [path]
    if not files:
        raise ValueError("the folder has no arrays, tables or images: give a file that has")
    kinds: list[tuple[object, bool]]
    kinds = [(_is_image(f) or f.suffix.lower(), f.parent == folder) for f in files]
    counts = Counter(kinds)
    if counts[True, True]:
        del counts[True, False]
    usual = max(counts, key=lambda kind: (counts[kind] * (2 if kind[0] is True else 1), kind[1]))
    taken = [file for file, kind in zip(files, kinds, strict=True) if kind == usual]
    left = [f for f, kind in zip(files, kinds, strict=True) if kind != usual]
    found = [page for file in taken for page in pages(file)]
    places = [page.file.relative_to(folder) for page in found]
    if _is_image(taken[0]):
        ids = [place.as_posix() + page.label for place, page in zip(places, found, strict=True)]
    else:
        ids = [place.with_suffix("").as_posix() for place in places]
    loaders: Loaders = {"file": lambda: found, "id": lambda: np.array(ids)}
    if len({place.parent for place in places}) > 1:
        loaders["group"] = lambda: np.array([place.parent.as_posix() for place in places])
    return loaders, [file.relative_to(folder).as_posix() for file in left]


def file_array(
    listed: Sequence[Page | None],
    size: Sequence[int] | None,
    input_shape: Sequence[int] | None,
    white: float | None,
) -> FileArray:
    present = list(filter(None, listed))
    if not _is_image(present[0].file):
        first, columns = _matrix(present[0].file)
        return FileArray(listed, first.shape, partial(_matrix_headed, columns), None)
    if input_shape is not None and (len(input_shape) != 3 or input_shape[0] not in (1, 3)):
        raise ValueError(
            f"the model takes arrays of shape {tuple(input_shape)}, not image files: give arrays, "
            "or train on a manifest of image files"
        )
    channels, height, width = input_shape or images.image_shape(present, size)
    white = white or images.float_white(present)
    read = partial(images.read_image, channels=channels, height=height, width=width, white=white)
    return FileArray(listed, (channels, height, width), read, white)


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in images.SUFFIXES


def _matrix_headed(columns: list[str], page: Page) -> np.ndarray:
    matrix, own = _matrix(page.file)
    if own != columns and len(own) == len(columns):
        raise ValueError(f"{page} has other columns than the first file: give all the same order")
    return matrix


def _matrix(file: Path) -> tuple[Any, list[str]]:
    """A file's only array, and the names of its columns if it is a table."""
    with reading(file):
        if file.suffix.lower() == ".npy":
            return map_npy(file), []
        if opener := _ARCHIVES.get(file.suffix.lower()):
            if len(loaders := opener(file)) != 1:
                raise ValueError(f"it holds {abridged(list(loaders))}: save one array in each file")
            array = next(iter(loaders.values()))()
            return np.asarray(array[np.arange(array.shape[0])]), []
        header = bare_header(file) or find_header(
            file, lambda names: any(names[1:]), "give it numbers alone, or one header"
        )
        table = Table(file, header)
        cells = {name: table.typical(name) for name in header.names if name}
        names = [name for name, cell in cells.items() if cell and not is_word(cell)]
        if not names:
            raise ValueError("it holds no numbers: move it out of the folder")
        for corner in set(header.names).difference(names):
            if sorted(rows := table.text(corner).tolist()) == sorted(names):
                names = rows  # so that the diagonal is where the names of row and column agree
        values = table.numbers(*names)
        return values.reshape(-1) if 1 in values.shape else values, names
