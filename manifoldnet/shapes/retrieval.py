"""The usual score of shape retrieval."""

from typing import Any

import torch

from manifoldnet.shapes.distances import distance_table
from manifoldnet.stats.estimator import encode_labels
from manifoldnet.stats.sample import Points


def bulls_eye(distances: Points, labels: Any) -> float:
    """The share of each shape's class, itself included, among twice as many nearest shapes.

    `distances` are (N, N), and `labels` (N,).
    """
    distances = distance_table(distances)
    classes = encode_labels(labels, len(distances))[1].to(distances.device)
    sizes = classes.bincount()[classes]
    nearest = distances.topk(min(2 * int(sizes.max()), len(classes)), largest=False).indices
    counted = torch.arange(nearest.shape[1], device=sizes.device) < 2 * sizes[:, None]
    return float(((classes[nearest] == classes[:, None]) & counted).sum() / sizes.sum())
