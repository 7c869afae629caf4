"""Small networks that turn inputs into the features that a head reads."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MLP(nn.Sequential):
    """Fully connected layers with SiLU activations, from (N, *input_shape) to (N, widths[-1]).

    Args:
        input_shape: The shape of one input, which is flattened.
        widths: The width of each layer. The last is the number of output features.

    Examples:
        >>> mn.nn.MLP((3, 3), widths=[64, 16])(torch.randn(5, 3, 3)).shape
        torch.Size([5, 16])
    """

    def __init__(self, input_shape: Sequence[int], widths: Sequence[int] = (256, 256)) -> None:
        super().__init__(nn.Flatten())
        for before, after in pairwise([math.prod(input_shape), *widths]):
            self.extend([nn.Linear(before, after), nn.SiLU()])


class ConvNet(nn.Module):
    """A small convolutional backbone: 3 x 3 convolutions, then one dense layer.

    Each convolution after the first halves the height and the width. The dense layer sees every
    position, which suits aligned images such as cropped faces.

    Args:
        input_shape: The shape of one image: (channels, height, width).
        channels: The number of maps after each convolution.
        features: The width of the dense layer.
        dropout: The dropout probability before the dense layer.
        standardize: Give each image mean 0 and variance 1, so that exposure does not matter.
        stride: The stride of the first convolution, whose kernel is widened to match. A stride of 2
            saves three quarters of the work.

    Examples:
        >>> mn.nn.ConvNet((1, 28, 28), features=32)(torch.rand(5, 1, 28, 28)).shape
        torch.Size([5, 32])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        channels: Sequence[int] = (16, 32, 64),
        features: int = 256,
        dropout: float = 0.0,
        standardize: bool = True,
        stride: int = 1,
    ) -> None:
        super().__init__()
        if len(input_shape) != 3:
            raise ValueError(
                f"ConvNet takes (channels, height, width) images, not shape {tuple(input_shape)}: "
                "add a channel axis, or use MLP for vectors"
            )
        if stride < 1:
            raise ValueError(f"stride is {stride}: give 1 or more")
        self.standardize = standardize
        maps, height, width = input_shape
        self.convolutions = nn.Sequential()
        for depth, count in enumerate(channels):
            step, reach = (2, 1) if depth else (stride, stride)
            convolution = nn.Conv2d(maps, count, 2 * reach + 1, step, reach, bias=False)
            self.convolutions.extend([convolution, nn.BatchNorm2d(count), nn.ReLU(inplace=True)])
            maps, height, width = count, math.ceil(height / step), math.ceil(width / step)
        self.dense = nn.Sequential(
            nn.Dropout(dropout), nn.Linear(maps * height * width, features), nn.SiLU()
        )

    def forward(self, images: Tensor) -> Tensor:
        """From `images` (N, *input_shape) to features (N, features)."""
        if self.standardize:
            images = standardize(images)
        # Convolutions are fastest with the channels stored last, and flattening is then free.
        maps = self.convolutions(images.to(memory_format=torch.channels_last))
        return self.dense(maps.permute(0, 2, 3, 1).flatten(1))


def standardize(batch: Tensor) -> Tensor:
    """Give each item mean 0 and variance 1; a blank item becomes zeros."""
    return F.layer_norm(batch, batch.shape[1:], eps=1e-12)
