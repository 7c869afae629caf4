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
    """Measure how much Gaussian random projections change the pixel distances between images.

    Args:
        images: (N, C, H, W), up to 5,000 of them.
        measurements: The numbers of projections to try.
        generator: Draws the projections.

    Returns:
        |projected distance / true distance - 1|, as (len(measurements), P) for the P pairs of
        images that differ.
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
