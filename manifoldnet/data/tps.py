"""Rohlf's TPS format, as tpsDig and geomorph write it."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from manifoldnet.data.reading import read_lines

_MISSING = {"na", "nan", "?"}


@dataclass
class Record:
    """One specimen, unscaled. `blocks` holds its landmarks, and then each curve or outline."""

    line: int
    axes: int
    blocks: list[list[list[float]]] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)
    scale: float | None = None

    def points(self, blocks: slice) -> np.ndarray:
        rows = [row for block in self.blocks[blocks] for row in block]
        return np.array(rows, dtype=float).reshape(-1, self.axes)


def read_tps(path: Path) -> list[Record]:
    records: list[Record] = []
    owed, announced = 0, ""
    for number, line in enumerate(read_lines(path), 1):
        key, equals, value = (part.strip() for part in line.partition("="))
        key, cells = key.upper(), line.split()
        try:
            if equals and owed:
                raise ValueError(f"{announced} is {owed} points short: correct the count")
            if equals and key in ("LM", "LM3"):
                records.append(Record(number, 3 if key == "LM3" else 2))
            if not records or not cells:
                continue  # a title, or an empty line
            if equals and key in ("LM", "LM3", "POINTS"):
                if not value.isdecimal():
                    raise ValueError(f"{key}={value[:20]} is not a count: repair it")
                owed, announced = int(value), f"{key}={value} of line {number}"
                records[-1].blocks.append([])
            elif equals and key == "SCALE":
                records[-1].scale = _scale(value)
            elif equals:
                records[-1].fields[key] = value
            elif owed:
                records[-1].blocks[-1].append(_point(cells, records[-1].axes))
                owed -= 1
            elif "COMMENT" not in records[-1].fields or not cells[0][0].isalpha():
                raise ValueError(f"{line[:40]!r} comes after all points of {announced}: repair it")
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    if owed:
        raise ValueError(f"it ends {owed} points short of {announced}: restore the rest")
    if not records:
        raise ValueError("it has no line LM=, so it is not a TPS file in UTF-8")
    return records


def _point(cells: list[str], axes: int) -> list[float]:
    if len(cells) != axes:
        raise ValueError(f"{' '.join(cells)[:40]!r} is not {axes} numbers: LM= has 2, and LM3= 3")
    return [math.nan if cell.lower() in _MISSING else _number(cell) for cell in cells]


def _scale(value: str) -> float:
    if not 0 < (scale := _number(value)) < math.inf:
        raise ValueError(f"SCALE={value} is not positive: repair it")
    return scale


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))  # tpsDig writes the decimal mark of its locale
    except ValueError:
        raise ValueError(f"{cell[:40]!r} is not a number: repair it") from None
