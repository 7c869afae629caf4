"""Rows of results as aligned text and as CSV."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from manifoldnet._core.files import csv_header, csv_rows

Row = dict[str, Any]


def columns(rows: Sequence[Row]) -> list[str]:
    """The keys that have a value in some row."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return [key for key in keys if any(row.get(key) not in (None, "") for row in rows)]


def aligned(rows: Sequence[Row]) -> str:
    names = columns(rows)
    lines = [names, *([str(row.get(name, "")) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def as_csv(rows: Sequence[Row]) -> str:
    def column(name: str) -> np.ndarray:
        values = [row.get(name) for row in rows]
        if any(isinstance(value, float) for value in values):
            return np.array(values, dtype=float)
        return np.array(["" if value is None else str(value) for value in values])

    names = dict.fromkeys(key for row in rows for key in row)
    return csv_header(names) + csv_rows(*map(column, names))


def mean_and_spread(values: Sequence[float]) -> str:
    """The spread is the standard deviation."""
    if not values:
        return ""
    spread = f" ± {statistics.stdev(values):.2g}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):#.4g}{spread}"


def spelt(labels: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{key} {value}" for key, value in labels)
