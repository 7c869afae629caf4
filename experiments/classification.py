"""The losses on the sphere beside cross-entropy, with one network and one search for all."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import torch
from torch import Tensor

from experiments import figures
from experiments.ledger import Ledger, Row
from manifoldnet import training
from manifoldnet.data import Samples
from manifoldnet.nn import ClassHead, ConvNet
from manifoldnet.nn.heads.classes import CLASS_LOSSES, ClassLoss
from manifoldnet.training.datamodules.labelled_images import LabelledImages
from manifoldnet.training.modules.replay import train_in_memory


@dataclass
class Task:
    """A data set and the network for it.

    Args:
        reader: The name of a data module in manifoldnet.training.
        data: Its arguments.
        network: The arguments of ConvNet.
        epochs: The length of each fit.
        weight_decay: AdamW's.
    """

    reader: str
    data: dict[str, Any]
    network: dict[str, Any]
    epochs: float
    weight_decay: float


Results = dict[str, dict[str, list[Row]]]
"""Task -> loss -> one row for each seed."""


def run(
    out: Path,
    tasks: dict[str, Task],
    rates: list[float],
    seeds: int = 3,
    losses: tuple[ClassLoss, ...] = CLASS_LOSSES,
    only: str | None = None,
) -> None:
    """Write results.jsonl, table.md and classification.png into `out`.

    Args:
        out: The folder for results.
        tasks: One table each, by title.
        rates: The learning rates that each loss tries with seed 0; validation accuracy chooses.
        seeds: Fits at the chosen rate.
        losses: One row each.
        only: Run just the task of this title.
    """
    ledger, results = Ledger(out / "results.jsonl"), Results()
    for title, task in tasks.items():
        if only in (None, title):
            results[title] = _compare(ledger, task, losses, rates, seeds)
    tables = [[_row(title, *each) for each in rows.items()] for title, rows in results.items()]
    figures.write_table(out / "table.md", *tables)
    _draw(results, out / "classification.png")


def _compare(
    ledger: Ledger, task: Task, losses: tuple[ClassLoss, ...], rates: list[float], seeds: int
) -> dict[str, list[Row]]:
    @cache
    def data() -> LabelledImages:
        path = figures.data_path(task.data["path"])
        return getattr(training, task.reader)(**task.data | {"path": path})

    def fit(loss: ClassLoss, lr: float, seed: int) -> Row:
        settings = {**vars(task), "loss": loss, "lr": lr, "seed": seed}
        return ledger.result(settings, lambda: _fit(task, data(), loss, lr, seed))

    rows = {}
    for loss in losses:
        tried = map(partial(fit, loss, seed=0), rates)
        best = max(tried, key=lambda row: row["validation"]["accuracy"])
        rows[str(loss)] = [fit(loss, best["settings"]["lr"], seed) for seed in range(seeds)]
    return rows


def _fit(task: Task, data: LabelledImages, kind: ClassLoss, lr: float, seed: int) -> Row:
    sphere, train, val, test = data.splits[:4]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(seed)
    backbone = ConvNet(train.inputs.shape[1:], **task.network)
    head = ClassHead(task.network["features"], sphere, kind)
    model = torch.nn.Sequential(backbone, head).to(device)

    def features(images: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, device == "cuda", cache_enabled=False):
            return backbone(images.float()).float()

    def loss(images: Tensor, targets: Tensor) -> Tensor:
        return head.loss(features(data.augment(images)), targets)

    @torch.no_grad()
    def predict(samples: Samples) -> tuple[Tensor, Tensor]:
        blocks = samples.inputs[:].to(device).split(1000)
        return torch.cat(list(map(features, blocks))), samples.point_index.to(device)

    steps = round(task.epochs * len(train) / data.batch_size)
    train_in_memory(model, loss, train, steps, data.batch_size, lr, task.weight_decay)
    held, tested = predict(val), predict(test)
    row = {"validation": head.scores(*held), "test": head.scores(*tested)}
    head.calibrate(*held)
    return row | {"calibrated": head.scores(*tested) | {"temperature": float(head.temperature)}}


def _row(title: str, loss: str, rows: list[Row]) -> dict[str, str]:
    def average(part: str, name: str) -> float:
        return mean(row[part][name] for row in rows)

    spread = stdev(row["test"]["accuracy"] for row in rows) if len(rows) > 1 else 0
    return {
        title: f"`{loss}`",
        "Rate": f"{rows[0]['settings']['lr']:g}",
        "Accuracy, %": f"{100 * average('test', 'accuracy'):.2f} ± {100 * spread:.2f}",
        "ECE, %": f"{100 * average('test', 'calibration_error'):.2f}",
        "Temperature": f"{average('calibrated', 'temperature'):.2f}",
        "ECE after, %": f"{100 * average('calibrated', 'calibration_error'):.2f}",
        "NLL after": f"{average('calibrated', 'nll'):.3f}",
    }


def _draw(results: Results, path: Path) -> None:
    figure, drawn = figures.panels(len(results))
    for axes, (title, losses) in zip(drawn, results.items(), strict=True):
        for place, (loss, rows) in enumerate(losses.items()):
            errors = [100 * (1 - row["test"]["accuracy"]) for row in rows]
            color = figures.COLORS[2 if loss == "cross_entropy" else 0]
            axes.plot(errors, [place] * len(errors), "o", c=color, alpha=0.6)
            axes.plot(mean(errors), place, "|", c="black", markersize=14)
        axes.set_yticks(range(len(losses)), list(losses))
        axes.invert_yaxis()
        axes.set(title=title, xlabel="test error of each seed, and their mean, in %")
    figures.save(figure, path)
