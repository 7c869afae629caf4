"""The folder that `manifoldnet analyze --manifold flow` writes."""

import io
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from manifoldnet.flow.analysis import Analysis
from manifoldnet.report.analysis import csv_text
from manifoldnet.report.charts import COLORS, panels
from manifoldnet.report.html import REPORT_FILE, render
from manifoldnet.report.pictures import dendrogram
from manifoldnet.training.files import write_atomically

FORMAT_VERSION = 1
_MOST_CHARTS = 12


def write_flow_analysis(
    analysis: Analysis,
    folder: str | os.PathLike[str],
    names: Sequence[str] | None = None,
    skipped: Sequence[str] = (),
) -> Path:
    """Write the table, arrays and report of `analysis` into `folder`; return the report's path."""
    folder, graph, images = Path(folder), analysis.graph, analysis.graph.images
    names = list(map(str, range(len(graph))) if names is None else names)
    parts, shown = graph.components(), analysis.charts[:_MOST_CHARTS]
    part_of = {int(i): k for k, part in enumerate(parts, 1) for i in part}
    chart_of = {i: k for k, chart in enumerate(analysis.charts, 1) for i in chart.members}
    points = dict(zip(analysis.main.tolist(), analysis.embedding.points.tolist(), strict=True))
    summary = {
        "format_version": FORMAT_VERSION,
        "manifold": "flow",
        "count": len(graph),
        "skipped": list(skipped),
        "pairs": {"tried": graph.tried, "accepted": graph.lengths.nnz // 2},
        "parts": [len(part) for part in parts],
        "dimension": analysis.embedding.dimension,
        "residual_variance": analysis.embedding.residual_variance.tolist(),
        "mean": {
            "images": len(analysis.averaged),
            "variance": float(analysis.mean.variance),
            "converged": bool(analysis.mean.converged),
        },
        "charts": [
            {"template": names[chart.reference], "images": len(chart.members)}
            for chart in analysis.charts
        ],
        "clusters": analysis.tree.n_clusters_,
    }
    start, end = images[list(analysis.ends)]
    fade = torch.stack([start.lerp(end, t) for t in np.linspace(0, 1, len(analysis.strip))])
    page = render(
        "flow.html.jinja",
        name=folder.resolve().name,
        summary=summary,
        ends=[names[index] for index in analysis.ends],
        embedding=_embedding(analysis, [chart_of[index] for index in points]),
        mean=_gallery(torch.stack([analysis.mean.point, images[analysis.averaged].mean(0)])),
        templates=_gallery(images[[chart.reference for chart in shown]]),
        shown=len(shown),
        strip=_gallery(analysis.strip, fade),
        dendrogram=dendrogram(analysis.tree, names, "mean geodesic distance"),
    )
    axes = [f"isomap_{k + 1}" for k in range(analysis.embedding.points.shape[1])]
    rows = (
        [name, part_of[i], chart_of[i], label + 1, *points.get(i, [""] * len(axes))]
        for i, (name, label) in enumerate(zip(names, analysis.tree.labels_, strict=True))
    )
    arrays = io.BytesIO()
    tensors = {"mean": analysis.mean.point, "strip": analysis.strip, "distances": graph.distances()}
    np.savez(arrays, allow_pickle=False, **{key: t.numpy(force=True) for key, t in tensors.items()})
    files: dict[str, str | bytes] = {
        "summary.json": json.dumps(summary, indent=2, ensure_ascii=False) + "\n",
        "images.csv": csv_text(["name", "part", "chart", "cluster", *axes], rows),
        "analysis.npz": arrays.getvalue(),
        REPORT_FILE: page,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(folder / name, content)
    return folder / REPORT_FILE


def show_rows(axes: Axes, *rows: Tensor) -> None:
    """Draw each of `rows` (N, C, H, W) as a line of images."""
    framed = (torch.nn.functional.pad(row, [1] * 4, value=1).expand(-1, 3, -1, -1) for row in rows)
    sheet = torch.cat([torch.cat(list(row), -1) for row in framed], -2)
    axes.imshow(sheet.clamp(0, 1).movedim(0, -1).numpy(force=True))
    axes.axis("off")


def _gallery(*rows: Tensor) -> Figure:
    count, _, height, width = rows[0].shape
    inches = min(2, 9.6 / count)
    figure = Figure(figsize=(inches * count, inches * len(rows) * min(3, height / width)))
    show_rows(figure.add_axes((0, 0, 1, 1)), *rows)
    return figure


def _embedding(analysis: Analysis, charts: list[int]) -> Figure:
    figure, (places, residuals) = panels(2)
    points = analysis.embedding.points.numpy(force=True)[:, :2]
    edges = np.array(analysis.graph.lengths[analysis.main][:, analysis.main].nonzero())
    places.plot(*points[edges].transpose(2, 0, 1), c="#dddddd", linewidth=0.5, zorder=1)
    places.scatter(
        points[:, 0], points[:, 1], c=[f"C{chart - 1}" for chart in charts], s=14, zorder=2
    )
    places.set(title="Isomap in pixels of motion, coloured by chart")
    places.set_aspect("equal", "datalim")
    shares = analysis.embedding.residual_variance.tolist()
    residuals.bar([str(k + 1) for k in range(len(shares))], shares, color=COLORS[0])
    residuals.set(title="Residual variance", xlabel="coordinates")
    return figure
