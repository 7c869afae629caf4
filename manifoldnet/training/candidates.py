"""The models that `fit` tries when none is named."""

import copy
import math
from typing import Any

from manifoldnet.manifolds import Grassmann, Manifold

SIMPLE = "gaussian_process"
OWN = "network"
"""The candidate that the `model` section of a config describes."""
FLATTEN = {"class_path": "torch.nn.Flatten"}
_HEADS = {SIMPLE: "GaussianProcessHead", "spectral": "SpectralHead"}
WIDEST_OUTPUT = 50_000  # beyond it, a network's last layer takes most of the time and memory
_FEWEST_FOR_NETWORK, _FEWEST_FOR_SPECTRAL = 30, 10


def suited(manifold: Manifold, count: int) -> list[str]:
    """For `count` samples with targets on `manifold`."""
    spectral = isinstance(manifold, Grassmann) and count >= _FEWEST_FOR_SPECTRAL
    network = count >= _FEWEST_FOR_NETWORK and math.prod(manifold.shape) <= WIDEST_OUTPUT
    return [SIMPLE, *["spectral"] * spectral, *[OWN] * network]


def candidate_config(name: str, config: dict[str, Any], effort: float = 1.0) -> dict[str, Any]:
    """`config` with that candidate as its model, trained for a share `effort` of its epochs."""
    config = copy.deepcopy(config)
    if name != OWN:
        if name not in _HEADS:
            raise ValueError(f"there is no candidate {name}: use {', '.join([*_HEADS, OWN])}")
        head = {"class_path": f"manifoldnet.nn.{_HEADS[name]}"}
        config["model"] |= {"backbone": FLATTEN, "head": head, "loss": None}
    elif effort < 1 and (epochs := config["trainer"]["max_epochs"]) > 0:
        epochs = math.ceil(effort * epochs)
        config["trainer"] |= {"max_epochs": epochs, "check_val_every_n_epoch": epochs}
    return config
