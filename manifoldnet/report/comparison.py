"""The page of a comparison of runs."""

import os
import textwrap
from itertools import cycle, product
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from manifoldnet._core.files import write_folder
from manifoldnet.report.charts import COLORS, panels
from manifoldnet.report.html import render
from manifoldnet.training.comparison.comparing import Comparison
from manifoldnet.training.comparison.entries import Entry
from manifoldnet.training.sweeps.tables import columns
from manifoldnet.training.sweeps.trial import grouped

_MOST_CURVES, _MOST_CHARTS = 18, 12
_VERDICT_COLORS = {"better": COLORS[0], "worse": COLORS[-1]}


def write_comparison(comparison: Comparison, path: str | os.PathLike[str]) -> Path:
    """Write one HTML file with the tables, the paired differences and the learning curves.

    Args:
        comparison: What `training.compare` returned.
        path: The file, which is replaced if it exists.

    Returns:
        That path.
    """
    path = Path(path)
    names = {
        entry: f"#{number} {textwrap.shorten(entry.name, 64, placeholder=' …')}".replace("$", r"\$")
        for number, entry in enumerate(comparison.entries, 1)
    }
    trained = [entry for entry in comparison.entries if entry.curve("val/geodesic")]
    by_test_set = list(grouped(trained, comparison.test_sets.__getitem__).items())
    page = render(
        "comparison.html.jinja",
        comparison=comparison,
        columns=columns,
        differences=_differences(comparison, names) if comparison.differences else None,
        curves={n: _curves(each[:_MOST_CURVES], names) for n, each in by_test_set[:_MOST_CHARTS]},
        left_out=len(trained) - sum(len(e[:_MOST_CURVES]) for _, e in by_test_set[:_MOST_CHARTS]),
    )
    write_folder(path.parent, {path.name: page})
    return path


def _differences(comparison: Comparison, names: dict[Entry, str]) -> Figure:
    figure, (axes,) = panels(1)
    figure.set_figheight(0.9 + 0.26 * len(comparison.differences))
    labels = []
    for place, (entry, (other, gap)) in enumerate(comparison.differences.items()):
        color = _VERDICT_COLORS.get(gap.verdict, COLORS[1])
        axes.errorbar(gap.mean, place, xerr=gap.high and gap.high - gap.mean, fmt="o", c=color)
        labels.append(f"{names[entry]}, against {names[other].split()[0]}")
    axes.axvline(0, c="black", linewidth=0.8)
    axes.set_yticks(range(len(labels)), labels, fontsize="small")
    axes.set(xlabel="difference in test error; left of 0 is better", ylim=(len(labels) - 0.5, -0.5))
    return figure


def _curves(entries: list[Entry], names: dict[Entry, str]) -> Figure:
    figure, drawn = panels(2)
    figure.set_figheight(3 + 0.22 * ((len(entries) + 1) // 2))
    titles = {"val/geodesic": "Validation geodesic error", "train/loss": "Training loss"}
    for axes, (key, title) in zip(drawn, titles.items(), strict=True):
        for entry, (line, color) in zip(entries, cycle(product(["-", "--", ":"], COLORS))):
            curve = entry.curve(key)
            axes.plot(list(curve), list(curve.values()), f".{line}", c=color, label=names[entry])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(title=title, xlabel="epoch")
    lines, labels = drawn[0].get_legend_handles_labels()
    figure.legend(lines, labels, loc="outside lower left", ncols=2, frameon=False, fontsize="small")
    return figure
