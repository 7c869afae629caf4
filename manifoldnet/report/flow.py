"""The folder that `manifoldnet analyze --manifold flow` writes."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from manifoldnet._core.files import csv_header, csv_rows
from manifoldnet.flow.analysis import Analysis
from manifoldnet.report.analysis import write_results
from manifoldnet.report.charts import COLORS, panels
from manifoldnet.report.html import render
from manifoldnet.report.pictures import dendrogram

_MOST_CHARTS = 12


def write_flow_analysis(
    analysis: Analysis,
    folder: str | os.PathLike[str],
    names: Sequence[str] | None = None,
    skipped: Sequence[str] = (),
) -> Path:
    """Write the table, arrays and HTML report of an optical-flow analysis.

    Args:
        analysis: What `flow.analyze` returned.
        folder: Where the files are written.
        names: A name for each image; by default its index.
        skipped: A line for each file that was left out, to list in the report.

    Returns:
        The path of report.html.
    """
    folder, graph, images = Path(folder), analysis.graph, analysis.graph.images
    names = list(map(str, range(len(graph))) if names is None else names)
    parts, shown = graph.components(), analysis.charts[:_MOST_CHARTS]
    part_of, chart_of = np.zeros((2, len(graph)), int)
    for number, part in enumerate(parts, 1):
        part_of[part.tolist()] = number
    for number, chart in enumerate(analysis.charts, 1):
        chart_of[list(chart.members)] = number
    main = analysis.main.tolist()
    points = np.full((len(graph), analysis.embedding.points.shape[1]), np.nan)
    points[main] = analysis.embedding.points.numpy(force=True)
    summary = {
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
        embedding=_embedding(analysis, chart_of[main].tolist()),
        mean=_gallery(torch.stack([analysis.mean.point, images[analysis.averaged].mean(0)])),
        templates=_gallery(images[[chart.reference for chart in shown]]),
        shown=len(shown),
        strip=_gallery(analysis.strip, fade),
        dendrogram=dendrogram(analysis.tree, names, "mean geodesic distance"),
    )
    axes = [f"isomap_{k + 1}" for k in range(points.shape[1])]
    table = csv_header(["name", "part", "chart", "cluster", *axes]) + csv_rows(
        np.array(names), part_of, chart_of, analysis.tree.labels_ + 1, points
    )
    tensors = {"mean": analysis.mean.point, "strip": analysis.strip, "distances": graph.distances()}
    return write_results(folder, {"images.csv": table}, summary, tensors, page)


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
    residuals.set(title="Residual variance", xlabel="coordinates", ylim=(0, None))
    return figure
