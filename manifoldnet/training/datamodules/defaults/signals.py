"""The candidates for inputs that are recordings of several channels."""

from manifoldnet.nn.layers.covariance_scaling import drifts
from manifoldnet.nn.layers.scaling import Layout, channels_first
from manifoldnet.training.candidates import OWN
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.datamodules.defaults.parts import (
    Candidates,
    adamw,
    direct_fits,
    linear_classes,
    process,
    schedule,
    spec,
)
from manifoldnet.training.datamodules.input_kinds import some_of

_MOST_CHANNELS = 256


def for_signals(data: ManifoldData, layout: Layout) -> Candidates:
    some = channels_first(some_of(data.held.inputs), layout)
    channels, is_complex = some.shape[1], some.is_complex()
    model = {
        "scaling": spec("InputScaling", layout=layout, complex=is_complex),
        "backbone": spec("SignalNet", time_axis=1),
        "optimizer": adamw(lr=0.01, weight_decay=0.02),
    }
    found = direct_fits(data) | {
        OWN: {"model": model, "trainer": schedule(data, 1400, fewest_epochs=8)}
    }
    if not 2 <= channels <= _MOST_CHANNELS:
        return found
    scaling = spec("CovarianceScaling", layout=layout, complex=is_complex, center=drifts(some))
    # Sample covariances are noisy, and a larger network would learn their noise.
    small = {
        "backbone": spec("MLP", widths=[64] * 3),
        "optimizer": adamw(lr=6e-3, weight_decay=0.3),
    }
    return found | {
        **linear_classes(data, scaling=scaling),
        "covariance_process": {"model": process(data) | {"scaling": scaling}},
        "covariance_network": {
            "model": small | {"scaling": scaling},
            "trainer": schedule(data, 2500),
        },
    }
