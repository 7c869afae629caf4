"""What the inputs are: plain numbers, images, signals, or points of a manifold."""

from dataclasses import dataclass

from torch import Tensor

from manifoldnet.data.stream import Stream
from manifoldnet.manifolds import Manifold
from manifoldnet.nn.layers.scaling import Layout, likely_layout


@dataclass(frozen=True)
class InputKind:
    """`layout` is how a backbone that the user names sees the inputs."""

    layout: Layout


def input_kind(
    inputs: Tensor | Stream,
    layout: Layout | None = None,
    manifold: str | Manifold | None = None,
    pictures: bool = False,
    quaternion: str | None = None,
) -> InputKind:
    """From what the user says of the inputs (N, ...), and from a look at them."""
    return InputKind(layout or likely_layout(inputs.shape[1:]))
