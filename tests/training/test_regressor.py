import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, TensorDataset

import manifoldnet as mn
from manifoldnet.nn import MLP, ChordalLoss, GeodesicLoss, ProjectionHead, TangentHead, TangentLoss
from manifoldnet.training import FrobeniusLoss, ManifoldRegressor


def smooth_problem(manifold):
    inputs, center = torch.randn(128, 2), manifold.random()
    mixing = torch.randn(2, manifold.dim) * 0.3 / manifold.dim**0.5
    return inputs, manifold.exp(center, manifold.from_coords(center, inputs @ mixing))


def train(regressor, inputs, targets, steps, accelerator="cpu"):
    silent = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator=accelerator, devices=1, max_steps=steps, **silent)
    trainer.fit(regressor, DataLoader(TensorDataset(inputs, targets), 32))


def adam(parameters):
    return torch.optim.Adam(parameters, 0.03)


@pytest.mark.parametrize(
    ("manifold", "head", "loss"),
    [
        (mn.Grassmann(6, 2), TangentHead, TangentLoss),
        (mn.Grassmann(5, 2, complex=True), TangentHead, GeodesicLoss),
        (mn.SPD(2), TangentHead, TangentLoss),
        (mn.Power(mn.Sphere(3), 2), ProjectionHead, ChordalLoss),
        (mn.Sphere(3), ProjectionHead, lambda _: FrobeniusLoss()),
    ],
)
def test_it_learns_on_any_manifold_from_a_plain_loader(manifold, head, loss, device):
    inputs, targets = smooth_problem(manifold)
    regressor = ManifoldRegressor(
        MLP([2], [32]), head(32, manifold), loss(manifold), optimizer=adam
    )
    train(regressor, inputs, targets, 80, device.type)
    mean = mn.stats.karcher_mean(manifold, targets).point
    error = manifold.dist(regressor(inputs), targets).mean()
    assert error < 0.3 * manifold.dist(mean, targets).mean()


def test_head_and_loss_get_the_mean_of_the_training_targets_as_their_pole():
    circle, angles = mn.Sphere(2), torch.tensor([1.0, 1.2, 2.0])
    regressor = ManifoldRegressor(MLP([2], [4]), TangentHead(4, circle), TangentLoss(circle))
    train(regressor, torch.randn(3, 2), torch.stack([angles.cos(), angles.sin()], 1), 1)
    expected = torch.stack([angles.mean().cos(), angles.mean().sin()])
    torch.testing.assert_close(regressor.head.pole, expected)
    torch.testing.assert_close(regressor.loss.pole, expected)


@pytest.mark.parametrize("trained", [False, True])
def test_a_given_pole_and_the_pole_of_a_trained_head_are_kept(trained):
    sphere = mn.Sphere(3)
    head = TangentHead(4, sphere, None if trained else sphere.random())
    if trained:
        torch.nn.init.normal_(head.linear.weight)
    pole = head.pole.clone()
    regressor = ManifoldRegressor(MLP([2], [4]), head, TangentLoss(sphere))
    train(regressor, *smooth_problem(sphere), 1)
    assert torch.equal(head.pole, pole)
    torch.testing.assert_close(regressor.loss.pole, pole)


def test_a_loss_that_cannot_read_the_head_is_refused():
    sphere = mn.Sphere(3)
    with pytest.raises(ValueError, match="tangent output, which ProjectionHead lacks"):
        ManifoldRegressor(MLP([2]), ProjectionHead(256, sphere), TangentLoss(sphere))


@pytest.mark.parametrize(("limit", "seen"), [({"max_epochs": 2}, 128), ({"max_steps": 3}, 90)])
def test_the_logged_loss_is_the_mean_over_the_samples_of_the_last_epoch(limit, seen):
    inputs, targets = smooth_problem(sphere := mn.Sphere(3))
    regressor = ManifoldRegressor(
        MLP([2], [4]), TangentHead(4, sphere), optimizer=lambda p: torch.optim.SGD(p, 0)
    )
    silent = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="cpu", **limit, **silent)
    trainer.fit(regressor, DataLoader(TensorDataset(inputs, targets), 30))
    expected = sphere.dist2(regressor.head.pole, targets[:seen]).mean()
    torch.testing.assert_close(trainer.callback_metrics["train/loss"], expected)
