"""A backbone and a head for subspaces of images, which keep each pixel in its place."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from manifoldnet._core.dtypes import at_least_single
from manifoldnet.manifolds import Manifold
from manifoldnet.nn.heads.base import zero_linear
from manifoldnet.nn.heads.plain import TangentHead

_DARK = 0.1  # of an image's mean brightness: below it, the logarithm would show only noise


class UNet(nn.Module):
    """A U-Net backbone for `PixelHead`: `width` features for each pixel of an aligned image.

    Its inputs are the brightness relative to the image's mean and the logarithm of that, so
    exposure does not matter. A summary of the whole image scales and shifts the decoder's maps.

    Args:
        input_shape: The shape of one image: (channels, height, width), with values from 0 up.
        width: The number of maps at the finest of three levels. It doubles at each further level.
        shrink: How many input pixels, in each direction, make one output pixel.
        mirror: Also read the mirrored image, in which a face's lit side covers its dark side.
        dropout: The dropout probability before the summary.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        width: int = 32,
        shrink: int = 1,
        mirror: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if len(input_shape) != 3 or shrink < 1 or any(side % shrink for side in input_shape[1:]):
            raise ValueError(
                f"UNet takes (channels, height, width) images whose sides are multiples of "
                f"shrink={shrink}, not shape {tuple(input_shape)}"
            )
        self.shrink, self.mirror = shrink, mirror
        channels, size = input_shape[0], [side // shrink for side in input_shape[1:]]
        self.stem = nn.Conv2d(channels * shrink**2 * (4 if mirror else 2), width, 3, padding=1)
        self.position = nn.Parameter(0.1 * torch.randn(*size, width))
        self.down = nn.ModuleList(
            [_block(width, width), _block(width, 2 * width, 2), _block(2 * width, 4 * width, 2)]
        )
        coarse = 4 * width * math.prod(math.ceil(side / 4) for side in size)
        self.summary = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(coarse, 256), nn.LayerNorm(256), nn.SiLU()
        )
        self.up = nn.ModuleList([_Merge(4 * width, 2 * width), _Merge(2 * width, width)])

    def forward(self, images: Tensor) -> Tensor:
        """From `images` (N, *input_shape) to features (N, pixels * width), pixel by pixel."""
        images = images.clamp_min(0)
        images = images / images.mean((1, 2, 3), keepdim=True).clamp_min(1e-12)
        maps = torch.cat([images - 1, (images + _DARK).log()], 1)
        if self.mirror:
            maps = torch.cat([maps, maps.flip(-1)], 1)
        maps = F.pixel_unshuffle(maps, self.shrink).contiguous(memory_format=torch.channels_last)
        maps = self.stem(maps)
        maps, skips = maps + self.position.permute(2, 0, 1).to(maps.dtype), []
        for block in self.down:
            skips.append(maps := block(maps))
        summary = self.summary(_by_pixel(skips.pop()))
        for merge in self.up:
            maps = merge(maps, skips.pop(), summary)
        return _by_pixel(maps)


class PixelHead(TangentHead):
    """A `TangentHead` for frames (pixels, p) that computes each row from that pixel's features.

    All pixels share one small linear map, so detail passes directly from the input image to the
    basis images. `UNet` gives such features.

    Args:
        in_features: The number of input features: equally many for each pixel, pixel by pixel.
        manifold: A manifold of real frames (pixels, p), such as a `Grassmann`.
        pole: As in `TangentHead`.
    """

    def __init__(self, in_features: int, manifold: Manifold, pole: Tensor | None = None) -> None:
        if len(manifold.shape) != 2 or manifold.is_complex or in_features % manifold.shape[0]:
            raise ValueError(
                f"PixelHead needs real frames and equally many features for each of their rows, "
                f"not {in_features} features for {manifold}: use the backbone UNet, with the "
                "shrink that leaves one pixel for each row"
            )
        super().__init__(1, manifold, pole)
        pixels, columns = manifold.shape
        self.linear = zero_linear(in_features // pixels, columns, self.pole)

    def tangent(self, features: Tensor) -> Tensor:
        """The tangent (..., pixels, p) at the pole, from features (..., in_features)."""
        pixels = self.manifold.shape[0]
        rows = self.linear(features.unflatten(-1, (pixels, -1)))
        rows = at_least_single(rows) * pixels**-0.5
        return self.manifold.isotropic_tangent(self.pole_for(rows), rows)


class _Merge(nn.Module):
    """Coarse maps, enlarged and added to finer ones, then modulated by the summary."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.narrow, self.modulation = nn.Conv2d(coarse, fine, 1), nn.Linear(256, 2 * fine)
        self.block = _block(fine, fine)

    def forward(self, coarse: Tensor, fine: Tensor, summary: Tensor) -> Tensor:
        scale, shift = self.modulation(summary)[..., None, None].chunk(2, 1)
        enlarged = F.interpolate(self.narrow(coarse), fine.shape[-2:]).to(fine.dtype)
        return self.block((fine + enlarged) * (1 + scale) + shift)


def _block(before: int, after: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(before, after, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(after),
        nn.SiLU(),
        nn.Conv2d(after, after, 3, padding=1, bias=False),
        nn.BatchNorm2d(after),
        nn.SiLU(),
    )


def _by_pixel(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1)
