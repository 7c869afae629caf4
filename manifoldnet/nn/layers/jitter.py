"""Random shifts, zoom and lighting for a whole batch of images at once."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class RandomJitter(nn.Module):
    """Augmentation: a random shift, zoom and change of lighting for each image, in training only.

    It never rotates, mirrors or stretches an image, so targets such as directions stay valid.
    Border pixels are repeated. It takes pixels from 0 to 1, and uses torch's global generator.

    Args:
        shift: The largest shift in each direction, as a fraction of the image's side.
        zoom: The largest logarithm of the magnification; 0.1 is about 10% either way.
        lighting: The largest logarithm of the factors on brightness and on contrast. Each channel
            also gets its own factor, with half of that range.

    Examples:
        >>> mn.nn.RandomJitter(shift=0.2)(torch.rand(8, 3, 32, 32)).shape
        torch.Size([8, 3, 32, 32])
    """

    def __init__(self, shift: float = 0.1, zoom: float = 0.1, lighting: float = 0.3) -> None:
        super().__init__()
        if not all(0 <= each <= 1 for each in (shift, zoom, lighting)):
            raise ValueError(
                f"shift={shift}, zoom={zoom}, lighting={lighting}: give each from 0 to 1. A shift "
                "is a share of the side, not a number of pixels"
            )
        self.shift, self.zoom, self.lighting = shift, zoom, lighting

    def forward(self, images: Tensor) -> Tensor:
        """From `images` (N, C, H, W) to images of the same shape."""
        if images.ndim != 4 or not images.is_floating_point():
            raise ValueError(
                f"RandomJitter takes floating-point images (N, C, H, W), not {images.dtype} of "
                f"shape {tuple(images.shape)}"
            )
        if not self.training:
            return images
        count, channels = images.shape[:2]

        def draw(largest: float, each: int = 1) -> Tensor:
            return images.new_empty(count, each, 1, 1).uniform_(-largest, largest)

        if self.shift or self.zoom:
            # The grid runs from -1 to 1, and says where each new pixel comes from.
            zoom, shift = draw(self.zoom)[..., 0].exp(), draw(2 * self.shift, 2)[..., 0]
            back = zoom * torch.cat([torch.eye(2).to(images).expand(count, 2, 2), shift], 2)
            grid = F.affine_grid(back, list(images.shape), align_corners=False)
            images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
        if self.lighting:
            gain = (draw(self.lighting) + draw(self.lighting / 2, channels)).exp()
            contrast, mean = draw(self.lighting).exp(), images.mean((1, 2, 3), keepdim=True)
            images = torch.addcmul(gain * (1 - contrast) * mean, gain * contrast, images)
        return images

    def extra_repr(self) -> str:
        return f"shift={self.shift}, zoom={self.zoom}, lighting={self.lighting}"
