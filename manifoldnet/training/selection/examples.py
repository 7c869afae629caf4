"""Some predictions for held-out samples, which a model that goes on to learn them cannot repeat."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet.data.stream import spread_over
from manifoldnet.manifolds import Manifold
from manifoldnet.training.errors import Errors

Examples = dict[str, Tensor]
"""The predicted `points`, and their ascending `places` among the errors."""

RANKS = {"best": 0, "first quartile": 0.25, "median": 0.5, "third quartile": 0.75, "worst": 1}
_MOST, _MOST_NUMBERS = 300, 1 << 18


def by_rank(distances: Tensor) -> Tensor:
    """The place of the sample at each of `RANKS`."""
    order = distances.argsort(stable=True)
    return order[[round(share * (len(order) - 1)) for share in RANKS.values()]]


@torch.no_grad()
def examples_of(
    errors: Errors, manifold: Manifold, predict: Callable[[Tensor], Tensor]
) -> Examples:
    """A random few, and those at `RANKS` for each target. `predict` is given their places."""
    count = len(errors.distances)
    some = spread_over(count, min(_MOST, _MOST_NUMBERS // math.prod(manifold.shape)))
    ranked = map(by_rank, errors.by_target.reshape(count, -1).unbind(1))
    places = torch.cat([some, *ranked]).unique()
    return {"places": places, "points": predict(places)}


def as_measured(gauge: object, points: Tensor, targets: Tensor) -> Tensor:
    """Of subspaces that are larger than their targets, the parts whose distances are the errors."""
    nearest_inside = getattr(gauge, "nearest_inside", None)
    return nearest_inside(points.cpu(), targets.cpu()) if nearest_inside else points.cpu()
