"""Which targets are fields on a grid."""

import math
from collections.abc import Sequence

from torch import Tensor

from manifoldnet.manifolds import Manifold
from manifoldnet.nn.layers.scaling import channels_first, likely_layout

_SHORTEST_SIDE = 6


def as_fields(
    manifold: Manifold, true: Tensor, predicted: Tensor, grids: Sequence[tuple[int, ...]]
) -> tuple[Tensor, Tensor] | None:
    """Both sets of points (N, *shape) as (N, fields, height, width), if they lie on a grid.

    That is one of the known `grids`, or a square one on which the true values are smooth.
    """
    shape = manifold.shape
    if manifold.is_euclidean and (layout := likely_layout(shape)) != "array":
        return channels_first(true, layout), channels_first(predicted, layout)
    if len(shape) not in (1, 2) or shape[1:] == shape[:1]:
        return None
    true, predicted = (each.reshape(len(each), shape[0], -1).mT for each in (true, predicted))
    grid = next((each for each in grids if math.prod(each) == shape[0]), None) or _square(true)
    return (true.unflatten(-1, grid), predicted.unflatten(-1, grid)) if grid else None


def _square(values: Tensor) -> tuple[int, int] | None:
    """On a grid, the entry that is a row further is more alike than that half a row further."""
    side = math.isqrt(values.shape[-1])
    if side < _SHORTEST_SIDE or side * side != values.shape[-1]:
        return None
    below, afar = (
        (values[..., step:] - values[..., :-step]).abs().square().mean()
        for step in (side, side // 2)
    )
    return (side, side) if below < 0.5 * afar else None
