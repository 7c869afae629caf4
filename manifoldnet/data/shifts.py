"""Random shifts and mirrorings of a batch of images, in one gather."""

import torch
from torch import Tensor

from manifoldnet._core.seeding import noise


def shift_images(
    images: Tensor, pixels: int, mirror: bool = False, generator: torch.Generator | None = None
) -> Tensor:
    """Move each of `images` (N, C, H, W) by up to `pixels` each way, repeating its border.

    With `mirror`, half of them are also flipped from left to right.
    """
    count, channels, height, width = images.shape
    draws = noise(torch.rand, (3, count, 1), images.new_empty(0, dtype=torch.float32), generator)
    down, across = (draws[:2] * (2 * pixels + 1)).long() - pixels
    rows = (torch.arange(height, device=images.device) + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=images.device) + across).clamp(0, width - 1)
    if mirror:
        columns = torch.where(draws[2] < 0.5, columns.flip(1), columns)
    places = (rows.unsqueeze(2) * width + columns.unsqueeze(1)).view(count, 1, -1)
    return images.flatten(2).gather(2, places.expand(-1, channels, -1)).view(images.shape)
