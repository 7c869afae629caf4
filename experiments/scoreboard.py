"""The default `fit`, run as a user would run it, beside the strongest short scripts."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from experiments.figures import COLORS, panels, save, write_table
from experiments.ledger import Ledger, Row
from experiments.scoreboard_images import IMAGE_PROBLEMS
from experiments.scoreboard_inputs import INPUT_PROBLEMS
from experiments.scoreboard_problems import VECTOR_PROBLEMS, Drawn, Known, Scores
from experiments.scoreboard_rivals import Found, Rivals
from manifoldnet._core.files import replacing

PROBLEMS = VECTOR_PROBLEMS | INPUT_PROBLEMS | IMAGE_PROBLEMS
FIT, WIDER = "`fit`", "`fit`, 2p"

# A process inherits its parent's peak memory, so a small one stands between.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def command(log: Path, *words: object) -> Scores:
    """Run `manifoldnet`, and give its wall time and peak memory."""
    line = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "manifoldnet", *map(str, words)]
    start = time.perf_counter()
    with log.open("w") as file:
        done = subprocess.run(line, stdout=subprocess.PIPE, stderr=file, check=False)
    if done.returncode:
        raise ValueError(f"manifoldnet {words[0]} failed: see {log}")
    unit = 1 if sys.platform == "darwin" else 1024
    return {"seconds": time.perf_counter() - start, "bytes": unit * int(done.stdout)}


@dataclass
class Case:
    """One draw of a problem, with its files."""

    out: Path
    name: str
    sizes: dict[str, int]
    seed: int

    def __post_init__(self) -> None:
        self.problem = PROBLEMS[self.name]
        sizes = "-".join(f"{key}{value}" for key, value in sorted(self.sizes.items()))
        self.folder = self.out / self.name / f"{sizes}-seed{self.seed}"

    def settings(self, method: str) -> Row:
        return {"problem": self.name, "sizes": self.sizes, "seed": self.seed, "method": method}

    def file(self, name: str) -> Path:
        """`train`, `new` or `truth`. They are made when first needed."""
        if not (self.folder / "truth.npz").exists():
            drawn = self.problem.draw(np.random.default_rng(self.seed), **self.sizes)
            x, y, cut, group = Drawn(*drawn)
            self.folder.mkdir(parents=True, exist_ok=True)
            cut = cut or self.sizes["train"]
            groups: dict[str, Any] = {} if group is None else {"group": group[:cut]}
            np.savez(self.folder / "train.npz", x=x[:cut], y=y[:cut], **groups)
            np.savez(self.folder / "new.npz", x=x[cut:])
            with replacing(self.folder / "truth.npz") as path, path.open("wb") as file:
                np.savez(file, y=y[cut:])
        return self.folder / f"{name}.npz"

    def read(self, name: str) -> Found:
        with np.load(self.file(name)) as file:
            return dict(file)

    def known(self) -> Known:
        return Known(**self.read("train"), new=self.read("new")["x"])

    def score(self, found: Found) -> Scores:
        return self.problem.score(self.read("new")["x"], self.read("truth")["y"], found)

    def rival(self, rivals: Rivals, method: str) -> Row:
        return self.score(rivals.predict(method))

    def fit(self, *options: str) -> Row:
        train, run = self.file("train"), self.folder / "run"
        if run.exists():  # a resumed fit would be timed in part
            shutil.rmtree(run)
        words = ["--data.path", train, "--manifold", self.problem.manifold, "--out", run]
        words += ["--trainer.enable_progress_bar", "false"]
        words += ["--data.rank", self.problem.rank] if self.problem.rank else []
        return {
            "fit": command(self.folder / "fit.log", "fit", *words, *options),
            "chosen": None if options else _metrics(run)["choice"]["chosen"],
            "checkpoint": max(file.stat().st_size for file in run.glob("*.ckpt")),
            "data": train.stat().st_size,
            **self.predict(),
        }

    def predict(self, factor: int = 1) -> Row:
        words = [self.folder / "run", "--data.path", self.file("new"), "--out", self.file("found")]
        if factor > 1:
            words += ["--rank", factor * self.read("truth")["y"].shape[-1]]
        cost = command(self.folder / "predict.log", "predict", *words, "--overwrite")
        return {"predict": cost, **self.score(self.read("found"))}


def _metrics(run: Path) -> Row:
    return json.loads((run / "metrics.json").read_bytes())


Results = dict[str, dict[str, list[Row]]]
"""By problem and method, a row for each seed."""


def _finished(ledger: Ledger, cases: Sequence[Case]) -> Results:
    results: Results = {}
    for case in cases:
        rivals = Rivals(case.problem, case.known).methods
        for method in (FIT, WIDER, *case.problem.variants, *rivals):
            if row := ledger.find(case.settings(method)):
                results.setdefault(case.name, {}).setdefault(method, []).append(row)
    return results


def _mean(rows: Sequence[Row], key: str = "error") -> float:
    return float(np.mean([row[key] for row in rows]))


def _errors(results: Results) -> Iterator[dict[str, str]]:
    for name, methods in results.items():
        least = min(map(_mean, methods.values()))
        for number, (method, rows) in enumerate(methods.items()):
            mean = f"{_mean(rows):.3g}"
            yield {
                "Problem": "" if number else f"`{name}`, {PROBLEMS[name].unit}",
                "Method": method,
                "Mean": f"**{mean}**" if _mean(rows) == least else mean,
                **{f"Seed {row['settings']['seed']}": f"{row['error']:.3g}" for row in rows},
            }


def _costs(results: Results) -> Iterator[dict[str, str]]:
    """The worst over the seeds."""
    for name, methods in results.items():
        if rows := methods.get(FIT):
            cells = {"Problem": f"`{name}`", "Chosen": ", ".join(row["chosen"] for row in rows)}
            for step in ("fit", "predict"):
                seconds, peak = (max(row[step][k] for row in rows) for k in ("seconds", "bytes"))
                cells[f"`{step}`"] = f"{seconds:.0f} s, {peak / 1e9:.1f} GB"
            for key in ("checkpoint", "data"):
                cells[key.title()] = f"{max(row[key] for row in rows) / 1e6:.1f} MB"
            yield cells


def _coverages(results: Results) -> Iterator[dict[str, str]]:
    for methods in results.values():
        for method, rows in methods.items():
            if fifths := [key for key in rows[0] if key.startswith("Fifth")]:
                cells = {"Coverage": method, "Mean radius": f"{_mean(rows, 'radius'):.3f}"}
                yield cells | {key: f"{_mean(rows, key):.1%}" for key in fifths}


def _draw(results: Results, path: Path) -> None:
    results = {name: each for name, each in results.items() if min(map(_mean, each.values())) > 0}
    figure, (axes,) = panels(1)
    figure.set_size_inches(8, 1.2 + 0.28 * len(results))
    for place, methods in enumerate(results.values()):
        least = min(map(_mean, methods.values()))
        for method, rows in reversed(methods.items()):
            ours = method in (FIT, WIDER)
            style = {"color": COLORS[not ours], "label": "fit" if ours else "rivals"}
            axes.semilogx(_mean(rows) / least, place, "o" if ours else "x", **style)
    axes.set_yticks(range(len(results)), list(results))
    axes.set(xlabel="error, as a multiple of the least", ylim=(len(results) - 0.5, -0.5))
    marks = {str(line.get_label()): line for line in axes.lines}
    axes.legend(marks.values(), marks.keys(), loc="lower right")
    save(figure, path)


def run(
    out: Path,
    sizes: dict[str, dict[str, int]],
    problems: Sequence[str],
    seeds: Sequence[int],
    only: Literal["fit", "rivals"] | None = None,
) -> None:
    """`only` runs one side. The tables hold whatever either side has finished."""
    if unknown := [name for name in problems if name not in PROBLEMS or name not in sizes]:
        raise ValueError(f"there is no problem {unknown[0]}: choose among {', '.join(sizes)}")
    ledger = Ledger(out / "results.jsonl")
    cases = [Case(out, name, sizes[name], seed) for name in problems for seed in seeds]
    for case in cases:
        print(f"{case.name}, seed {case.seed}", file=sys.stderr, flush=True)
        if only != "rivals":
            chosen = ledger.result(case.settings(FIT), case.fit)["chosen"]
            if case.problem.takes_wider_bases and chosen == "spectral":
                ledger.result(case.settings(WIDER), partial(case.predict, 2))
            for method, options in case.problem.variants.items():
                ledger.result(case.settings(method), partial(case.fit, *options))
        if only != "fit":
            rivals = Rivals(case.problem, case.known)
            for method in rivals.methods:
                ledger.result(case.settings(method), partial(case.rival, rivals, method))
    results = _finished(ledger, cases)
    _draw(results, out / "scoreboard.png")
    tables = (list(table(results)) for table in (_errors, _costs, _coverages))
    write_table(out / "table.md", *filter(None, tables))
