"""The point lists of 3D Slicer: .mrk.json, and the older .fcsv. Each holds one specimen."""

import csv
import json
import math
import re
from pathlib import Path

import numpy as np

from manifoldnet.data.formats.number_lines import numbers_in
from manifoldnet.data.formats.reading import listed
from manifoldnet.data.formats.shapes.specimens import Request, Specimen, stem_of

_SIGNS = {"LPS": (1, 1, 1), "1": (1, 1, 1), "RAS": (-1, -1, 1), "0": (-1, -1, 1)}
_MILLIMETRES = {"m": 1e3, "cm": 10.0, "mm": 1.0, "um": 1e-3, "nm": 1e-6}
_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_SLICER_3_COLUMNS = "label,x,y,z,sel,vis"
_STATUS = re.compile(r",([0-3]),[01]$")  # Slicer 5 appends two cells that its header leaves out
_STATES = ["undefined", "preview", "defined", "missing"]  # in the order of those cells' codes


def read_fcsv(path: Path, lines: list[str], request: Request) -> list[Specimen]:
    settings: dict[str, str] = {}
    rows: list[tuple[int, str]] = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if line.lstrip('"').startswith("#"):
            key, _, value = line.replace('"', "").lstrip("#").partition("=")
            settings["".join(key.lower().split())] = value.strip().rstrip(",")
        elif rows and _STATUS.match(line):  # a stray carriage return ends many a node's name
            rows[-1] = (rows[-1][0], rows[-1][1] + line)
        elif line.strip(","):
            rows.append((number, line))
    table = [next(csv.reader([line], skipinitialspace=True)) for _, line in rows]
    usual = _COLUMNS if table and len(table[0]) > 11 else _SLICER_3_COLUMNS
    names = [name.strip() for name in settings.get("columns", usual).lower().split(",")]
    if not rows or not set("xyz") <= set(names):
        raise ValueError("it has no points under '# columns = id,x,y,z': save it from Slicer again")

    places = [names.index(axis) for axis in "xyz"]
    points, labels = [], []
    for (number, line), cells in zip(rows, table, strict=True):
        if len(cells) <= max(places):
            raise ValueError(f"line {number}: {line[:40]!r} has no x, y and z between commas")
        status = _STATUS.search(line) if len(cells) >= len(names) + 2 else None
        defined = not status or _STATES[int(status[1])] == "defined"
        points.append(numbers_in([cells[p].strip() if defined else "" for p in places], number))
        labels.append(dict(zip(names, cells, strict=False)).get("label", ""))
    to_lps = _to_lps(settings.get("coordinatesystem", "RAS"), "mm")
    return [Specimen(stem_of(path), None, np.array(points), tuple(labels), to_lps)]


def read_markups(path: Path, lines: list[str], request: Request) -> list[Specimen]:
    try:
        content = json.loads("\n".join(lines))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is no valid JSON ({error}): save it from Slicer again") from None
    markups = content.get("markups") if isinstance(content, dict) else None
    if not markups:
        raise ValueError("it has no 'markups', so it is no point list of Slicer")
    kinds = [f"{each.get('type', 'Fiducial')} {n}" for n, each in enumerate(markups, 1)]
    lists = [n for n, kind in enumerate(kinds) if kind.startswith("Fiducial") or not kinds[1:]]
    if len(lists) != 1:
        raise ValueError(f"it holds the markups {listed(kinds)}: save one point list a file")
    markup = markups[lists[0]]
    del kinds[lists[0]]
    request.leave("markups", kinds)

    points, labels = [], []
    for number, point in enumerate(markup.get("controlPoints", []), 1):
        position, status = point.get("position"), point.get("positionStatus", "defined")
        if status not in _STATES:
            raise ValueError(f"point {number} has the status {status!r}, none of {listed(_STATES)}")
        if status != "defined" or not position:
            position = [math.nan] * 3
        if len(position) != 3 or any(isinstance(value, str) for value in position):
            raise ValueError(f"the position of point {number} is not 3 numbers: repair it")
        points.append(position)
        labels.append(str(point.get("label", "")))
    unit = markup.get("coordinateUnits", "mm")  # or its code, scheme and meaning
    unit = unit[0] if isinstance(unit, list) else unit
    to_lps = _to_lps(markup.get("coordinateSystem", "LPS"), unit)
    found = np.array(points, dtype=float).reshape(-1, 3)
    return [Specimen(stem_of(path), None, found, tuple(labels), to_lps)]


def _to_lps(system: str, unit: str) -> tuple[float, ...]:
    if system.upper() not in _SIGNS:
        raise ValueError(f"its coordinate system is {system!r}: save it in LPS or RAS")
    if unit not in _MILLIMETRES:
        raise ValueError(f"its unit is {unit!r}: save it in one of {', '.join(_MILLIMETRES)}")
    return tuple(sign * _MILLIMETRES[unit] for sign in _SIGNS[system.upper()])
