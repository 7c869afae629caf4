"""A backbone for recordings of several channels."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from manifoldnet.nn.layers.rotating_memory import RotatingMemory

_STRIDE, _PLACES = 4, 8


class SignalNet(nn.Module):
    """A backbone for recordings: strided convolutions and a `RotatingMemory`, then dense layers.

    The convolutions find short patterns. The dense layers see the strength of each pattern on
    average, and in up to eight parts of the recording. The memory tracks a state that the signal
    rotates, as a gyroscope's does. That state is also among the output features.

    Args:
        input_shape: The shape of one recording: (channels, time), (time, channels) or (time,).
        channels: The number of maps after each convolution.
        features: The width of the dense layers.
        blocks: The number of rotations in the memory.
        time_axis: The axis of a recording along which time runs, 0 or 1. By default, the longer.

    Examples:
        >>> mn.nn.SignalNet((200, 6))(torch.randn(4, 200, 6)).shape
        torch.Size([4, 112])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        channels: int = 32,
        features: int = 64,
        blocks: int = 8,
        time_axis: int | None = None,
    ) -> None:
        super().__init__()
        shape = (1, *input_shape)[-2:]
        if math.prod(shape) != math.prod(input_shape) or time_axis not in (None, 0, 1):
            raise ValueError(
                f"SignalNet takes (channels, time) or (time, channels), not {tuple(input_shape)} "
                f"with time_axis={time_axis}: reshape the recordings, and give 0 or 1"
            )
        self.shape = shape
        self.time_first = shape[0] > shape[1] if time_axis is None else time_axis == 0
        width, steps = reversed(shape) if self.time_first else shape
        self.memory = RotatingMemory(width, blocks)
        self.convolutions = nn.Sequential()
        while not self.convolutions or steps > _PLACES:
            kernel = 2 * _STRIDE - 1
            convolution = nn.Conv1d(width, channels, kernel, _STRIDE, kernel // 2, bias=False)
            self.convolutions.extend([convolution, nn.BatchNorm1d(channels), nn.SiLU()])
            width, steps = channels, math.ceil(steps / _STRIDE)
        seen = self.memory.out_features + channels * (steps + len(self.convolutions) // 3)
        self.dense = nn.Sequential(
            nn.Linear(seen, features), nn.SiLU(), nn.Linear(features, features), nn.SiLU()
        )

    def forward(self, signals: Tensor) -> Tensor:
        """From `signals` (N, *input_shape) to features (N, features + 6 * blocks)."""
        signals = signals.reshape(-1, *self.shape)
        maps = signals.mT if self.time_first else signals
        state, means = self.memory(maps), []
        for layer in self.convolutions:
            maps = layer(maps)
            means += [maps.mean(-1)] * isinstance(layer, nn.SiLU)
        places = maps.flatten(1) / maps.shape[-1]  # or they would drown the rest
        return torch.cat([self.dense(torch.cat([state, *means, places], 1)), state], 1)
