"""Pictures of single points, and strips of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from manifoldnet.manifolds import Manifold
from manifoldnet.report.charts import COLORS
from manifoldnet.report.sketches import flattened, sketch

_GHOST = "#cfd4da"


def draw(manifold: Manifold, axes: Axes, point: Tensor, row: Tensor) -> None:
    """Draw a point on the scale of all in its `row` (n, *shape)."""
    painter = {"outline": _curve, "landmarks": _landmarks}.get(manifold.drawn_as, _sketch)
    painter(manifold, axes, point, row)


def _sketch(manifold: Manifold, axes: Axes, point: Tensor, row: Tensor) -> None:
    found = sketch(manifold, torch.cat([point[None], row]))
    if found is None:
        return _entries(axes, point, row)
    for line in found.guides:
        axes.plot(*line.numpy().T, color=_GHOST, linewidth=0.8)
    for line, color in zip(found.lines[0].numpy(), found.colors, strict=True):
        axes.plot(*line.T, color=color, marker="o" * (len(line) < 3), markevery=[-1], markersize=4)
    axes.set(xticks=[], yticks=[], frame_on=False)
    return _frame(axes, found.extent())


def _entries(axes: Axes, point: Tensor, row: Tensor) -> None:
    entries, limit = point.real.numpy(force=True), float(row.abs().max()) or 1.0
    if point.is_complex() and point.ndim == 2:  # the imaginary parts go beside the real ones
        entries = np.hstack([entries, point.imag.numpy(force=True)])
    if entries.ndim < 2:
        axes.bar(np.arange(entries.size), entries.ravel(), color=COLORS[0])
        axes.set_ylim(-limit, limit)
    else:
        entries = entries.reshape(len(entries), -1)
        axes.imshow(entries, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    axes.set_box_aspect(1)


def _curve(manifold: Any, axes: Axes, point: Tensor, row: Tensor) -> None:
    x, y = manifold.outline(point).numpy(force=True).T
    axes.fill(x, y, facecolor="#d9eaf4", edgecolor=COLORS[0], linewidth=1.2)
    _frame(axes, manifold.outline(row))


def _landmarks(manifold: Any, axes: Axes, point: Tensor, row: Tensor) -> None:
    """With a line from where each landmark lies in the middle of the row."""
    point, row = manifold.outline(point), manifold.outline(row)
    middle = row[len(row) // 2]
    here, before = (flattened(t, middle).numpy(force=True) for t in (point, middle))
    axes.plot(*np.stack([before, here]).transpose(2, 0, 1), color=COLORS[2], linewidth=1.2)
    axes.scatter(before[:, 0], before[:, 1], s=8, color=_GHOST, zorder=2)
    axes.scatter(here[:, 0], here[:, 1], s=10, color=COLORS[0], zorder=3)
    _frame(axes, flattened(row, middle))


def strips(
    manifold: Manifold, rows: Sequence[Tensor], titles: Sequence[str], steps: Sequence[str] = ()
) -> Figure:
    """Draw rows of points side by side, such as the steps along a mode of variation.

    Args:
        manifold: The manifold of the points. It decides how each is drawn.
        rows: For each row, its points (n, *shape).
        titles: A title for each row.
        steps: A label for each of the n columns, or none.

    Returns:
        A Matplotlib figure, which is not registered with pyplot. Save it with `savefig`.

    Examples:
        >>> figure = mn.report.strips(mn.Sphere(3), [torch.eye(3)[:2]], ["Two directions"])
        >>> len(figure.axes)
        2
    """
    figure = Figure(figsize=(9.6, 1.55 * len(rows) + 0.2), layout="constrained")
    parts = figure.subfigures(len(rows), squeeze=False)[:, 0]
    for part, row, title in zip(parts, rows, titles, strict=True):
        part.suptitle(title, x=0.01, ha="left", fontsize=10, parse_math=False)
        for column, axes in enumerate(part.subplots(1, len(row), squeeze=False)[0]):
            draw(manifold, axes, row[column], row)
            axes.set(xticks=[], yticks=[], frame_on=False)
            if steps:
                axes.set_xlabel(steps[column], fontsize=8, color="#59636e")
    return figure


def _frame(axes: Axes, points: Tensor) -> None:
    (left, bottom), (right, top) = (t.tolist() for t in points.flatten(0, -2).aminmax(dim=0))
    margin = 0.06 * max(right - left, top - bottom)
    axes.set(xlim=(left - margin, right + margin), ylim=(bottom - margin, top + margin), aspect=1)
