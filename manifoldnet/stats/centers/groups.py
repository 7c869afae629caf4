"""The centres of many groups of one sample, found together."""

from collections.abc import Iterator

import torch
from torch import Tensor

from manifoldnet.manifolds import Manifold
from manifoldnet.stats.sample import Center, warm_started


def group_centers(
    manifold: Manifold,
    center: Center,
    points: Tensor,
    weights: Tensor,
    labels: Tensor,
    init: Tensor | None = None,
) -> Tensor:
    """The centre (k, *shape) of the points (N, *shape) with each of the labels 0 to k - 1.

    A group without weight keeps its place in `init`, which is also where the others start.
    """
    center, (kept,) = warm_started(center), weights.nonzero(as_tuple=True)
    labels, order = labels[kept].sort(stable=True)
    members, sizes = kept[order], labels.bincount()
    firsts = sizes.cumsum(0) - sizes
    centers = points.new_empty((len(sizes), *manifold.shape)) if init is None else init.clone()
    for groups, width in _similar_sizes(sizes):
        # Shorter groups are filled up with their first member, at weight 0.
        places = torch.arange(width, device=sizes.device)
        present = places < sizes[groups].unsqueeze(1)
        rows = members[firsts[groups].unsqueeze(1) + places * present]
        near = None if init is None else init[groups]
        centers[groups] = center(manifold, points[rows], weights[rows] * present, near).point
    return centers


def _similar_sizes(sizes: Tensor) -> Iterator[tuple[Tensor, int]]:
    """Batches of the groups that are not empty, and a width that wastes at most half of each."""
    sizes, groups = sizes.sort(descending=True)
    done, counts = 0, sizes.tolist()
    while done < len(counts) and (width := counts[done]):
        end = sum(2 * count >= width for count in counts)
        yield groups[done:end], width
        done = end
