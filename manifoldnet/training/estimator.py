"""The whole of `manifoldnet fit` as a scikit-learn estimator."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.metrics import accuracy_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from manifoldnet._core.convergence import roughly
from manifoldnet._core.messages import naming_settings, respelt
from manifoldnet.data import Samples
from manifoldnet.data.formats.reading import warn_of_data, whole
from manifoldnet.data.stream import long_axes
from manifoldnet.data.user_files.several_targets import PREFIX
from manifoldnet.data.user_files.targets import Targets, non_finite
from manifoldnet.manifolds import Manifold
from manifoldnet.stats import karcher_mean
from manifoldnet.stats.columns import column_names, in_order
from manifoldnet.stats.estimator import NamedColumns, RandomState
from manifoldnet.training.array_runs import (
    argument_name,
    config_key,
    plan_on_arrays,
    without_objects,
    write_run,
)
from manifoldnet.training.datamodules.in_memory import GivenArrays, InMemory, as_array
from manifoldnet.training.errors import measure
from manifoldnet.training.inference.calibration import COVERAGE
from manifoldnet.training.inference.checkpoint import HEADER, restore_model
from manifoldnet.training.inference.model import model_blocks
from manifoldnet.training.runs import Result, fit_in_memory
from manifoldnet.training.selection.evaluation import Evaluation
from manifoldnet.training.selection.isolation import isolated

_OWN = ("manifold", "random_state", "verbose", "trust")


class ManifoldEstimator(NamedColumns):
    """Learn a map from arrays to points of a manifold, or to classes, as `manifoldnet fit` does.

    It checks and splits the data, tries the models that suit it, keeps the best, calibrates its
    radii and scores it on held-out samples. It writes no file until `save` is called.

    Args:
        manifold: A name such as `grassmann`, `so`, `spd` or `classes`, whose sizes come from the
            targets; or a manifold.
        random_state: Seeds the split and the training.
        verbose: Print what was read and tried, and show a progress bar.
        trust: The packages of your own that the run named by `init` may import.
        **settings: Any setting of a config, by its last name: `rank=3`, `max_epochs=50`,
            `head="ProjectionHead"`, `lr=1e-3`. Two underscores reach into a part:
            `backbone__widths=[64, 64]`.

    Attributes:
        model_: The trained `ManifoldModel`.
        metrics_: The content of metrics.json: the held-out error is `["test"]["geodesic"]`.
        config_: Every setting, defaults included.
        classes_: For classes, the labels in the order of the columns of `predict_proba`.

    Examples:
        >>> x = np.linspace(0, 1, 20)[:, None]
        >>> y = np.c_[np.cos(x), np.sin(x)]  # directions in the plane
        >>> estimator = mn.training.ManifoldEstimator("sphere", refit=False).fit(x, y)
        >>> estimator.predict([[0.5]]).round(2)
        array([[0.88, 0.48]], dtype=float32)
    """

    def __init__(
        self,
        manifold: str | list[str] | Manifold = "grassmann",
        *,
        random_state: RandomState = 0,
        verbose: bool = False,
        trust: tuple[str, ...] = (),
        **settings: Any,
    ) -> None:
        self.manifold, self.random_state, self.verbose = manifold, random_state, verbose
        self.trust = trust
        self.__dict__.update(settings)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that were given or set."""
        return {key: value for key, value in vars(self).items() if "_" not in (key[0], key[-1])}

    def set_params(self, **params: Any) -> Self:
        """Change any argument, whether or not it was given before."""
        for name in set(params) - set(_OWN):
            config_key(name)
        self.__dict__.update(params)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.three_d_array = True
        if self._classifies():
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.multi_output = True
        return tags

    def _classifies(self) -> bool:
        return hasattr(self, "classes_") or self.manifold == "classes"

    @naming_settings(argument_name)
    def fit(self, x: Any, y: Any, groups: Any = None) -> Self:
        """Choose, train, calibrate and score a model.

        Args:
            x: Inputs (N, ...): an array, a tensor or a DataFrame; a list of recordings, whose
                lengths may differ; or a dict of several inputs.
            y: Their targets (N, ...), in any form that `manifoldnet fit` reads, or labels (N,).
                A dict of several needs a list of as many manifolds.
            groups: Labels (N,) that samples share if they must stay on one side of every split.

        Returns:
            The estimator.
        """
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        settings = {"seed": seed, "seed_everything": seed, "enable_progress_bar": self.verbose}
        settings |= {key: value for key, value in self.get_params().items() if key not in _OWN[1:]}
        with isolated():
            config, data, given = plan_on_arrays(x, y, groups, settings, self.trust)
            for line in [*data.summary(), *(data.start.notes if data.start else ())]:
                self._tell(line)
            checkpoint, result = fit_in_memory(config, data, self._tell)
        self._given, self._checkpoint = given, checkpoint
        self._evaluation, self._target_columns = result.evaluation.to_store(), column_names(y)
        self.config_, self.metrics_ = without_objects(config), result.metrics()
        self.model_ = restore_model(checkpoint, "the run")
        self._remember_columns(x)
        self.__dict__.pop("classes_", None)
        self._labels = _own_labels(given, self.model_.classes or {})
        if (labels := self._labels.get("y")) is not None:
            self.classes_, self._axes = np.sort(labels), labels.argsort()
        return self

    def _tell(self, line: str) -> None:
        if self.verbose:
            print(respelt(line, argument_name), flush=True)

    @naming_settings(argument_name)
    def predict(self, x: Any) -> Any:
        """Labels (N,) or points (N, *shape) for inputs `x` (N, ...); a dict for several targets.

        Points have the form of the training targets where possible, such as flat rows, quaternions
        or degrees. `model_(x)` always gives points of `model_.manifold`.
        """
        points, header = self._in_blocks(x, lambda part: self.model_(part)), self._header
        manifold: Any = self.model_.manifold
        if not isinstance(points, dict):
            return self._as_given("y", points, manifold, header)
        return {
            name: self._as_given(PREFIX + name, points[name], part, header["several_targets"][name])
            for name, part in zip(points, manifold.factors, strict=True)
        }

    def _as_given(self, role: str, points: Tensor, manifold: Manifold, stored: Any) -> np.ndarray:
        if role in self._labels:
            return self._labels[role][points.abs().argmax(1).numpy()]
        shape = self._given.by_name[self._given.names[role][0]].shape[1:]
        options = {"quaternion": self.config_["data"]["init_args"]["quaternion"]} | stored[
            "targets"
        ]
        forms = [*manifold.other_forms(points, Targets(manifold.shape, **options)).values(), points]
        alike = (form.reshape(-1, *shape) for form in forms if form[0].numel() == math.prod(shape))
        return next(alike, points).numpy()

    @available_if(_classifies)
    @naming_settings(argument_name)
    def predict_proba(self, x: Any) -> np.ndarray:
        """The probability (N, classes) of each of `classes_`, for inputs `x` (N, ...)."""
        roots = self._in_blocks(x, lambda part: self.model_(part))
        squares = roots.double().square().numpy()[:, self._axes]
        return squares / squares.sum(1, keepdims=True)

    @naming_settings(argument_name)
    def radii(self, x: Any, coverage: float = COVERAGE) -> Any:
        """Error radii (N,) for inputs `x`. A target lies within one with probability `coverage`."""
        radii = self._in_blocks(x, lambda part: self.model_.radii(part, coverage))
        if (calibration := self.model_.calibration) and not calibration.suffices(coverage):
            warn_of_data(
                f"too few samples or groups were held out to promise a coverage of {coverage:.4g}: "
                f"the radii promise {calibration.promised(coverage):.2g}"
            )
        return (
            {n: r.numpy() for n, r in radii.items()} if isinstance(radii, dict) else radii.numpy()
        )

    @naming_settings(argument_name)
    def errors(self, x: Any, y: Any) -> np.ndarray:
        """The geodesic distance (N,) of the prediction for each of `x` from its target in `y`."""
        return self._errors(self._samples(x, y)).numpy()

    @naming_settings(argument_name)
    def score(self, x: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy for classes, and otherwise R², on inputs `x` with targets `y`.

        R² is 1 minus the ratio of the squared geodesic errors to the squared distances from the
        targets' Fréchet mean. `sample_weight` (N,) weights both.
        """
        if self._classifies():
            return accuracy_score(y, self.predict(x), sample_weight=sample_weight)
        samples, manifold = self._samples(x, y), self.model_.manifold
        weights = np.ones(len(samples)) if sample_weight is None else np.asarray(sample_weight)
        shares, targets = torch.from_numpy(weights / weights.sum()), samples.targets()
        with roughly("karcher_mean"):
            mean = karcher_mean(manifold, targets, shares.to(targets.real.dtype)).point
        misses = self._errors(samples), manifold.dist(mean, targets)
        left, total = (float(shares @ miss.double().square()) for miss in misses)
        return 1 - left / total if total else float(not left)

    @naming_settings(argument_name)
    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write a run into a new or empty `folder`, with the training arrays as its data.npz."""
        check_is_fitted(self)
        header = self._header
        data = InMemory(self._given, header["data"]["init_args"], header)
        result = Result(Evaluation.restored(self.model_, data, self._evaluation), header)
        return write_run(folder, self.config_, self._checkpoint, result, self._given)

    @property
    def _header(self) -> dict[str, Any]:
        return self._checkpoint[HEADER]

    def _inputs(self, x: Any) -> Tensor:
        """Checked, and as one tensor (N, *input_shape)."""
        check_is_fitted(self)
        shape, names = self.model_.input_shape, self.model_.columns or []
        if isinstance(x, Mapping) or self.model_.packing:
            if not isinstance(x, Mapping) or not set(names) <= set(x):
                raise ValueError(f"x must be a dict of {', '.join(names)}, as in fit")
            found = GivenArrays.of({name: x[name] for name in names}, x[names[0]]).arrays().found
            x = whole(found["x"])
        x = self.model_.at_length(x)
        values = as_array(self._as_fitted(x), "x")
        if values.dtype.kind not in "biufc":
            raise ValueError(f"x holds {values.dtype}: give plain numbers")
        if long_axes(values.shape[1:]) != long_axes(shape):
            raise ValueError(
                f"x has shape {values.shape}, but the model takes N inputs of shape {shape}: give "
                "them as in fit, and a single one as x[None]"
            )
        dtype = values.dtype.newbyteorder("=")
        inputs = torch.from_numpy(np.array(values, dtype, order="C")).reshape(-1, *shape)
        if (broken := non_finite(inputs)).any():
            row = int(broken.int().argmax())
            raise ValueError(f"x[{row}] holds NaN or infinity: repair or remove it")
        return inputs

    def _in_blocks(self, x: Any, answer: Callable[[Any], Any]) -> Any:
        inputs, model = self._inputs(x), self.model_
        parts = [inputs[block] for block in model_blocks(model, len(inputs))]
        answers = [answer(model.packing.unpack(p) if model.packing else p) for p in parts]
        if isinstance(answers[0], dict):
            return {name: torch.cat([each[name] for each in answers]) for name in answers[0]}
        return torch.cat(answers)

    def _samples(self, x: Any, y: Any) -> Samples:
        settings = self._header["data"]["init_args"] | {"skip_bad": False}
        y = in_order(y, self._target_columns, "y")
        given = GivenArrays.of(self._inputs(x), y, snapshots=settings["rank"] is not None)
        checked = InMemory(given, settings, self._header).checked
        if checked.manifold.shape != self.model_.manifold.shape:
            raise ValueError(
                f"y holds points of {checked.manifold}, but the model predicts points of "
                f"{self.model_.manifold}: give targets as in fit"
            )
        return checked.samples

    def _errors(self, samples: Samples) -> Tensor:
        return measure(self.model_.unchecked, samples, self.model_.gauge).distances


def _own_labels(given: GivenArrays, classes: Any) -> dict[str, np.ndarray]:
    """By role, the label of each axis: the model knows it as a word, the caller in any type."""
    if isinstance(classes, list):
        words = {"y": classes}
    else:
        words = {PREFIX + name: each for name, each in classes.items() if each}
    labels = {}
    for role, each in words.items():
        arrays = given.arrays()
        values = arrays.found[role].reshape(-1)
        own = dict(zip(arrays.labels(role), values, strict=True))
        kind = str if values.dtype.kind == "U" else values.dtype
        labels[role] = np.array([own.get(word, word) for word in each], kind)
    return labels
