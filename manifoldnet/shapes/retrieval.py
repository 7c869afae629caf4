"""The usual score of shape retrieval."""

from typing import Any

import torch

from manifoldnet.shapes.distances import distance_table
from manifoldnet.stats.estimator import encode_labels
from manifoldnet.stats.sample import Points


def bulls_eye(distances: Points, labels: Any) -> float:
    """The bull's-eye score of shape retrieval.

    For a shape whose class has n members, it counts those members among the 2n nearest shapes. The
    shape itself is included.

    Args:
        distances: All pairwise distances `(N, N)`.
        labels: The class of each shape, `(N,)`.

    Returns:
        The sum of the counts, as a share of the largest possible sum.
    """
    distances = distance_table(distances)
    classes = encode_labels(labels, len(distances))[1].to(distances.device)
    sizes = classes.bincount()[classes]
    nearest = distances.topk(min(2 * int(sizes.max()), len(classes)), largest=False).indices
    counted = torch.arange(nearest.shape[1], device=sizes.device) < 2 * sizes[:, None]
    return float(((classes[nearest] == classes[:, None]) & counted).sum() / sizes.sum())
