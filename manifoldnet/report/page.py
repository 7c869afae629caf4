"""The report of a run."""

import os
from pathlib import Path

from manifoldnet._core.files import write_folder
from manifoldnet.report.bases import gallery_by_error
from manifoldnet.report.charts import error_charts, learning_curves
from manifoldnet.report.html import REPORT_FILE, render
from manifoldnet.training.config.settings import dump_config
from manifoldnet.training.runs import Result
from manifoldnet.training.specs import without_arrays

_SHOWN = ("data", "architecture")


def write_report(result: Result, folder: str | os.PathLike[str]) -> Path:
    """Write the report of `result` into `folder`, and return its path."""
    path = Path(folder) / REPORT_FILE
    write_folder(path.parent, {REPORT_FILE: report_page(result, path.parent)})
    return path


def report_page(result: Result, folder: Path) -> str:
    evaluation, metrics = result.evaluation, result.metrics()
    errors = {"model": evaluation.test}
    errors |= {name.replace("_", " "): each for name, each in evaluation.baselines.items()}
    return render(
        "report.html.jinja",
        name=folder.resolve().name,
        splits=evaluation.data.splits,
        summary=evaluation.data.summary(),
        parameters=sum(weight.numel() for weight in evaluation.model.parameters()),
        rows=dict(zip(errors, [metrics["test"], *metrics["baselines"].values()], strict=True)),
        choice=metrics.get("choice"),
        refit=result.header.get("refit"),
        scores=evaluation.scores,
        balls=metrics.get("conformal"),
        curves=metrics["history"] and learning_curves(metrics["history"], metrics["best_epoch"]),
        errors=error_charts(errors),
        gallery=gallery_by_error(evaluation) if evaluation.data.image_shape else None,
        settings=dump_config({key: without_arrays(result.header[key]) for key in _SHOWN}),
    )
