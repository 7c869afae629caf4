"""The report of a run."""

import html
import math
import os
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from manifoldnet._core.files import write_folder
from manifoldnet.report.charts import learning_curves
from manifoldnet.report.html import REPORT_FILE, figure_url, render
from manifoldnet.report.targets import Target, number
from manifoldnet.training.config.settings import dump_config
from manifoldnet.training.runs import Result
from manifoldnet.training.specs import without_arrays

_SHOWN = ("data", "architecture")
_MOST_CHARTS = 8  # for all targets together, as each takes a tenth of a second


def write_report(result: Result, folder: str | os.PathLike[str]) -> Path:
    """Write the HTML report of a run. What cannot be drawn is left out, with a warning.

    A Euclidean target or a basis vector is drawn as an image if it has an image's shape, has as
    many entries as an input image has pixels, or varies smoothly on a square. With over 12 classes,
    the ten most confused pairs replace the confusion matrix.

    Args:
        result: What `training.fit` or `training.evaluate_run` returned.
        folder: Where report.html is written, or replaced.

    Returns:
        The path of that file.
    """
    path = Path(folder) / REPORT_FILE
    write_folder(path.parent, {REPORT_FILE: report_page(result, path.parent)})
    return path


def report_page(result: Result, folder: Path) -> str:
    troubles: list[str] = []
    page = _attempt(troubles, _page, result, folder.resolve().name, troubles)
    if troubles:
        warnings.warn(f"a part of the report is left out, after {troubles[0]}", stacklevel=3)
    return page or f"<!doctype html><pre>{html.escape(result.metrics_text())}</pre>"


def _attempt(troubles: list[str], make: Callable[..., Any], *arguments: Any) -> Any:
    """No picture is worth a finished run, and a user's manifold or data may raise anything."""
    try:
        return make(*arguments)
    except Exception as error:
        troubles.append(f"{type(error).__name__}: {error}")
        return ()


@torch.no_grad()
def _page(result: Result, name: str, troubles: list[str]) -> str:
    evaluation, metrics, attempt = result.evaluation, result.metrics(), partial(_attempt, troubles)
    figures = metrics.get("targets", {"": metrics})

    def charts(make: Callable[..., Any], *arguments: Any) -> list[str]:
        return attempt(lambda: list(map(figure_url, make(*arguments))))

    return render(
        "report.html.jinja",
        name=name,
        evaluation=evaluation,
        header=result.header,
        metrics=metrics,
        targets=[Target(evaluation, own, key) for key, own in figures.items()],
        charts_each=min(4, _MOST_CHARTS // len(figures)),
        parameters=sum(weight.numel() for weight in evaluation.model.parameters()),
        settings=dump_config({key: without_arrays(result.header[key]) for key in _SHOWN}),
        learning_curves=learning_curves,
        attempt=attempt,
        charts=charts,
        troubles=troubles,
        number=number,
        degrees=math.degrees,
    )
