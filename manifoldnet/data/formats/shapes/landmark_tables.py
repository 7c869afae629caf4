"""Points in a table with a header: long, with a row for each point, or wide, for each specimen."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from manifoldnet.data.formats.headers import column_among, find_header
from manifoldnet.data.formats.reading import distinct_labels, plain_label
from manifoldnet.data.formats.shapes.point_lists import block_names, blocks_of
from manifoldnet.data.formats.shapes.specimens import (
    GROUP_COLUMNS,
    NAME_COLUMNS,
    Request,
    Specimen,
    chosen_column,
)
from manifoldnet.data.formats.tables import Table

_POINT_COLUMNS = ["landmark", "lm", "point", "vertex", "landmarkid", "pointid"]
_ALONE = re.compile(r"(?<![^\W\d_])[xyz](?![^\W\d_])")
_AXIS = re.compile(rf"{_ALONE.pattern}|^[xyz]|[xyz](?=\W*$|\s*[\[(])")
_FEWEST_POINTS = 3
_SPARSEST = 100  # landmarks that the specimens should have, for each that they do
_HEADINGS = (
    "head them specimen, x, y (a row a point) or x1, y1, x2, ... (a row a specimen), or give "
    "shape (--data.shape)"
)


def is_header(names: list[str], shape: Sequence[int] | None = None) -> bool:
    return _is_wide(names) or _is_long(names) or bool(_numbered(names, shape))


def read_table(path: Path, lines: list[str], request: Request) -> list[Specimen]:
    header = find_header(path, lambda names: is_header(names, request.shape), _HEADINGS)
    names = header.names
    wide: dict[str, list[str]] = {}
    if _is_wide(names):
        wide = _wide_columns(names)
    elif not _is_long(names):
        wide = _numbered(names, request.shape)
    axes = [column for columns in wide.values() for column in columns] or _long_columns(names)
    others = [name for name in names if name not in axes]
    name = chosen_column(others, request.name, NAME_COLUMNS)
    group = chosen_column(others, request.group, GROUP_COLUMNS)
    table = Table(path, header)
    if wide:
        specimens, used = _from_wide(path, table, wide, name, group)
    else:
        specimens, used = _from_long(path, lines, table, name, group, request)
    request.leave("columns", (other for other in others if other and other not in used))
    request.leave("columns", (str(n) for n in table.unnamed() if n > 1 or "" not in used))
    request.leave("sheets", header.other_sheets)
    return specimens


def _groups(path: Path, table: Table, group: str | None) -> list[Any]:
    if group is None:
        return [None] * len(table.lines)
    return distinct_labels(table.text(group), path, "groups").tolist()


def _readings(name: str) -> Iterator[tuple[str, str]]:
    """Each landmark and axis that a name may stand for, as `s*` and x for `Sx`."""
    name = name.lower()
    for axis in _AXIS.finditer(name):
        if any(map(str.isalnum, landmark := f"{name[: axis.start()]}*{name[axis.end() :]}")):
            yield landmark, axis[0]


def _landmarks_in(names: list[str]) -> dict[str, dict[str, str]]:
    """The columns of each landmark, by axis: their names differ in that letter alone."""
    uses = Counter(landmark for name in names for landmark, _ in _readings(name))
    found: dict[str, dict[str, str]] = {}
    for name in names:
        landmark, axis = max(_readings(name), key=lambda each: uses[each[0]], default=("", ""))
        if uses[landmark] > 1 or (landmark and _ALONE.search(name.lower())):
            found.setdefault(landmark, {})[axis] = name
    return found


def _is_wide(names: list[str]) -> bool:
    sizes = [len(each) for each in _landmarks_in(names).values()]
    return sum(sizes) >= 2 * _FEWEST_POINTS and max(sizes) > 1 and not _is_long(names)


def _wide_columns(names: list[str]) -> dict[str, list[str]]:
    found = _landmarks_in(names)
    # Beside x1, y1, x2, ..., a pair such as center_x and center_y is no landmark.
    plain = {key: each for key, each in found.items() if re.fullmatch(r"[\W_\d]+", key)}
    found = plain if len(plain) >= _FEWEST_POINTS else found
    axes = "xyz" if any("z" in each for each in found.values()) else "xy"
    for key, each in found.items():
        if lacking := [axis for axis in axes if axis not in each]:
            raise ValueError(
                f"landmark {key.replace('*', '').strip('._ ')} has no column for {lacking[0]}: "
                "add or rename it"
            )
    order = list(found)
    if len({re.sub(r"\d+", "0", key) for key in order}) == 1:
        order.sort(key=lambda key: [int(digits) for digits in re.findall(r"\d+", key)])
    return {key: [found[key][axis] for axis in axes] for key in order}


def _numbered(names: list[str], shape: Sequence[int] | None) -> dict[str, list[str]]:
    """The columns such as V1 to V16 that fill `shape`, point by point."""
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(re.sub(r"\d+", "0", name), []).append(name)
    k, m = shape or (0, 0)
    fitting = [columns for columns in families.values() if len(columns) == k * m]
    if len(fitting) != 1:
        return {}
    columns = sorted(fitting[0], key=lambda name: [int(d) for d in re.findall(r"\d+", name)])
    return {str(point): columns[point * m : (point + 1) * m] for point in range(k)}


def _from_wide(
    path: Path, table: Table, wide: dict[str, list[str]], name: str | None, group: str | None
) -> tuple[list[Specimen], list[str | None]]:
    columns = [column for each in wide.values() for column in each]
    points = table.numbers(*columns).reshape(len(table.lines), len(wide), -1)
    first = table.names[0]  # where R and pandas put the names of rows
    if name is None and first not in (group, *columns):
        cells = table.text(first)
        name = first if len(set(cells)) == len(cells) else None
    names = [""] * len(points) if name is None else table.text(name).tolist()
    names = [each or f"line {line}" for each, line in zip(names, table.lines, strict=True)]
    rows = zip(names, _groups(path, table, group), points, strict=True)
    labels = tuple(wide)
    return [Specimen(*row, labels) for row in rows], [name, group]


def _is_long(names: list[str]) -> bool:
    """Whether these are the columns of a table that has a row for each point."""
    return all(column_among(_without_units(names), axis) for axis in "xy")


def _without_units(names: list[str]) -> list[str]:
    return [re.sub(r"\s*[\[(].*[\])]$", "", name) for name in names]


def _long_columns(names: list[str]) -> list[str]:
    plain = _without_units(names)
    # R reads its own row names back as a column X, beside x.
    places = [column_among(plain, axis) if axis not in plain else axis for axis in "xyz"]
    return [names[plain.index(place)] for place in places if place]


def _from_long(
    path: Path,
    lines: list[str],
    table: Table,
    name: str | None,
    group: str | None,
    request: Request,
) -> tuple[list[Specimen], list[str | None]]:
    axes = _long_columns(table.names)
    points = table.numbers(*axes)
    label = column_among(table.names, _POINT_COLUMNS)
    is_label = group is not None and group.lower() == "label" and not request.group
    if is_label and not name:
        name, group = group, None
    # No specimen is one point, so a column that would make them so names the points.
    if name and not label and len(set(table.text(name))) == len(points):
        name, label = None, name
    if group and len(_rows_by_specimen(path, table, name, group)) == len(points):
        if not is_label:
            raise ValueError(f"its {group} changes from point to point: remove or rename it")
        group, label = None, label or group
    if name:
        rows = _rows_by_specimen(path, table, name, group)
    else:
        rows = _unnamed_rows(path, lines, table, group, label, {*axes, group, label})

    labels, places = _point_places(table, label)
    if label and not request.as_outlines and len(rows) * len(labels) > _SPARSEST * len(points):
        raise ValueError(f"its specimens have few values of {label} in common: number them alike")
    reused = len({each for each, _ in rows}) < len(rows)  # each group numbers its specimens from 1
    specimens = []
    for (each, its_group), own in rows.items():
        if label:
            found = _ordered(table, points, places, own, request.as_outlines)
        elif own[-1] - own[0] >= len(own):
            raise ValueError(
                f"the rows of {name or group} {each if name else its_group} lie apart, from line "
                f"{table.lines[own[0]]} on: head the column of specimens specimen, and that of "
                "points landmark"
            )
        else:
            found = points[own]
        each = f"{its_group}/{each}" if reused else each
        specimens.append(Specimen(each, its_group, found, labels))
    return specimens, [name, group, label]


def _filled(table: Table, column: str) -> list[str]:
    cells = list(map(plain_label, table.text(column).tolist()))
    if "" in cells:
        raise ValueError(f"line {table.lines[cells.index('')]} has no {column}: fill it in")
    return cells


def _rows_by_specimen(
    path: Path, table: Table, name: str | None, group: str | None
) -> dict[tuple[str, Any], list[int]]:
    names = _filled(table, name) if name else [path.stem] * len(table.lines)
    rows: dict[tuple[str, Any], list[int]] = {}
    for row, key in enumerate(zip(names, _groups(path, table, group), strict=True)):
        rows.setdefault(key, []).append(row)
    return rows


def _unnamed_rows(
    path: Path,
    lines: list[str],
    table: Table,
    group: str | None,
    label: str | None,
    known: set[str | None],
) -> dict[tuple[str, Any], list[int]]:
    rows = _rows_by_specimen(path, table, None, group)
    if len(rows) > 1 or (label and len(set(table.text(label))) == len(table.lines)):
        return rows
    for other in [name for name in table.names if name and name not in known]:
        cells = table.text(other)
        runs = 1 + (cells[1:] != cells[:-1]).sum()
        if 1 < runs == len(set(cells)) <= len(cells) // _FEWEST_POINTS and "" not in cells:
            raise ValueError(
                f"its column {other} may tell specimens apart: head it specimen, or remove it"
            )
    ((_, its_group),) = rows
    blocks = blocks_of(table.lines.tolist(), lines)
    names = block_names(path, [table.lines[block[0]] for block in blocks])
    return {(name, its_group): block.tolist() for name, block in zip(names, blocks, strict=True)}


def _point_places(table: Table, label: str | None) -> tuple[tuple[str, ...], np.ndarray]:
    """Numbered points go in the order of their numbers, and named ones as they first appear."""
    cells = _filled(table, label) if label else []
    distinct = tuple(dict.fromkeys(cells))
    if all(map(str.isdecimal, distinct)):
        numbers, places = np.unique(np.array(cells, dtype=float), return_inverse=True)
        return tuple(f"{number:.0f}" for number in numbers), places
    place = {cell: n for n, cell in enumerate(distinct)}
    return distinct, np.array([place[cell] for cell in cells])


def _ordered(
    table: Table, points: np.ndarray, places: np.ndarray, rows: list[int], as_outline: bool
) -> np.ndarray:
    own, first = np.unique(places[rows], return_index=True)
    if len(own) < len(rows):
        again = rows[np.setdiff1d(np.arange(len(rows)), first)[0]]
        raise ValueError(
            f"line {table.lines[again]} repeats a point of its specimen: remove it, or tell the "
            "specimens apart in a column named specimen"
        )
    if as_outline:
        return points[rows][first]
    full = np.full((places.max() + 1, points.shape[1]), np.nan)
    full[own] = points[rows][first]
    return full
