"""Samples that have a file each, an image or a matrix: from a manifest, or a folder of them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from manifoldnet.data.formats import images
from manifoldnet.data.formats.containers import Loaders
from manifoldnet.data.formats.image_files import Page, pages
from manifoldnet.data.formats.reading import abridged, files_under, reading, whole
from manifoldnet.data.user_files.given_splits import side_named
from manifoldnet.data.user_files.matrix_files import ARCHIVES, FileOptions, MatrixReader

SUFFIXES = {*images.SUFFIXES, ".npy", *ARCHIVES, ".csv", ".tsv", ".txt"}
_KEPT_BYTES = 1 << 28  # of samples that had to be read for their shapes
_SEARCHED = ("*/*", "*/*/*")  # beside a manifest


@dataclass(frozen=True)
class FileArray:
    """One file, or one page of a file, for each sample. A sample without one is NaN."""

    pages: Sequence[Page | None]
    item_shape: tuple[int, ...]
    read: Callable[[Page], np.ndarray]
    white: float | None = None
    """That of images of floats; None for matrices."""
    layout: Mapping[str, Any] = field(default_factory=dict)
    """An entry for `FileOptions.layouts`, with which other files are read alike."""
    notes: Sequence[str] = ()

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
                f"{self.item_shape}: give all the same shape, or --data.rank for snapshots"
            )
        return np.array(item)


@dataclass(frozen=True)
class Listing:
    """The file of each sample, before any is read; and the `variable` in it, if that is given."""

    pages: Sequence[Page | None]
    variable: str = ""


def names_file(cell: object) -> bool:
    return isinstance(cell, str) and Path(cell.strip()).suffix.lower() in SUFFIXES


def listed_pages(names: np.ndarray, folder: Path, role: str) -> Listing:
    """The files that a manifest names, relative to its folder or else to one within it."""
    cells = [name.strip().replace("\\", "/") for name in names.reshape(-1).tolist()]
    first = next(filter(None, cells), "")
    if len(cells) > len(names) and names_file(first):
        raise ValueError(f"{role} names several files for each sample: join them in one .npy file")
    if not names_file(first) or (role == "y" and _is_image(Path(first))):
        raise ValueError(
            f"{role} holds text, such as {first!r}: give numbers or the names of files"
            + (", or use --manifold classes" if role == "y" else "")
        )
    files = {cell: folder / cell for cell in cells if cell}
    if not any(file.exists() for file in files.values()):
        files |= _within(folder, files)
    return Listing([Page(files[cell]) if cell else None for cell in cells])


def _within(folder: Path, cells: Collection[str]) -> dict[str, Path]:
    """Where files lie that a manifest names without their sub-folder, such as images/."""
    by_name: dict[str, list[Path]] = {}
    for file in (file for pattern in _SEARCHED for file in folder.glob(pattern)):
        by_name.setdefault(file.name, []).append(file)
    found: dict[str, Path] = {}
    for cell in cells:
        parts = Path(cell).parts
        options = [f for f in by_name.get(parts[-1], ()) if f.parts[-len(parts) :] == parts]
        if len(options) > 1:
            raise ValueError(
                f"{cell} could be {' or '.join(map(str, sorted(options)[:2]))}: write each file's "
                "folder in the table, or move the table into that folder"
            )
        found |= {cell: options[0]} if options else {}
    return found


def open_samples(path: Path, labelled: bool = False) -> tuple[Loaders, list[str]]:
    """The pages of an image, or a folder's files of the commonest kind; and what else it holds.

    Images may each have a note beside them, and are sought in sub-folders only if none lie above.
    The sub-folders are groups or, if the samples are `labelled`, their classes and splits. The
    arrays within .mat or .npz files can be taken by their names.
    """
    folder = path if path.is_dir() else path.parent
    files = sorted(files_under(path, SUFFIXES)) if path.is_dir() else [path]
    if not files:
        raise ValueError("the folder has no arrays, tables or images: give a file that has")
    kinds: list[tuple[object, bool]]
    kinds = [(_is_image(f) or f.suffix.lower(), f.parent == folder) for f in files]
    counts = Counter(kinds)
    if counts[True, True] and not labelled:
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
    loaders: Loaders = {"file": lambda: Listing(found), "id": lambda: np.array(ids)}
    if labelled:
        loaders |= {name: each.copy for name, each in _folder_labels(places).items()}
    elif len({place.parent for place in places}) > 1:
        loaders["group"] = lambda: np.array([place.parent.as_posix() for place in places])
    if opener := ARCHIVES.get(taken[0].suffix.lower()):
        with reading(taken[0]):
            names = list(opener(taken[0]))
        loaders |= {name: partial(Listing, found, name) for name in names if names[1:]}
    return loaders, [file.relative_to(folder).as_posix() for file in left]


def _folder_labels(places: Sequence[Path]) -> dict[str, np.ndarray]:
    """A level of folders such as train and test is the `split`. One other level is the `label`."""
    levels = [np.array(each) for each in zip(*[p.parent.parts for p in places], strict=False)]
    levels = [each for each in levels if len(set(each)) > 1]
    splits = [all(side_named(str(word)) is not None for word in set(each)) for each in levels]
    found = {"split": levels.pop(splits.index(True))} if any(splits) else {}
    if len(levels) == 1:
        return found | {"label": levels[0]}
    return found | {f"folder{place + 1}": each for place, each in enumerate(levels)}


def file_array(
    listing: Listing,
    key: str,
    options: FileOptions,
    input_shape: Sequence[int] | None,
    answers: Collection[str] | None,
) -> FileArray:
    """What the files hold. `key` is their role or name, and only inputs have `answers`."""
    present = list(filter(None, listing.pages))
    if not _is_image(present[0].file):
        return _matrices(listing, key, options, input_shape, answers)
    if input_shape is not None and (len(input_shape) != 3 or input_shape[0] not in (1, 3)):
        raise ValueError(
            f"the model takes arrays of shape {tuple(input_shape)}, not image files: give arrays, "
            "or train on a manifest of image files"
        )
    channels, height, width = input_shape or images.image_shape(present, options.size)
    white = options.white or images.float_white(present)
    read = partial(images.read_image, channels=channels, height=height, width=width, white=white)
    return FileArray(listing.pages, (channels, height, width), read, white)


def _matrices(
    listing: Listing,
    key: str,
    options: FileOptions,
    input_shape: Sequence[int] | None,
    answers: Collection[str] | None,
) -> FileArray:
    files = [page.file for page in listing.pages if page]
    columns, notes = list[str](), list[str]()
    read: Callable[[Path], np.ndarray] = partial(_variable, listing.variable)
    if not listing.variable:
        reader = MatrixReader(options, answers, options.layouts.get(key, {}).get("columns", ()))
        _, columns, left = reader(files[0])
        read = partial(_values, replace(reader, columns=columns))
        notes += [f"From each file: {abridged(columns)}; not used: {abridged(left)}"] * bool(left)
    shapes, kept, room = [], {}, _KEPT_BYTES
    for file in files:
        shapes.append((values := read(file)).shape)
        if not isinstance(values, np.memmap) and (room := room - values.nbytes) > 0:
            kept[file] = values
    resize = options.resizing(shapes, key, answers is not None, input_shape)

    def item(page: Page) -> np.ndarray:
        values = kept[page.file] if page.file in kept else read(page.file)
        return resize(values) if resize else values

    if not resize:
        return FileArray(listing.pages, shapes[0], item, None, {"columns": columns}, notes)
    layout = {"columns": columns, "shape": list(resize.shape)}
    return FileArray(listing.pages, resize.shape, item, None, layout, [*notes, *resize.notes])


def _values(reader: MatrixReader, file: Path) -> np.ndarray:
    return reader(file).values


def _variable(name: str, file: Path) -> np.ndarray:
    with reading(file):
        loaders = ARCHIVES[file.suffix.lower()](file)
        if name not in loaders:
            raise ValueError(f"it has no {name}, unlike the first file: save the same in all")
        return whole(loaders[name]()).squeeze()  # MATLAB has no scalars or vectors


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in images.SUFFIXES
