"""Open any file or folder, and take from it the columns or arrays that play each role."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manifoldnet.data.formats import containers, images
from manifoldnet.data.formats.cells import is_word
from manifoldnet.data.formats.containers import Loaders
from manifoldnet.data.formats.hdf5 import open_hdf5
from manifoldnet.data.formats.headers import TABLES, Header, bare_header, find_header
from manifoldnet.data.formats.matlab import open_mat
from manifoldnet.data.formats.reading import abridged
from manifoldnet.data.formats.tables import Table
from manifoldnet.data.user_files.roles import Roles, option_of
from manifoldnet.data.user_files.sample_files import names_file, open_samples

OPENERS: dict[str, Callable[[Path], Loaders]] = {
    ".npz": containers.open_npz,
    ".npy": containers.open_npy,
    ".mat": open_mat,
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], open_hdf5),
    **dict.fromkeys([".pt", ".pth"], containers.open_torch),
    ".parquet": containers.open_parquet,
}


class Taken(NamedTuple):
    """The `names` for each role, and what they hold: a table's by role, and others' by name."""

    names: dict[str, list[str]]
    arrays: dict[str, Any]
    left: list[str]
    lines: np.ndarray | None = None


def take(path: Path, roles: Roles, keep_empty: bool) -> Taken:
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in TABLES:
        return _from_table(path, roles, keep_empty)
    loaders, left = _open(path, suffix, roles)
    if suffix == ".parquet":
        names = roles.choose_columns(list(loaders), lambda name: loaders[name]()[0])
    else:
        names = roles.choose_arrays(list(loaders))
    arrays: dict[str, Any] = {}
    for role, each in names.items():
        try:
            arrays |= {name: loaders[name]() for name in each}
        except ValueError as error:
            raise ValueError(f"{error}{roles.way_out(role)}") from error
    made_up = ("file", "id") if path.is_dir() else ()  # by `open_samples`
    return Taken(names, arrays, [n for n in loaders if n not in (*arrays, *made_up)] + left)


def _open(path: Path, suffix: str, roles: Roles) -> tuple[Loaders, list[str]]:
    if suffix in OPENERS:
        return OPENERS[suffix](path), []
    if not path.is_dir() and suffix not in images.SUFFIXES:
        raise ValueError(f"its format is unknown: use one of {', '.join([*OPENERS, *TABLES])}")
    files = sorted(path.glob("[!.]*.[nN][pP][yY]"))
    if files and (roles.has_targets or roles.has_inputs([file.stem for file in files])):
        return {file.stem: partial(containers.map_npy, file) for file in files}, []
    loaders, left = open_samples(path, labelled=any(option_of(r) == "y" for r in roles.text))
    if roles.has_targets and set(loaders) <= {"file", "id", "group", "split"}:
        raise ValueError(
            "it holds no targets: give a table that lists each sample's file and target; or put "
            "each class in a sub-folder, for --manifold classes; or save x.npy and y.npy"
        )
    return loaders, left


def _from_table(path: Path, roles: Roles, keep_empty: bool) -> Taken:
    header = _header(path, roles)
    table = Table(path, header, keep_empty=keep_empty)
    names = roles.choose_columns(header.names, table.typical)
    arrays = {role: _columns(table, each, role, roles) for role, each in names.items()}
    used = {name for each in names.values() for name in each}
    left = [name for name in header.names if name and name not in used]
    left += [f"column {n} (no name)" for n in table.unnamed() if header.names[n - 1] not in used]
    return Taken(names, arrays, left + [f"sheet {s}" for s in header.other_sheets], table.lines)


def _header(path: Path, roles: Roles) -> Header:
    bare = bare_header(path)
    if bare and roles.has_inputs(bare.names):
        return bare
    remedy = roles.headings() + (
        f"; as it is, they are column1 to {bare.names[-1]}" if bare else ""
    )
    try:
        return find_header(path, roles.has_inputs, remedy)
    except ValueError as error:
        if bare or remedy not in str(error):
            raise
        found = find_header(path, _are_words, remedy).names
        raise ValueError(
            f"the inputs are not among its columns, {abridged(list(filter(None, found)), 20)}: "
            f"{remedy}"
        ) from error


def _are_words(cells: list[str]) -> bool:
    return 2 * sum(map(is_word, filled := list(filter(None, cells)))) > max(2, len(filled))


def _columns(table: Table, names: list[str], role: str, roles: Roles) -> Any:
    """As one array; or, of inputs among which there are files, each column by its name."""
    may_differ = role == "x" and roles.packs and len(names) > 1
    if may_differ and (files := table.holding(names_file) & set(names)):
        numbers = [name for name in names if name not in files]
        found = dict(zip(numbers, _numbers(table, numbers, role).T, strict=True)) if numbers else {}
        return {name: table.text(name) if name in files else found[name] for name in names}
    if role in roles.text or names_file(table.typical(names[0])):
        values = np.stack([table.text(name) for name in names], 1)
    else:
        values = _numbers(table, names, role)
    return values[:, 0] if len(names) == 1 else values


def _numbers(table: Table, names: list[str], role: str) -> np.ndarray:
    try:
        return table.exact_numbers(*names)
    except ValueError as error:
        suspects = table.holding(lambda _: True) & set(names)
        if name := min((n for n in suspects if all(map(is_word, table.text(n)[:3]))), default=""):
            remedy = "one-hot encode it" if role == "x" else "use --manifold classes"
            raise ValueError(
                f"column {name} holds text, such as {table.typical(name)!r}: give numbers, or "
                f"{remedy} if these are categories"
            ) from error
        raise
