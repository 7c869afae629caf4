"""Points in a text file without a header: a line for each point, or for each specimen."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from manifoldnet.data.formats.number_lines import (
    cells_of,
    is_number,
    mostly_numbers,
    rows_of_numbers,
    separator_of,
    uncommented,
)
from manifoldnet.data.formats.shapes.specimens import Request, Specimen, stem_of

_FEWEST_POINTS = 3


def is_point_list(lines: list[str], is_header: Callable[[list[str]], bool]) -> bool:
    """Whether numbers come before any header. np.savetxt writes its header as a comment."""
    for line in lines:
        if cells := cells_of(uncommented(line)):
            return mostly_numbers(cells)
        if is_header(cells_of(line.lstrip("# "))):
            return False
    return False


def read_point_list(path: Path, lines: list[str], request: Request) -> list[Specimen]:
    rows = [(n, cells) for n, line in enumerate(lines, 1) if (cells := cells_of(uncommented(line)))]
    first = [cell for cell in rows[0][1] if cell]
    if len(first) >= 2 * _FEWEST_POINTS and first == list(map(str, range(len(first)))):
        del rows[0]  # pandas heads unnamed columns with their numbers
    if not rows:
        return []
    width = max(len(cells) for _, cells in rows)
    k, m = request.shape or (0, width)
    if request.shape and width - k * m in (0, 1):
        named = width - k * m
        names = [cells[0] if named else f"line {n}" for n, cells in rows]
        points = _numbers([(n, cells[named:]) for n, cells in rows], k * m, lines).reshape(-1, k, m)
        return [Specimen(name, None, each) for name, each in zip(names, points, strict=True)]
    if width != m or m not in (2, 3):
        line = max(rows, key=lambda row: len(row[1]))[0]
        raise ValueError(
            f"it has no header, and line {line} has {width} fields: write x y or x y z on each "
            "line, or name the columns, or, for a specimen a line, give shape (--data.shape)"
        )

    points, where = _numbers(rows, m, lines), [n for n, _ in rows]
    if m == 3 and not request.shape and len(rows) > 4 and (np.diff(points[:, 0]) == 1).all():
        raise ValueError("its first column counts the points, or is x: name the columns")
    blocks = blocks_of(where, lines)
    if k and len(blocks) == 1 and len(rows) % k == 0:
        blocks = np.split(blocks[0], len(rows) // k)
    names = block_names(path, [where[block[0]] for block in blocks])
    return [Specimen(name, None, points[block]) for name, block in zip(names, blocks, strict=True)]


def blocks_of(where: Sequence[int], lines: list[str]) -> list[np.ndarray]:
    """The rows of each specimen, from the line of each row. Blank lines set specimens apart.

    Blank lines that would not leave two specimens are mere spacing. A workbook has no `lines`.
    """
    cuts: list[int] = []
    for row in (n for n in range(1, len(where)) if where[n] - where[n - 1] > 1):
        between = lines[where[row - 1] : where[row] - 1]
        if not between or not all(map(cells_of, between)):
            cuts.append(row)
        elif not all(is_number((cells_of(text.lstrip("# ")) or [""])[0]) for text in between):
            raise ValueError(
                f"the comment in line {where[row] - 1} may begin another specimen: put a blank "
                "line before it, or remove it"
            )
    blocks = np.split(np.arange(len(where)), cuts)
    whole = sum(len(block) >= _FEWEST_POINTS for block in blocks)
    return blocks if whole > 1 else [np.arange(len(where))]


def block_names(path: Path, first_lines: list[int]) -> list[str]:
    return [f"line {line}" for line in first_lines] if first_lines[1:] else [stem_of(path)]


def _numbers(rows: list[tuple[int, list[str]]], width: int, lines: list[str]) -> np.ndarray:
    for line, cells in rows:
        if len(cells) != width:
            raise ValueError(
                f"line {line} has {len(cells)} numbers, but others {width}: repair it, and write "
                "NA for missing ones"
            )
    return rows_of_numbers(rows, separator_of(uncommented(lines[rows[0][0] - 1])))
