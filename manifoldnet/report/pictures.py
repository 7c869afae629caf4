"""The pictures of an analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure

from manifoldnet.report.charts import panels
from manifoldnet.report.points import draw, strips
from manifoldnet.report.predictions import aligned
from manifoldnet.stats.analysis import Analysis
from manifoldnet.stats.clustering.hierarchy import AgglomerativeClustering

_MOST_MODES, _MOST_LEAVES, _MOST_OVERLAID, _MOST_NAMED = 6, 60, 200, 10


def mean_picture(analysis: Analysis) -> Figure:
    """The mean; for planar shapes, over the specimens aligned with it."""
    manifold: Any = analysis.manifold
    mean = analysis.pca.mean_
    figure = Figure(figsize=(4.4, 3.2), layout="constrained")
    axes = figure.add_subplot()
    draw(manifold, axes, mean, mean[None])
    if manifold.drawn_as in ("outline", "landmarks"):
        axes.set_axis_off()
        shown = analysis.points[:: 1 + len(analysis.points) // _MOST_OVERLAID]
        outlines = manifold.outline(aligned(manifold, mean, shown)).numpy(force=True)
        if outlines.shape[-1] == 2:
            x, y = outlines.reshape(-1, 2).T
            axes.scatter(x, y, s=2, color="#aab2bb", linewidths=0, zorder=1.5)
            axes.autoscale()
    return figure


def mode_strips(analysis: Analysis) -> Figure:
    deviations = torch.linspace(-2, 2, 5)
    shares = analysis.pca.explained_variance_ratio_[:_MOST_MODES].tolist()
    return strips(
        analysis.manifold,
        [analysis.mode(index, deviations) for index in range(len(shares))],
        [f"Mode {index + 1}: {share:.1%} of the variance" for index, share in enumerate(shares)],
        [f"{step:+.0f} sd" if step else "mean" for step in deviations.tolist()],
    )


def geodesic_strips(analysis: Analysis, names: Sequence[str]) -> Figure:
    """Between the specimens at the two ends of the first mode, and those farthest apart."""
    first, points, distances = analysis.scores[:, 0], analysis.points, analysis.distances
    ends = (int(first.argmin()), int(first.argmax()))
    farthest = divmod(int(distances.argmax()), len(points))
    pairs = [ends] if set(ends) == set(farthest) else [ends, farthest]
    times = torch.linspace(0, 1, 7)
    return strips(
        analysis.manifold,
        [analysis.manifold.geodesic(points[i], points[j], times) for i, j in pairs],
        [f"From {names[i][:40]} to {names[j][:40]}: {distances[i, j]:.3g} apart" for i, j in pairs],
    )


def scatter(analysis: Analysis) -> Figure:
    """The first two scores, by cluster and by group."""
    scores = analysis.scores.numpy(force=True)
    second = scores[:, 1] if scores.shape[1] > 1 else np.zeros(len(scores))
    colorings = {"By cluster": (analysis.tree.labels_ + 1).tolist()}
    colorings |= {"By group": analysis.groups} if analysis.groups else {}
    figure, drawn = panels(len(colorings))
    figure.set_figheight(4)
    for axes, (title, labels) in zip(drawn, colorings.items(), strict=True):
        kinds = sorted(set(labels))
        palette = colormaps["tab10" if len(kinds) <= _MOST_NAMED else "tab20"]
        dots = []
        for number, kind in enumerate(kinds):
            own, color = np.array(labels) == kind, palette(number % palette.N)
            dots.append(axes.scatter(scores[own, 0], second[own], s=16, color=color, linewidths=0))
        axes.set(title=title, xlabel="mode 1", ylabel="mode 2")
        axes.set_aspect(1, adjustable="datalim")
        if len(kinds) <= _MOST_NAMED:
            legend = axes.legend(dots, [str(kind)[:30] for kind in kinds], fontsize=8)
            for text in legend.get_texts():
                text.set_parse_math(False)
    return figure


def dendrogram(
    tree: AgglomerativeClustering, names: Sequence[str], measure: str, height: float | None = None
) -> Figure:
    """A fitted `AgglomerativeClustering`, whose heights are in `measure`."""
    figure, (axes,) = panels(1)
    if height:
        figure.set_figheight(height)
    labels = [name[-24:].replace("$", r"\$") for name in names]
    tree.dendrogram(
        axes,
        labels=labels,
        truncate_mode="lastp",
        p=_MOST_LEAVES,
        leaf_rotation=90,
        leaf_font_size=7,
    )
    axes.set_ylabel(measure)
    return figure
