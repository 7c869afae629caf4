import numpy as np
import pytest
import torch

from manifoldnet.training import fit, read_config
from manifoldnet.training.modules.captured_loss import CapturedLoss


def test_warming_up_leaves_the_statistics_and_other_shapes_run_as_they_are(monkeypatch):
    def graphed(step, batch, allow_unused_input):
        assert list(step.parameters()) == list(model.parameters())
        step(*batch)
        return lambda *_: "replayed"

    model, x = torch.nn.BatchNorm1d(2), torch.ones(4, 2)
    monkeypatch.setattr(torch.cuda, "make_graphed_callables", graphed)
    loss = CapturedLoss(model, lambda x, y: (model(x) - y).sum())
    loss.capture(x, x)
    assert not model.running_mean.any()
    assert loss(x, x) == "replayed" and loss(x[:3], x[:3]) == -6


@pytest.mark.cuda
def test_a_captured_run_learns_what_an_eager_one_does(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 3))
    np.savez(tmp_path / "a.npz", x=x, y=np.tanh(x) + 1)
    errors = []
    for graph in ("false", "true"):
        words = f"--data.path {tmp_path}/a.npz --data.manifold sphere --trainer.max_epochs 5"
        config = read_config(overrides=[*words.split(), f"--cuda_graph={graph}"])
        errors.append(fit(config, tmp_path / graph).metrics()["test"]["geodesic"])
    assert errors[1] == pytest.approx(errors[0], rel=1e-3)
