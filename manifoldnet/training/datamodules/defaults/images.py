"""The candidates for inputs that are pictures, or fields on a grid."""

import math

from manifoldnet.training.candidates import OWN, SIMPLE
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.datamodules.defaults.parts import (
    Candidates,
    direct_fits,
    sample_count,
    schedule,
    spec,
)
from manifoldnet.training.specs import Spec

_WIDEST_TARGET = 1024  # a larger one is itself a picture or a field, which moves with the input
# A Gaussian process on so many features learns from some 3,000 images, copies included.
_MOST_COPIED, _MOST_FOR_GRADIENTS = 2000, 10_000
_LARGEST_MAP = 48


def for_images(data: ManifoldData) -> Candidates:
    assert data.scaling is not None
    shape, found = data.scaling.output_shape, direct_fits(data)
    found[OWN] = {"model": {"backbone": _convnet(shape)}, "trainer": schedule(data, 1500)}
    wide = math.prod(data.splits.manifold.shape) > _WIDEST_TARGET and not data.classes
    if wide or data.scaling.complex:
        return found
    jittered = {"augmentation": [spec("RandomJitter")]}
    count = sample_count(data)
    if SIMPLE in found and count <= _MOST_FOR_GRADIENTS:
        scaling = spec("GradientFeatures", layout=data.scaling.layout)
        gradients = found[SIMPLE]["model"] | {"scaling": scaling}
        found["gradients"] = {"model": gradients}
        if count <= _MOST_COPIED:
            return found | {"augmented_gradients": {"model": gradients | jittered}}
    # Jitter blurs the finest detail anyway, and a coarser start pays for the further steps.
    backbone = _convnet(shape, math.ceil(max(shape[1:]) / _LARGEST_MAP))
    network = {"model": {"backbone": backbone} | jittered, "trainer": schedule(data, 2000)}
    return found | {"augmented_network": network}


def _convnet(shape: tuple[int, ...], stride: int = 1) -> Spec:
    """Deep enough to halve the image down to 4 to 7 pixels a side."""
    halvings = max(2, int(math.log2(max(shape[1:]) / stride / 4)))
    channels = [min(16 * 2**depth, 64) for depth in range(halvings + 1)]
    return spec("ConvNet", channels=channels, standardize=False, stride=stride)
