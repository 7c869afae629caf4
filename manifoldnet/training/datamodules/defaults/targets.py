"""The head, loss and precision that suit the targets."""

import math

import torch
from torch import Tensor

from manifoldnet._core.convergence import roughly
from manifoldnet.data.stream import spread_over
from manifoldnet.data.user_files.checks import TARGET_OFFSET
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.nn.layers.scaling import needs_double
from manifoldnet.training.candidates import WIDEST_OUTPUT
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.datamodules.defaults.parts import spec
from manifoldnet.training.inference.target_scaling import TargetScaling
from manifoldnet.training.specs import Spec

_INSPECTED = 1024
_NUMBERS, _MOST_NUMBERS = 1 << 20, 1 << 23
_REACH = 1.25


def precision(data: ManifoldData) -> dict[str, str]:
    """Double, for targets whose digits no translation can save, such as nearly equal directions."""
    points, movable = data.held.points[:], data.splits.manifold.translation_mask()
    if points.real.dtype != torch.float64 or movable.all():
        return {}
    fixed = (points * ~movable).abs().max()
    lost = not movable.any() or needs_double(fixed, points.std(0).max(), TARGET_OFFSET)
    return {"precision": "64-true"} if lost else {}


def near_cut_locus(data: ManifoldData) -> tuple[Tensor, Tensor]:
    """The samples that were looked at, and which of them lie near the cut locus of their mean.

    There, the geodesic from the mean stops being the shortest if it goes a quarter further.
    """
    manifold, samples = data.splits.manifold, data.splits.train
    most = 256 if manifold.log_iterates else 256 + _NUMBERS // math.prod(manifold.shape)
    if manifold.resolution:  # its distances are too rough to tell
        return torch.zeros(0, dtype=torch.long), torch.zeros(0, dtype=torch.bool)
    inspected = spread_over(len(samples), _affordable(manifold, most))
    points = samples.points[samples.point_index[inspected]]
    pole, points = manifold.project(widen(_center(data))), manifold.project(widen(points))
    with roughly():  # logarithms do fail near it
        further = _REACH * manifold.log(pole, points)
        back = manifold.dist(pole, manifold.exp(pole, further))
    return inspected, ~(back >= 0.99 * manifold.norm(pole, further) - 1e-6)


def _affordable(manifold: Manifold, count: int) -> int:
    return min(count, max(2, _MOST_NUMBERS // math.prod(manifold.shape)))


def _center(data: ManifoldData) -> Tensor:
    """The mean; of huge targets, which are seldom given to a network, a point between two."""
    manifold, train = data.splits.manifold, data.held
    if math.prod(manifold.shape) <= WIDEST_OUTPUT:
        return data.mean
    return manifold.geodesic(train[0][1], train[len(train) // 2][1], 0.5)


def head_and_loss(data: ManifoldData, wide: bool) -> dict[str, Spec]:
    """`wide` targets fit no one tangent space."""
    if data.classes:
        return {"head": spec("ClassHead")}
    manifold = data.splits.manifold
    if manifold.exp_iterates and not wide:  # this loss needs no exp
        head = spec("TangentHead", gain=_gain(data))
        return {"head": head, "loss": spec("TangentLoss")}
    head = spec("ProjectionHead" if wide else "TangentHead", gain=_gain(data))
    # A geodesic distance that is found by iteration would take most of a step.
    loss = "ChordalLoss" if manifold.log_iterates else "GeodesicLoss"
    return {"head": head, "loss": spec(loss, squared=False)}


def _gain(data: ManifoldData) -> float | list[float]:
    """The size of a tangent's entries, for each column where the columns have their own units."""
    manifold, mean, train_points = data.splits.manifold, _center(data), data.held.points[:]
    points = data.held[spread_over(len(data.held), _affordable(manifold, _INSPECTED))][1]
    scaling = TargetScaling.fitted(manifold, train_points, math.inf)
    spread = manifold.spread(mean, points) / (scaling.scale if scaling else 1)
    return [_rounded(each) for each in spread.tolist()] if spread.ndim else _rounded(float(spread))


def _rounded(value: float) -> float:
    return float(f"{value:.1g}") or 1e-6
