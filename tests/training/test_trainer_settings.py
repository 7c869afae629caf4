"""Lightning's options, and the surroundings of a run."""

import json
import shutil

import filelock
import numpy as np
import pytest
import torch
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.utilities import rank_zero_only

import manifoldnet as mn
from manifoldnet.cli import main
from manifoldnet.training import ManifoldRegressor, export, fit
from manifoldnet.training.errors import measure

X = np.random.default_rng(0).uniform(-1, 1, (80, 3))
Y = X + np.array([0, 0, 3])
EMA = {"class_path": "lightning.pytorch.callbacks.EMAWeightAveraging", "init_args": {"decay": 0.9}}
SWA = {
    "class_path": "lightning.pytorch.callbacks.StochasticWeightAveraging",
    "init_args": {"swa_lrs": 0.02, "swa_epoch_start": 4, "annealing_epochs": 1},
}


class Orthogonal(torch.nn.Sequential):
    def __init__(self, normalized: bool = False):
        last = torch.nn.BatchNorm1d(8) if normalized else torch.nn.Tanh()
        super().__init__(mn.nn.ManifoldLinear(3, 8), last)


@pytest.mark.filterwarnings("ignore:SWA is currently only supported every epoch")
@pytest.mark.parametrize(
    ("callback", "manifold", "normalized"),
    [
        (EMA, "sphere", False),
        (EMA, "classes", False),
        (SWA, "sphere", True),
        (SWA, "classes", False),
    ],
)
def test_averaged_weights_are_the_ones_saved_and_scored(
    callback, manifold, normalized, train, tmp_path, monkeypatch
):
    monkeypatch.setattr(mn.nn, "Orthogonal", Orthogonal, raising=False)
    monkeypatch.setattr(Orthogonal, "__module__", "manifoldnet.nn")
    ends = []
    finish = ManifoldRegressor.on_train_end
    monkeypatch.setattr(
        ManifoldRegressor,
        "on_train_end",
        lambda self: (finish(self), ends.append(self.head.linear.weight.detach().clone())),
    )
    options = (
        f"--trainer.callbacks=[{json.dumps(callback, separators=(',', ':'))}] "
        f"--model.backbone=manifoldnet.nn.Orthogonal --model.backbone.normalized={normalized} "
        "--trainer.check_val_every_n_epoch=10"
    )
    result = train(manifold, options, x=X, y=Y if manifold == "sphere" else X[:, 0] > X[:, 1] ** 3)
    model, metrics = mn.load(tmp_path / "run"), result.metrics()
    torch.testing.assert_close(model.head.linear.weight, ends[0], rtol=0, atol=0)
    weight = model.backbone.network[0].weight
    torch.testing.assert_close(weight.T @ weight, torch.eye(3), rtol=0, atol=1e-5)
    error = measure(model, result.evaluation.data.splits.val, model.manifold).summary()["geodesic"]
    assert metrics["history"][metrics["best_epoch"] - 1]["val/geodesic"] == pytest.approx(
        error, 1e-4
    )


def test_gradients_are_clipped_under_mixed_precision(train):
    options = "--trainer.precision=bf16-mixed --trainer.gradient_clip_val=0.5"
    metrics = train("sphere", options, x=X, y=Y).metrics()
    assert metrics["test"]["geodesic"] < 0.3 * metrics["baselines"]["constant"]["geodesic"]


def test_a_run_in_double_precision_goes_to_onnx(train, tmp_path):
    train("sphere", "--trainer.precision=64-true --trainer.max_epochs=5", x=X, y=Y)
    model = mn.load(tmp_path / "run")
    assert model(X).dtype == torch.float64 and export(model, tmp_path / "a.onnx") < 1e-5


def test_a_stray_rank_does_not_lose_the_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setattr(rank_zero_only, "rank", 1)  # as Lightning sets it on import
    np.savez(tmp_path / "a.npz", x=X, y=Y)
    words = f"fit --data.path {tmp_path}/a.npz --manifold sphere --trainer.max_epochs 1 --out"
    assert main([*words.split(), f"{tmp_path}/run"]) == 0
    files = {"config.yaml", "model.ckpt", "errors.npz", "metrics.json", "report.html"}
    assert {file.name for file in (tmp_path / "run").iterdir()} == files
    assert "Training on" in capsys.readouterr().out
    monkeypatch.setattr(rank_zero_only, "rank", 1)
    assert main([*words.split(), f"{tmp_path}/run"]) == 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="no machine has both")
def test_apples_gpu_is_not_chosen_and_torchs_switches_are_put_back(train, monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    options = "--trainer.accelerator=auto --trainer.deterministic=true --trainer.max_epochs=5"
    assert train("sphere", options, x=X, y=Y).evaluation.model.head.pole.is_cpu
    assert not torch.backends.cudnn.deterministic
    assert not torch.are_deterministic_algorithms_enabled()


def test_a_run_is_resumed_where_its_data_has_moved_and_on_no_other(train, tmp_path, monkeypatch):
    whole = train("sphere", x=X, y=Y, out="whole").metrics()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            ManifoldRegressor, "on_train_epoch_start", lambda s: 1 / (s.current_epoch - 7)
        )
        train("sphere", x=X, y=Y)
    shutil.move(tmp_path / "run.npz", tmp_path / "moved.npz")
    np.savez(tmp_path / "other.npz", x=X, y=Y + 1)
    words = ["fit", f"--out={tmp_path}/run", "--resume"]
    assert main([*words, f"--data.path={tmp_path}/other.npz"]) == 2
    assert main([*words, f"--data.path={tmp_path}/moved.npz"]) == 0
    assert json.loads((tmp_path / "run/metrics.json").read_text()) == whole


def test_a_run_that_is_being_trained_is_left_alone(tiny_config, tiny_run, tmp_path):
    out = shutil.copytree(tiny_run[0], tmp_path / "run")
    with filelock.FileLock(out / ".lock"), pytest.raises(FileExistsError, match="another process"):
        fit(tiny_config(), out, resume=True)
