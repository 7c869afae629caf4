"""Layers for several inputs, such as an image and a vector, that lie end to end in one vector."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from manifoldnet.nn.backbones.small import MLP
from manifoldnet.nn.layers.scaling import Scaling


class PartScaling(Scaling):
    """A first layer for several inputs that are flattened and concatenated into one vector.

    Each part has its own scaling, and is then divided by the square root of its length. So a single
    number counts as much as a whole image in the distance between two inputs.

    Args:
        scalings: One for each part, in order. Their `input_shape`s divide up the vector.
    """

    def __init__(self, scalings: Sequence[Scaling]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(scalings)
        self.complex = any(each.complex for each in scalings)
        self.input_shape = (sum(math.prod(each.input_shape) for each in scalings),)
        self.output_shape = (sum(math.prod(each.output_shape) for each in scalings),)

    @property
    def scalings(self) -> list[Scaling]:
        return list(self.parts)  # type: ignore[arg-type]

    def forward(self, inputs: Tensor) -> Tensor:
        """From (N, *input_shape) to (N, *output_shape)."""
        scaled = [scaling(part).flatten(1) for scaling, part in self._pairs(inputs)]
        return torch.cat([part / math.sqrt(part.shape[1]) for part in scaled], 1)

    def fit(self, inputs: Tensor, /) -> None:
        for scaling, part in self._pairs(inputs):
            scaling.fit(part)

    def examples(self, count: int) -> Tensor:
        return torch.cat([each.examples(count).flatten(1) for each in self.scalings], 1)

    def _pairs(self, inputs: Tensor) -> list[tuple[Scaling, Tensor]]:
        parts = split_parts(inputs, [each.input_shape for each in self.scalings])
        pairs = zip(self.scalings, parts, strict=True)
        # One complex part makes the whole vector complex.
        return [(s, part.real if self.complex and not s.complex else part) for s, part in pairs]


class Branches(nn.Module):
    """A backbone for several inputs: one branch for each, then dense layers on all features.

    It reads the output of `PartScaling`.

    Args:
        shapes: The shape of each scaled part.
        backbones: For each part, a module from (N, *shape) to features (N, F).
        widths: The widths of the dense layers. The last is the number of output features.

    Examples:
        >>> parts = [mn.nn.ConvNet((1, 8, 8)), mn.nn.MLP((3,))]
        >>> mn.nn.Branches([(1, 8, 8), (3,)], parts)(torch.randn(5, 67)).shape
        torch.Size([5, 128])
    """

    def __init__(
        self,
        shapes: Sequence[Sequence[int]],
        backbones: Sequence[nn.Module],
        widths: Sequence[int] = (128, 128),
    ) -> None:
        super().__init__()
        if len(shapes) != len(backbones):
            raise ValueError(f"there are {len(shapes)} inputs: give a backbone for each")
        self.shapes, self.backbones = [tuple(shape) for shape in shapes], nn.ModuleList(backbones)
        with torch.no_grad():
            features = self.eval()._features(torch.zeros(2, sum(map(math.prod, shapes))))
        self.dense = MLP(features.shape[1:], widths)
        self.train()

    def forward(self, inputs: Tensor) -> Tensor:
        """From concatenated `inputs` (N, total length) to features (N, widths[-1])."""
        return self.dense(self._features(inputs))

    def _features(self, inputs: Tensor) -> Tensor:
        parts = zip(self.backbones, split_parts(inputs, self.shapes), self.shapes, strict=True)
        # A network wants each entry, not each part, to have variance 1.
        return torch.cat([net(x * math.sqrt(math.prod(shape))) for net, x, shape in parts], 1)


def split_parts(vectors: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    """The parts (N, *shape) that lie end to end in vectors (N, numbers)."""
    flats = vectors.split([math.prod(shape) for shape in shapes], 1)
    return [flat.unflatten(1, tuple(shape)) for flat, shape in zip(flats, shapes, strict=True)]
