"""The points of named specimens, from a TPS file, a long or wide table, or a bare list."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manifoldnet.data.reading import (
    distinct_labels,
    listed,
    read_lines,
    reading,
    warn_of_data,
)
from manifoldnet.data.tables import Table, column_among, find_header
from manifoldnet.data.tps import Record, read_tps

SUFFIXES = {".tps", ".csv", ".tsv", ".txt"}
NAME_COLUMNS = ["specimen", "specimenid", "id", "name", "individual", "sample", "shape", "outline"]
NAME_COLUMNS += ["file", "filename", "image"]
GROUP_COLUMNS = ["group", "class", "species", "population", "sex", "label"]
_POINT_COLUMNS = ["landmark", "lm", "point", "vertex"]
_WIDE = re.compile(r"(?i)([xyz])[\W_]*(\d+)|(.*\d|.+(?=[\W_]))[\W_]*([xyz])")
_SPARSEST = 100  # landmarks that the specimens should have, for each that they do
_HEADINGS = "head them specimen, x, y (a row a point) or x1, y1, x2, ... (a row a specimen)"


class Specimen(NamedTuple):
    """`points` (n, 2 or 3) are NaN where they are missing."""

    name: str
    group: str | None
    points: np.ndarray


def read_specimens(path: Path, as_outlines: bool, curves: bool = True) -> list[Specimen]:
    """Landmarks correspond across specimens, and the points of outlines are only ordered."""
    with reading(path):
        if path.suffix.lower() == ".tps":
            return _from_tps(path, as_outlines, curves)
        if (points := _bare_list(path)) is not None:
            return [Specimen(path.stem, None, points)]
        return _from_table(path, as_outlines)


def placed(specimens: list[Specimen], file: Path, folder: Path) -> list[Specimen]:
    """The specimens of a file within a folder: named by its path, and grouped by its sub-folder."""
    place = file.relative_to(folder)
    name, group = place.with_suffix("").as_posix(), place.parent.as_posix()
    return [
        Specimen(name if len(specimens) == 1 else f"{name}/{s.name}", s.group or group, s.points)
        for s in specimens
    ]


def groups_of(specimens: Sequence[Specimen]) -> list[str] | None:
    groups = [specimen.group or "" for specimen in specimens]
    return groups if len(set(groups)) > 1 else None


def _from_tps(path: Path, as_outlines: bool, curves: bool) -> list[Specimen]:
    records = read_tps(path)
    names = _names_in(records)
    blocks = slice(None) if curves else slice(1)
    points = [r.points(slice(1, None) if as_outlines and r.blocks[1:] else blocks) for r in records]

    # tpsDig marks a missing point by -1, which only among pixel coordinates cannot be a real one.
    minus_one = [(each == -1).all(1) for each in points]
    pixels = not any((p[~gone] < 0).any() for p, gone in zip(points, minus_one, strict=True))
    for each, gone in zip(points, minus_one, strict=True):
        each[(gone & pixels) | np.isin(each, [-999, -9999]).all(1)] = np.nan
    if not pixels and (kept := [n for n, gone in zip(names, minus_one, strict=True) if gone.any()]):
        warn_of_data(f"{path}: -1 -1 is read as a point in {listed(kept)}: write NA NA if missing")

    unscaled = [name for name, r in zip(names, records, strict=True) if r.scale is None]
    if 0 < len(unscaled) < len(records):
        warn_of_data(f"{path}: no SCALE= for {listed(unscaled)}, so all keep their own units")
    scales = [1.0 if unscaled else r.scale or 1.0 for r in records]
    return [Specimen(n, None, p * s) for n, p, s in zip(names, points, scales, strict=True)]


def _names_in(records: list[Record]) -> list[str]:
    for key in ("ID", "IMAGE"):
        names = [record.fields.get(key, "") for record in records]
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"{r.fields.get('ID') or 'specimen'} (line {r.line})" for r in records]


def _bare_list(path: Path) -> np.ndarray | None:
    """The points of a file without a header, or None if it has one."""
    rows = (cells for line in read_lines(path) if line[:2] != "# " and (cells := _cells(line)))
    first = next(rows, None)
    if not first or not all(re.fullmatch(r"[-+.\deE]+", cell) for cell in first):
        return None
    lines = [first, *rows]
    if {len(row) for row in lines} not in ({2}, {3}):
        raise ValueError("without a header, each line is x y or x y z: name the columns")
    return np.array(lines, dtype=float)


def _cells(line: str) -> list[str]:
    if ";" in line or "\t" in line.strip():  # so a comma is a decimal mark
        line = line.replace(",", ".")
    return re.findall(r'[^\s,;"]+', line.replace("−", "-"))


def is_long(names: list[str]) -> bool:
    """Whether these are the columns of a table that has a row for each point."""
    return all(column_among(names, axis) for axis in "xy")


def _from_table(path: Path, as_outlines: bool) -> list[Specimen]:
    def is_header(names: list[str]) -> bool:
        return is_long(names) or sum(bool(_WIDE.fullmatch(name)) for name in names) >= 6

    header = find_header(path, is_header, _HEADINGS)
    name, group, label = (
        column_among(header.names, wanted)
        for wanted in (NAME_COLUMNS, GROUP_COLUMNS, _POINT_COLUMNS)
    )
    table = Table(path, header, filter(None, [name, group, label]))
    groups: list[Any] = [None] * len(table.lines)
    if group:
        groups = distinct_labels(table.text(group), path, "groups").tolist()
    if not is_long(table.names):
        names = table.text(name).tolist() if name else [""] * len(groups)
        names = [each or f"line {line}" for each, line in zip(names, table.lines, strict=True)]
        return list(map(Specimen, names, groups, _wide_points(table)))

    axes = [column for axis in "xyz" if (column := column_among(table.names, axis))]
    points = table.numbers(*axes)
    names = table.text(name).tolist() if name else [path.stem] * len(groups)
    if "" in names:
        raise ValueError(f"line {table.lines[names.index('')]} has no {name}: fill it in")
    rows: dict[tuple[str, str | None], list[int]] = {}
    for row, key in enumerate(zip(names, groups, strict=True)):
        rows.setdefault(key, []).append(row)
    reused = len(set(names)) < len(rows)  # each group numbers its specimens from 1
    places = _point_places(table.text(label)) if label else None
    if (
        places is not None
        and not as_outlines
        and len(rows) * places.max() > _SPARSEST * len(points)
    ):
        raise ValueError(f"its specimens have few values of {label} in common: number them alike")
    specimens = []
    for (each, its_group), own in rows.items():
        found = points[own] if places is None else _ordered(table, points, places, own, as_outlines)
        specimens.append(Specimen(f"{its_group}/{each}" if reused else each, its_group, found))
    return specimens


def _point_places(labels: np.ndarray) -> np.ndarray:
    """Numbered points go in the order of their numbers, and named ones as they first appear."""
    distinct = list(dict.fromkeys(labels.tolist()))
    if all(re.fullmatch(r"\d+(\.0*)?", label) for label in distinct):
        return np.unique(labels.astype(float), return_inverse=True)[1]
    place = {label: n for n, label in enumerate(distinct)}
    return np.array([place[label] for label in labels.tolist()])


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


def _wide_points(table: Table) -> np.ndarray:
    columns: dict[str, dict[str, str]] = {}
    for name in table.names:
        if found := _WIDE.fullmatch(name):
            landmark = (found[2] or found[3]).lower()
            columns.setdefault(landmark, {})[(found[1] or found[4]).lower()] = name
    axes = "xyz" if any("z" in each for each in columns.values()) else "xy"
    for landmark, each in columns.items():
        if lacking := [axis for axis in axes if axis not in each]:
            raise ValueError(
                f"landmark {landmark} has no column for {lacking[0]}: add or rename it"
            )
    order = sorted(columns, key=int) if all(map(str.isdecimal, columns)) else list(columns)
    values = table.numbers(*(columns[landmark][axis] for landmark in order for axis in axes))
    return values.reshape(len(values), len(order), len(axes))
