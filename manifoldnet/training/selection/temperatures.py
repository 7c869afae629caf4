"""Temperature scaling of class probabilities that no head could calibrate by itself.

That concerns classes among several targets, and a network that has no validation split left.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from manifoldnet.data import Samples
from manifoldnet.nn.heads.classes import ClassHead, best_temperature, class_logits
from manifoldnet.training.errors import batches
from manifoldnet.training.inference.model import ManifoldModel

Outputs = dict[str, tuple[Tensor, Tensor]]
"""For each class target, the logits (N, classes) at temperature 1 and the true distributions."""


def temperatures_of(model: ManifoldModel) -> dict[str, float]:
    """By the name of each class target; a single one is y."""
    if isinstance(model.head, ClassHead):
        return {"y": float(model.head.temperature)}
    labelled = getattr(model.manifold, "labelled", ())
    return dict.fromkeys(labelled, 1.0) | model.temperatures


def set_temperatures(model: ManifoldModel, temperatures: Mapping[str, float]) -> None:
    if not isinstance(model.head, ClassHead):
        model.temperatures = dict(temperatures)
    elif temperatures:
        model.head.temperature.fill_(temperatures["y"])


@torch.no_grad()
def class_outputs(model: ManifoldModel, samples: Samples) -> Outputs:
    if not (before := temperatures_of(model)):
        return {}
    set_temperatures(model, dict.fromkeys(before, 1.0))
    pairs = [(model.unchecked(x).cpu(), y) for x, y in batches(samples)]
    set_temperatures(model, before)
    found: list[Any] = [model.by_name(torch.cat(each)) for each in zip(*pairs, strict=True)]
    points, truth = (each if isinstance(each, dict) else {"y": each} for each in found)
    return {name: (class_logits(points[name]), truth[name].square()) for name in before}


def best_temperatures(parts: Sequence[Outputs]) -> dict[str, float]:
    """Those that maximise the likelihood of held-out samples."""
    return {
        name: float(best_temperature(*map(torch.cat, zip(*[p[name] for p in parts], strict=True))))
        for name in parts[0]
    }
