"""Score a model beside the baselines."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from manifoldnet.data import Samples
from manifoldnet.data.stream import spread_over
from manifoldnet.manifolds import Manifold
from manifoldnet.nn.head import as_head
from manifoldnet.training.baselines import BASELINES, Predictor, always
from manifoldnet.training.calibration import COVERAGE, Calibration
from manifoldnet.training.datamodule import EVALUATION_BATCH, ManifoldData
from manifoldnet.training.model import ManifoldModel, head_targets

BASELINE_SAMPLES = 5_000
"""Baselines compare each test input with all training inputs, so they get at most this many."""
_BASELINE_NUMBERS = 1 << 24  # in a batch, for each of which they go through the training inputs


@dataclass(frozen=True)
class Errors:
    """Each sample's distance from its target, and its principal angles where points have them."""

    distances: Tensor
    angles: Tensor | None
    hits: Tensor | None = None  # for classes, where a distance would favour overconfidence

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "geodesic": self.distances.double().mean().item(),
            "median": self.distances.median().item(),
        }
        if self.angles is not None:
            summary["principal_angles"] = self.angles.double().mean(0).tolist()
        if self.hits is not None:
            summary["accuracy"] = self.hits.double().mean().item()
        return summary


@dataclass(frozen=True)
class Evaluation:
    """A model's errors on the test split, and those of each baseline."""

    model: ManifoldModel
    data: ManifoldData
    test: Errors
    baselines: dict[str, Errors]
    scores: dict[str, float] = field(default_factory=dict)  # the head's own, such as accuracy

    def metrics(self) -> dict[str, Any]:
        """The figures under `test`, `baselines` and `conformal` in metrics.json."""
        samples = self.data.splits.test
        counts = {"samples": len(samples), "groups": len(samples.groups)}
        return {
            "test": {**self.test.summary(), **self.scores, **counts},
            "baselines": {name: errors.summary() for name, errors in self.baselines.items()},
            **({"conformal": self.conformal()} if self.model.calibration else {}),
        }

    def conformal(self) -> dict[str, Any]:
        """The model's radius, and the share of test targets within it; groups weigh alike."""
        calibration, samples = self.model.calibration, self.data.splits.test
        assert calibration is not None
        radius = calibration.radius()
        shares = Calibration(self.test.distances, samples.group_index).covered(radius)
        figures: dict[str, Any] = {
            "nominal": COVERAGE,
            "promised": calibration.promised(),
            "radius": radius,
            "coverage": shares.mean().item(),
            "enough_data": calibration.suffices(),
        }
        if samples.group_index is not None:
            figures["by_group"] = dict(zip(samples.groups, shares.tolist(), strict=True))
        return figures


def evaluate(model: ManifoldModel, data: ManifoldData) -> Evaluation:
    """Score `model` on the test split, beside baselines made from the training split."""
    manifold, test = data.splits.manifold, data.splits.test
    if manifold != model.manifold:
        raise ValueError(
            f"the model predicts points of {model.manifold} but the targets lie on {manifold}: "
            "use the sizes that it was trained with"
        )
    head = as_head(model.head)
    classes = head.classifies
    errors = measure(model.eval().unchecked, test, model.gauge, classes)
    some = test.subset(spread_over(len(test), BASELINE_SAMPLES))
    numbers = math.prod(test.inputs.shape[1:]) + math.prod(manifold.shape)
    batch = max(EVALUATION_BATCH, _BASELINE_NUMBERS // numbers)
    baselines = {
        name: measure(make(data), some, manifold, classes, batch)
        for name, make in BASELINES.items()
    }
    for name, point in head.constants(data.some_targets()).items():
        baselines[name] = measure(always(point), test, model.gauge)
    with torch.no_grad():
        scores = head.scores(*head_inputs(model, test))
    return Evaluation(model, data, errors, baselines, scores)


@torch.no_grad()
def head_inputs(model: ManifoldModel, samples: Samples) -> tuple[Tensor, Tensor]:
    """The features and the targets of `samples`, as the model's head reads them."""
    batches = _batches(samples, EVALUATION_BATCH)
    features, targets = map(
        torch.cat, zip(*((model.features(x), y) for x, y in batches), strict=True)
    )
    return features, head_targets(targets.to(features.device), model.head, model.target_scaling)


def calibrate(model: ManifoldModel, data: ManifoldData) -> Calibration:
    """The errors that set the model's radius."""
    samples = data.splits.calibration or data.splits.val
    units = samples.clusters if samples.group_index is None else samples.group_index
    return Calibration(measure(model.eval().unchecked, samples, model.gauge).distances, units)


@torch.no_grad()
def measure(
    predict: Predictor,
    samples: Samples,
    manifold: Manifold,
    classes: bool = False,
    batch_size: int = EVALUATION_BATCH,
) -> Errors:
    """The errors of `predict`; with `classes`, also how often it names the right one."""
    principal_angles = getattr(manifold, "principal_angles", None)
    distances, angles, hits = [], [], []
    for inputs, targets in _batches(samples, batch_size):
        points = predict(inputs)
        dtype = torch.promote_types(points.dtype, targets.dtype)  # targets keep their digits
        points, targets = points.to(dtype), targets.to(points.device, dtype)
        distances.append(manifold.dist(points, targets).cpu())
        if principal_angles:
            angles.append(principal_angles(points, targets).cpu())
        if classes:
            hits.append(targets.gather(1, points.argmax(1, keepdim=True))[:, 0].square().cpu())
    return Errors(
        torch.cat(distances), *(torch.cat(each) if each else None for each in (angles, hits))
    )


def _batches(samples: Samples, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    return (samples[start : start + size] for start in range(0, len(samples), size))
