"""Random shifts, zoom and lighting for a whole batch of images at once."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class RandomJitter(nn.Module):
    """Shift, zoom and relight each image of a batch by its own amounts, in training mode only.

    It never turns, mirrors or stretches an image, so it keeps the direction of whatever is shown.
    Borders are repeated. It takes pixels from 0 to 1, and draws from torch's global generator.

    Args:
        shift: The largest move each way, as a share of that side.
        zoom: The largest logarithm of the magnification; 0.1 is about 10% either way.
        lighting: The largest logarithm of the factors on brightness and on contrast. Each
            channel's own factor has half of that range.

    Example:
        >>> RandomJitter(shift=0.2)(torch.rand(8, 3, 32, 32)).shape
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
        """Images (N, C, H, W) to images of that shape."""
        if images.ndim != 4 or not images.is_floating_point():
            raise ValueError(
                f"RandomJitter takes floating-point images (N, C, H, W), not {images.dtype} of "
                f"shape {tuple(images.shape)}"
            )
        if not self.training:
            return images
        count, channels, height, width = images.shape

        def draw(largest: float, each: int = 1) -> Tensor:
            return images.new_empty(count, each, 1, 1).uniform_(-largest, largest)

        if self.shift or self.zoom:
            zoom = draw(self.zoom).exp()
            rows, columns = (_resampling(n, zoom, draw(self.shift)) for n in (height, width))
            images = rows @ images @ columns.mT
        if self.lighting:
            gain = (draw(self.lighting) + draw(self.lighting / 2, channels)).exp()
            contrast, mean = draw(self.lighting).exp(), images.mean((1, 2, 3), keepdim=True)
            images = torch.addcmul(gain * (1 - contrast) * mean, gain * contrast, images)
        return images

    def extra_repr(self) -> str:
        return f"shift={self.shift}, zoom={self.zoom}, lighting={self.lighting}"


def _resampling(length: int, zoom: Tensor, shift: Tensor) -> Tensor:
    """Matrices (N, 1, length, length) that interpolate linearly along one axis."""
    pixels, middle = torch.arange(length).to(zoom), (length - 1) / 2
    sources = ((pixels[:, None] - middle - shift * length) / zoom + middle).clamp(0, length - 1)
    return F.relu_(1 - (sources - pixels).abs_())
