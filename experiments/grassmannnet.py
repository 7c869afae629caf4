"""GrassmannNet beside its baselines, for several data sets, subspace dimensions and folds.

Every method tries the same `grid` of settings in every fold, and that fold's validation people
choose among them. Each fit is a line of results.jsonl, so a stopped study goes on where it was.
"""

import itertools
import json
import multiprocessing
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict, dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from statistics import mean, stdev
from typing import Any, Literal

import torch
from tqdm import tqdm

from experiments.figures import Table, write_table
from experiments.ledger import Ledger, Row, timed
from manifoldnet.cli.console import quiet_lightning
from manifoldnet.training.config.settings import find_config, read_config
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.errors import measure
from manifoldnet.training.inference.checkpoint import restore_model
from manifoldnet.training.selection.evaluation import evaluate
from manifoldnet.training.selection.fitting import Training
from manifoldnet.training.specs import build

Settings = dict[str, Any]
Cells = dict[str, dict[str, dict[int, dict[int, float]]]]
"""Data set -> row title -> rank -> fold -> error."""

_BASELINE_TITLES = {
    "constant": "Constant (mean subspace)",
    "nearest_neighbor": "Nearest neighbour",
    "kernel": "Kernel regression",
}


@dataclass
class DataSet:
    """A training config and what to vary in it.

    Args:
        title: The heading in the table.
        config: A training config, by name or path.
        folds: The test folds to run.
        settings: Overrides for every method.
        tuned: Further overrides for single methods, by title.
        grid: Keys with the values that every method tries.
    """

    title: str
    config: str
    folds: list[int]
    settings: Settings = field(default_factory=dict)
    tuned: dict[str, Settings] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Fit:
    dataset: str
    method: str
    rank: int
    fold: int
    choice: Settings
    config: str
    settings: Settings
    test: bool


def run(
    out: Path,
    datasets: list[DataSet],
    methods: dict[str, Settings],
    ranks: list[int],
    settings: Settings | None = None,
    split: Literal["test", "validation"] = "test",
    workers: int = 1,
) -> None:
    """Write results.jsonl and table.md into `out`.

    Args:
        out: The folder for results.
        datasets: One block of the table each.
        methods: Each row's title, and its overrides of the training config.
        ranks: The dimensions of the subspaces, one column each.
        settings: Overrides for every fit, such as trainer.max_epochs.
        split: `validation` lists every setting of the grid and never looks at a test person.
        workers: Fits that run at once, each in its own process.
    """
    fits = [
        Fit(
            data.title,
            method,
            rank,
            fold,
            choice,
            data.config,
            {"data.rank": rank, "data.fold": fold}
            | data.settings
            | overrides
            | data.tuned.get(method, {})
            | choice
            | (settings or {}),
            test=split == "test",
        )
        for data in datasets
        for fold, rank in itertools.product(data.folds, ranks)
        for (method, overrides), choice in itertools.product(methods.items(), _choices(data.grid))
    ]
    for fit in {fit.dataset: fit for fit in fits}.values():
        _ = _prepare(fit)[1].splits  # missing data stops the study now, not an hour in
    ledger = Ledger(out / "results.jsonl")
    pending = [fit for fit in fits if not ledger.find(_settings(fit))]
    finished = _in_parallel(pending, workers)
    for fit, row in tqdm(finished, total=len(pending), unit="fit", mininterval=5):
        ledger.add(_settings(fit), row)
    rows = list(filter(None, (ledger.find(_settings(fit)) for fit in fits)))
    cells = _test_cells(rows) if split == "test" else _validation_cells(rows)
    write_table(out / "table.md", *_tables(cells, ranks))


def _choices(grid: dict[str, list[Any]]) -> list[Settings]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _settings(fit: Fit) -> Settings:
    """All that decides the result, the training config's text included."""
    return asdict(fit) | {"config": find_config(fit.config).read_text(encoding="utf-8")}


def _in_parallel(fits: list[Fit], workers: int) -> Iterator[tuple[Fit, Row]]:
    if workers == 1:
        yield from ((fit, timed(partial(_train_and_score, fit))) for fit in fits)
        return
    threads = max(1, torch.get_num_threads() // workers)
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    pool = ProcessPoolExecutor(workers, context, torch.set_num_threads, (threads,))
    try:
        futures = {pool.submit(timed, partial(_train_and_score, fit)): fit for fit in fits}
        for future in as_completed(futures):
            yield futures[future], future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare(fit: Fit) -> tuple[Settings, ManifoldData]:
    settings = {"trainer.enable_progress_bar": False} | fit.settings
    config = read_config(fit.config, overrides=[f"--{k}={v}" for k, v in settings.items()])
    return config, _data(json.dumps(config["data"]))


def _train_and_score(fit: Fit) -> Row:
    quiet_lightning()
    config, data = _prepare(fit)
    model = restore_model(Training(config, data).run(), "the trained model")
    validation = measure(model, data.splits.val, model.manifold).summary()["geodesic"]
    scores = evaluate(model, data).metrics() if fit.test else {}
    names = {key: getattr(fit, key) for key in ("dataset", "method", "rank", "fold", "choice")}
    return {**names, "validation": validation, **scores}


@lru_cache(maxsize=2)
def _data(spec: str) -> ManifoldData:
    return build(json.loads(spec), ManifoldData)


def _test_cells(rows: list[Row]) -> Cells:
    candidates = defaultdict(list)
    for row in rows:
        candidates[row["dataset"], row["method"], row["rank"], row["fold"]].append(row)
    chosen = [min(group, key=lambda row: row["validation"]) for group in candidates.values()]
    cells: Cells = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for row in chosen:
        errors = {_BASELINE_TITLES.get(k, k): v["geodesic"] for k, v in row["baselines"].items()}
        for title, error in (errors | {row["method"]: row["test"]["geodesic"]}).items():
            cells[row["dataset"]][title][row["rank"]][row["fold"]] = error
    return cells


def _validation_cells(rows: list[Row]) -> Cells:
    cells: Cells = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for row in rows:
        choice = [f"{key.rpartition('.')[2]} {value}" for key, value in row["choice"].items()]
        title = ", ".join([row["method"], *choice])
        cells[row["dataset"]][title][row["rank"]][row["fold"]] = row["validation"]
    return cells


def _tables(cells: Cells, ranks: list[int]) -> Iterator[Table]:
    """Mean ± standard deviation over the folds."""
    for dataset, rows in cells.items():
        yield [
            {dataset: title} | {f"d = {d}": _spread(list(errors[d].values())) for d in ranks}
            for title, errors in rows.items()
        ]


def _spread(errors: list[float]) -> str:
    return f"{mean(errors):.3f}" + (f" ± {stdev(errors):.3f}" if len(errors) > 1 else "")
