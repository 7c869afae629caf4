"""Results kept one to a line as they finish, so that a stopped study goes on where it was."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from manifoldnet._core.files import write_atomically

Row = dict[str, Any]


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self.rows: list[Row] = [json.loads(line) for line in lines]

    def result(self, settings: Row, compute: Callable[[], Row]) -> Row:
        """What `compute` gave for these settings, which must hold all that decides it."""
        return self.find(settings) or self.add(settings, timed(compute))

    def find(self, settings: Row) -> Row | None:
        settings = json.loads(json.dumps(settings))
        return next((row for row in self.rows if row.get("settings") == settings), None)

    def add(self, settings: Row, result: Row) -> Row:
        self.rows.append({"settings": json.loads(json.dumps(settings)), **result})
        write_atomically(self.path, "".join(json.dumps(row) + "\n" for row in self.rows))
        return self.rows[-1]


def timed(compute: Callable[[], Row]) -> Row:
    start = time.perf_counter()
    return {**compute(), "seconds": round(time.perf_counter() - start, 1)}
