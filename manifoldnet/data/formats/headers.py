"""Find where a table starts, what separates its cells, and what its columns are called."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from manifoldnet.data.formats.cells import is_number
from manifoldnet.data.formats.reading import require_loadable

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLES = (".csv", ".tsv", ".txt", *WORKBOOKS)
_TITLE_LINES, _TITLE_CHARACTERS = 100, 1 << 22
_NO_ROW = re.compile(r"\s*($|#(?!N/A|[A-Z/0]+[!?]))")  # a spreadsheet's #DIV/0! is no comment
_HEADINGS = ["id", "name", "sample", "specimen", "subject", "group", "class", "label", "time"]


class Header(NamedTuple):
    """The rows start below `line`, which is 0 if nothing is above them."""

    line: int
    separator: str
    names: list[str]
    sheet: str | None = None
    other_sheets: Sequence[str] = ()


def find_header(path: Path, accepts: Callable[[list[str]], bool], remedy: str) -> Header:
    """The widest of the first lines that is accepted: a title may hold a column's name too."""
    if path.suffix.lower() in WORKBOOKS:
        return _in_workbook(path, accepts, remedy)
    lines = _first_lines(path)
    for separators in (",;\t|", " "):
        candidates = (
            Header(number, separator, _cells(line.lstrip("# "), separator))
            for number, line in enumerate(lines, 1)
            for separator in separators
        )
        if header := _widest(candidates, accepts):
            return _with_row_names(header, next(filter(str.strip, lines[header.line :]), ""))
    first = next(filter(str.strip, lines), "").strip()[:80]
    raise ValueError(f"no line names the columns (the first is {first!r}): {remedy}")


def bare_header(path: Path) -> Header | None:
    """The names column1, column2, ... for a text file whose rows start without a header."""
    lines = [] if path.suffix.lower() in WORKBOOKS else _first_lines(path)
    start = next((n for n, line in enumerate(lines) if not _NO_ROW.match(line)), None)
    if start is None:
        return None
    options = [(each, _cells(lines[start], each)) for each in "\t;|, "]
    separator, cells = max(options, key=lambda each: (_numeric_share(each[1]), len(each[1])))
    filled = list(filter(None, cells))
    if not _numeric_share(cells) or (filled[1:] and filled == list(map(str, range(len(filled))))):
        return None  # pandas heads unnamed columns 0, 1, 2, ...
    rows = [_cells(line.lstrip("# "), separator) for line in lines]
    below = next(filter(any, rows[start + 1 :]), [])
    if (
        any(sum(map(bool, row)) >= len(filled) and not _numeric_share(row) for row in rows)
        or any(b and is_number(b) and not is_number(a) for a, b in zip(cells, below, strict=False))
        or column_among(cells, _HEADINGS)
    ):
        return None
    width = len(cells) - (cells[-1] == "" and separator == " ")
    return Header(start, separator, [f"column{place + 1}" for place in range(width)])


def column_among(names: Sequence[str], wanted: Iterable[str]) -> str | None:
    """The first of `wanted` that is a column's name, in any letter case and punctuation."""
    plain = {"".join(filter(str.isalnum, name.lower())): name for name in reversed(names)}
    return next((plain[each] for each in wanted if each in plain), None)


def sheets(path: Path, only: str | None = None) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """The name and the rows of each sheet, as a CSV file would have them."""
    from python_calamine import CalamineWorkbook

    require_loadable(path.stat().st_size, "it")
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        for name in [only] if only else book.sheet_names:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(False)
            yield name, (list(map(_as_text, row)) for row in rows)


def _as_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()


def _in_workbook(path: Path, accepts: Callable[[list[str]], bool], remedy: str) -> Header:
    found = {}
    for sheet, rows in sheets(path):
        first = zip(range(1, _TITLE_LINES + 1), rows, strict=False)
        if candidates := [Header(number, "", row, sheet) for number, row in first]:
            found[sheet] = _widest(candidates, accepts)
    headers = list(filter(None, found.values()))
    if not headers:
        raise ValueError(f"no row of any sheet names the columns: {remedy}")
    if len(headers) > 1:
        raise ValueError(
            f"the sheets {headers[0].sheet} and {headers[1].sheet} both have the columns: join "
            "them, or save the one that you mean as a file of its own"
        )
    return headers[0]._replace(other_sheets=[sheet for sheet in found if not found[sheet]])


def _widest(candidates: Iterable[Header], accepts: Callable[[list[str]], bool]) -> Header | None:
    best, filled = None, 0
    for each in candidates:
        if sum(map(bool, each.names)) > filled:
            # A row of numbers fills more cells than its header, if that leaves some unnamed.
            is_row = best and len(each.names) <= len(best.names) + 1 and filled > 1
            if not (is_row and _numeric_share(each.names) >= 0.5) and accepts(each.names):
                best, filled = each, sum(map(bool, each.names))
    return best


def _with_row_names(header: Header, row: str) -> Header:
    """R's write.table starts each row with a quoted name, which has no cell in the header."""
    cells = _cells(row, header.separator)
    if row.startswith('"') and len(cells) == len(header.names) + 1 and cells[-1]:
        return header._replace(names=["", *header.names])
    return header


def _first_lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig") as file:
        text = file.read(_TITLE_CHARACTERS)
        return text.split("\n", _TITLE_LINES)[: -1 if file.read(1) else None][:_TITLE_LINES]


def split_lines(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(split_lines([line], separator), [])]
    except csv.Error:  # a long line is one endless cell to the wrong separator
        return []


def _numeric_share(cells: list[str]) -> float:
    return sum(map(is_number, filter(None, cells))) / max(1, sum(map(bool, cells)))
