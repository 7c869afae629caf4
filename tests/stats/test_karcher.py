import math

import pytest
import torch
from torch.autograd import gradcheck

import manifoldnet as mn
from manifoldnet.stats import karcher_mean

MANIFOLDS = [
    mn.Euclidean(),
    mn.Sphere(4),
    mn.Grassmann(7, 2),
    mn.Grassmann(4, 2, complex=True),
    mn.SPD(2),
    mn.LogEuclideanSPD(2),
    mn.Product(mn.Sphere(2), mn.SPD(2)),
    mn.Power(mn.Grassmann(3, 1), 2),
]


def cluster(M, *batch, spread=0.3, **options):
    return M.geodesic(M.random(**options), M.random(*batch, **options), spread)


@pytest.mark.parametrize("M", MANIFOLDS, ids=repr)
@pytest.mark.parametrize(("dtype", "atol"), [(torch.float32, 2e-5), (torch.float64, 1e-11)])
def test_the_mean_of_two_points_lies_on_their_geodesic(M, dtype, atol, device):
    points = cluster(M, 3, 2, dtype=dtype, device=device)
    mean = karcher_mean(M, points, torch.tensor([1, 3]))
    assert mean.converged.tolist() == [True] * 3
    assert M.dist(mean.point, M.geodesic(points[:, 0], points[:, 1], 0.75)).max() < atol


@pytest.mark.parametrize("M", MANIFOLDS, ids=repr)
def test_gradients_in_points_and_weights(M):
    points, probe = cluster(M, 5, dtype=torch.float64), M.random(dtype=torch.float64)
    inputs = points.requires_grad_(), (torch.rand(5, dtype=torch.float64) + 1).requires_grad_()

    def score(a, weights):
        return M.chordal_dist2(karcher_mean(M, M.project(a), weights).point, probe)

    assert gradcheck(score, inputs, fast_mode=True, check_forward_ad=True, atol=1e-4)


def test_second_derivatives_are_refused():
    points = cluster(mn.Sphere(3), 5).requires_grad_()
    (gradient,) = torch.autograd.grad(
        karcher_mean(mn.Sphere(3), points).point[0], points, create_graph=True
    )
    with pytest.raises(RuntimeError, match="first derivatives only"):
        gradient.sum().backward()


def test_opposite_points_meet_on_the_equator():
    e1 = torch.eye(3)[0]
    mean = karcher_mean(mn.Sphere(3), torch.stack([e1, -e1]))
    assert mean.converged and abs(mean.point[0]) < 1e-6


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_widely_spread_matrices_where_unit_steps_diverge(dtype):
    M, eye = mn.SPD(3), torch.eye(3, dtype=torch.float64)
    tangents = 2 * M.to_tangent(eye, torch.randn(30, 3, 3, dtype=torch.float64)).clamp(-1.5, 1.5)
    mean = karcher_mean(M, M.exp(eye, torch.cat([tangents, -tangents])).to(dtype))
    assert mean.converged and M.dist(mean.point, eye) < (1e-2 if dtype == torch.float32 else 1e-9)


@pytest.mark.parametrize(("offset", "scale"), [(1e4, 1), (0, 1e-9), (0, 1e9)])
def test_units_do_not_matter(offset, scale):
    points = offset + scale * torch.randn(100, 2)
    mean = karcher_mean(mn.Euclidean(2), points)
    assert mean.converged
    torch.testing.assert_close(
        mean.point, points.double().mean(0).float(), atol=1e-6 * scale, rtol=1e-6
    )


def test_many_weightings_of_one_sample():
    M = mn.Grassmann(7, 2)
    points = cluster(M, 4)
    assert M.dist(karcher_mean(M, points, torch.eye(4)).point, points).max() < 1e-5
    assert karcher_mean(M, points.expand(0, 4, 7, 2)).point.shape == (0, 7, 2)


def test_misses_are_reported_per_item():
    M = mn.Sphere(3)
    points = cluster(M, 3, 9)
    points[1, 4] = math.nan
    with pytest.warns(mn.ConvergenceWarning, match=r"1 of 3 items, first \[1\]"):
        mean = karcher_mean(M, points)
    assert mean.converged.tolist() == mean.point.isfinite().all(-1).tolist() == [True, False, True]
    with pytest.warns(mn.ConvergenceWarning, match="max_iter"):
        assert not karcher_mean(M, points[0], max_iter=1).converged


@pytest.mark.parametrize("weights", [[1, -1, 1], [0, 0, 0], [1, 1]])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="weights"):
        karcher_mean(mn.Sphere(3), torch.eye(3), torch.tensor(weights))


def test_compiles_whole_and_ignores_autocast(device):
    M = mn.Grassmann(7, 2)
    points = cluster(M, 2, 6, device=device).requires_grad_()

    def spread(points):
        with torch.autocast(device.type, dtype=torch.bfloat16):
            return M.dist2(karcher_mean(M, points).point, points[:, 0]).sum()

    ours, plain = torch.compile(spread, fullgraph=True, backend="aot_eager")(points), spread(points)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(out, points) for out in (ours, plain)))


@pytest.mark.parametrize("count", [3, 360])
def test_points_around_the_equator_meet_at_a_pole(count):
    angles = torch.arange(count, dtype=torch.float64) * 2 * math.pi / count
    mean = karcher_mean(mn.Sphere(3), torch.stack([angles.cos(), angles.sin(), 0 * angles], -1))
    assert mean.converged and abs(mean.point[2]) == pytest.approx(1)


@pytest.mark.parametrize(
    "M",
    [mn.Sphere(2), mn.SO(3), mn.Grassmann(3, 1), mn.Product(mn.Euclidean(), mn.SE3())],
    ids=repr,
)
def test_outliers_near_the_cut_locus_seldom_leave_a_worse_minimum(M):
    points = cluster(M, 40, 12, spread=0.1, dtype=torch.float64)
    points[:, :3] = M.random(40, 3, dtype=torch.float64)
    starts = M.geodesic(points[:, -1], M.random(24, 40, dtype=torch.float64), 0.3)
    rivals, mean = karcher_mean(M, points, init=starts), karcher_mean(M, points)
    least = M.dist2(rivals.point[:, :, None], points).sum(-1).amin(0)
    missed = M.dist2(mean.point[:, None], points).sum(-1) > least * (1 + 1e-5)
    assert missed.sum() <= (M.dim > 1)


@pytest.mark.parametrize("level", [-300, 300])
def test_weights_may_lie_outside_the_range_of_the_points(level):
    weights = math.exp(level) * torch.tensor([1, 3], dtype=torch.float64)
    assert karcher_mean(mn.Euclidean(), torch.tensor([0.0, 4]), weights).point == 3


def test_gradients_keep_their_digits_in_large_units():
    points = (1e9 * torch.randn(20, 2, dtype=torch.float64)).requires_grad_()
    karcher_mean(mn.Euclidean(2), points).point.sum().backward()
    torch.testing.assert_close(points.grad, torch.full_like(points, 1 / 20), rtol=2e-4, atol=0)
