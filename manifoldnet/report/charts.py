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
_DISTANCE = "geodesic error"


def learning_curves(history: list[dict[str, float]], best_epoch: int) -> Figure:
    figure, (loss, error) = panels(2)
    for axes, key, title in [
        (loss, "train/loss", "Training loss"),
        (error, "val/geodesic", f"Validation {_DISTANCE}"),
    ]:
        rows = [row for row in history if key in row]
        axes.plot([row["epoch"] for row in rows], [row[key] for row in rows], ".-", c=COLORS[0])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(title=title, xlabel="epoch")
        axes.update_datalim([(1, 0)], updatex=False)
    error.axvline(best_epoch, c=COLORS[1], linestyle=":", label=f"saved: epoch {best_epoch}")
    error.legend(frameon=False, loc="lower left")
    return figure


def error_charts(errors: dict[str, "Errors"]) -> Figure:
    """The distribution of each predictor's errors, and its mean principal angles if it has them."""
    angles = {name: each.angles for name, each in errors.items() if each.angles is not None}
    figure, drawn = panels(2 if angles else 1)
    shares = np.linspace(0, 1, 201)
    for (name, each), color in zip(errors.items(), COLORS, strict=False):
        drawn[0].plot(np.quantile(each.distances.numpy(), shares), shares, c=color, label=name)
    drawn[0].set(title="Share of samples within an error", xlabel=_DISTANCE, xlim=(0, None))
    drawn[0].legend(frameon=False, loc="lower right")
    if angles:
        _angle_bars(drawn[1], angles)
    return figure


def _angle_bars(axes: Axes, angles: dict[str, torch.Tensor]) -> None:
    width = 0.8 / len(angles)
    for slot, (each, color) in enumerate(zip(angles.values(), COLORS, strict=False)):
        degrees = each.mean(0).rad2deg().numpy()
        places = np.arange(len(degrees)) + 0.6 + (slot + 0.5) * width
        axes.bar(places, degrees, width, color=color)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(title="Mean principal angle, in degrees", xlabel="angle, from smallest to largest")


def panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9.6, 3.1), layout="constrained")
    drawn = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in drawn:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(axis="y", color="#e8e8e8")
    return figure, drawn
