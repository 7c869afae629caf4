"""Input images beside their true and predicted basis images."""

from collections.abc import Sequence

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from manifoldnet.manifolds import Grassmann
from manifoldnet.nn.heads.containing import Containment
from manifoldnet.training.selection.evaluation import Evaluation

MAX_COLUMNS = 6
_BRIGHTEN = 0.7


@torch.no_grad()
def basis_gallery(evaluation: Evaluation, indices: Sequence[int], labels: Sequence[str]) -> Figure:
    """One row for each test sample of `indices`: its input, its target, and the prediction."""
    manifold, shape = evaluation.model.manifold, evaluation.data.image_shape
    if shape is None or not isinstance(manifold, Grassmann):
        raise ValueError("basis images need targets that are subspaces of images")
    inputs, true = evaluation.data.splits.test.take(indices)
    predicted = Containment(manifold).nearest_inside(evaluation.model(inputs).to(true), true)
    true, predicted = (x.mT[:, :MAX_COLUMNS].unflatten(-1, shape) for x in (true, predicted))
    # A singular vector's sign is arbitrary: show the one that looks like a lit face.
    signs = torch.where(true.sum((0, 2, 3), keepdim=True) < 0, -1, 1)
    true, predicted = true * signs, predicted * signs

    rows, columns = true.shape[:2]
    tile = min(1.1, 8.4 / (2 * columns + 1))
    size = (tile * (2 * columns + 1) + 1.2, tile * rows * shape[0] / shape[1] + 0.5)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(rows, 3, width_ratios=[1, columns, columns], squeeze=False)
    for row, (left, middle, right) in enumerate(grid):
        left.imshow(inputs[row].mean(0).clamp(min=0).numpy() ** _BRIGHTEN, cmap="gray", vmin=0)
        left.set_ylabel(labels[row], rotation=0, ha="right", va="center", fontsize=9)
        low, high = true[row].amin((-2, -1), keepdim=True), true[row].amax((-2, -1), keepdim=True)
        _show_strip(middle, (true[row] - low) / (high - low))
        _show_strip(right, (predicted[row] - low) / (high - low))
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for axes, title in zip(grid[0], ["Input", "True basis", "Predicted basis"], strict=True):
        axes.set_title(title, fontsize=11)
    return figure


def _show_strip(axes: Axes, images: Tensor) -> None:
    axes.imshow(torch.cat(list(images), dim=1).numpy(), cmap="gray", vmin=0, vmax=1)
    for edge in range(1, len(images)):
        axes.axvline(edge * images.shape[-1] - 0.5, color="white", linewidth=1.5)


def gallery_by_error(evaluation: Evaluation) -> Figure:
    """Samples from the best to the worst, so that the picture flatters nothing."""
    distances, order = evaluation.test.distances.sort()
    shares = {"best": 0, "first quartile": 0.25, "median": 0.5, "third quartile": 0.75, "worst": 1}
    ranks = [round(share * (len(order) - 1)) for share in shares.values()]
    labels = [f"{name}\n{distances[rank]:.3f}" for name, rank in zip(shares, ranks, strict=True)]
    return basis_gallery(evaluation, order[ranks].tolist(), labels)
