"""Lines of numbers in text files that are no tables with a header."""

import math
import re

_MISSING = {"", "na", "n/a", "#n/a", "nan", "?"}
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+−]?\d+)?")
_GAP = re.compile(r"\d\s+[-+−]?\d|[^,]\t")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # a spreadsheet's #VALUE! is a damaged cell
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")


def separator_of(line: str) -> str | None:
    """None for white space. Commas are decimal marks in `1,5 2,5` and in `1,5;2,5`."""
    if ";" in line:
        return ";"
    return "," if "," in line and ("." in line or not _GAP.search(line)) else None


def cells_of(line: str) -> list[str]:
    """Without quotes, and without the empty ones at the end."""
    line = line.replace('"', "").rstrip(",; \t")
    return [cell.strip() for cell in line.split(separator_of(line))]


def uncommented(line: str) -> str:
    return _COMMENT.sub("", line)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def mostly_numbers(cells: list[str]) -> bool:
    """Whether this is a row, and no title: a damaged first row must be reported, not skipped."""
    found = sum(is_number(cell) or cell.lower() in _MISSING - {""} for cell in cells)
    return found > 0 and 2 * found >= len(cells) and (len(cells) > 2 or is_number(cells[0]))


def numbers_in(cells: list[str], line: int) -> list[float]:
    """With either decimal mark, as programs write that of their locale. Missing ones are NaN."""
    values = []
    for cell in cells:
        try:
            plain = cell.replace(",", ".").replace("−", "-")
            values.append(math.nan if cell.lower() in _MISSING else float(plain))
        except ValueError:
            raise ValueError(f"line {line}: {cell[:40]!r} is not a number: repair it") from None
    return values


class DecimalMarks:
    """Refuses numbers in which a comma or a point may mark thousands."""

    def __init__(self) -> None:
        self._comma: tuple[int, str] | None = None
        self._points = self._decimal_commas = False

    def see(self, cells: list[str], line: int) -> None:
        for cell in cells:
            self._points |= "." in cell
            if "," in cell:
                self._comma = self._comma or (line, cell)
                self._decimal_commas |= not _THOUSANDS.fullmatch(cell)

    def require_clear(self) -> None:
        if self._comma and (self._points or not self._decimal_commas):
            line, cell = self._comma
            raise ValueError(
                f"line {line}: the comma in {cell[:40]!r} may be a decimal mark or not: write "
                "numbers with a point and no thousands marks"
            )
