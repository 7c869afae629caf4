"""The rectangular matrices of NTSYS, as tpsUtil and IDAV Landmark write them."""

import re
from pathlib import Path

import numpy as np

from manifoldnet.data.formats.number_lines import cells_of, numbers_in
from manifoldnet.data.formats.shapes.specimens import Request, Specimen, stem_of

_PARAMETERS = re.compile(
    r"1 (?P<rows>\d+)(?P<labels>[lbe]?) (?P<columns>\d+)(?P<headed>l?)"
    r"( 0( [-+\d.]+)?| 1 (?P<missing>\S+))?( dim ?= ?(?P<axes>[23]))?"
)


def read_nts(path: Path, lines: list[str], request: Request) -> list[Specimen]:
    """A row is a specimen or, in a matrix of two or three columns, a point of the only one."""
    numbered = [(n, line.strip()) for n, line in enumerate(lines, 1)]
    (first, text), *body = [(n, t) for n, t in numbered if t and t[0] not in "\"'#"] or [(1, "")]
    if not (header := _PARAMETERS.fullmatch(" ".join(text.lower().replace(",", " ").split()))):
        raise ValueError(
            f"line {first} is {text[:40]!r}, and no NTS header of a rectangular matrix in UTF-8, "
            "such as '1 20L 24 0 dim=2'"
        )
    rows, columns = int(header["rows"]), int(header["columns"])
    axes = _axes(header["axes"], columns, request)

    cells = [(n, cell) for n, text in body for cell in cells_of(text)]
    width = columns + (header["labels"] in ("b", "e"))
    after_labels = columns * bool(header["headed"]) + rows * width
    names = [cell for _, cell in cells[:rows]] if header["labels"] == "l" else []
    if names and body[rows:] and sum(n >= body[rows][0] for n, _ in cells) == after_labels:
        names = [text for _, text in body[:rows]]  # one on each line, which may hold spaces
    elif len(cells) != len(names) + after_labels or not rows:
        expected = rows * (header["labels"] == "l") + after_labels
        raise ValueError(
            f"line {first} promises {expected:,} numbers and labels, but {len(cells):,} follow: "
            "correct its counts, or restore the rest"
        )
    cells = cells[-rows * width :]
    if width > columns:
        labels = slice(0 if header["labels"] == "b" else columns, None, width)
        names = [cell for _, cell in cells[labels]]
        del cells[labels]

    code = header["missing"] or ""
    values = np.array([numbers_in(["" if c.lower() == code else c], n) for n, c in cells])
    if re.search(r"\d", code):
        values[values == numbers_in([code], first)[0]] = np.nan
    if columns == axes:
        return [Specimen(stem_of(path), None, values.reshape(rows, axes), tuple(names))]
    names = names or [str(row + 1) for row in range(rows)]
    points = values.reshape(rows, -1, axes)
    return [Specimen(name, None, each) for name, each in zip(names, points, strict=True)]


def _axes(written: str | None, columns: int, request: Request) -> int:
    given = written or (request.shape[-1] if request.shape else 2 * request.as_outlines)
    fitting = [axes for axes in ([int(given)] if given else [2, 3]) if columns % axes == 0]
    if len(fitting) != 1 or not columns:
        raise ValueError(
            f"its {columns} columns are points in {'2-D or 3-D' if fitting else 'no such space'}: "
            "end the header with the right one of dim=2 and dim=3"
        )
    return fitting[0]
