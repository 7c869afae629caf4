"""How well random measurements keep the distances between images."""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifoldnet._core.seeding import noise
from manifoldnet.flow.checks import as_ensemble
from manifoldnet.manifolds.arguments import size


def projection_distortion(
    images: Tensor, measurements: Sequence[int], *, generator: torch.Generator | None = None
) -> Tensor:
    """|projected distance / true distance - 1| (len(measurements), pairs) for all distinct pairs.

    A measurement is a sum of the pixels with independent normal weights.
    """
    vectors = as_ensemble(images, 2).flatten(1)
    size("the number of images", len(vectors), most=5000)
    true = torch.pdist(vectors)
    distinct = true > 0
    true = true[distinct]
    errors = true.new_empty(len(measurements), len(true))
    for row, count in zip(errors, measurements, strict=True):
        shape = vectors.shape[1], size("each number of measurements", count)
        projected = vectors @ noise(torch.randn, shape, vectors, generator) / count**0.5
        row.copy_((torch.pdist(projected)[distinct] / true - 1).abs())
    return errors
