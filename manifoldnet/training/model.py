"""A backbone and a head as one plain module, and how they are made from their description."""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from manifoldnet.manifolds import Manifold
from manifoldnet.nn import InputScaling
from manifoldnet.training.calibration import COVERAGE, Calibration
from manifoldnet.training.specs import Spec, build

PARTS = (nn.Module, Manifold)


class ManifoldModel(nn.Module):
    """Inputs (..., *input_shape) to points (..., *manifold.shape)."""

    calibration: Calibration | None = None
    classes: list[str] | None = None

    def __init__(self, backbone: nn.Module, head: nn.Module, input_shape: Sequence[int]) -> None:
        super().__init__()
        self.backbone, self.head, self.input_shape = backbone, head, tuple(input_shape)

    @property
    def manifold(self) -> Manifold:
        return self.head.manifold  # type: ignore[return-value]

    @property
    def gauge(self) -> Any:
        """What measures its errors, by `dist(prediction, target)`."""
        return gauge_of(self.head)

    @property
    def scaling(self) -> InputScaling | None:
        """The first layer, where the data gave one."""
        first = getattr(self.backbone, "scaling", None)
        return first if isinstance(first, InputScaling) else None

    def radius(self, coverage: float = COVERAGE) -> float:
        """The distance from a prediction within which its target lies with that probability."""
        if self.calibration is None:
            raise ValueError("the model has no calibration: finish its training with --resume")
        return self.calibration.radius(coverage)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.features(inputs)
        points = self.head(features.reshape(-1, features.shape[-1]))
        return points.reshape(*features.shape[:-1], *points.shape[1:])

    def features(self, inputs: Tensor) -> Tensor:
        """What the head reads, for its other methods: `model.head.law(model.features(x))`."""
        inputs = as_inputs(inputs, self.scaling or self.head)
        leading = inputs.ndim - len(self.input_shape)
        if leading < 0 or inputs.shape[leading:] != self.input_shape:
            raise ValueError(
                f"the model takes inputs of shape {self.input_shape}, or batches of them, "
                f"not {tuple(inputs.shape)}: resize or reshape them"
            )
        features = self.backbone(inputs.reshape(-1, *self.input_shape))
        return features.reshape(*inputs.shape[:leading], features.shape[-1])


def gauge_of(head: Any) -> Any:
    """What measures a head's errors by `dist(prediction, target)`: its gauge, or its manifold."""
    return getattr(head, "gauge", head.manifold)


def as_inputs(inputs: Tensor, module: nn.Module) -> Tensor:
    """`inputs` on the device and in the precision of `module`.

    Bytes are pixels, with 255 for 1, except to a scaling that was fitted to larger numbers.
    """
    weight = next(chain(module.parameters(), module.buffers()))
    if not isinstance(inputs, Tensor):  # torch refuses arrays that are flipped or big-endian
        array = np.asarray(inputs)
        inputs = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    inputs = inputs.to(weight.device)
    if inputs.dtype == torch.uint8:
        larger = isinstance(module, InputScaling) and bool((module.mean > 1).any())
        return inputs.to(weight.dtype).div_(1 if larger else 255)
    if inputs.is_complex():
        return inputs.to(torch.promote_types(weight.dtype, torch.complex64))
    return inputs.to(weight.dtype)


def build_model(architecture: Spec) -> ManifoldModel:
    """An untrained model from its `manifold`, `input_shape`, `scaling`, `backbone` and `head`."""
    shape = tuple(architecture["input_shape"])
    manifold = build(architecture["manifold"], Manifold)
    scaling = architecture.get("scaling") and build(
        architecture["scaling"], PARTS, input_shape=shape
    )
    seen = scaling.output_shape if scaling else shape
    backbone = build(architecture["backbone"], PARTS, input_shape=seen)
    features = _count_features(backbone, seen)
    if scaling:
        backbone = nn.Sequential(OrderedDict(scaling=scaling, network=backbone))
    head = build(architecture["head"], PARTS, in_features=features, manifold=manifold)
    if getattr(head, "manifold", None) != manifold:
        raise ValueError(
            f"{type(head).__name__} is not a head: it must take in_features and manifold, "
            "and keep the latter as its attribute `manifold`"
        )
    return ManifoldModel(backbone, head, shape)


@torch.no_grad()
def _count_features(backbone: nn.Module, input_shape: tuple[int, ...]) -> int:
    name = type(backbone).__name__
    try:
        features = backbone.eval()(torch.zeros(2, *input_shape))
    except RuntimeError as error:
        raise ValueError(
            f"the backbone {name} does not take inputs of shape {input_shape} ({error}): "
            "change its sizes or the data's"
        ) from error
    backbone.train()
    if features.ndim != 2:
        raise ValueError(
            f"the backbone {name} gives shape {tuple(features.shape[1:])} for each input, "
            "but a head reads a vector: flatten or pool it"
        )
    return features.shape[1]
