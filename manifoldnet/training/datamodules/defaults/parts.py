"""Pieces of a config that the candidates for every kind of input are made of."""

import math
from typing import Any

from manifoldnet.manifolds import Grassmann
from manifoldnet.manifolds.named_product import target_names
from manifoldnet.training.candidates import SIMPLE, WIDEST_OUTPUT, fitted_directly
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.specs import Spec

Candidates = dict[str, dict[str, Any]]
"""By name, what each changes in the `model` and `trainer` sections of the default network."""

_VALIDATIONS = 25
_FEWEST_FOR_NETWORK, _FEWEST_FOR_SPECTRAL = 30, 10
_MOST_FOR_CLASS_PROCESS, _MOST_FOR_DISCRIMINANT = 20_000, 2_000


def spec(name: str, **init_args: Any) -> Spec:
    """That of a class in `manifoldnet.nn`."""
    return {"class_path": f"manifoldnet.nn.{name}", "init_args": init_args}


def adamw(**init_args: Any) -> Spec:
    return {"class_path": "torch.optim.AdamW", "init_args": init_args}


def schedule(data: ManifoldData, steps: int, fewest_epochs: int = 10) -> dict[str, int]:
    """The trainer's settings for about that many steps."""
    steps_an_epoch = math.ceil(len(data.splits.train) / data.batch_size)
    fewest = max(1, min(fewest_epochs, 100_000 // steps_an_epoch))
    epochs = min(400, max(fewest, steps // steps_an_epoch))
    between = max(1, epochs // _VALIDATIONS)
    return {"max_epochs": epochs // between * between, "check_val_every_n_epoch": between}


def direct_fits(data: ManifoldData) -> Candidates:
    """The heads that are fitted at once to flattened inputs."""
    if data.classes and sample_count(data) > _MOST_FOR_CLASS_PROCESS:
        return {}
    spectral = (
        isinstance(data.splits.manifold, Grassmann) and sample_count(data) >= _FEWEST_FOR_SPECTRAL
    )
    return {SIMPLE: {"model": process(data)}} | ({"spectral": {}} if spectral else {})


def process(data: ManifoldData) -> dict[str, Any]:
    """The `model` settings of a Gaussian process."""
    if target_names(data.splits.manifold):
        return fitted_directly("GaussianProcessesHead")
    return fitted_directly("GaussianProcessClassHead" if data.classes else "GaussianProcessHead")


def linear_classes(data: ManifoldData, **model: Spec) -> Candidates:
    """A linear discriminant, if the targets are classes and the inputs not too wide for one."""
    numbers = math.prod(data.splits.train.inputs.shape[1:])
    if not data.classes or min(numbers, sample_count(data)) > _MOST_FOR_DISCRIMINANT:
        return {}
    return {"discriminant": {"model": fitted_directly("DiscriminantHead") | model}}


def suits_networks(data: ManifoldData) -> bool:
    """Whether there are enough samples for one, and its last layer would not be huge."""
    narrow = math.prod(data.splits.manifold.shape) <= WIDEST_OUTPUT
    return bool(data.classes) or (narrow and sample_count(data) >= _FEWEST_FOR_NETWORK)


def sample_count(data: ManifoldData) -> int:
    return len(data.all_samples() or data.splits.train)
