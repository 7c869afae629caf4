"""The command line

The targets are planes in R²⁰. Each command is timed once as a new process, and then within a
running process, which leaves out the imports.
"""

import contextlib
import io
import itertools
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from experiments.benchmarks.groups.growth import extra_bytes
from experiments.benchmarks.row import Record
from experiments.benchmarks.timing import Clock, duration, figure
from manifoldnet.cli import main

_FIT = "fit --data.path {data} --manifold grassmann --trainer.accelerator {device} "
_FIT += "--trainer.max_epochs 1 --out {out}"


@dataclass(frozen=True)
class Command:
    """A command on `count` planes in R²⁰ and, if it reads any, on ten times as many.

    It is timed as a new process, and then within this one, which leaves out the imports. `{run}`
    was trained on other planes.
    """

    name: str
    words: str
    count: int | None
    power: int = 1

    def measure(self, clock: Clock) -> Record:
        count, numbers = 100 if clock.quick else self.count or 200, itertools.count()
        with tempfile.TemporaryDirectory() as folder:

            def words(template: str, size: int) -> list[str]:
                out = Path(folder, f"{next(numbers)}")
                data, run = Path(folder, f"{size}.npz"), Path(folder, "0")
                places = {"data": data, "run": run, "out": out, "device": clock.device}
                return [word.format(**places) for word in template.split()]

            for size in (count - 1, count, 10 * count):
                _write_planes(Path(folder, f"{size}.npz"), size)
            _quietly(words(_FIT, count - 1))
            process = [sys.executable, "-m", "manifoldnet", *words(self.words, count)]
            timer = clock.timer(lambda: subprocess.run(process, check=True, capture_output=True))
            record: Record = {"process": timer()}
            if self.count:
                small = clock.timer(lambda: _quietly(words(self.words, count)))
                large = clock.timer(lambda: _quietly(words(self.words, 10 * count)))
                record["bytes"] = extra_bytes(lambda: record.update(large=large()), "cpu")
                record["small"] = small()
        return record

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        line = {"Command": self.name, "New process": duration(record["process"])}
        if self.count:
            line |= {
                "N": f"{self.count:,}",
                "Without start-up": duration(record["small"]),
                "At 10 N": duration(record["large"]),
                "Growth": f"**{figure(record['large'] / record['small'])}x**",
                "Limit": f"{1.2 * 10**self.power:g}x",
                "Memory at 10 N": f"{record['bytes'] / 1e6:,.0f} MB" if record["bytes"] else "",
            }
        return [line]


def _write_planes(path: Path, count: int) -> None:
    x = np.random.default_rng(count).uniform(-1, 1, (count, 3))
    waves = np.sin(x @ np.random.default_rng(0).normal(size=(3, 40)))
    np.savez(path, x=x, y=np.eye(20, 2) + waves.reshape(-1, 20, 2) / 8)


def _quietly(words: list[str]) -> None:
    shown = io.StringIO()
    with contextlib.redirect_stdout(shown), contextlib.redirect_stderr(shown):
        if main(words):
            raise RuntimeError(shown.getvalue())


ROWS = [
    Command("fit, one epoch", _FIT, 2000),
    Command("evaluate", "evaluate {run} --data.path {data} --device {device}", 2000),
    Command("predict to .npz", "predict {run} --data.path {data} --out {out}.npz", 20_000),
    Command("predict to .csv", "predict {run} --data.path {data} --out {out}.csv", 10_000),
    Command("analyze", "analyze {data} --manifold grassmann --out {out}", 200, power=2),
    Command("export to .pt2", "export {run} --out {out}.pt2", None),
    Command("export to .onnx", "export {run} --out {out}.onnx", None),
]
