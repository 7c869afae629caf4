"""The published search: from each start, against sparseness, and at the published sizes."""

import resource
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from matplotlib.figure import Figure

from experiments.figures import COLORS, data_path, panels, save, write_table
from experiments.oca import Split, faces, split
from experiments.oca_baselines import Array, error
from manifoldnet.oca import OCA, Projection, Recognition, Sparseness
from manifoldnet.oca.starts import Start
from manifoldnet.training import MNIST

STARTS: list[Start] = ["fda", "pca", "ica", "axes", "random"]
Row = dict[str, str]


def run(
    out: Path,
    source: str,
    parts: Sequence[Literal["starts", "sparseness", "sizes", "mnist"]] = ("starts", "sparseness"),
    mnist: str = "$MANIFOLDNET_DATA/mnist",
    people: int = 20,
    size: int = 32,
    d: int = 3,
    steps: int = 200,
    weights: Sequence[float] = (0, 2, 5, 10, 30),
    sizes: Sequence[tuple[int, int, int, int]] = (),
) -> None:
    """Each of `sizes` is the people, the side of an image, the steps and the levels of a fit."""
    if "starts" in parts:
        data = split(*faces(source, size, people), seed=0)
        write_table(out / "starts.md", _starts(data, d, steps, out))
    if "sparseness" in parts:  # on rendered faces, whose pictures may be published
        data = split(*faces("rendered", size, people), seed=0)
        write_table(out / "sparseness.md", _sparseness(data, d, steps, weights, out))
    if "sizes" in parts:
        write_table(out / "sizes.md", [_timed(source, size, *each) for each in sizes])
    if "mnist" in parts:
        write_table(out / "mnist.md", [_on_mnist(data_path(mnist))])


def _starts(data: Split, d: int, steps: int, out: Path) -> Iterator[Row]:
    X, y, X_test, y_test = data
    figure, charts = panels(3)
    for start, color in zip(STARTS, COLORS, strict=False):
        oca = OCA(d, init=start, regularize=False, search="stochastic", max_iter=steps)
        history = oca.set_params(random_state=0).fit(X, y, X_val=X_test, y_val=y_test).history_
        for axes, key in zip(charts, ["criterion", "accuracy", "val_accuracy"], strict=True):
            curve = np.array([(record["iteration"], record[key]) for record in history])
            axes.plot(*curve.T, c=color, label=start)
        first, last = history[0], history[-1]
        yield {
            "Start": start,
            "R": f"{first['criterion']:.2f} to {last['criterion']:.2f}",
            "Training accuracy": f"{first['accuracy']:.1%} to {last['accuracy']:.1%}",
            "Held-out accuracy": f"{first['val_accuracy']:.1%} to {last['val_accuracy']:.1%}",
        }
    basis = OCA(d, random_state=0).fit(X, y).components_.T
    yield {
        "Start": "the regularised default",
        "Held-out accuracy": f"{100 - error(basis, *data):.1f}%",
    }
    for axes, title in zip(charts, ["R", "Training accuracy", "Held-out accuracy"], strict=True):
        axes.set(title=title, xlabel="iteration", ylim=(0, 1.02))
    charts[0].legend(frameon=False, ncols=3, loc="lower right", columnspacing=1, handlelength=1)
    save(figure, out / "oca_starts.png")


def _sparseness(
    data: Split, d: int, steps: int, weights: Sequence[float], out: Path
) -> Iterator[Row]:
    bases, points = [], []
    for weight in weights:
        criterion = Recognition() + weight * Sparseness()
        oca = OCA(d, criterion=criterion, space="stiefel", regularize=False, max_iter=steps)
        basis = oca.set_params(random_state=0).fit(*data[:2]).components_.T
        sparseness = float(Sparseness()(Projection(torch.from_numpy(basis), torch.empty(0))))
        bases.append(basis)
        points.append((sparseness, 100 - error(basis, *data)))
        yield {
            "Weight": f"{weight:g}",
            "Sparseness": f"{sparseness:.2f}",
            "Held-out accuracy": f"{points[-1][1]:.1f}%",
        }
    save(_trade(weights, points, bases), out / "oca_sparseness.png")


def _trade(weights: Sequence[float], points: list[Any], bases: list[Array]) -> Figure:
    figure, (chart, gallery) = panels(2)
    chart.plot(*zip(*points, strict=True), ".-", c=COLORS[0])
    for weight, point in zip(weights, points, strict=True):
        chart.annotate(f"{weight:g}", point, xytext=(3, 4), textcoords="offset points")
    chart.set(title="Held-out accuracy, %, by weight of sparseness", xlabel="sparseness")
    chart.margins(0.1)
    side = round(len(bases[0]) ** 0.5)
    tiles = [[(u / abs(u).max()).reshape(side, side) for u in basis.T] for basis in bases]
    framed = np.pad(
        np.swapaxes(tiles, 0, 1), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=np.nan
    )
    gallery.imshow(np.block([list(row) for row in framed]), cmap="RdBu_r", vmin=-1, vmax=1)
    middles = (np.arange(len(weights)) + 0.5) * (side + 2)
    gallery.set_xticks(middles, [f"{weight:g}" for weight in weights])
    gallery.set(title="Basis images", xlabel="weight of sparseness", yticks=[])
    gallery.spines[:].set_visible(False)
    return figure


def _timed(source: str, size: int, people: int, side: int, steps: int, levels: int) -> Row:
    """A whole fit at d = 10, on images that are resized to `side`."""
    X, y = faces(source, size, people)
    images = torch.from_numpy(X).view(len(X), 1, round(X.shape[1] ** 0.5), -1)
    images = torch.nn.functional.interpolate(images, side, mode="bilinear", antialias=True)
    data = split(images.flatten(1).numpy(), y, seed=0)
    oca = OCA(10, search="stochastic", init="pca", regularize=False, random_state=0)
    oca.set_params(max_iter=2).fit(data[0][:, :64], data[1])  # loads the kernels
    oca.set_params(max_iter=steps, image_shape=(side, side), levels=levels)
    began = time.perf_counter()
    oca.fit(*data[:2])
    seconds = time.perf_counter() - began
    return {
        "Work": f"{people} classes, {side} x {side}, {steps} iterations, levels={levels}",
        "Seconds": f"{seconds:.2f}",
        "R": f"{oca.history_[0]['criterion']:.2f} to {oca.history_[-1]['criterion']:.2f}",
        "Held-out error": f"{error(oca.components_.T, *data):.1f}%",
    }


def _on_mnist(folder: Path) -> Row:
    """The default fit at d = 10. Run it alone: the memory is the peak of the whole process."""
    digits = MNIST(str(folder))
    (X, y), (X_test, y_test) = (
        (images.flatten(1).float().div_(255).numpy(), labels.numpy())
        for images, labels in map(digits.read_images, (True, False))
    )
    began = time.perf_counter()
    basis = OCA(10, random_state=0).fit(X, y).components_.T
    seconds = time.perf_counter() - began
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # Linux counts KiB
    return {
        "Seconds": f"{seconds:.1f}",
        "GB beyond the data": f"{(peak - X.nbytes) / 1e9:.2f}",
        "Test error": f"{error(basis, X, y, X_test, y_test):.2f}%",
    }
