"""Rohlf's TPS format, as tpsDig and geomorph write it."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from manifoldnet.data.formats.number_lines import cells_of, is_number, numbers_in
from manifoldnet.data.formats.reading import listed, warn_of_data
from manifoldnet.data.formats.shapes.specimens import MISSING_CODES, Request, Specimen, mark_missing

_KNOWN_FIELDS = {"ID", "IMAGE", "SCALE", "COMMENT", "CURVES", "OUTLINES"}


@dataclass
class _Record:
    """One specimen, unscaled. `blocks` holds its landmarks, and then each curve or outline."""

    line: int
    axes: int | None
    blocks: list[list[list[float]]] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)

    @property
    def scale(self) -> float | None:
        """Digitisers write SCALE=0 for none."""
        cells = self.fields.get("SCALE", "").split()[:1]
        scale = numbers_in(cells, self.line)[0] if cells and is_number(cells[0]) else 0
        return scale if 0 < scale < math.inf else None

    def parts(self, request: Request) -> list[np.ndarray]:
        """Curves join into one outline, but each of OUTLINES= is closed by itself."""
        landmarks, *rest = self.blocks
        if not request.as_outlines or not rest:
            parts = [self.blocks if request.curves else [landmarks]]
        else:
            request.leave("points", ["of LM=, beside curves"] if landmarks else [])
            apart = "OUTLINES" in self.fields and self.fields.get("CURVES", "0") == "0"
            parts = [[block] for block in rest] if apart else [rest]
        rows = ([row for block in part for row in block] for part in parts)
        return [np.array(each, dtype=float).reshape(-1, self.axes or 2) for each in rows]


def read_tps(path: Path, lines: list[str], request: Request) -> list[Specimen]:
    records = _records(lines, request)
    request.leave("fields", (key for r in records for key in r.fields if key not in _KNOWN_FIELDS))
    found = [
        (f"{name}/{number}" if len(parts) > 1 else name, record.scale, points)
        for name, record in zip(_names_in(records), records, strict=True)
        for parts in [record.parts(request)]
        for number, points in enumerate(parts, 1)
    ]

    # tpsDig marks a missing point by -1, which only among pixel coordinates cannot be a real one.
    signed = any((p[~np.isin(p, [-1, *MISSING_CODES]).all(1)] < 0).any() for _, _, p in found)
    kept = [name for name, _, points in found if signed and (points == -1).all(1).any()]
    for _, _, points in found:
        mark_missing(points, MISSING_CODES if signed else [-1, *MISSING_CODES])
    if kept:
        warn_of_data(f"{path}: -1 -1 is read as a point in {listed(kept)}: write NA NA if missing")

    unscaled = [name for name, scale, p in found if not scale and np.isfinite(p).any()]
    if unscaled and any(scale for _, scale, _ in found):
        warn_of_data(f"{path}: no SCALE= for {listed(unscaled)}, so all keep their own units")
    return [Specimen(n, None, p if unscaled else p * (scale or 1)) for n, scale, p in found]


def _records(lines: list[str], request: Request) -> list[_Record]:
    records: list[_Record] = []
    owed, announced = 0, ""
    for number, line in enumerate(lines, 1):
        key, equals, value = (part.strip() for part in line.partition("="))
        key = key.upper()
        if not (cells := cells_of(line)) or line.lstrip()[0] in "#'":
            continue
        counted = equals and (key in ("LM", "LM3") or (key == "POINTS" and records))
        if equals and owed and (counted or records[-1].blocks[-1]):
            raise ValueError(
                f"line {number}: {announced} is {owed} points short: correct the count"
            )
        if counted:
            if not (count := re.fullmatch(r"(\d+)(?:[\s,;]+(.*))?", value)):
                raise ValueError(f"line {number}: {key}={value[:20]} is not a count: repair it")
            if key != "POINTS":
                name = {"ID": count[2]} if count[2] else {}
                records.append(_Record(number, 3 if key == "LM3" else None, fields=name))
            owed, announced = int(count[1]), f"{key}={count[1]} of line {number}"
            records[-1].blocks.append([])
        elif equals and records:
            records[-1].fields[key] = value
        elif owed:
            record = records[-1]
            record.axes = record.axes or (3 if len(cells) == 3 else 2)
            if len(cells) != record.axes:
                raise ValueError(
                    f"line {number}: {line.strip()[:40]!r} is not {record.axes} numbers: repair it"
                )
            record.blocks[-1].append(numbers_in(cells, number))
            owed -= 1
        elif len(cells) > 1 and all(map(is_number, cells)):
            place = f"after all points of {announced}" if records else "before any line LM="
            raise ValueError(f"line {number}: {line.strip()[:40]!r} comes {place}: repair it")
        elif records and "COMMENT" not in records[-1].fields:
            request.leave("text", [f"of line {number}"])
    if owed:
        raise ValueError(f"it ends {owed} points short of {announced}: restore the rest")
    if not records:
        raise ValueError("it has no line LM=, so it is not a TPS file in UTF-8")
    return records


def _names_in(records: list[_Record]) -> list[str]:
    for key in ("ID", "IMAGE"):
        names = [record.fields.get(key, "") for record in records]
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"{r.fields.get('ID') or 'specimen'} (line {r.line})" for r in records]
