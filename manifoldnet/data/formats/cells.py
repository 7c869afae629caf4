"""The numbers in a table's cells, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable, Sequence

SEPARATOR = "\x1f"
"""Between the cells of a row, once it is parsed: ASCII's unit separator."""

MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "null", "none"])
_WORDS = dict.fromkeys(MISSING, "nan") | {"true": "1", "false": "0"}
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+")


class CellError(ValueError):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def is_number(cell: str) -> bool:
    """Marks of missing values count."""
    try:
        _number(cell.strip())
    except ValueError:
        return False
    return True


def is_word(cell: str) -> bool:
    """Unlike a number that is oddly written."""
    return any(map(str.isalpha, cell)) and not is_number(cell)


def decimal_marks(rows: Sequence[str], separator: str) -> str:
    """Those that are decimal in some cell. 1.234 tells nothing, nor 1,234 without semicolons."""

    def having(mark: str) -> Iterable[str]:
        cells = (cell for row in rows if mark in row for cell in row.split(SEPARATOR))
        return (cell.strip() for cell in cells if mark in cell and is_number(cell))

    point = any(not _THOUSANDS.fullmatch(cell) for cell in having("."))
    commas_are_decimal = separator == ";" and not point
    comma = any(commas_are_decimal or not _THOUSANDS.fullmatch(cell) for cell in having(","))
    return "." * point + "," * comma


def column_numbers(cells: Sequence[str], marks: str, separator: str) -> list[float]:
    """The numbers of one column, in a table that has those decimal `marks`."""
    cells = [cell.strip() for cell in cells]
    points, commas = ([n for n, cell in enumerate(cells) if mark in cell] for mark in ".,")

    def may_be_thousands(rows: list[int]) -> bool:
        return bool(rows) and all(_THOUSANDS.fullmatch(cells[row]) for row in rows)

    if commas and (points or (may_be_thousands(commas) and marks != ",")):
        raise _ambiguous(commas[0], "comma", cells)
    if may_be_thousands(points) and (
        "," in marks or (separator == ";" and not marks and any(map(str.isdecimal, cells)))
    ):
        raise _ambiguous(points[0], "point", cells)
    numbers = []
    for row, cell in enumerate(cells):
        try:
            numbers.append(_number(cell))
        except ValueError:
            problem = f"{cell[:40]!r} is not a number: repair the cell, or remove the line"
            raise CellError(row, problem) from None
    return numbers


def _ambiguous(row: int, mark: str, cells: Sequence[str]) -> CellError:
    return CellError(
        row,
        f"the {mark} in {cells[row][:40]!r} may be a decimal mark or not: write all numbers with "
        "one kind of decimal mark, and no thousands marks",
    )


def _number(cell: str) -> float:
    # To Python, 1_2 is 12.
    return float(
        _WORDS.get(cell.lower(), cell).replace("−", "-").replace(",", ".").replace("_", "?")
    )
