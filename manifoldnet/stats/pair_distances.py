"""The distances within one sample, each pair once, for half the memory of `cdist`."""

from collections.abc import Iterator

import torch
from torch import Tensor

from manifoldnet._core.blocks import block_length
from manifoldnet._core.progress import with_progress
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.pairwise.tables import Metric


def upper_strips(
    manifold: Manifold, points: Tensor, metric: Metric | None = None
) -> Iterator[Tensor]:
    """Blocks of rows of the distance matrix, each from its own part of the diagonal rightward."""
    axis = manifold.sample_axis
    count = points.shape[axis]
    height = block_length(points, count, points.shape[:axis].numel())
    if height >= count:
        yield manifold.cdist(points, metric=metric)
        return
    firsts = range(0, count, height)
    for first in with_progress(firsts, len(firsts), "distances"):
        _, rows, later = points.tensor_split([first, first + height], axis)
        parts = [manifold.cdist(rows, y, metric=metric, progress=False) for y in (None, later)]
        yield torch.cat(parts, -1)
