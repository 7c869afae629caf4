"""The candidates for inputs that are plain lists of numbers, or that a first layer makes so."""

from manifoldnet.training.candidates import OWN
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.datamodules.defaults.parts import (
    Candidates,
    direct_fits,
    linear_classes,
    schedule,
    spec,
)
from manifoldnet.training.specs import Spec


def for_vectors(data: ManifoldData, scaling: Spec | None = None) -> Candidates:
    model = {"backbone": spec("MLP", widths=[128] * 3)} | ({"scaling": scaling} if scaling else {})
    network = {"model": model, "trainer": schedule(data, 4000)}
    return direct_fits(data) | linear_classes(data) | {OWN: network}
