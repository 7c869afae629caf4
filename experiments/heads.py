"""The multi-pole, containing and likelihood heads, each on made-up data that calls for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from torch import Tensor

from experiments import figures
from experiments.heads_data import PROBLEMS, Problem
from experiments.ledger import Ledger, Row
from manifoldnet import nn
from manifoldnet.data import Samples
from manifoldnet.training.modules.replay import train_in_memory

_SIZES = [8000, 1000, 2000]  # training, validation, test
_WIDTHS = (128, 128, 128)


@dataclass
class Method:
    """A head of manifoldnet.nn, its arguments, and a loss unless it has its own."""

    head: str
    arguments: dict[str, Any] | None = None
    loss: str | None = None


def run(
    out: Path,
    problems: dict[str, dict[str, Method]],
    rates: list[float],
    steps: int = 1500,
    seeds: int = 1,
) -> None:
    """Write results.jsonl, table.md and heads.png into `out`.

    Args:
        out: The folder for results.
        problems: The methods for each problem of heads_data.py, by title.
        rates: The learning rates that each method tries with seed 0; validation chooses.
        steps: The length of each fit.
        seeds: Fits at the chosen rate.
    """
    ledger = Ledger(out / "results.jsonl")

    def fit(problem: str, method: Method, lr: float, seed: int = 0) -> Row:
        settings = {"problem": problem, **vars(method), "lr": lr, "seed": seed, "steps": steps}
        return ledger.result(settings, partial(_fit, problem, method, lr, seed, steps))

    def scores(problem: str, method: Method) -> dict[str, float]:
        lr = min(rates, key=lambda lr: fit(problem, method, lr)["validation"])
        rows = [fit(problem, method, lr, seed)["test"] for seed in range(seeds)]
        return {name: mean(row[name] for row in rows) for name in rows[0]}

    results = {
        problem: {title: scores(problem, method) for title, method in methods.items()}
        for problem, methods in problems.items()
    }
    tables = [
        [{problem: title} | {k: f"{v:.4f}" for k, v in row.items()} for title, row in rows.items()]
        for problem, rows in results.items()
    ]
    figures.write_table(out / "table.md", *tables)
    _draw(dict(list(results.items())[:3]), out / "heads.png")


@lru_cache(maxsize=1)
def _made(problem: str) -> Problem:
    return PROBLEMS[problem](sum(_SIZES), torch.Generator().manual_seed(0))


def _fit(problem: str, method: Method, lr: float, seed: int, steps: int) -> Row:
    manifold, x, y, truth = _made(problem)
    train, val, test = zip(x.split(_SIZES), y.split(_SIZES), strict=True)
    torch.manual_seed(seed)
    backbone = nn.MLP(x.shape[1:], _WIDTHS)
    head = getattr(nn, method.head)(_WIDTHS[-1], manifold, **method.arguments or {})
    loss = _prepare(head, method.loss, train[1])
    model, samples = torch.nn.Sequential(backbone, head), Samples.from_pairs(*train)
    train_in_memory(model, lambda x, y: loss(backbone(x), y), samples, steps, lr=lr)
    model.requires_grad_(False)
    distance = head.metric.dist
    errors = distance(model(test[0]), test[1])
    scores = {"Mean": errors.mean(), "Median": errors.median(), "99%": errors.quantile(0.99)}
    if isinstance(head, nn.ContainingHead):
        scores["Constant's mean"] = distance(head.best_constant(train[1]), test[1]).mean()
    if truth is None:
        validation = distance(model(val[0]), val[1]).mean()
    else:
        validation = loss(backbone(val[0]), val[1])
        scores["NLL"] = loss(backbone(test[0]), test[1])
        scores["True law's NLL"] = -truth.log_prob(y)[-_SIZES[-1] :].mean()
    return {"validation": float(validation), "test": {k: float(v) for k, v in scores.items()}}


def _prepare(head: Any, name: str | None, targets: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """Start `head` from the targets, and return its loss as a function of features."""
    if name is None:
        head.initialize(targets)
        return head.loss
    if isinstance(head, nn.TangentHead):  # spread targets have no mean to speak of: take a medoid
        some = targets[:1000]
        head.set_pole(some[head.manifold.cdist(some).square().sum(1).argmin()])
    if name == "TangentLoss":
        tangent_loss = nn.TangentLoss(head.manifold, head.pole)
        return lambda features, y: tangent_loss(head.tangent(features), y)
    loss = nn.GeodesicLoss(head.manifold, squared=False)
    return lambda features, y: loss(head(features), y)


def _draw(results: dict[str, dict[str, dict[str, float]]], path: Path) -> None:
    figure, drawn = figures.panels(len(results))
    for axes, (problem, rows) in zip(drawn, results.items(), strict=True):
        for name, marker, color in [
            ("Mean", "o", 0),
            ("99%", "|", 2),
            ("Constant's mean", "x", 1),
        ]:
            if values := {title: row[name] for title, row in rows.items() if name in row}:
                style = {"c": figures.COLORS[color], "label": name.lower(), "mew": 2}
                axes.semilogx(list(values.values()), list(values), marker, **style)
        axes.invert_yaxis()
        axes.tick_params(labelsize=8)
        axes.set(title=problem, xlabel="test error, radians")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figures.save(figure, path)
