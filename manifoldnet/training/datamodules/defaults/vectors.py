"""The candidates for inputs that are plain lists of numbers, or that a first layer makes so."""

from typing import Any

from manifoldnet.training.candidates import OWN
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.datamodules.defaults.parts import Candidates, direct_fits, schedule, spec
from manifoldnet.training.specs import Spec


def for_vectors(data: ManifoldData, scaling: Spec | None = None) -> Candidates:
    return direct_fits(data) | {OWN: dense_network(data, scaling)}


def dense_network(data: ManifoldData, scaling: Spec | None) -> dict[str, Any]:
    model = {"backbone": spec("MLP", widths=[128, 128, 128])}
    return {
        "model": model | ({"scaling": scaling} if scaling else {}),
        "trainer": schedule(data, 4000),
    }
