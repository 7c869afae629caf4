"""The candidates for inputs that are plain lists of numbers."""

from manifoldnet.training.candidates import OWN
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.datamodules.defaults.parts import Candidates, direct_fits, schedule, spec


def for_vectors(data: ManifoldData) -> Candidates:
    backbone = spec("MLP", widths=[128, 128, 128])
    network = {"model": {"backbone": backbone}, "trainer": schedule(data, 4000)}
    return direct_fits(data) | {OWN: network}
