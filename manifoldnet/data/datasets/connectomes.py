"""Read correlation matrices and their classes, in the form of the MLSP 2014 challenge."""

import math
import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data.formats.headers import column_among, find_header
from manifoldnet.data.formats.reading import plain_label, reading
from manifoldnet.data.formats.tables import Table


class Connectomes(NamedTuple):
    """`matrices` (N, n, n) in float64, with the id and the label of each."""

    ids: list[str]
    matrices: Tensor
    labels: list[str]


def read_connectomes(
    correlations: str | os.PathLike[str], labels: str | os.PathLike[str]
) -> Connectomes:
    """Read correlation matrices and their classes from two tables, joined by their columns `Id`.

    This is the format of the MLSP 2014 schizophrenia challenge.

    Args:
        correlations: A table whose other columns fill the upper triangle of a matrix with a unit
            diagonal, row by row. Numbered columns, such as `FNC1`, `FNC2`, ..., are taken in the
            order of their numbers.
        labels: A table with one other column, or with one named `Class`, `Label` or `Group`.

    Returns:
        A named tuple of the N `ids`, the `matrices` `(N, n, n)` in float64, and the N `labels`.
    """
    with reading(correlations):
        table, ids, names = _keyed(Path(correlations))
        matrices = _matrices(table, names)
    with reading(labels):
        table, known, names = _keyed(Path(labels))
        name = names[0] if len(names) == 1 else column_among(names, ["class", "label", "group"])
        if name is None:
            raise ValueError("it has no column of labels: head one Class")
        classes = dict(zip(known, map(plain_label, table.text(name).tolist()), strict=True))
        if unlabelled := [key for key in ids if not classes.get(key)]:
            raise ValueError(f"it must have a row for Id {unlabelled[0]}, with a label")
    return Connectomes(ids, matrices, [classes[key] for key in ids])


def _keyed(path: Path) -> tuple[Table, list[str], list[str]]:
    """The table, its ids, and the names of its other columns."""
    header = find_header(path, lambda names: bool(column_among(names, ["id"])), "name one Id")
    key = column_among(header.names, ["id"]) or ""
    table = Table(path, header)
    ids = [plain_label(each) for each in table.text(key).tolist()]
    if repeated := [each for each, count in Counter(ids).items() if count > 1]:
        raise ValueError(f"it has Id {repeated[0]} twice: remove one of the rows")
    return table, ids, [name for name in header.names if name not in (key, "")]


def _matrices(table: Table, names: list[str]) -> Tensor:
    n = (1 + math.isqrt(1 + 8 * len(names))) // 2
    if not names or n * (n - 1) // 2 != len(names):
        raise ValueError(
            f"the {len(names)} values in a row do not fill a triangle: keep only Id and the "
            "correlations"
        )
    numbered = [found for name in names if (found := re.fullmatch(r"(\D*)(\d+)", name))]
    if len(numbered) == len(names) and len({found[1] for found in numbered}) == 1:
        names = [found[0] for found in sorted(numbered, key=lambda found: int(found[2]))]
    values = table.numbers(*names)
    if (outside := ~(np.abs(values) <= 1)).any():
        row, column = np.argwhere(outside)[0]
        raise ValueError(
            f"line {table.lines[row]}, column {names[column]}: {values[row, column]:g} is not a "
            "correlation, from -1 to 1"
        )
    rows, columns = torch.triu_indices(n, n, 1)
    matrices = torch.ones(len(values), n, n, dtype=torch.float64)
    matrices[:, rows, columns] = matrices[:, columns, rows] = torch.from_numpy(values)
    return matrices
