"""Lines of numbers in text files that are no tables with a header."""

import csv
import math
import re
from collections.abc import Iterable

import numpy as np

from manifoldnet.data.formats.cells import (
    MISSING,
    SEPARATOR,
    CellError,
    column_numbers,
    decimal_marks,
)

_MISSING = MISSING | {"nan", "?"}
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+−]?\d+)?")
_GAP = re.compile(r"\d\s+[-+−]?\d|[^,]\t")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # a spreadsheet's #VALUE! is a damaged cell
_ROWS_AT_ONCE = 1 << 16


def separator_of(line: str) -> str | None:
    """None for white space. Commas are decimal marks in `1,5 2,5` and in `1,5;2,5`."""
    if ";" in line:
        return ";"
    return "," if "," in line and ("." in line or not _GAP.search(line)) else None


def cells_of(line: str) -> list[str]:
    """Without the empty ones at the end."""
    line = line.rstrip(",; \t")
    if '"' in line:
        separator = separator_of(re.sub('"[^"]*"', "0", line)) or " "
        rows = csv.reader(
            [line.strip().replace("\t", " ")], delimiter=separator, skipinitialspace=True
        )
        return [cell.strip() for cell in next(rows)]
    return [cell.strip() for cell in line.split(separator_of(line))]


def uncommented(line: str) -> str:
    return "" if _COMMENT.match(line.lstrip('"')) else _COMMENT.sub("", line)


def is_number(cell: str) -> bool:
    """In digits: no mark of a missing value."""
    return bool(_NUMBER.fullmatch(cell))


def mostly_numbers(cells: list[str]) -> bool:
    """Whether this is a row, and no title: a damaged first row must be reported, not skipped."""
    found = [is_number(cell) or cell.lower() in _MISSING - {""} for cell in cells]
    return 2 * sum(found) >= len(cells) and (len(cells) > 2 or any(found[:1]))


def numbers_in(cells: list[str], line: int) -> list[float]:
    """With either decimal mark, as programs write that of their locale. Missing ones are NaN."""
    values = []
    for cell in cells:
        try:
            plain = cell.replace(",", ".").replace("−", "-").replace("_", "?")
            values.append(math.nan if cell.lower() in _MISSING else float(plain))
        except ValueError:
            raise ValueError(f"line {line}: {cell[:40]!r} is not a number: repair it") from None
    return values


def rows_of_numbers(rows: Iterable[tuple[int, list[str]]], separator: str | None) -> np.ndarray:
    """From each row's line and equally many cells, by the rules of tables for decimal marks."""
    where, packed = [], []  # a string for each cell would take ten times the room
    for line, cells in rows:
        where.append(line)
        packed.append(SEPARATOR.join(cells))
    marks, blocks = decimal_marks(packed, separator or " "), []
    for start in range(0, len(packed), _ROWS_AT_ONCE):
        split = (row.split(SEPARATOR) for row in packed[start : start + _ROWS_AT_ONCE])
        try:
            columns = [
                column_numbers(each, marks, separator or " ") for each in zip(*split, strict=True)
            ]
        except CellError as error:
            raise ValueError(f"line {where[start + error.row]}: {error}") from None
        blocks.append(np.array(columns).T)
    return np.concatenate(blocks)
