import pytest
import torch

import manifoldnet as mn
from manifoldnet.nn import KarcherPooling
from tests.stats.spaces import cloud, everywhere


@everywhere
def test_padding_of_weight_zero_changes_neither_value_nor_gradient(M, device):
    points = cloud(M, 2, device=device)
    padded = torch.cat([torch.zeros_like(points), points, points * torch.nan]).requires_grad_()
    pooled = KarcherPooling(M)(padded, torch.tensor([0, 0, 1, 1, 0, 0], device=device).bool())
    assert M.dist(pooled, M.geodesic(*points, 0.5)) < 1e-10
    (gradient,) = torch.autograd.grad(M.dist2(pooled, points[0]), padded)
    assert gradient[2:4].abs().sum() > 0 and gradient[[0, 1, 4, 5]].abs().sum() == 0


def test_learnt_pooling_commutes_with_rotations_and_learns_its_weights():
    M = mn.Sphere(3)
    layer, points, turn = (
        KarcherPooling(M, 3, 2),
        cloud(M, 16, 3, dtype=torch.float32),
        mn.SO(3).random(),
    )
    torch.testing.assert_close(layer(points @ turn), layer(points) @ turn, atol=2e-5, rtol=0)
    weights = torch.tensor([[0.6, 0.3, 0.1], [0.2, 0.2, 0.6]])
    targets = mn.stats.karcher_mean(M, points[:, None], weights).point
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.2, betas=(0.6, 0.99))
    for _ in range(40):
        optimizer.zero_grad()
        M.dist2(layer(points), targets).mean().backward()
        optimizer.step()
    torch.testing.assert_close(layer.logits.softmax(-1), weights, atol=0.02, rtol=0)


def test_the_wrong_number_of_points_is_named():
    with pytest.raises(ValueError, match="in_points"):
        KarcherPooling(mn.Sphere(3), 4, 2)(torch.eye(3))
    with pytest.raises(ValueError, match="or neither"):
        KarcherPooling(mn.Sphere(3), 4)
