"""The heads with a loss of their own, from a config to a loaded model."""

import json

import lightning as L
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import manifoldnet as mn
from manifoldnet.report import write_report
from manifoldnet.training import ManifoldRegressor, SphereClassifier, fit, read_config

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
QUIET |= {"accelerator": "cpu", "enable_model_summary": False}


def with_head(config, name, **init_args):
    config["model"]["head"] = {"class_path": f"manifoldnet.nn.{name}", "init_args": init_args}
    config["model"]["loss"] = None
    config["trainer"]["max_epochs"] = 2
    return config


@pytest.mark.parametrize(
    ("name", "init_args", "columns"),
    [
        ("MultiPoleHead", {"poles": 3}, 2),
        ("ContainingHead", {"rank": 5}, 5),
        ("TangentNormalHead", {"factors": 2}, 2),
    ],
)
def test_a_head_trains_from_a_config_and_loads(tiny_config, tmp_path, name, init_args, columns):
    result = fit(with_head(tiny_config(), name, **init_args), tmp_path)
    model, metrics = mn.load(tmp_path), json.loads((tmp_path / "metrics.json").read_text())
    x, y = result.evaluation.data.splits.test[:]
    assert model.head.initialized and model(x).shape == (len(x), 64, columns)
    error = model.gauge.dist(model(x), y).mean()
    assert error == pytest.approx(metrics["test"]["geodesic"], rel=1e-4)
    if name == "TangentNormalHead":
        nll = -model.head.law(model.features(x)).log_prob(y).mean()
        assert nll == pytest.approx(metrics["test"]["nll"], rel=1e-4)
    if name == "ContainingHead":
        constants = [metrics["baselines"][key] for key in ("constant_of_same_rank", "constant")]
        assert constants[0]["geodesic"] < constants[1]["geodesic"]
        assert "constant of same rank" in write_report(result, tmp_path).read_text()


def test_a_loss_that_would_leave_part_of_a_head_untrained_is_refused():
    sphere, G = mn.Sphere(3), mn.Grassmann(5, 2)
    with pytest.raises(ValueError, match="has its own loss"):
        ManifoldRegressor(
            mn.nn.MLP([2]), mn.nn.MultiPoleHead(256, sphere), mn.nn.CosineLoss(sphere)
        )
    ManifoldRegressor(mn.nn.MLP([2]), mn.nn.ContainingHead(256, G), mn.nn.ContainmentLoss(G))


def test_a_head_is_initialized_from_any_loader_and_only_once():
    sphere = mn.Sphere(3)
    y = sphere.project(torch.tensor([0.0, 0.0, 1.0]) + 0.1 * torch.randn(64, 3))
    head = mn.nn.VonMisesFisherHead(4, sphere)
    regressor = ManifoldRegressor(
        mn.nn.MLP([2], [4]), head, optimizer=lambda weights: torch.optim.SGD(weights, 0)
    )
    for targets in (y, -y):
        loader = DataLoader(TensorDataset(torch.randn(64, 2), targets), 64)
        L.Trainer(max_epochs=1, **QUIET).fit(regressor, loader)
        law = head.law(torch.randn(4))
        assert law.loc[2] > 0.99 and 70 < law.concentration < 140


def test_the_classifier_learns_from_labels_and_calibrates_in_validation_alone():
    labels = torch.arange(600) % 3
    x = 2 * torch.eye(3)[labels] + torch.randn(600, 3)
    train, val, test = (DataLoader(TensorDataset(x[i::4], labels[i::4]), 50) for i in range(3))
    module = SphereClassifier(
        mn.nn.MLP([3], [16]),
        mn.nn.ClassHead(16, mn.Sphere(3), "angle"),
        optimizer=lambda weights: torch.optim.Adam(weights, 0.03),
    )
    trainer = L.Trainer(max_epochs=8, **QUIET)
    trainer.fit(module, train, val)
    temperature = module.head.temperature.item()
    (scores,) = trainer.test(module, test, verbose=False)
    trainer.validate(module, test, verbose=False)
    assert module.head.temperature == temperature != 1
    right = module(x[2::4]).argmax(1) == labels[2::4]
    assert scores["test/accuracy"] == pytest.approx(right.float().mean()) and right.sum() > 115


def test_images_are_classified_from_the_shipped_config(tmp_path):
    labels = np.arange(240) % 2
    images = np.random.default_rng(0).integers(0, 60, (240, 1, 8, 8), dtype=np.uint8)
    images[labels == 1, :, :4] += 150
    for name, part in [("train", slice(200)), ("test", slice(200, None))]:
        np.savez(tmp_path / name, x=images[part], y=labels[part])
    overrides = (
        f"--data manifoldnet.training.ImageArrays --data.path {tmp_path} --data.batch_size 20 "
        "--model.backbone.channels [4] --model.backbone.features 8 --model.head.loss tangent "
        "--trainer.max_epochs 3 --trainer.accelerator cpu --trainer.enable_progress_bar false"
    )
    result = fit(read_config("mnist", overrides=overrides.split()), tmp_path / "run")
    assert result.metrics()["test"]["accuracy"] == 1
    roots = mn.load(tmp_path / "run")(images[200:])
    assert roots.argmax(1).tolist() == labels[200:].tolist()
    torch.testing.assert_close(roots.square().sum(1), torch.ones(40))
    assert result.metrics()["baselines"]["constant"]["accuracy"] == 0.5
    assert "held-out samples is <b>100.00%" in write_report(result, tmp_path / "run").read_text()
