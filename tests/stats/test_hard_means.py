"""Centres of ill-conditioned, badly scaled, far-off and widely spread samples."""

import math
from unittest import mock

import pytest
import torch

import manifoldnet as mn
from manifoldnet import stats
from tests.stats.spaces import cloud

DOUBLE = torch.float64
METRICS = [mn.SPD, mn.LogEuclideanSPD]


def wishart(count, n):
    factors = torch.randn(count, n, 4 * n, dtype=DOUBLE)
    return factors @ factors.mT / (4 * n)


def counting(M):
    return mock.patch.object(type(M), "mean_log", autospec=True, side_effect=type(M).mean_log)


def cost(M, centers, points, power=2):
    return (M.dist(centers.unsqueeze(M.sample_axis), points) ** power).mean(-1)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("small", [1e-8, 1e-25])
@pytest.mark.parametrize("center", [stats.karcher_mean, stats.extrinsic_mean])
def test_a_small_variance_survives_the_mean(metric, small, center):
    c = torch.tensor([1, small]).diag()
    mean = center(metric(2), torch.stack([c, 4 * c]))
    factor = 2 if center is stats.karcher_mean else 2.5
    assert mean.converged
    torch.testing.assert_close(mean.point, factor * c, rtol=1e-5, atol=0)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("decay", [1, 0.25])
def test_ill_conditioned_matrices_in_single_precision(metric, decay):
    M, q = metric(64), torch.linalg.qr(torch.randn(64, 64, dtype=DOUBLE)).Q
    c = (q * 3e5 ** -(torch.linspace(0, 1, 64, dtype=DOUBLE) ** decay) @ q.mT).float()
    c = (c + c.mT) / 2
    mean = stats.karcher_mean(M, torch.stack([c, 4 * c]))
    assert mean.converged and M.dist(mean.point.double(), 2 * c.double()) < 1e-3


@pytest.mark.parametrize(("count", "n"), [(135, 64), (6, 128)])
def test_large_matrices_take_no_more_steps_in_single_precision(count, n):
    M, points = mn.SPD(n), wishart(count, n).float()
    with counting(M) as pulls:
        mean = stats.karcher_mean(M, points)
    assert mean.converged and pulls.call_count <= 9
    pull = M.log(mean.point.double(), points.double()).mean(0)
    assert M.norm(mean.point.double(), pull) < min(1e-4, 2 * mean.residual)


@pytest.mark.parametrize("metric", METRICS)
def test_the_mean_keeps_correlations_across_units(metric):
    units = torch.tensor([1e-5, 1e-13, 1e-5, 1e-13], dtype=DOUBLE)
    c = (wishart(1, 4)[0] * units * units[:, None]).float()
    mean = stats.karcher_mean(metric(4), torch.stack([c, 4 * c]))
    torch.testing.assert_close(mean.point, 2 * c, rtol=1e-4, atol=0)
    c = metric(4).random()
    mean = stats.karcher_mean(metric(4), torch.stack([1e-25 * c, 1e25 * c]))
    assert mean.converged and metric(4).dist(mean.point, c) < 1e-4


@pytest.mark.parametrize("dtype", [torch.float32, DOUBLE])
def test_analysis_of_channels_in_volts_and_tesla(dtype):
    M, points, groups = mn.SPD(4), wishart(40, 4), [0, 1] * 20
    points[::2, 2:] *= 2
    points[::2, :, 2:] *= 2
    units = torch.tensor([1e-5, 1e-5, 1e-13, 1e-13], dtype=DOUBLE)
    plain = stats.analyze(M, points, groups)
    found = stats.analyze(M, M.project((points * units * units[:, None]).to(dtype)), groups)
    assert found.tests["permutation"].pvalue == 1e-4
    torch.testing.assert_close(found.radii.double(), plain.radii, rtol=1e-4, atol=0)


@pytest.mark.parametrize("M", [mn.SO(3), mn.Sphere(3), mn.Grassmann(4, 2), mn.SE3()], ids=repr)
@pytest.mark.parametrize("near", [0, 20])
def test_the_mean_is_as_good_as_the_best_start_from_a_sample(M, near):
    points = M.random(10, 30 if near else 40, dtype=DOUBLE)
    points[:, :near] = cloud(M, 10, near)
    mean = stats.karcher_mean(M, points)
    rivals = stats.karcher_mean(M, points[:, None], init=points, tol=1e-6).point
    assert mean.converged.all()
    assert (cost(M, mean.point, points) <= cost(M, rivals, points[:, None]).amin(1) + 1e-9).all()
    assert M.dist(stats.analyze(M, points[0]).pca.mean_, mean.point[0]) < 1e-8


def test_a_descent_does_not_hop_round_the_sphere():
    points = mn.Sphere(3).random(1000, 4)
    assert stats.karcher_mean(mn.Sphere(3), points[:, None], init=points).converged.all()


def test_the_median_of_spread_points_is_as_good_as_the_best_start():
    M = mn.SO(3)
    points = M.random(6, 20, dtype=DOUBLE)
    ours = cost(M, stats.geometric_median(M, points).point, points, 1)
    rivals = stats.geometric_median(M, points[:, None], init=points, tol=1e-6).point
    assert (ours <= cost(M, rivals, points[:, None], 1).amin(1) + 1e-6).all()


def test_each_angle_of_a_torus_gets_its_best_mean():
    M = mn.Power(mn.Sphere(2), 7)
    points = M.random(50, dtype=DOUBLE)
    each = stats.circle_mean(mn.Sphere(2), points.transpose(0, 1))
    torch.testing.assert_close(stats.karcher_mean(M, points).point, each.point)


def test_concentrated_data_get_one_descent():
    M = mn.SO(3)
    points = cloud(M, 500, spread=0.9)
    with counting(M) as pulls:
        stats.karcher_mean(M, points)
    assert pulls.call_count <= 8 and all(c.args[1].shape == M.shape for c in pulls.call_args_list)


@pytest.mark.parametrize("dtype", [torch.float32, DOUBLE])
@pytest.mark.parametrize(("offset", "scale"), [(5.4e6, 2), (0, 1e25), (0, 1e-25)])
def test_translations_do_not_disturb_rotations(offset, scale, dtype):
    M, turns, t = mn.SE3(), cloud(mn.SO(3), 20, spread=1, dtype=dtype), torch.rand(20)
    shifts = offset + scale * torch.randn(20, 3, dtype=dtype)
    mean, poses = stats.karcher_mean(M, M.join(turns, shifts)), M.join(turns, shifts)
    assert mean.converged
    torch.testing.assert_close(mean.point[:3, :3], stats.karcher_mean(mn.SO(3), turns).point)
    exact = shifts.double().mean(0).to(dtype)
    torch.testing.assert_close(mean.point[:3, 3], exact, rtol=1e-7, atol=1e-6 * scale)
    whole = stats.GeodesicRegression(M).fit(t, poses).predict(t)
    alone = stats.GeodesicRegression(mn.SO(3)).fit(t, turns).predict(t)
    torch.testing.assert_close(whole[:, :3, :3], alone, rtol=0, atol=1e-4)


@pytest.mark.parametrize("center", [stats.karcher_mean, stats.geometric_median])
@pytest.mark.parametrize("scale", [1e-25, 1e25])
@pytest.mark.parametrize("dtype", [torch.float32, DOUBLE])
def test_gradients_of_centres_do_not_depend_on_units(center, scale, dtype):
    def gradient(points):
        points.requires_grad_()
        return torch.autograd.grad(center(mn.Euclidean(2), points).point.sum(), points)[0]

    points = torch.randn(20, 2, dtype=DOUBLE)
    scaled = gradient((scale * points).to(dtype)).double()
    torch.testing.assert_close(scaled, gradient(points), rtol=0, atol=1e-4)


def test_a_missing_translation_spoils_its_own_item_only():
    M = mn.SE3()
    points = M.random(2, 5)
    points[1, 2, 0, 3] = math.nan
    with pytest.warns(mn.ConvergenceWarning, match=r"first \[1\]"):
        mean = stats.karcher_mean(M, points)
    assert mean.converged.tolist() == [True, False] and mean.point[1].isnan().all()
