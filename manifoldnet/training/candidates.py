"""The models that `fit` chooses among: each is the run's config, with some changes."""

import copy
import math
from typing import Any

SIMPLE = "gaussian_process"
OWN = "network"
"""The candidate that the `model` section of a config describes."""
FLATTEN = {"class_path": "torch.nn.Flatten"}
WIDEST_OUTPUT = 50_000  # beyond it, a network's last layer takes most of the time and memory


def fitted_directly(head: str, **init_args: Any) -> dict[str, Any]:
    """The `model` settings for a head of `manifoldnet.nn` that solves for its weights."""
    spec = {"class_path": f"manifoldnet.nn.{head}", "init_args": init_args}
    return {"backbone": FLATTEN, "head": spec, "loss": None, "augmentation": []}


_BUILT_IN = {
    SIMPLE: {"model": fitted_directly("GaussianProcessHead")},
    "spectral": {"model": fitted_directly("SpectralHead")},
    OWN: {},
}


def with_changes(config: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A copy in which each part of `model` and each setting of `trainer` may be another."""
    if unknown := set(changes) - {"model", "trainer"}:
        raise ValueError(f"a candidate can change model and trainer, but not {min(unknown)}")
    return copy.deepcopy(config | {key: config[key] | changes[key] for key in changes})


def candidate_config(name: str, config: dict[str, Any], effort: float = 1.0) -> dict[str, Any]:
    """`config` with that candidate as its model, trained for a share `effort` of its epochs."""
    described = config.get("candidate_settings", {})
    if name not in _BUILT_IN | described:
        raise ValueError(f"there is no candidate {name}: use {', '.join(_BUILT_IN | described)}")
    config = with_changes(with_changes(config, _BUILT_IN.get(name, {})), described.get(name, {}))
    if effort < 1 and (epochs := config["trainer"]["max_epochs"]) > 0:
        epochs = math.ceil(effort * epochs)
        config["trainer"] |= {"max_epochs": epochs, "check_val_every_n_epoch": epochs}
    return config
