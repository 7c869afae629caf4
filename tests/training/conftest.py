import copy

import numpy as np
import pytest

from manifoldnet.training import fit, read_config
from manifoldnet.training.config.settings import plan_run
from manifoldnet.training.selection.baselines import BASELINES

BRIEFLY = (
    "--trainer.max_epochs=10 --trainer.check_val_every_n_epoch=5 --trainer.accelerator=cpu "
    "--trainer.enable_progress_bar=false --data.batch_size=16"
)
TINY = (
    "--data.people 10 --data.size 8 --data.rank 2 --model.backbone.channels [4,4] "
    "--model.backbone.features 16 --model.backbone.dropout 0.2 --trainer.max_epochs 4 "
    "--trainer.accelerator cpu --trainer.enable_progress_bar false"
)


@pytest.fixture(scope="session")
def tiny_config():
    config = read_config("grassmannnet", overrides=TINY.split())
    return lambda: copy.deepcopy(config)


@pytest.fixture(scope="session")
def tiny_run(tiny_config, tmp_path_factory):
    """A finished run, which tests only read: its folder and its result."""
    out = tmp_path_factory.mktemp("run")
    return out, fit(tiny_config(), out)


@pytest.fixture
def one_baseline(monkeypatch):
    """The others take most of the time of a tiny run."""
    for name in list(BASELINES)[:0:-1]:  # from the last, so that they come back in their order
        monkeypatch.delitem(BASELINES, name)


@pytest.fixture
def train(tmp_path):
    """Saves arrays, unless it is given a `path`, and trains briefly into tmp_path / `out`."""

    def train(manifold, options="", path=None, out="run", **arrays):
        if path is None:
            np.savez(path := tmp_path / f"{out}.npz", **arrays)
        words = f"--data.path={path} --data.manifold={manifold} {BRIEFLY} {options}".split()
        config, data = plan_run(overrides=words)
        return fit(config, tmp_path / out, data=data)

    return train
