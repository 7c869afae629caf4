"""Points as line drawings in the plane, chosen by what a manifold says in `drawn_as`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from manifoldnet.report.charts import COLORS

_TURN = torch.linspace(0, 2 * math.pi, 49, dtype=torch.float64)
_CIRCLE = torch.stack([_TURN.cos(), _TURN.sin()], -1)
_GREAT_CIRCLES = _CIRCLE @ torch.eye(3).double()[torch.tensor([[0, 1], [1, 2], [2, 0]])]
# Space from 30° to the side of the first axis and 20° above it, so that the third points up.
_VIEW = torch.tensor([[-0.5, -0.296], [0.866, -0.171], [0, 0.940]], dtype=torch.float64)
_BY_AXIS = [COLORS[0], COLORS[5], COLORS[3]]
_MOST_STEPS = 200


class Sketch(NamedTuple):
    """The `lines` (N, L, steps, 2) of N points, with L `colors`, over grey `guides` (steps, 2)."""

    lines: Tensor
    colors: Sequence[str]
    guides: Sequence[Tensor] = ()
    legend: str = ""

    def extent(self) -> Tensor:
        """All its places (count, 2)."""
        return torch.cat([self.lines.flatten(0, -2), *self.guides]).nan_to_num(0, 0, 0)


def sketch(manifold: Any, points: Tensor) -> Sketch | None:
    """Of points (N, *shape) that are things in the plane or in space; otherwise None."""
    if points.is_complex():
        return None
    kind, points = manifold.drawn_as, points.detach().cpu().double()
    if kind in ("outline", "landmarks"):
        outlines = manifold.outline(points)
        outlines = flattened(outlines, outlines[0])
        if kind == "landmarks":
            return Sketch(outlines[:, :, None], COLORS[:1] * outlines.shape[1])
        return Sketch(torch.cat([outlines, outlines[:, :1]], 1)[:, None], COLORS[:1])
    if kind == "ball":
        points = manifold.to_ball(points) / manifold.radius
    if points.shape[1:2] not in [(2,), (3,)]:
        return None
    in_space = points.shape[1] == 3
    view = _VIEW if in_space else torch.eye(2).double()
    ball = [_CIRCLE, _GREAT_CIRCLES[0] @ _VIEW] if in_space else [_CIRCLE]
    if kind == "ball":
        return Sketch(
            (points @ view)[:, None, None], COLORS[:1], ball, "Points are in the Poincaré ball."
        )
    if kind in ("direction", "frame"):
        tips = points.reshape(len(points), len(view), -1).mT @ view
        spokes = torch.stack([0 * tips, tips], -2)
        legend = "The columns are blue, red and green, in that order." * (tips.shape[1] > 1)
        return Sketch(spokes, _BY_AXIS[: tips.shape[1]], ball, legend)
    if kind == "ellipsoid":
        values, vectors = torch.linalg.eigh(points.nan_to_num(0, 0, 0))
        roots = (vectors * values.clamp_min(0).sqrt()[:, None]) @ vectors.mT
        rings = (_GREAT_CIRCLES if in_space else _CIRCLE[None]) @ (roots @ view)[:, None]
        legend = "A matrix is drawn as the ellipsoid of a covariance, at the scale of its card."
        return Sketch(rings, COLORS[:1] * rings.shape[1], (), legend)
    return None


def flattened(points: Tensor, like: Tensor) -> Tensor:
    """Points (..., m) in the plane in which the centred points `like` (k, m) spread most."""
    if points.shape[-1] == 2:
        return points
    return points @ torch.linalg.svd(like, full_matrices=False).Vh[:2].mT


def traces(rows: Tensor) -> Sketch:
    """Real sequences (N, L, steps), each of the L in a band of its own that fits all N."""
    rows = rows[..., :: 1 + (rows.shape[-1] - 1) // _MOST_STEPS].double().nan_to_num(0, 0, 0)
    low, high = rows.amin((0, 2), keepdim=True), rows.amax((0, 2), keepdim=True)
    bands = torch.arange(rows.shape[1])[:, None]
    heights = (0.85 * ((rows - low) / (high - low)).nan_to_num(0.5) - bands) / len(bands)
    steps = torch.linspace(0, 1, rows.shape[-1]).expand_as(rows)
    return Sketch(torch.stack([steps, heights], -1), COLORS[:1] * len(bands))
