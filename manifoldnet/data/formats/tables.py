"""Read the columns of a CSV file or a workbook, as programs and spreadsheets save them."""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from manifoldnet.data.formats.cells import (
    SEPARATOR,
    CellError,
    column_numbers,
    decimal_marks,
    is_number,
    is_word,
)
from manifoldnet.data.formats.headers import Header, sheets, split_lines
from manifoldnet.data.formats.reading import require_loadable

_LONGEST_CELL = 1000  # every entry of an array of text takes the room of the longest
_CELLS_AT_ONCE = 1 << 22
_TYPICAL = 25
_SUMMARY_ROWS = 8  # as many as pandas' describe() makes
_SUMMARY = re.compile(
    r"(?i)((grand |sub)?totals?|sum|mean|average|avg|median|st(d|andard)?\W*dev(iation)?|std"
    r"|variance|(?P<also_a_name>min(imum)?|max(imum)?|sd|sem?|count))\W*"
)


class Table:
    """The rows under `header`. `lines` holds the number of each.

    A row of empty cells is left out unless `keep_empty`, and always below the last filled row.
    """

    def __init__(self, path: Path, header: Header, *, keep_empty: bool = False) -> None:
        require_loadable(path.stat().st_size, "it")
        self.names, self._header = header.names, header
        self._places = {name: place for place, name in reversed(list(enumerate(self.names)))}
        self._uses = Counter(filter(None, self.names))
        self._rows: list[str] = []  # whole, as a string for each cell would take ten times the room
        self._short: list[int] = []
        lines, filled = [], 0
        for line, cells in _sheet_rows(path, header) if header.sheet else _text_rows(path, header):
            if (is_filled := any(map(str.strip, cells))) or keep_empty:
                self._add(line, cells if is_filled else [""] * len(self.names))
                lines.append(line)
                filled = len(lines) if is_filled else filled
        del self._rows[filled:]
        self.lines = np.array(lines[:filled], int)
        if not filled:
            raise ValueError("it has no rows under its header")
        self._refuse_summaries()

    def typical(self, name: str) -> str:
        """One of the column's first cells: a word if most are, and empty only if all are."""
        cells = sorted(islice(filter(None, self._column(self._place(name))), _TYPICAL), key=is_word)
        return cells[(len(cells) - 1) // 2] if cells else ""

    def holding(self, fits: Callable[[str], bool]) -> set[str]:
        """The names of the columns that have such a word among their first cells."""
        rows = (zip(self.names, row.split(SEPARATOR), strict=True) for row in self._rows[:_TYPICAL])
        return {name for row in rows for name, cell in row if is_word(cell) and fits(cell)}

    def unnamed(self) -> list[int]:
        """The numbers of the columns that hold something, but have no name."""
        return [n + 1 for n, name in enumerate(self.names) if not name and any(self._column(n))]

    def text(self, name: str) -> np.ndarray:
        """The cells as they were typed, so that 007 is not 7."""
        cells = list(self._column(self._place(name)))
        if len(longest := max(cells, key=len)) > _LONGEST_CELL:
            raise ValueError(
                f"line {self.lines[cells.index(longest)]}, column {name}: the cell has over "
                f"{_LONGEST_CELL:,} characters: shorten it, or close its quotes"
            )
        return np.array(cells, dtype=str)

    def numbers(self, *names: str) -> np.ndarray:
        """Those columns in double precision, as (rows, len(names)). An empty cell is NaN."""
        values = None
        if self._marks in (".", ",") or (not self._marks and self._header.separator != ";"):
            values = self._plain(names, np.float64)
        if values is None:
            values = self._parsed(names)
        self._refuse_shifted(values)
        return values

    def exact_numbers(self, *names: str) -> np.ndarray:
        """As `numbers`, but integers that are too long for double precision stay integers."""
        values = self.numbers(*names)
        is_long = max(values.max(), -values.min()) >= 2**53
        integers = self._plain(names, np.int64) if is_long else None
        return values if integers is None else integers

    def _add(self, line: int, cells: list[str]) -> None:
        width = len(self.names)
        if any(map(str.strip, cells[width:])):
            raise ValueError(
                f"line {line} has more cells than the {'header' if self._header.line else 'first'}"
                ": name every column, and write decimal marks as points"
            )
        if len(cells) < width and any(self.names[len(cells) :]):
            if len(cells) == 1 and not is_number(cells[0]):
                raise ValueError(f"line {line}, {cells[0][:40]!r}, is no row of cells: remove it")
            self._short.append(len(self._rows))
        self._rows.append(SEPARATOR.join(cells[:width]) + SEPARATOR * (width - len(cells)))

    def _refuse_summaries(self) -> None:
        found = []
        for row in range(len(self._rows))[-_SUMMARY_ROWS:]:
            cells = [cell.strip() for cell in self._rows[row].split(SEPARATOR)]
            place = next((n for n, cell in enumerate(cells) if not is_number(cell)), 0)
            word = _SUMMARY.fullmatch(cells[place])
            if word and sum(cell == word[0] for cell in self._column(place)) == 1:
                found.append((self.lines[row], word))
        if found[1:] or (found and not found[0][1]["also_a_name"]):
            raise ValueError(
                f"line {found[0][0]} is a {found[0][1][0]} of the others: remove the rows that "
                "are no samples"
            )

    def _refuse_shifted(self, values: np.ndarray) -> None:
        """A short row may lack a last remark; but among numbers, any cell could be the lost one."""
        if complete := [row for row in self._short if not np.isnan(values[row]).any()]:
            last = self.typical([name for name in self.names if name][-1])
            if self._header.separator == " " or (last and is_number(last)):
                raise ValueError(
                    f"line {self.lines[complete[0]]} has fewer cells than the other lines: "
                    "write NA for each missing one"
                )

    @cached_property
    def _marks(self) -> str:
        return decimal_marks(self._rows, self._header.separator)

    def _plain(self, names: tuple[str, ...], dtype: type) -> np.ndarray | None:
        """At once, if every cell is written as programs write numbers."""
        places = [self._place(name) for name in names]
        rows: Iterable[str] = self._rows
        if self._marks == ",":  # where a point needs a closer look
            rows = (row.replace(".", "?").replace(",", ".") for row in rows)
        with contextlib.suppress(ValueError):
            if all(self._rows):  # NumPy would skip an empty one
                return np.loadtxt(rows, dtype, None, SEPARATOR, usecols=places, ndmin=2)
        return None

    def _parsed(self, names: tuple[str, ...]) -> np.ndarray:
        values = np.empty((len(self._rows), len(names)))
        step = max(1, _CELLS_AT_ONCE // len(self._rows))
        for start in range(0, len(names), step):
            places = [self._place(name) for name in names[start : start + step]]
            split = (row.split(SEPARATOR, max(places) + 1) for row in self._rows)
            rows = [[cells[place] for place in places] for cells in split]
            for at, cells in enumerate(zip(*rows, strict=True), start):
                try:
                    values[:, at] = column_numbers(cells, self._marks, self._header.separator)
                except CellError as error:
                    where = f"line {self.lines[error.row]}, column {names[at]}"
                    raise ValueError(f"{where}: {error}") from None
        return values

    def _column(self, place: int) -> Iterator[str]:
        return (row.split(SEPARATOR, place + 1)[place].strip() for row in self._rows)

    def _place(self, name: str) -> int:
        if self._uses[name] > 1:
            raise ValueError(f"two columns are named {name}: rename one")
        return self._places[name]


def _sheet_rows(path: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    for _, rows in sheets(path, header.sheet):
        yield from islice(enumerate(rows, 1), header.line, None)


def _text_rows(path: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line that has something on it."""
    start, taken, width = header.line + 1, list[str](), len(header.names)
    stray = "line {} opens a quote that runs on into other rows: close it, or remove it"

    def noting(lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    with path.open(encoding="utf-8-sig") as file:
        try:
            for cells in split_lines(noting(islice(file, header.line, None)), header.separator):
                if (
                    len(taken) > 1
                ):  # a remark may have several lines, but not a row's worth of cells
                    inside = sum(cell.count(header.separator) for cell in cells if "\n" in cell)
                    if inside >= width - 1 or len(cells) not in (width, width + 1):
                        raise ValueError(stray.format(start))
                if len(cells) > 1 or taken[0].strip():
                    yield start, cells
                start += len(taken)
                taken.clear()
        except csv.Error:
            if '"' in taken[0]:
                raise ValueError(stray.format(start)) from None
            raise ValueError(f"line {start} has an endless cell: repair it") from None
