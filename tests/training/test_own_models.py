import lightning as L
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import manifoldnet as mn
from manifoldnet.training import ManifoldRegressor, Traced, evaluate_run, fit, read_config, save_run

pytestmark = pytest.mark.usefixtures("one_baseline")

X = torch.rand(120, 1, 4, 4, generator=torch.Generator().manual_seed(0))
Y = F.normalize(X.flatten(1)[:, :3] + 0.1)
S = mn.Sphere(3)


def own_module():
    class Local(L.LightningModule):  # no other process could import it
        def __init__(self):
            super().__init__()
            self.inner = nn.Sequential(nn.Linear(16, 8, bias=False), nn.BatchNorm1d(8), nn.GELU())
            self.gate = nn.Parameter(torch.rand(8))
            self.head = mn.nn.ProjectionHead(16, S, gain=0.5)

        def forward(self, x):
            x = x.view(x.shape[0], -1)
            return self.head(torch.cat([self.inner(x) * self.gate, F.silu(x[..., ::2])], dim=1))

    return Local()


class Branches(nn.Linear):
    def __init__(self, width: int):
        super().__init__(width, 3)
        self.width = width

    def forward(self, x):
        return super().forward(x if x.shape[1] == self.width else x.flatten(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps, self.last = nn.GRU(4, 5, batch_first=True), nn.Linear(5, 3)

    def forward(self, x):
        return F.normalize(self.last(self.steps(x[:, 0])[0][:, -1]))


def regressor():
    head = mn.nn.TangentHead(6, S, pole=Y[0])
    nn.init.normal_(head.linear.weight)
    return ManifoldRegressor(mn.nn.ConvNet((1, 4, 4), [2], 6), head)


@pytest.mark.parametrize("make", [own_module, regressor, Recurrent])
def test_the_run_answers_as_the_model_does_without_its_code(make, tmp_path):
    model = make()
    model(X)  # which moves any statistics of batches
    train = DataLoader(TensorDataset(X[:60], Y[:60]), 16, shuffle=True)
    result = save_run(model, tmp_path, train, (X[60:], Y[60:]), manifold="sphere")
    assert model.training and all(each.requires_grad for each in model.parameters())
    loaded, own = mn.load(tmp_path), model.eval()(X).detach()
    torch.testing.assert_close(loaded(X), own)
    errors, calibrating = S.dist(own, Y)[60:], loaded.calibration.errors
    both = torch.cat([result.evaluation.test.distances, calibrating])
    torch.testing.assert_close(both.sort().values, errors.sort().values)
    assert loaded.radius() == pytest.approx(calibrating.sort().values[27])  # ⌈0.9 (30 + 1)⌉th
    assert evaluate_run(tmp_path).metrics() == result.metrics()


def test_the_run_can_be_trained_further(tmp_path):
    first = save_run(own_module(), tmp_path / "a", (X[:80], Y[:80]), (X[80:], Y[80:])).metrics()
    words = f"--init={tmp_path}/a --trainer.max_epochs=5 --trainer.enable_progress_bar=false"
    second = fit(read_config(overrides=words.split()), tmp_path / "b").metrics()
    assert second["test"]["samples"] == 20
    assert second["test"]["geodesic"] < first["test"]["geodesic"]


def test_a_part_that_cannot_be_traced_is_named_by_its_class(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "Branches", Branches, raising=False)
    monkeypatch.setattr(Branches, "__module__", "torch")
    model = Branches(16)
    save_run(model, tmp_path, (X[:60], Y[:60]), (X[60:], Y[60:]), manifold=S)
    with pytest.raises(ValueError, match=r"pass trust=\['torch'\]"):
        mn.load(tmp_path)
    torch.testing.assert_close(mn.load(tmp_path, trust=["torch"])(X), F.normalize(model(X)))


def test_what_would_mislead_is_refused(tmp_path):
    model, groups = own_module(), np.arange(120) % 10
    with pytest.raises(ValueError, match="that train lacks"):
        save_run(model, tmp_path, (X[:60], Y[:60], groups[:60]), (X[60:], Y[60:], groups[60:]))
    with pytest.raises(ValueError, match="that train lacks"):
        save_run(model, tmp_path, (X, Y), (X[60:], Y[60:]))
    model.inner[0].register_forward_hook(lambda module, inputs, output: 9 * output)
    with pytest.raises(ValueError, match="other answers"):
        save_run(model, tmp_path, (X[:60], Y[:60]), (X[60:], Y[60:]))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("step", [["torch", "load"], ["attribute", "__class__"], ["os", "add"]])
def test_a_stored_network_calls_only_arithmetic(step):
    with pytest.raises(ValueError, match="cannot call"):
        Traced([], [], [[*step, [], {}]])
