"""The backbone, head, loss and schedule that suit a data set, where the user names none."""

import math
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.convergence import ConvergenceWarning
from manifoldnet.data.stream import spread_over
from manifoldnet.data.user_files.checks import TARGET_OFFSET
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.nn.layers.scaling import needs_double
from manifoldnet.training.candidates import WIDEST_OUTPUT
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.inference.target_scaling import TargetScaling
from manifoldnet.training.specs import Spec

_INSPECTED = 1024
_NUMBERS, _MOST_NUMBERS = 1 << 20, 1 << 23
_REACH = 1.25
_VALIDATIONS = 25


def choose_settings(data: ManifoldData, wide: bool) -> dict[str, Any]:
    """The config that follows from the training split; `wide` targets fit no one tangent space."""
    assert data.scaling is not None
    shape, is_image = data.scaling.output_shape, data.scaling.layout != "array"
    parts = _for_classes() if data.classes else _for_points(data, wide)
    # Gradients are in the targets' units, and Adam's eps must stay well under them.
    eps = min(1e-8, 1e-5 * float(np.max(parts["head"]["init_args"].get("gain", 1))))
    model = {
        "backbone": _convnet(shape) if is_image else _spec("MLP", widths=[128, 128, 128]),
        **parts,
        "optimizer": {
            "class_path": "torch.optim.AdamW",
            "init_args": {"lr": 3e-3, "weight_decay": 0.1, "eps": eps, "fused": True},
        },
    }
    steps_an_epoch = math.ceil(len(data.splits.train) / data.batch_size)
    fewest = max(1, min(10, 100_000 // steps_an_epoch))
    epochs = min(400, max(fewest, (1500 if is_image else 4000) // steps_an_epoch))
    between = max(1, epochs // _VALIDATIONS)
    trainer = {"max_epochs": epochs // between * between, "check_val_every_n_epoch": between}
    return {"model": model, "trainer": trainer | _precision(data)}


def _precision(data: ManifoldData) -> dict[str, str]:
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
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # logarithms do fail near it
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


def _for_classes() -> dict[str, Spec]:
    return {"head": _spec("ClassHead")}


def _for_points(data: ManifoldData, wide: bool) -> dict[str, Spec]:
    manifold = data.splits.manifold
    if manifold.exp_iterates and not wide:  # this loss needs no exp
        head = _spec("TangentHead", gain=_gain(data))
        return {"head": head, "loss": _spec("TangentLoss")}
    head = _spec("ProjectionHead" if wide else "TangentHead", gain=_gain(data))
    # A geodesic distance that is found by iteration would take most of a step.
    loss = "ChordalLoss" if manifold.log_iterates else "GeodesicLoss"
    return {"head": head, "loss": _spec(loss, squared=False)}


def _gain(data: ManifoldData) -> float | list[float]:
    """The size of a tangent's entries, for each column where the columns have their own units."""
    manifold, mean, train_points = data.splits.manifold, _center(data), data.held.points[:]
    points = data.held[spread_over(len(data.held), _affordable(manifold, _INSPECTED))][1]
    scaling = TargetScaling.fitted(manifold, train_points, math.inf)
    spread = manifold.spread(mean, points) / (scaling.scale if scaling else 1)
    return [_rounded(each) for each in spread.tolist()] if spread.ndim else _rounded(float(spread))


def _rounded(value: float) -> float:
    return float(f"{value:.1g}") or 1e-6


def _convnet(shape: tuple[int, ...]) -> Spec:
    """Deep enough to halve the image down to 4 to 7 pixels a side."""
    halvings = max(2, int(math.log2(max(shape[1:]) / 4)))
    channels = [min(16 * 2**depth, 64) for depth in range(halvings + 1)]
    return _spec("ConvNet", channels=channels, standardize=False)


def _spec(name: str, **init_args: Any) -> Spec:
    return {"class_path": f"manifoldnet.nn.{name}", "init_args": init_args}
