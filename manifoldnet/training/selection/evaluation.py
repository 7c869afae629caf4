"""Score a model beside the baselines."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from manifoldnet.data import Samples
from manifoldnet.data.stream import spread_over
from manifoldnet.manifolds.named_product import target_names
from manifoldnet.nn import GaussianProcessClassHead, GaussianProcessesHead, GaussianProcessHead
from manifoldnet.nn.heads.base import as_head
from manifoldnet.training.candidates import SIMPLE
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.errors import EVALUATION_BATCH, Errors, batches, measure
from manifoldnet.training.inference.calibration import COVERAGE, Calibration
from manifoldnet.training.inference.model import ManifoldModel, head_targets
from manifoldnet.training.selection.baselines import BASELINES, always
from manifoldnet.training.selection.examples import Examples, as_measured, examples_of

_PROCESSES = (GaussianProcessHead, GaussianProcessesHead, GaussianProcessClassHead)
BASELINE_SAMPLES = 5_000
"""Baselines compare each test input with all training inputs, so they get at most this many."""
_BASELINE_NUMBERS = 1 << 24  # in a batch, for each of which they go through the training inputs


@dataclass(frozen=True)
class Evaluation:
    """The errors of a model and of its baselines on held-out samples.

    Attributes:
        model: The model.
        data: The data module.
        test: The model's errors. Its `distances` (N,) are the geodesic errors of the samples.
        baselines: The same for each baseline, by name.
        scores: The head's own metrics, such as accuracy.
        radii: Each sample's error radius (N,), if the model is calibrated.
        groups: The names of the held-out groups, if there are groups.
        folds: The number of cross-validation folds, or 0 for a test split.
        examples: A few predictions, for the report.
        before_refit: Whether these scores were stored before the model was refitted to all samples.
    """

    model: ManifoldModel
    data: ManifoldData
    test: Errors
    baselines: dict[str, Errors]
    scores: dict[str, float] = field(default_factory=dict)  # the head's own, such as accuracy
    radii: Tensor | None = None
    groups: Sequence[str] = ()
    folds: int = 0
    examples: Examples | None = None
    before_refit: bool = False

    @property
    def samples(self) -> Samples:
        """The samples that were scored."""
        return (self.folds and self.data.all_samples()) or self.data.splits.test

    def metrics(self) -> dict[str, Any]:
        """The figures under `test`, `baselines` and `conformal` in metrics.json.

        Several targets have the three each, under `targets`, and no `conformal` in common.
        """
        calibration: Any = self.model.calibration
        if not (targets := self.by_target()):
            return self._figures(calibration)
        each = calibration.each if calibration else [None] * len(targets)
        pairs = zip(targets.items(), each, strict=True)
        return self._figures(None) | {"targets": {n: one._figures(c) for (n, one), c in pairs}}

    def by_target(self) -> dict[str, "Evaluation"]:
        """For each of several targets, by name, the same with its own errors and radii."""
        manifold: Any = self.model.manifold
        found = {}
        for place, name in enumerate(target_names(manifold)):
            own = partial(Errors.of_target, place=place, classes=name in manifold.labelled)
            found[name] = replace(
                self,
                test=own(self.test),
                baselines={key: own(errors) for key, errors in self.baselines.items()},
                scores={},
                radii=None if self.radii is None else self.radii[:, place],
            )
        return found

    def _figures(self, calibration: Calibration | None) -> dict[str, Any]:
        counts = {"samples": len(self.test.distances), "groups": len(self.groups)}
        counts |= {"folds": self.folds} if self.folds else {}
        return {
            "test": {**self.test.summary(), **self.scores, **counts},
            "baselines": {
                name: errors.summary() | {"model_is": self.test.compared_with(errors)}
                for name, errors in self.baselines.items()
            },
            **({"conformal": self._conformal(calibration)} if calibration else {}),
        }

    def _conformal(self, calibration: Calibration) -> dict[str, Any]:
        """The model's radius, and the share of targets within their own; groups weigh alike."""
        radii = self.radii
        assert radii is not None
        groups = self.test.units if self.groups else None
        shares = Calibration(self.test.distances - radii, groups).covered(0)
        figures: dict[str, Any] = {
            "nominal": COVERAGE,
            "promised": calibration.promised(),
            "radius": calibration.radius(),
            "coverage": shares.mean().item(),
            "enough_data": calibration.suffices(),
        }
        low, high = radii.sort().values[[len(radii) // 20, -1 - len(radii) // 20]].tolist()
        if high > 1.01 * low and calibration.powers is not None:
            figures["radius_range"] = [low, high]
        if len(self.groups) == len(shares):
            figures["by_group"] = dict(zip(self.groups, shares.tolist(), strict=True))
        return figures

    def to_store(self) -> dict[str, Any]:
        """As plain data for a checkpoint, without the model and the data."""
        plain = {name: value for name, value in vars(self).items() if name not in ("model", "data")}
        baselines = {name: vars(errors) for name, errors in self.baselines.items()}
        return plain | {"test": vars(self.test), "baselines": baselines}

    @classmethod
    def restored(cls, model: ManifoldModel, data: ManifoldData, stored: Any) -> "Evaluation":
        """The evaluation of `model` on `data`, from what `to_store` gave as `stored`."""
        baselines = {name: Errors(**errors) for name, errors in stored["baselines"].items()}
        errors = {"test": Errors(**stored["test"]), "baselines": baselines}
        return cls(model, data, **stored | errors | {"before_refit": True})


def evaluate(model: ManifoldModel, data: ManifoldData) -> Evaluation:
    """Score a model on a test split, beside baselines that are fitted to the training split.

    Args:
        model: What `mn.load` returned.
        data: A data module with targets on the model's manifold. Unlike `evaluate_run`, this does
            not check that the model has never seen its test samples.

    Returns:
        The errors. Its `metrics()` summarises them.
    """
    manifold, test, head = data.splits.manifold, data.splits.test, as_head(model.head)
    if manifold != model.manifold:
        raise ValueError(
            f"the model predicts points of {model.manifold} but the targets lie on {manifold}: "
            "use the sizes that it was trained with"
        )
    errors = measure(model.eval().unchecked, test, model.gauge, head.classifies)
    with torch.no_grad():
        features, targets = head_inputs(model, test)
        scores = head.scores(features, targets)
    examples = examples_of(
        errors, manifold, lambda k: as_measured(model.gauge, model.points(features[k]), targets[k])
    )
    radii = model.calibration.radii(doubts(model, test)) if model.calibration else None
    baselines = score_baselines(data, model)
    return Evaluation(model, data, errors, baselines, scores, radii, list(test.groups), 0, examples)


def score_baselines(
    data: ManifoldData, rival: ManifoldModel, without: Collection[str] = ()
) -> dict[str, Errors]:
    """The errors on the test split of each baseline that `rival` has to beat."""
    manifold, test, head = data.splits.manifold, data.splits.test, as_head(rival.head)
    without = [*without, *[SIMPLE] * isinstance(head, _PROCESSES)]
    rows = spread_over(len(test), BASELINE_SAMPLES)
    numbers = math.prod(test.inputs.shape[1:]) + math.prod(manifold.shape)
    batch, some = max(EVALUATION_BATCH, _BASELINE_NUMBERS // numbers), test.subset(rows)
    names = [name for name in BASELINES if name not in without]
    metric, scored = (rival.metric, {}) if rival.metric else (manifold, data.baseline_errors)
    for name in names:
        if (name, head.classifies) not in scored:
            errors = measure(BASELINES[name](data), some, metric, head.classifies, batch)
            scored[name, head.classifies] = replace(errors, rows=rows)
    found = {name: scored[name, head.classifies] for name in names}
    constants = head.constants(data.some_targets()).items()
    return found | {name: measure(always(point), test, head.metric) for name, point in constants}


@torch.no_grad()
def head_inputs(model: ManifoldModel, samples: Samples) -> tuple[Tensor, Tensor]:
    """The features and the targets of `samples`, as the model's head reads them."""
    pairs = ((model.features(x), y) for x, y in batches(samples))
    features, targets = map(torch.cat, zip(*pairs, strict=True))
    return features, head_targets(targets.to(features.device), model.head, model.target_scaling)


def doubts(model: ManifoldModel, samples: Samples) -> Tensor:
    """`model.doubts` of all their inputs."""
    starts = range(0, len(samples), EVALUATION_BATCH)
    return torch.cat([model.doubts(samples.inputs[k : k + EVALUATION_BATCH]) for k in starts])
