"""The default network and its rivals, as settings of a config."""

from typing import Any, NamedTuple

import numpy as np

from manifoldnet.training.candidates import OWN, with_changes
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.datamodules.defaults.images import for_images
from manifoldnet.training.datamodules.defaults.parts import Candidates, adamw, suits_networks
from manifoldnet.training.datamodules.defaults.signals import for_signals
from manifoldnet.training.datamodules.defaults.targets import head_and_loss, precision
from manifoldnet.training.datamodules.defaults.vectors import for_vectors
from manifoldnet.training.datamodules.input_kinds import InputKind


class Defaults(NamedTuple):
    """What a data module's `settings` and `candidates` give."""

    settings: dict[str, Any]
    candidates: list[str]


def choose_defaults(data: ManifoldData, kind: InputKind, wide: bool) -> Defaults:
    """The config that follows from the training split; `wide` targets fit no one tangent space."""
    parts = head_and_loss(data, wide)
    # Gradients are in the targets' units, and Adam's eps must stay well under them.
    eps = min(1e-8, 1e-5 * float(np.max(parts["head"]["init_args"].get("gain", 1))))
    usual = {"lr": 3e-3, "weight_decay": 0.1, "eps": eps, "fused": True}
    shared = {"model": parts | {"optimizer": adamw(**usual)}, "trainer": precision(data)}
    found = _candidates(data, kind)
    for each in found.values():  # a candidate names only the optimiser's settings that it changes
        if optimizer := each.get("model", {}).get("optimizer"):
            optimizer["init_args"] = usual | optimizer["init_args"]
    networks = [name for name in found if name == OWN or "trainer" in found[name]]
    described = {name: each for name, each in found.items() if each and name != OWN}
    return Defaults(
        with_changes(shared, found[OWN]) | {"candidate_settings": described},
        [name for name in found if name not in networks or suits_networks(data)],
    )


def _candidates(data: ManifoldData, kind: InputKind) -> Candidates:
    if kind.signal:
        return for_signals(data, kind.signal)
    if kind.points or kind.layout == "array":
        return for_vectors(data, kind.points)
    return for_images(data)
