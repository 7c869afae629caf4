"""Heads on SPD matrices, whose exp soon leaves what a dtype can hold."""

import pytest
import torch
from torch.autograd import gradcheck

import manifoldnet as mn

CONES = [mn.SPD(1), mn.SPD(3), mn.SPD(16), mn.LogEuclideanSPD(3), mn.LogEuclideanSPD(16)]
COMPOSITES = [mn.Power(mn.SPD(2), 2), mn.Product(mn.Sphere(3), mn.SPD(3))]
HEADS = [mn.nn.TangentHead, mn.nn.ProjectionHead, mn.nn.MultiPoleHead, mn.nn.TangentNormalHead]


def disturbed(head, size=0.3):
    torch.nn.init.normal_(head.linear.weight, std=size)
    return head


def assert_trainable(head, features, loss):
    assert head.manifold.contains(head(features)).all() and loss.isfinite()
    assert torch.autograd.grad(loss, head.linear.weight)[0].isfinite().all()


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.parametrize("M", CONES + COMPOSITES, ids=repr)
def test_large_features_give_points_and_finite_gradients(M, kind):
    head, features, targets = disturbed(kind(32, M)), 30 * torch.randn(64, 32), M.random(64)
    for loss in (mn.nn.GeodesicLoss(M), mn.nn.ChordalLoss(M)):
        assert_trainable(head, features, loss(head(features), targets))
    if hasattr(head, "loss"):
        assert_trainable(head, features, head.loss(features, targets))


@pytest.mark.parametrize("variances", [[1e-25] * 3, [1e25] * 3, [1e-10, 1e-10, 1e-26]])
@pytest.mark.parametrize("M", [mn.SPD(3), mn.LogEuclideanSPD(3)], ids=repr)
def test_poles_in_any_units(M, variances):
    units = torch.tensor(variances).sqrt()
    targets = M.random(64) * units * units[:, None]
    head, features = disturbed(mn.nn.TangentHead(32, M, targets[0])), 30 * torch.randn(64, 32)
    assert_trainable(head, features, M.dist2(head(features), targets).mean())


@pytest.mark.parametrize("M", [mn.SPD(3), mn.LogEuclideanSPD(3)], ids=repr)
def test_ordinary_outputs_are_those_of_exp(M):
    head = mn.nn.TangentHead(3, M, M.random())
    head.linear.weight.data[::4] = torch.eye(3)
    features = torch.cat([torch.randn(20, 3), torch.tensor([[5, 0, -5.0], [28, 29, 30]])])
    tangent = head.tangent(features)
    expected = M.exp(head.pole, tangent)
    assert torch.equal(M.bounded_exp(head.pole, tangent), expected)
    assert (M.largest((head(features) - expected).abs()) < 1e-5 * M.largest(expected)).all()


@pytest.mark.parametrize("M", [mn.SPD(2), mn.LogEuclideanSPD(2)], ids=repr)
def test_a_bounded_geodesic_keeps_its_direction_and_its_true_gradient(M):
    x = torch.eye(2, dtype=torch.float64)
    v = torch.tensor([[1003, 1], [1, 998.0]], dtype=torch.float64, requires_grad=True)
    end = M.log(x, M.bounded_exp(x, v))
    torch.testing.assert_close(end / end.norm(), v / v.norm())
    assert gradcheck(lambda v: M.log(x, M.bounded_exp(x, v)), v)


def test_training_recovers_from_long_tangents():
    M = mn.SPD(3)
    head, features = disturbed(mn.nn.TangentHead(8, M)), 30 * torch.randn(64, 8)
    optimizer = torch.optim.Adam(head.parameters(), 0.02)
    for _ in range(200):
        optimizer.zero_grad()
        loss = M.dist2(head(features), torch.eye(3)).mean()
        loss.backward()
        optimizer.step()
    assert loss < 1
