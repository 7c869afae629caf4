import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import circmean, kstest, norm

import manifoldnet as mn
from manifoldnet.testing import check_manifold

T = mn.Torus(3)


def arcs(x, y):
    return np.angle(np.exp(1j * (np.asarray(y, float) - np.asarray(x, float))))


def seam_cluster(count=200):
    """Around (π, -π, 0), where the plain average is on the far side."""
    noise = 0.2 * torch.randn(count, 3, dtype=torch.float64)
    return T.project(noise + noise.new_tensor([math.pi, -math.pi, 0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("M", [mn.Torus(1), T, mn.Product(T, mn.Sphere(3))], ids=repr)
def test_contract(M, dtype, device):
    check_manifold(M, dtype=dtype, device=device, extreme=True)


@given(st.lists(st.floats(-50, 50), min_size=6, max_size=6))
def test_distances_and_chords_are_those_of_the_unit_circles(numbers):
    x, y = torch.tensor(numbers, dtype=torch.float64).chunk(2)
    assert T.contains(x) and T.project(x).abs().max() <= math.pi
    assert float(T.dist(x, y)) == pytest.approx(np.linalg.norm(arcs(x, y)), abs=1e-12)
    chords = np.exp(1j * x.numpy()) - np.exp(1j * y.numpy())
    assert float(T.chordal_dist(x, y)) == pytest.approx(np.linalg.norm(chords), abs=1e-12)
    assert T.dist(T.unembed(1e200 * T.embed(x)), x) < 1e-12
    cosine = mn.nn.CosineLoss(T)(x[None], y[None])
    assert float(cosine) == pytest.approx(1 - np.cos(arcs(x, y)).mean(), abs=1e-12)


def test_random_angles_are_uniform():
    angles = T.random(2000, generator=torch.Generator().manual_seed(0)).flatten()
    assert kstest(angles, "uniform", (-math.pi, 2 * math.pi)).pvalue > 0.01


@pytest.mark.parametrize("M", [T, mn.Power(mn.Torus(1), 3)], ids=repr)
def test_the_mean_is_the_best_of_its_local_minima(M):
    points, weights = T.random(20, 9, dtype=torch.float64), torch.rand(20, 9).double()
    turns = 2 * math.pi * torch.randint(-3, 3, points.shape).double()
    mean = mn.stats.karcher_mean(M, (points + turns).reshape(20, 9, *M.shape), weights)

    def cost(x):
        return (weights.numpy()[..., None] * arcs(x, points) ** 2).sum(-2)

    on_grid = cost(np.linspace(-math.pi, math.pi, 720)[:, None, None, None]).min(0)
    assert mean.converged.all() and (cost(mean.point.reshape(20, 1, 3)) <= on_grid + 1e-12).all()


def test_statistics_do_not_see_the_seam():
    points = seam_cluster()
    plain = T.project(points + torch.tensor([math.pi, math.pi, 0], dtype=torch.float64))
    extrinsic = mn.stats.extrinsic_mean(T, points)
    assert extrinsic.converged and abs(arcs(extrinsic.point, circmean(points, axis=0))).max() < 1e-9
    median = mn.stats.geometric_median(T, points).point
    flat_median = mn.stats.geometric_median(mn.Euclidean(3), plain).point
    torch.testing.assert_close(T.dist(median, points), (plain - flat_median).norm(dim=1))
    variances = mn.stats.TangentPCA(T, 3).fit(points).explained_variance_
    np.testing.assert_allclose(variances, np.linalg.eigvalsh(np.cov(plain.T))[::-1])
    law = mn.distributions.TangentNormal(T, points[0], 0.3)
    expected = norm.logpdf(arcs(points[0], points), scale=0.3).sum(1)
    np.testing.assert_allclose(law.log_prob(points), expected)


def test_an_optimiser_crosses_the_seam():
    angles, goal = mn.optim.parameter(T, torch.full((3,), 3.0)), torch.full((3,), -3.0)
    optimizer = mn.optim.RiemannianSGD([angles], lr=0.2, momentum=0.3)
    for _ in range(30):
        optimizer.zero_grad()
        T.dist2(angles, goal).backward()
        optimizer.step()
        assert angles.abs().min() > 2.9
    torch.testing.assert_close(angles.detach().as_subclass(torch.Tensor), goal)


@pytest.mark.parametrize("M", [mn.Torus(2), mn.Product(mn.Torus(1), mn.Euclidean(1))], ids=repr)
def test_a_projection_head_can_wind_round(M):
    """No continuous real output follows an angle all the way round."""
    angle = torch.linspace(-math.pi, math.pi, 64)
    features = torch.stack([angle.cos(), angle.sin()], 1)
    targets = M.project(torch.stack([angle + 1, 0 * angle + 2], 1))
    head = mn.nn.ProjectionHead(2, M)
    head.start_at(targets[5])
    torch.testing.assert_close(head(features), targets[5].expand(64, 2))
    optimizer = torch.optim.SGD(head.parameters(), 0.5)
    for _ in range(40):
        optimizer.zero_grad()
        (head.ambient(features) - M.embed(targets)).square().sum().div(64).backward()
        optimizer.step()
    assert M.dist(head(features), targets).max() < 1e-3
