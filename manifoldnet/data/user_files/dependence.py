"""Deal samples to the sides of a split, so that no held-out sample has a twin in training.

Group labels say which samples belong together. Without them, the data has to: equal or nearly
equal inputs are one unit, and rows that resemble their neighbours in the file go in blocks.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.dtypes import as_real
from manifoldnet.data.samples import Samples
from manifoldnet.data.stream import blocks, spread_over
from manifoldnet.manifolds import Manifold

Deal = Callable[[int], Tensor]
"""From a number of units to the side of each, with 0 for training."""

LEFT_OUT = -1
_FEWEST_UNITS = 10
_MOST_LEVELS = 12  # of an input that is a setting or a category
_SKETCH_NUMBERS, _SKETCH_WIDTHS = 1 << 24, (8, 64)
_TWIN_GAP, _MOST_TWINS = 20, 32
_SHORTEST_SERIES, _LONGEST_SERIES = 32, 1 << 15
_ANCHORS = 8
_BLOCK = 8  # in units of the lag at which the resemblance ends


@dataclass(frozen=True)
class Dealt:
    """Each sample's side, its cluster where samples depend on each other, and what was found."""

    sides: Tensor
    clusters: Tensor | None = None
    notes: tuple[str, ...] = ()


def deal_samples(samples: Samples, manifold: Manifold | None, deal: Deal, folds: int) -> Dealt:
    """For samples without groups. `manifold` is None where the targets are classes."""
    count = len(samples)
    sketch = _sketch(samples.inputs)
    first, units = _in_order_of_appearance(np.fromiter(row_hashes(samples.inputs), int, count))
    if _are_settings(sketch[first], count):
        note = (
            f"The inputs take only {len(first):,} distinct values, so the test errors are those of "
            "new samples at the same values."
        )
        return Dealt(deal(count), notes=(note,) * (len(first) < count))
    labels = samples.point_index[first].numpy() if manifold is None else np.zeros(len(first), int)
    reach = _reach(samples, manifold, first, sketch[first], labels)
    if manifold and not reach:  # a tight class would be taken for copies of one sample
        first, joined = _in_order_of_appearance(_near_copies(sketch[first]))
        units = joined[units]
    notes = []
    if len(first) < count:
        notes.append(
            f"{count - len(first):,} inputs repeat others, exactly or nearly, and stay on the same "
            "side of the split."
        )
    if not reach:
        return Dealt(deal(len(first))[units], torch.from_numpy(units) if notes else None, (*notes,))
    sides, clusters = _in_blocks(labels, reach, deal, folds)
    notes.append(
        f"Rows resemble their neighbours up to {reach:,} rows away, so they are split in blocks, "
        f"and {(sides[units] == LEFT_OUT).sum():,} held-out rows beside training rows are not "
        "scored. If new inputs will lie between these rows, as in a sweep, give "
        "--data.split random."
    )
    return Dealt(torch.from_numpy(sides[units]), torch.from_numpy(clusters[units]), (*notes,))


def row_hashes(inputs: Any, dtype: torch.dtype | None = None) -> Iterator[int]:
    """Equal for inputs that are equal in `dtype`, within one process."""
    for block in blocks(inputs.shape):
        values = inputs[block].to(dtype)
        yield from (hash(row.tobytes()) for row in (values + 0).numpy())  # -0 + 0 is 0


def _in_order_of_appearance(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first place of each distinct key, ascending, and the number of each key among those."""
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    return np.sort(first), first.argsort().argsort()[index]


def _sketch(inputs: Any) -> np.ndarray:
    """A few of the inputs' entries that vary, each with variance 1."""

    def entries(values: Tensor) -> Tensor:
        return as_real(values).flatten(1)

    parts = list(blocks(inputs.shape))
    probe = entries(inputs[spread_over(len(inputs), max(2, parts[0].stop))])
    (varied,) = (probe != probe[0]).any(0).nonzero(as_tuple=True)
    width = int(np.clip(_SKETCH_NUMBERS // len(inputs), *_SKETCH_WIDTHS))
    columns = varied[spread_over(len(varied), width)]
    sketch = torch.cat([entries(inputs[part])[:, columns].double() for part in parts]).numpy()
    return (sketch - sketch.mean(0)) / sketch.std(0)


def _are_settings(distinct: np.ndarray, count: int) -> bool:
    """Whether new inputs would repeat these too, as they cover a few settings or categories."""
    if len(distinct) < _FEWEST_UNITS or not distinct.size:
        return True
    levels = [len(np.unique(column)) for column in distinct.T]
    covered = math.prod(levels) <= count or count >= 20 * len(distinct)
    return len(distinct) < count and max(levels) <= _MOST_LEVELS and covered


def _near_copies(sketch: np.ndarray) -> np.ndarray:
    """A number that rows share if they are far nearer to each other than to any others."""
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    count, width = sketch.shape
    if width > _SKETCH_WIDTHS[0]:
        sketch = sketch @ np.random.RandomState(0).normal(size=(width, _SKETCH_WIDTHS[0]))
    tree, ranks = KDTree(sketch), range(2, 3 + min(_MOST_TWINS, count // _FEWEST_UNITS))
    distances = tree.query(sketch[spread_over(count, 256)], list(ranks))[0]
    jumps = distances[:, 1:] > _TWIN_GAP * distances[:, :-1]
    # By chance, one row in twenty has such a neighbour on a line, and far fewer in a plane.
    if jumps.any(1).mean() < (0.4 if width == 1 else 0.05) or jumps.any(1).sum() < _FEWEST_UNITS:
        return np.arange(count)
    radius = np.median(distances[:, 1:][jumps]) / 4
    nearest = tree.query(sketch, 8, distance_upper_bound=radius)[1]
    rows, ranks_within = (nearest < count).nonzero()
    links = coo_array((np.ones(len(rows)), (rows, nearest[rows, ranks_within])), (count, count))
    found, copies = csgraph.connected_components(links, directed=False)
    return copies if found >= _FEWEST_UNITS else np.arange(count)


def _reach(
    samples: Samples, manifold: Manifold | None, rows: np.ndarray, x: np.ndarray, labels: np.ndarray
) -> int:
    """Over how many rows both inputs and targets resemble each other; 0 if they do not."""
    x = x[:, [not _is_laid_out(column) for column in x.T]]
    if manifold is None:
        chance = ((np.bincount(labels) / len(labels)) ** 2).sum()
        in_runs = (labels[1:] == labels[:-1]).mean() > (1 + chance) / 2
        order = labels.argsort(kind="stable")[:_LONGEST_SERIES]
        return _resemblance(x[order], labels[order]) if in_runs else 0
    labels = labels[:_LONGEST_SERIES]
    if not (reach := _resemblance(x[:_LONGEST_SERIES], labels)):
        return 0
    index = samples.point_index[rows[:_LONGEST_SERIES]]
    # Distances, unlike entries, do not depend on which frame stands for a subspace.
    anchors = samples.points[index[spread_over(len(index), _ANCHORS)]]
    if math.prod(manifold.shape) == 1 and _is_laid_out(samples.points[index].numpy().ravel()):
        return 0
    parts = (samples.points[index[part]] for part in blocks((len(index), *anchors.shape)))
    y = torch.cat([manifold.chordal_dist(part[:, None], anchors) for part in parts])
    return min(reach, _resemblance(y.double().numpy(), labels))


def _is_laid_out(column: np.ndarray) -> bool:
    """Whether it is sorted, or repeats like an axis of a grid: an order that the user gave it."""
    steps = np.diff(column)
    if (steps >= 0).all() or (steps <= 0).all():
        return True
    period = 1 + int(((column[1:] == column[0]) & (steps != 0)).argmax())
    return 1 < period <= len(column) // 2 and bool((column[period:] == column[:-period]).all())


def _resemblance(series: np.ndarray, labels: np.ndarray) -> int:
    """The lag at which the variogram of the smooth columns levels off, within each label."""
    length = int(np.median(np.bincount(labels)[labels]))
    if length < _SHORTEST_SERIES or not series.size:
        return 0

    def variogram(lag: int) -> np.ndarray:
        return np.square(series[lag:] - series[:-lag])[labels[lag:] == labels[:-lag]].mean(0)

    # Rows that were sorted by something follow a trend, but are no nearer at lag 1 than at this.
    far = variogram(max(4, length // 16))
    smooth = variogram(1) < far * min(0.75, 1 - 4 / math.sqrt(len(series)))
    if smooth.mean() < 0.1:
        return 0
    lags = np.unique(np.geomspace(1, length // 4, 32).astype(int))
    values = np.array([variogram(lag)[smooth] for lag in lags])
    return int(np.median(lags[(values >= 0.75 * values.max(0)).argmax(0)]))


def _in_blocks(
    labels: np.ndarray, reach: int, deal: Deal, folds: int
) -> tuple[np.ndarray, np.ndarray]:
    """The side and the cluster of each row. Every label has blocks of its own on every side."""
    from scipy.ndimage import maximum_filter1d

    sides, clusters = np.zeros(len(labels), int), np.zeros(len(labels), int)
    order, ends = labels.argsort(kind="stable"), np.bincount(labels).cumsum()
    for rows, end in zip(np.split(order, ends[:-1]), ends, strict=True):
        count = max(8, folds, len(rows) // (_BLOCK * reach))
        if len(rows) >= count:  # a rarer label is all needed in training
            places = np.arange(len(rows))
            dealt = deal(count).numpy()[places * count // len(rows)]
            margin = min(reach, len(rows) // count // 4)
            beside = maximum_filter1d(dealt == 0, 2 * margin + 1, mode="constant")
            sides[rows] = np.where(beside & (dealt > 0), LEFT_OUT, dealt)
            clusters[rows] = end - len(rows) + places // (2 * reach)
    return sides, clusters
