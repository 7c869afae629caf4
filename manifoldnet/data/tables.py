"""Read the columns of a CSV file, as programs and spreadsheets save them."""

import csv
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from manifoldnet.data.reading import require_loadable

_TITLE_LINES, _TITLE_CHARACTERS = 100, 1 << 22
_LONGEST_CELL = 1000  # every entry of an array of text takes the room of the longest
_MISSING = r"(?i)|na|n/a|#n/a|nan|null|none"
_SUMMARIES = ("total", "sum", "mean", "average")


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def find_header(path: Path, accepts: Callable[[list[str]], bool], remedy: str) -> Header:
    """The widest of the first lines that is accepted: a title may hold a column's name too."""
    with path.open(encoding="utf-8-sig") as file:
        text = file.read(_TITLE_CHARACTERS)
        lines = text.split("\n")[: -1 if file.read(1) else None][:_TITLE_LINES]
    for separators in (",;\t|", " "):
        candidates = [
            Header(number, separator, _cells(line.lstrip("# "), separator))
            for number, line in enumerate(lines, 1)
            for separator in separators
        ]
        candidates.sort(key=lambda each: -sum(map(bool, each.names)))
        if header := next((each for each in candidates if accepts(each.names)), None):
            return header
    first = text.lstrip()[:80].partition("\n")[0].strip()
    raise ValueError(f"no line names the columns (the first is {first!r}): {remedy}")


def column_among(names: Sequence[str], wanted: Iterable[str]) -> str | None:
    """The first of `wanted` that is a column's name, in any letter case and punctuation."""
    plain = {"".join(filter(str.isalnum, name.lower())): name for name in reversed(names)}
    return next((plain[each] for each in wanted if each in plain), None)


class Table:
    """The rows under `header`, without the empty ones. `lines` holds the number of each.

    The columns named in `text` are never taken for numbers, so that 007 is not 7.
    """

    def __init__(
        self, path: Path, header: Header, text: Iterable[str], keep_empty: bool = False
    ) -> None:
        import pandas as pd  # slow to import

        require_loadable(path.stat().st_size, "it")
        line, self._separator, self.names = header
        self._places = {name: place for place, name in enumerate(self.names)}
        self._uses = Counter(self.names)
        # pandas reads in pieces to save memory, and `numbers` copes with pieces of several types.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                path,
                encoding="utf-8-sig",
                sep=self._separator,
                skiprows=line - 1,
                header=0,
                dtype={self._places[name]: str for name in text},
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
                float_precision="round_trip",
            )
        if not isinstance(frame.index, pd.RangeIndex):  # rows are longer than the header
            frame = frame.reset_index()
            if frame.iloc[:, len(self.names) :].notna().any(axis=None):
                raise ValueError(
                    f"the rows have more cells than the header in line {line}: name every "
                    "column, and write decimal marks as points"
                )
        self._frame = frame.dropna(how="all")
        if keep_empty and len(self._frame):
            typed = [bool(each.strip()) for each in path.read_text("utf-8-sig").split("\n")[line:]]
            frame = frame.loc[: self._frame.index[-1]]
            self._frame = frame[typed[: len(frame)]]
        self.lines = self._frame.index.to_numpy() + line + 1
        if not len(self.lines):
            raise ValueError("it has no rows under its header")
        last = self._frame.iat[-1, 0]
        if str(last).strip().lower() in _SUMMARIES and (self._frame.iloc[:, 0] == last).sum() == 1:
            raise ValueError(f"line {self.lines[-1]} is a {last} of the others: remove it")

    def first(self, name: str) -> str:
        return str(self._frame.iat[0, self._place(name)]).strip()

    def text(self, name: str) -> np.ndarray:
        cells = self._cells(name)
        if (long := cells.str.len() > _LONGEST_CELL).any():
            raise ValueError(
                f"line {self.lines[long.argmax()]}, column {name}: the cell has over "
                f"{_LONGEST_CELL:,} characters: shorten it, or close its quotes"
            )
        return cells.to_numpy(dtype=str)

    def numbers(self, *names: str) -> np.ndarray:
        """Those columns, as (rows, len(names)). An empty cell is NaN."""
        columns = self._frame.iloc[:, [self._place(name) for name in names]]
        plain = np.array([dtype.kind in "biuf" for dtype in columns.dtypes])
        values = np.empty(columns.shape)
        values[:, plain] = columns.loc[:, plain].to_numpy(dtype=np.float64)
        for place in np.flatnonzero(~plain):
            values[:, place] = self._parsed(names[place])
        return values

    def _parsed(self, name: str) -> list[float]:
        cells = self._cells(name).str.replace("−", "-")
        cells = cells.mask(cells.str.fullmatch(_MISSING), "nan")
        if (commas := cells.str.contains(",")).any():
            thousands = cells[commas].str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?").all()
            if cells.str.contains(r"\.").any() or (thousands and self._separator != ";"):
                row = int(commas.argmax())
                raise ValueError(
                    f"line {self.lines[row]}, column {name}: the comma in {cells.iloc[row]!r} may "
                    "be a decimal mark or not: write numbers with a point and no thousands marks"
                )
            cells = cells.str.replace(",", ".")
        return [self._number(cell, row, name) for row, cell in enumerate(cells)]

    def _number(self, cell: str, row: int, name: str) -> float:
        try:
            return float(cell)
        except ValueError:
            raise ValueError(
                f"line {self.lines[row]}, column {name}: {cell[:40]!r} is not a number: "
                "repair the cell, or remove the line"
            ) from None

    def _cells(self, name: str) -> Any:
        return self._frame.iloc[:, self._place(name)].fillna("").astype(str).str.strip()

    def _place(self, name: str) -> int:
        if self._uses[name] > 1:
            raise ValueError(f"two columns are named {name}: rename one")
        return self._places[name]


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # a long line is one endless cell to the wrong separator
        return []
    return [cell.strip() for cell in cells]
