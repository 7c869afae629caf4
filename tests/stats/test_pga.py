import math

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch.testing import assert_close

import manifoldnet as mn
from experiments.human_poses import read_poses
from experiments.quadric_pga import POLE, two_lines
from manifoldnet.stats import ExactPGA, TangentPCA, pga_indicators
from manifoldnet.stats.components.projection import Projector, SphereProjector


def cloud(manifold, count, spread, dtype=torch.float64, device="cpu"):
    """A skewed sample, and the point that it is drawn around."""
    mean = manifold.random(dtype=dtype, device=device)
    noise = torch.randn(count, manifold.dim, dtype=dtype).to(device)
    scales = spread * torch.linspace(1, 0.5, manifold.dim).to(noise)
    coords = scales * (noise + 0.4 * noise.roll(1, 1).square())
    return manifold.exp(mean, manifold.from_coords(mean, coords)), mean


@pytest.mark.parametrize(("c", "exact", "tangent"), [(0, 0.601, 0.601), (-1, 0.517, 0.459)])
def test_variances_on_a_quadric_match_an_independent_computation(c, exact, tangent):
    surface, points = two_lines(c)
    fit = ExactPGA(surface, 1, n_init=2, tol=1e-3).fit(points, mean=POLE)
    assert fit.variances_.item() == pytest.approx(exact, abs=0.003)
    assert fit.tangent_variances_.item() == pytest.approx(tangent, abs=0.003)


@pytest.mark.parametrize("joint", [False, True])
def test_in_a_vector_space_it_is_pca(joint):
    space = mn.Euclidean(4)
    points, _ = cloud(space, 30, 1)
    fit, pca = ExactPGA(space, 3, joint=joint).fit(points), TangentPCA(space, 3).fit(points)
    assert_close(fit.components_, pca.components_, atol=1e-3, rtol=0)
    assert_close(fit.variances_, pca.explained_variance_.cumsum(0) * 29 / 30)
    assert torch.stack(pga_indicators(space, points, 2)).max() < 1e-12


def test_both_objectives_match_a_search_of_all_great_circles():
    sphere = mn.Sphere(3)
    points, mean = cloud(sphere, 20, 0.35)
    angles = torch.linspace(0, math.pi, 20_000, dtype=torch.float64)
    axes = sphere.from_coords(mean, torch.stack([angles.cos(), angles.sin()], 1))
    variances = (axes @ points.T).atan2(points @ mean).square().mean(1)
    residuals = (torch.linalg.cross(axes, mean[None]) @ points.T).asin().square().mean(1)
    most, least = (ExactPGA(sphere, 1, o).fit(points, mean=mean) for o in ("variance", "residual"))
    assert_close(most.variances_[0], variances.max(), atol=1e-7, rtol=0)
    assert_close(least.residuals_[0], residuals.min(), atol=1e-7, rtol=0)
    assert most.variances_ > least.variances_ + 1e-5 and least.residuals_ < most.residuals_ - 1e-5


@pytest.mark.parametrize("objective", ["variance", "residual"])
def test_implicit_gradients_match_those_of_the_closed_form(objective):
    sphere = mn.Sphere(5)
    points, mean = cloud(sphere, 15, 0.25)
    axes, weights = mn.Stiefel(4, 2).random(3, dtype=torch.float64).mT, torch.rand(15).double()
    results = []
    for kind in (Projector, SphereProjector):
        onto = kind(sphere, mean, points)
        gain, gradient, _ = onto.gain(axes, weights, objective, onto.fit(axes).scores)
        results.append((*onto.fit(axes), gain, gradient - gradient @ axes.mT @ axes))
    assert_close(*results, atol=1e-4, rtol=0)


def test_greedy_loses_to_joint():
    sphere = mn.Sphere(5)
    points, _ = cloud(sphere, 30, 0.45)
    greedy, joint = (ExactPGA(sphere, 2, "residual", joint=j).fit(points) for j in (False, True))
    assert joint.residuals_[1] < greedy.residuals_[1] - 1e-6
    assert greedy.residuals_[0] < joint.residuals_[0] - 1e-6


@pytest.mark.parametrize(
    "manifold",
    [mn.SPD(2), mn.Grassmann(3, 1, complex=True), mn.SO(3), mn.BoneLengths([-1, 0, 1], [0, 1, 2])],
    ids=repr,
)
def test_scores_are_nearest_points_and_the_attributes_their_means(manifold, device):
    points, _ = cloud(manifold, 12, 0.15, torch.float32, device)
    fit = ExactPGA(manifold, 2, n_init=2).fit(points)
    scores = fit.transform(points)
    nearest = fit.inverse_transform(scores)
    assert fit.converged_.all() and nearest.dtype == fit.components_.dtype == points.dtype
    assert fit.variances_[0] >= fit.tangent_variances_[0]
    assert_close(manifold.dist2(fit.mean_, nearest).mean(), fit.variances_[1])
    assert_close(manifold.dist2(points, nearest).mean(), fit.residuals_[1])
    others = fit.inverse_transform(scores + 0.03 * torch.randn(20, 12, 2).to(scores))
    assert (manifold.dist2(points, others) > manifold.dist2(points, nearest) - 1e-6).all()
    products = manifold.inner(fit.mean_, fit.components_[:, None], fit.components_)
    assert_close(products, torch.eye(2, device=device))


def test_a_nearer_point_further_along_the_geodesic_is_found():
    arm = mn.BoneLengths([-1, 0, 0], [0, 1, 1])
    mean = arm.random(dtype=torch.float64)
    points = arm.exp(mean, arm.from_coords(mean, mean.new_tensor([[-0.8, 0, 2.9, 0.5]])))
    onto, axes = Projector(arm, mean, points), mean.new_tensor([[[0.6, 0, -0.8, 0]]])
    grid = torch.linspace(-4, 4, 4001, dtype=torch.float64)[:, None]
    least = arm.dist2(onto.point_at(grid * axes[0]), points).min()
    assert_close(onto.fit(axes).residual[0, 0], least, atol=1e-5, rtol=0)


def test_gradients_flow_through_transform():
    space = mn.SPD(2)
    points, _ = cloud(space, 8, 0.6)
    fit = ExactPGA(space, 1, n_init=1).fit(points)
    x = points[:2].clone().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: fit.transform(0.5 * (x + x.mT)), x, fast_mode=True)


def test_weights_count_as_repeats_and_arrays_are_accepted():
    sphere = mn.Sphere(4)
    points, _ = cloud(sphere, 10, 0.3)
    model, counts = ExactPGA(sphere, 2), np.arange(10) % 3
    weighted = clone(model).fit(points.numpy(), sample_weight=counts)
    assert_close(
        weighted.variances_,
        model.fit(points.numpy().repeat(counts, 0)).variances_,
        atol=1e-5,
        rtol=0,
    )


@pytest.mark.parametrize("length", [0, 1])
@pytest.mark.parametrize("manifold", [mn.Sphere(4), mn.SPD(2)], ids=repr)
def test_data_on_one_geodesic_or_one_point_still_give_orthonormal_components(manifold, length):
    mean = manifold.random(dtype=torch.float64)
    coords = length * torch.linspace(-1, 1, 5).double()[:, None] * mean.new_tensor([0.6, 0.8, 0])
    fit = ExactPGA(manifold, 3).fit(manifold.exp(mean, manifold.from_coords(mean, coords)))
    axes = manifold.to_coords(fit.mean_, fit.components_)
    assert fit.converged_.all() and fit.residuals_.max() < 1e-9
    assert_close(axes @ axes.T, torch.eye(3).double())
    assert_close(fit.variances_, torch.full((3,), 0.5 * length).double())


def test_indicators_on_the_sphere_match_spherical_trigonometry():
    sphere = mn.Sphere(3)
    points, mean = cloud(sphere, 12, 0.5)
    axis = TangentPCA(sphere, 1).fit(points, mean=mean).components_[0]
    logs = sphere.log(mean, points)
    t = (logs @ axis).unsqueeze(1)
    y, ahead = mean * t.cos() + axis * t.sin(), axis * t.cos() - mean * t.sin()
    distance = (y * points).sum(1).acos()
    found = pga_indicators(sphere, points, mean=mean)
    assert_close(found.distortion[0], ((logs - t * axis).norm(dim=1) - distance).std(correction=0))
    assert_close(
        found.slope[0], (2 * distance / distance.sin() * (ahead * points).sum(1)).abs().mean()
    )


def test_bad_input_and_early_stops_are_named():
    sphere = mn.Sphere(3)
    points, mean = cloud(sphere, 10, 0.5)
    with pytest.raises(ValueError, match="between 1 and 2"):
        ExactPGA(sphere, 3).fit(points)
    with pytest.raises(ValueError, match="objective must be one of variance, residual"):
        ExactPGA(sphere, 1, "spread").fit(points)
    with pytest.raises(ValueError, match=r"X\[0\] is not a point"):
        ExactPGA(sphere, 1).fit(2 * points)
    with pytest.raises(TypeError, match="mean="):
        ExactPGA(sphere, 1).fit(points, mean)
    with pytest.warns(mn.ConvergenceWarning, match="ExactPGA did not converge"):
        assert not ExactPGA(sphere, 1, max_iter=1, tol=1e-12).fit(points).converged_.any()


@pytest.mark.parametrize("objective", ["variance", "residual"])
@pytest.mark.parametrize(
    "manifold",
    [mn.Sphere(6), mn.SPD(2), mn.Grassmann(4, 2), mn.SO(3), mn.Kendall(4)],
    ids=repr,
)
def test_the_defaults_converge_on_widely_spread_samples(manifold, objective):
    points, _ = cloud(manifold, 25, 1.3 / manifold.dim**0.5)
    assert ExactPGA(manifold, 2, objective).fit(points).converged_.all()


@pytest.mark.parametrize(
    ("manifold", "radius"), [(mn.Sphere(40), math.pi / 2), (mn.Kendall(12), math.pi / 4)], ids=repr
)
def test_convexity_ends_at_a_quarter_turn_of_the_most_curved_plane(manifold, radius):
    mean = manifold.random(dtype=torch.float64)
    lengths = radius * mean.new_tensor([0, 0.3, 0.9, 1.02, 1.5, 1.9])
    ways = torch.nn.functional.normalize(torch.randn(6, manifold.dim).double(), dim=1)
    points = manifold.exp(mean, manifold.from_coords(mean, lengths[:, None] * ways))
    assert torch.equal(Projector(manifold, mean, points).beyond_convexity(), lengths > radius)


def test_a_point_beyond_the_equator_counts_by_pythagoras_and_cannot_seize_the_component():
    sphere, mean = mn.Sphere(3), POLE.double()
    coords = torch.randn(30, 2).double().clamp(-2, 2) * mean.new_tensor([0.4, 0.1])
    coords[0] = mean.new_tensor([1.6, 0.6])
    points = sphere.exp(mean, sphere.from_coords(mean, coords))
    angles = torch.linspace(0, math.pi, 20_000, dtype=torch.float64)
    axes = sphere.from_coords(mean, torch.stack([angles.cos(), angles.sin()], 1))
    shares = (axes @ points.T).atan2(points @ mean).square()
    shares[:, 0] = -(torch.linalg.cross(axes, mean[None]) @ points[0]).asin().square()
    fit = ExactPGA(sphere).fit(points, mean=mean)
    assert fit.converged_.all() and fit.ambiguous_.nonzero().tolist() == [[0]]
    assert (fit.components_[0] @ axes[shares.mean(1).argmax()]).abs() > 1 - 1e-7
    assert fit.angles_ < 0.1


def test_leaps_on_a_flat_torus_are_found_on_the_way():
    torus = mn.Power(mn.Sphere(2), 4)
    points, mean = cloud(torus, 40, 1.5)
    assert not Projector(torus, mean, points).beyond_convexity().any()
    fit = ExactPGA(torus, 2).fit(points, mean=mean)
    assert fit.converged_.all() and 0 < fit.ambiguous_.sum() < 20


def test_the_dance_has_one_first_component_whatever_the_seed(data_dir):
    skeleton, poses = read_poses([data_dir / "cmu_mocap/05_02.bvh"], 100)
    first, second = (ExactPGA(skeleton, random_state=seed).fit(poses) for seed in (0, 1))
    assert first.converged_.all() and second.converged_.all()
    assert_close(first.components_, second.components_, atol=1e-3, rtol=0)
    assert first.variances_ > 1.1 * first.tangent_variances_
