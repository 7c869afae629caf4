"""The candidates for inputs that are pictures, or fields on a grid."""

import math

from manifoldnet.training.candidates import OWN
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.datamodules.defaults.parts import Candidates, direct_fits, schedule, spec
from manifoldnet.training.specs import Spec


def for_images(data: ManifoldData) -> Candidates:
    assert data.scaling is not None
    backbone = _convnet(data.scaling.output_shape)
    network = {"model": {"backbone": backbone}, "trainer": schedule(data, 1500)}
    return direct_fits(data) | {OWN: network}


def _convnet(shape: tuple[int, ...]) -> Spec:
    """Deep enough to halve the image down to 4 to 7 pixels a side."""
    halvings = max(2, int(math.log2(max(shape[1:]) / 4)))
    channels = [min(16 * 2**depth, 64) for depth in range(halvings + 1)]
    return spec("ConvNet", channels=channels, standardize=False)
