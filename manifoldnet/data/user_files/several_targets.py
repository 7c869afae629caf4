"""Several targets, each on its own manifold, as the points of one product."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data.stream import Stream, spread_over
from manifoldnet.data.user_files.roles import Names
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.named_product import NamedProduct
from manifoldnet.manifolds.targets import TargetForm

PREFIX = "y:"
"""Of the role of each target, before its name."""
_MEASURED = 1024


class ReadTarget(NamedTuple):
    """Sample i has the target `points[point_index[i]]`. It has either `classes` or a `form`."""

    manifold: Manifold
    points: Tensor | Stream
    point_index: Tensor
    classes: list[str] | None = None
    form: TargetForm | None = None


def target_roles(
    y: str | Sequence[Names] | Mapping[str, Names] | None, manifolds: Sequence[object]
) -> dict[str, Names]:
    """A role for each entry of `y`, named by its key or by how its columns' names begin."""
    entries = y.split(",") if isinstance(y, str) else y or []
    if len(entries) != len(manifolds):
        raise ValueError(
            f"there are {len(manifolds)} manifolds, but --data.y has {len(entries)} entries: give "
            "one for each, as in [pose,size], or [[qw,qx,qy,qz],size] for targets of many columns"
        )
    if isinstance(entries, Mapping):
        keys, entries = list(entries), list(entries.values())
    else:
        keys = [_stem(each) or f"y{place}" for place, each in enumerate(entries)]
    # Such a name serves in every format that predictions are written in.
    keys = [re.sub(r"\W+", "_", key).strip("_") for key in keys]
    if len(set(keys) - {"", "id"}) < len(keys):
        raise ValueError(
            f"the targets would be named {', '.join(keys)}: give each its own name other than id, "
            "as in --data.y '{pose: q*, size: size}'"
        )
    return {PREFIX + key: entry for key, entry in zip(keys, entries, strict=True)}


def _stem(names: Names) -> str:
    names = [names] if isinstance(names, str) else list(names or [])
    return re.split(r"[*?[]", os.path.commonprefix(names))[0].strip()  # noqa: RUF071


def joined_targets(parts: Mapping[str, ReadTarget]) -> ReadTarget:
    """From the targets by name. They stream if any does."""
    labelled = [key for key, part in parts.items() if part.classes]
    product = NamedProduct([each.manifold for each in parts.values()], list(parts), None, labelled)

    def read(rows: np.ndarray) -> Tensor:
        return product.join(*[each.points[each.point_index[rows]] for each in parts.values()])

    rows = np.arange(len(next(iter(parts.values())).point_index))
    streams = any(isinstance(each.points, Stream) for each in parts.values())
    points = Stream(read, rows, product.shape) if streams else read(rows)
    return ReadTarget(scaled_to(product, points), points, torch.from_numpy(rows))


def scaled_to(manifold: Any, points: Tensor | Stream) -> NamedProduct:
    """With the spread of each target as its unit, so that none drowns another."""
    return manifold.scaled_to(points[spread_over(len(points), _MEASURED)])
