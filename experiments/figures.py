"""The figures and tables that studies write, and where studies find real data."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from matplotlib.figure import Figure

from manifoldnet._core.files import write_atomically
from manifoldnet.report.charts import COLORS, panels

__all__ = ["COLORS", "data_path", "panels", "save", "write_table"]

Table = Iterable[Mapping[str, str]]


def save(figure: Figure, path: Path) -> None:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110)
    write_atomically(path, png.getbuffer())


def write_table(path: Path, *tables: Table) -> None:
    """Write and print Markdown tables, each given as rows of cells by heading."""
    blocks = []
    for rows in map(list, tables):
        headings = list(dict.fromkeys(heading for row in rows for heading in row))
        lines = [
            headings,
            ["---"] * len(headings),
            *([r.get(h, "") for h in headings] for r in rows),
        ]
        blocks.append("".join(f"| {' | '.join(line)} |\n" for line in lines))
    write_atomically(path, "\n".join(blocks))
    print("\n".join(blocks))


def data_path(setting: str) -> Path:
    """A path from a config, which may start with $MANIFOLDNET_DATA."""
    path = Path(os.path.expandvars(setting)).expanduser()
    if not path.exists():
        raise FileNotFoundError(
            f"{path} is missing: set MANIFOLDNET_DATA to the folder of data sets"
        )
    return path
