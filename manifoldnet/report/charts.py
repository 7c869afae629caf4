"""Charts of training and of errors. Figures are made without pyplot, so they need no display."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

if TYPE_CHECKING:
    from manifoldnet.training.errors import Errors

# The model's colour comes first; the set stays distinct under colour blindness.
COLORS = ["#0072b2", "#999999", "#e69f00", "#009e73", "#cc79a7", "#d55e00"]
_MOST_BARS = 10


def learning_curves(history: list[dict[str, float]], best_epoch: int, title: str) -> list[Figure]:
    """The training loss, and under `title` the error that was watched."""
    figures = []
    for key, name in {"train/loss": "Training loss", "val/geodesic": title}.items():
        figure, axes = chart(name, "epoch")
        rows = [row for row in history if key in row]
        axes.plot([row["epoch"] for row in rows], [row[key] for row in rows], ".-", c=COLORS[0])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.update_datalim([(1, 0)], updatex=False)
        figures.append(figure)
    axes.axvline(best_epoch, c=COLORS[1], linestyle=":", label=f"saved: epoch {best_epoch}")
    axes.legend(frameon=False, loc="lower left")
    return figures


def error_charts(errors: dict[str, "Errors"], in_degrees: bool) -> list[Figure]:
    """The distribution of each predictor's errors, and its mean principal angles if it has them."""
    figure, axes = chart("Share of samples within an error", "degrees" if in_degrees else "error")
    shares = np.linspace(0, 1, 201)
    for (name, each), color in zip(errors.items(), COLORS, strict=False):
        distances = each.distances.double().rad2deg() if in_degrees else each.distances.double()
        curve = np.quantile(distances.numpy(), shares)
        axes.plot(curve, shares, c=color, label=name, zorder=3 if color == COLORS[0] else 2)
    axes.set_xlim(0)
    axes.legend(loc="lower right", fontsize="small", edgecolor="none")
    angles = [each.angles for each in errors.values() if each.angles is not None]
    return [figure, _angle_bars(angles)] if angles and angles[0].shape[1] > 1 else [figure]


def _angle_bars(angles: list[torch.Tensor]) -> Figure:
    figure, axes = chart("Mean principal angles", "angle, from smallest to largest", "degrees")
    width = 0.8 / len(angles)
    for slot, (each, color) in enumerate(zip(angles, COLORS, strict=False)):
        degrees = each.mean(0).rad2deg().numpy()
        places = np.arange(1, len(degrees) + 1)
        if len(degrees) > _MOST_BARS:
            axes.plot(places, degrees, c=color)
        else:
            axes.bar(places - 0.4 + (slot + 0.5) * width, degrees, width, color=color)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def chart(title: str, xlabel: str, ylabel: str = "") -> tuple[Figure, Axes]:
    """One that can be read on a phone. Its margins are fixed, as a layout doubles the time."""
    figure = Figure(figsize=(4.6, 3.2))
    axes = _plain(figure.add_axes((0.16, 0.15, 0.8, 0.75)))
    axes.set_title(title, y=1, fontsize=11)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.locator_params(nbins=5)
    axes.ticklabel_format(scilimits=(-3, 5))
    return figure, axes


def panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9.6, 3.1), layout="constrained")
    return figure, list(map(_plain, figure.subplots(1, count, squeeze=False)[0]))


def _plain(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(axis="y", color="#e8e8e8")
    return axes
