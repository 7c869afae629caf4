import math
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from torch.autograd import gradcheck

import manifoldnet as mn
from manifoldnet.stats import circle_mean, extrinsic_mean, geometric_median
from tests.stats.spaces import around, cloud, everywhere

F64 = torch.float64


def on_circle(angles):
    angles = torch.as_tensor(angles, dtype=F64)
    return torch.stack([angles.cos(), angles.sin()], -1)


@everywhere
@pytest.mark.parametrize(
    ("center", "cost"), [(geometric_median, "dist"), (extrinsic_mean, "chordal_dist2")]
)
def test_no_point_nearby_costs_less(M, center, cost, device):
    points, weights = cloud(M, 2, 9, device=device), torch.rand(9, dtype=F64, device=device)
    found = center(M, points, weights)
    assert found.converged.tolist() == [True, True]
    best = getattr(M, cost)(found.point[:, None], points) @ weights
    rivals = around(M, found.point, 50, 2, spread=1e-4)
    assert (getattr(M, cost)(rivals[:, :, None], points) @ weights >= best - 1e-13).all()


@everywhere
@pytest.mark.parametrize("center", [geometric_median, extrinsic_mean])
def test_a_broken_item_spoils_only_itself_and_empty_batches_pass(M, center):
    points = cloud(M, 3, 5, dtype=torch.float32)
    clean = center(M, points).point
    assert center(M, points[:0]).point.shape == (0, *M.shape)
    points[1, 2] = math.nan
    with pytest.warns(mn.ConvergenceWarning, match="non-finite"):
        found = center(M, points)
    assert found.converged.tolist() == [True, False, True]
    assert found.point[1].isnan().all() and M.dist(found.point[::2], clean[::2]).max() < 1e-4


def test_the_median_of_a_triangle_is_its_fermat_point_or_its_blunt_corner():
    corners = torch.tensor([[[-1, 0], [1, 0], [0, 3]], [[-1, 0], [1, 0], [0, 0.57]]], dtype=F64)
    expected = torch.tensor([[0, 3**-0.5], [0, 0.57]], dtype=F64)
    torch.testing.assert_close(geometric_median(mn.Euclidean(2), corners).point, expected)


@pytest.mark.parametrize(("offset", "scale"), [(1e3, 1), (0, 1e-9), (0, 1e9)])
def test_neither_units_nor_a_wild_sample_cost_the_median_its_digits(offset, scale):
    M, points = mn.Euclidean(2), torch.randn(41, 2, dtype=F64)
    points[7] = 1e8
    found = geometric_median(M, (offset + scale * points).float())
    assert found.converged
    assert M.dist((found.point - offset) / scale, geometric_median(M, points).point) < 1e-3


def test_the_median_leaves_a_subspace_that_is_repeated_in_other_frames():
    G = mn.Grassmann(6, 2)
    points = cloud(G, 9, dtype=torch.float32)
    points[1] = points[0] @ mn.SO(2).random()
    from_elsewhere = geometric_median(G, points.flip(0)).point
    assert G.dist(geometric_median(G, points).point, from_elsewhere) < 1e-4


@given(st.lists(st.integers(-50, 50), min_size=1, max_size=15))
def test_the_median_of_numbers_with_ties_is_the_usual_one(values):
    values = torch.tensor(values, dtype=F64)
    found = geometric_median(mn.Euclidean(), values)
    assert found.converged
    assert (values - found.point).abs().sum() <= (values - values.median()).abs().sum() + 1e-9


@everywhere
def test_a_repeated_majority_is_the_median(M):
    points = cloud(M, 5, dtype=torch.float32)
    found = geometric_median(M, torch.cat([points, points[4:].expand(4, *M.shape)]))
    assert found.converged and M.dist(found.point, points[4]) < 1e-5


def test_the_median_of_widely_spread_matrices_matches_pyriemann():
    mean = pytest.importorskip("pyriemann.geometry.median")
    M = mn.SPD(3)
    points = cloud(M, 30, spread=5)
    theirs = mean.median_riemann(points.numpy(), tol=1e-11, maxiter=2000, step_size=0.5)
    assert M.dist(geometric_median(M, points).point, torch.from_numpy(theirs)) < 1e-7


@pytest.mark.parametrize(
    ("M", "count", "spread"),
    [(mn.Sphere(3), 4, 0.3), (mn.Sphere(3), 10, 3.0), (mn.Euclidean(), 50, 1.0)],
    ids=["near one geodesic", "all over", "kinks"],
)
def test_medians_of_awkward_samples_converge(M, count, spread):
    assert geometric_median(M, cloud(M, 300, count, spread=spread)).converged.all()


def test_a_median_that_runs_out_of_steps_says_so():
    with pytest.warns(mn.ConvergenceWarning, match="geometric_median"):
        assert not geometric_median(mn.Sphere(3), cloud(mn.Sphere(3), 9), max_iter=1).converged


def test_the_extrinsic_mean_of_rotations_matches_scipy():
    points, weights = cloud(mn.SO(3), 20, spread=1), torch.rand(20, dtype=F64)
    theirs = Rotation.from_matrix(points.numpy()).mean(weights.numpy()).as_matrix()
    torch.testing.assert_close(extrinsic_mean(mn.SO(3), points, weights).point.numpy(), theirs)


@pytest.mark.parametrize(
    ("M", "points"),
    [
        (mn.Sphere(2), on_circle([0, math.pi])),
        (mn.SO(3), torch.tensor([[1.0, 1, 1], [-1, -1, 1]]).diag_embed()),
        (mn.Grassmann(3, 1), torch.eye(3)[:2, :, None]),
    ],
    ids=["antipodes", "half a turn", "perpendicular lines"],
)
def test_an_extrinsic_mean_of_samples_that_balance_out_is_reported(M, points):
    with pytest.warns(mn.ConvergenceWarning, match=r"mean\[1\] is one of many"):
        found = extrinsic_mean(M, points, [[1, 1.01], [1, 1]])
    assert found.converged.tolist() == [True, False] and M.contains(found.point).all()


def test_a_chordal_distance_of_ones_own_is_minimized():
    class Axes(mn.Sphere):
        def chordal_dist2(self, x, y):
            return 1 - (x * y).sum(-1) ** 2

    points = cloud(mn.Sphere(3), 9) * torch.randn(9, 1).sign()
    axis = torch.linalg.svd(points).Vh[0]
    assert abs(extrinsic_mean(Axes(3), points).point @ axis) == pytest.approx(1, abs=1e-12)


@given(st.lists(st.tuples(st.floats(-4, 4), st.floats(0.01, 1)), min_size=1, max_size=12))
def test_no_point_of_the_circle_beats_the_circle_mean(sample):
    M, (angles, weights) = mn.Sphere(2), torch.tensor(sample, dtype=F64).T
    points, grid = on_circle(angles), on_circle(torch.linspace(-math.pi, math.pi, 2000))
    best = M.dist2(circle_mean(M, points, weights).point, points) @ weights
    assert best <= (M.dist2(grid[:, None], points) @ weights).min() + 1e-12


@pytest.mark.parametrize("M", [mn.Sphere(2), mn.SO(2), mn.Grassmann(2, 1)], ids=repr)
def test_the_circle_mean_is_the_best_local_minimum_and_has_gradients(M, device):
    points = M.random(4, 7, dtype=F64).to(device)
    local = mn.stats.karcher_mean(M, points, init=M.random(60, 1, dtype=F64).to(device)).point
    least = M.dist2(local[:, :, None], points).sum(-1).amin(0)
    torch.testing.assert_close(
        M.dist2(circle_mean(M, points).point[:, None], points).sum(-1), least
    )
    assert gradcheck(lambda a: circle_mean(M, M.project(a)).point, points[0].requires_grad_())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: circle_mean(mn.Sphere(3), torch.eye(3)), "use karcher_mean"),
        (lambda: geometric_median(mn.Sphere(3), torch.ones(4, 3)), r"points\[0\] is not a point"),
        (lambda: extrinsic_mean(mn.Sphere(3), torch.ones(0, 3)), "N > 0"),
        (lambda: extrinsic_mean(mn.Sphere(3), torch.eye(3), [1, 2]), "there are 3 samples"),
        (lambda: geometric_median(mn.Sphere(3), torch.eye(3), [1, -2, 4]), "non-negative"),
        (lambda: extrinsic_mean(mn.Grassmann(3, 1), torch.eye(3)[None]), "needs"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_half_precision_is_computed_in_single():
    M = mn.Grassmann(6, 2)
    points = cloud(M, 9)
    found = geometric_median(M, points.bfloat16()).point
    assert found.dtype == torch.float32 and M.dist(found, geometric_median(M, points).point) < 0.02


def test_functions_and_layers_load_neither_scikit_learn_nor_scipy_statistics():
    code = (
        "import sys, manifoldnet as mn; mn.nn.KarcherPooling; s = mn.stats;"
        "s.extrinsic_mean, s.geometric_median, s.subspace_mean, s.circle_mean;"
        "s.tangent_covariance, s.two_sample_test, s.bootstrap_region;"
        "assert not {'sklearn', 'scipy.special', 'matplotlib'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("center", [mn.stats.karcher_mean, mn.stats.geometric_median])
@pytest.mark.parametrize("count", [6, 40])
def test_an_outlier_does_not_hold_the_center_wherever_it_stands(center, count):
    angles = torch.cat([torch.tensor([3.14]), torch.linspace(-0.4, 0.4, count)])
    orders = torch.stack([angles.roll(shift) for shift in range(count + 1)])
    found = center(mn.Sphere(2), torch.stack([orders.cos(), orders.sin()], -1)).point
    assert torch.atan2(found[:, 1], found[:, 0]).abs().max() < 1.01 * 3.15 / (count + 1)


@everywhere
def test_gradients_of_the_median_between_samples_and_at_one(M):
    points, probe = cloud(M, 5), M.random(dtype=F64)
    weights = 1 + torch.rand(2, 5, dtype=F64)
    weights[1, 0] = 20

    def score(a, weights):
        return M.chordal_dist2(geometric_median(M, M.project(a), weights).point, probe)

    inputs = points.requires_grad_(), weights.requires_grad_()
    assert gradcheck(score, inputs, fast_mode=True, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_moving_all_samples_moves_the_median_as_far(scale):
    points = (scale * torch.randn(50, 9, 2)).requires_grad_()
    geometric_median(mn.Euclidean(2), points).point[:, 0].sum().backward()
    torch.testing.assert_close(points.grad.sum(1), torch.eye(2)[[0] * 50], atol=1e-3, rtol=0)


@pytest.mark.parametrize("center", [circle_mean, mn.stats.karcher_mean])
def test_a_mean_on_the_circle_turns_with_its_samples_under_torch_func(center):
    def angle(angles):
        return torch.atan2(*center(mn.Sphere(2), on_circle(angles)).point.flip(0))

    gradient = torch.func.grad(angle)(torch.tensor([0.0, 1, 2, 2.5], dtype=F64))
    torch.testing.assert_close(gradient, torch.full_like(gradient, 0.25))
