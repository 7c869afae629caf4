"""Gaussian-process regression against refits, scikit-learn, and functions that are known."""

import math

import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.model_selection import cross_val_score

import manifoldnet as mn
from manifoldnet.linalg.purification import purified
from manifoldnet.stats import GaussianProcessRegression
from manifoldnet.stats.regression.gaussian_process.kernel import own_table, warped
from manifoldnet.stats.regression.gaussian_process.scales import Noise, ScaleSearch, solve
from tests.stats.spaces import MANIFOLDS

LINE = mn.Euclidean()


def rand(*shape):
    return torch.rand(*shape, dtype=torch.float64)


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def fit(M, x, y, space="auto", effort=0.1, **more):
    return GaussianProcessRegression(M, space, effort).fit(x, y, **more)


def error(model, x, y):
    return float(model.manifold.dist(model.predict(x), y).mean())


def curve(M, t):
    pole, (a, b) = M.random(dtype=torch.float64), randn(2, M.dim) / M.dim**0.5
    return M.exp(pole, M.from_coords(pole, 0.4 * (a * (2 * t).sin() + b * t * t)))


def test_the_kernel_is_the_sum_that_scikit_learn_gives():
    x, parts = randn(9, 3), torch.tensor([4, 0.3, 0.2, 0.5], dtype=torch.float64)
    peer = kernels.RBF(0.5) + 0.3 * kernels.Matern(0.5, nu=2.5) + 0.2 * kernels.Matern(0.5, nu=0.5)
    peer = peer + 0.5 * kernels.DotProduct(0) + 10
    np.testing.assert_allclose(own_table(parts, x @ x.mT), peer(x.numpy()), atol=1e-6)


def test_a_warp_is_the_logarithm_of_a_shifted_input():
    x = torch.linspace(0.5, 8, 7, dtype=torch.float64).unsqueeze(1)
    warp = x.new_tensor([math.log(16)])
    torch.testing.assert_close(warped((x - 0.5) / 7.5, warp), (2 * x).log() / warp)
    assert (warped(torch.linspace(-9, 9, 50).unsqueeze(1), warp).diff(dim=0) > 0).all()


@pytest.mark.parametrize("groups", [None, torch.tensor([4, 4, 0, 1, 1, 1, 0, 7, 4])])
def test_leaving_out_in_closed_form_equals_refitting(groups):
    x, y = randn(9, 2), randn(9, 3)
    table = own_table(rand(4), x @ x.mT)
    noise = Noise(rand(()), rand(()), rand(9), groups)
    found, full = solve(table, noise, y), noise.added(table)
    for i in range(9):
        kept = torch.arange(9) != i if groups is None else groups != groups[i]
        weights = torch.linalg.solve(full[kept][:, kept], full[kept, i])
        torch.testing.assert_close(found.residuals[i], y[i] - weights @ y[kept])
        torch.testing.assert_close(found.variances[i], full[i, i] - weights @ full[kept, i])


@pytest.mark.parametrize("groups", [None, torch.arange(12) // 3])
def test_the_gradient_of_the_scales_matches_differences(groups):
    x = rand(12, 2)
    search = ScaleSearch(x, randn(12, 2), torch.stack(x.aminmax(dim=0)), groups)
    at, step = 0.3 * randn(2, len(search.settings)).numpy()
    ahead, behind = (search._cost_and_gradient(at + h * step, True)[0] for h in (1e-5, -1e-5))
    slope = search._cost_and_gradient(at, True)[1] @ step
    assert slope == pytest.approx((ahead - behind) / 2e-5, rel=1e-4, abs=1e-7)


@pytest.mark.parametrize(("gap", "least"), [(0.5, -2), (1e-4, -2), (1e-10, 0)])
def test_purification_finds_the_leading_projector(gap, least):
    vectors = torch.linalg.qr(randn(5, 7, 7)).Q
    values = torch.tensor([1, 1, gap, gap / 2, 0, 0, least], dtype=torch.float64)
    top = vectors[..., :3]
    found = purified(vectors * values @ vectors.mT, 3, semidefinite=least == 0)
    torch.testing.assert_close(found, top @ top.mT, atol=1e-14 / gap, rtol=0)


@pytest.mark.parametrize("M", [*MANIFOLDS, mn.Kendall(4, 2), mn.Torus(2), mn.SE3()], ids=repr)
def test_five_samples_follow_a_curve(M):
    t = torch.linspace(0, 1, 9, dtype=torch.float64).unsqueeze(1)
    y = curve(M, t)
    model = fit(M, t[::2], y[::2])
    assert M.contains(model.predict(torch.tensor([[-50.0], [0.3], [50]]))).all()
    assert error(model, t[1::2], y[1::2]) < 0.25 * M.dist(y[1:], y[:-1]).mean()


def test_targets_over_a_whole_sphere_take_the_ambient_space():
    a, b = (x := rand(100, 2) * torch.tensor([2 * math.pi, math.pi])).unbind(1)
    y = torch.stack([a.cos() * b.sin(), a.sin() * b.sin(), b.cos()], 1)
    model = fit(mn.Sphere(3), x[:50], y[:50])
    assert model.space_ == "ambient" and error(model, x[50:], y[50:]) < 0.02


def test_warps_and_mixing_beat_a_length_for_each_input():
    x = (1.2 * randn(130, 3)).exp()
    y, x = (x[:, 0].log() + 0.5 * x[:, 1].log()).sin(), x - 7
    kernel = kernels.ConstantKernel() * kernels.Matern([1, 1, 1], "fixed", nu=2.5)
    kernel.k2.length_scale_bounds = (1e-5, 1e9)
    peer = GaussianProcessRegressor(kernel, alpha=1e-6).fit(x[:40].numpy(), y[:40].numpy())
    theirs = np.abs(peer.predict(x[40:].numpy()) - y[40:].numpy()).mean()
    assert error(fit(LINE, x[:40], y[:40], effort=1), x[40:], y[40:]) < theirs / 2


def test_noise_is_smoothed_and_not_chased_with_scales():
    x = rand(240, 6)
    y = x @ torch.arange(6.0).double()
    noisy = y[:40] + 0.3 * randn(40)
    model = fit(LINE, x[:40], noisy, effort=1)
    ones = torch.nn.functional.pad(x, (0, 1), value=1)
    oracle = (ones[40:] @ torch.linalg.lstsq(ones[:40], noisy).solution - y[40:]).abs().mean()
    assert error(model, x[40:], y[40:]) < 1.5 * oracle
    predicted, deviations = model.predict(x[40:], return_std=True)
    assert 0.4 < (predicted - y[40:]).norm() / deviations.norm() < 2.5
    assert model.predict(x[:1] + 10, return_std=True)[1] > 5 * deviations.mean()


def test_groups_are_left_out_together():
    groups = np.repeat(list("abcdefghijkl"), 4)
    x = (rand(12, 1, 3) + 1e-3 * randn(12, 4, 3)).flatten(0, 1)
    y = (randn(12, 1) + 0.01 * randn(12, 4)).flatten()
    assert fit(LINE, x, y).errors_["tangent"] < 0.1
    assert fit(LINE, x, y, groups=groups).errors_["tangent"] > 0.3 * y.std()


def test_copies_constant_columns_and_units_change_little():
    x = rand(60, 1)
    y = (4 * x[:, 0]).sin()
    noisy = y[:30] + 0.1 * randn(30)
    plain = fit(LINE, x[:30], noisy).predict(x[30:])
    wide = torch.cat([1e9 + 1e5 * x, torch.full_like(x, 3)], 1)
    model = fit(LINE, wide[:30].repeat(3, 1), 1e-20 * noisy.repeat(3))
    wide[:, 1] = -1e6
    torch.testing.assert_close(1e20 * model.predict(wide[30:]), plain, atol=0.01, rtol=0)


@pytest.mark.parametrize("M", [LINE, mn.Sphere(3), mn.Grassmann(5, 2)], ids=repr)
def test_constant_targets_or_inputs_give_the_mean(M):
    y = curve(M, rand(6, 1))
    assert error(fit(M, rand(6, 2), y[:1].expand_as(y)), rand(3, 2), y[0]) < 1e-6
    model, mean = fit(M, torch.ones(6, 2), y, "tangent"), mn.stats.karcher_mean(M, y).point
    assert error(model, rand(3, 2), mean) < 1e-3
    assert error(fit(M, torch.ones(6, 2), y[:1].expand_as(y)), rand(3, 2), y[0]) < 1e-6


def test_thousands_of_columns():
    t = rand(60, 1)
    x, y = (-50 * (torch.linspace(0, 1, 3000) - t) ** 2).exp().view(60, 50, 60), t[:, 0]
    assert (fit(LINE, x[:40], y[:40]).predict(x[40:]) - y[40:]).abs().median() < 1e-4


@pytest.mark.parametrize("grouped", [False, True])
def test_samples_beyond_the_centres_still_count(grouped):
    x = rand(3000, 2)
    y = (3 * x[:, 0]).sin() * x[:, 1]
    noisy = y + 0.3 * randn(3000) + 0.1 * randn(600).repeat_interleave(5)
    groups = torch.arange(3000) // 5 if grouped else None
    model = fit(LINE, x, noisy, effort=2e-3, groups=groups)
    assert len(model._posterior.process.centers) < 300
    assert error(model, x, y) < 0.7 * error(fit(LINE, x[:250], noisy[:250], effort=2e-3), x, y)


def snapshot_family(x):
    """Two strong modes that vary gently, and weak noise that decides the third."""
    a, b, c = randn(3, 40, 2)
    columns = a + x[:, :1, None] * b + x[:, 1:, None] ** 2 * c
    return columns @ (randn(2, 9) * x.new_tensor([[1], [0.3]])) + 1e-5 * randn(len(x), 40, 9)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_weak_mode_does_not_spoil_the_strong_ones(shuffled):
    snapshots = snapshot_family(x := rand(40, 2))
    if shuffled:
        snapshots = snapshots @ torch.linalg.qr(randn(40, 9, 9)).Q
    frames, G = torch.linalg.svd(snapshots, full_matrices=False).U[..., :3], mn.Grassmann(40, 3)

    def missed(model):
        found = model.predict(x[30:])
        return (snapshots[30:] - found @ found.mT @ snapshots[30:]).norm()

    model = fit(G, x[:30], frames[:30], snapshots=snapshots[:30])
    assert model.space_ == ("covariance" if shuffled else "snapshots")
    assert missed(model) < 0.2 * missed(fit(G, x[:30], frames[:30]))


@pytest.mark.parametrize("space", ["tangent", "ambient"])
def test_frames_and_mass_are_only_a_choice_of_coordinates(space):
    G, mass, t = mn.Grassmann(8, 2), 0.1 + 5 * rand(8), rand(12, 1)
    y, roots = curve(G, t), mass.sqrt().unsqueeze(1)
    plain = fit(G, t[:8], y[:8], space).predict(t[8:])
    turned = y[:8] @ torch.linalg.qr(randn(8, 2, 2)).Q / roots
    model = fit(mn.Grassmann(8, 2, mass=mass), t[:8], turned, space)
    assert model.manifold.contains(model.predict(t[8:])).all()
    assert error(model, t[8:], plain / roots) < 1e-4


def test_it_works_in_cross_validation():
    x = rand(18, 1).numpy()
    assert cross_val_score(GaussianProcessRegression(LINE), x, x[:, 0] ** 2, cv=2).min() > 0.99


@pytest.mark.parametrize(
    ("M", "space", "more", "message"),
    [
        (LINE, "flat", {}, "must be one of"),
        (mn.Sphere(3), "snapshots", {}, "is for subspaces"),
        (mn.Kendall(4, 2), "ambient", {}, "use 'tangent'"),
        (mn.Grassmann(4, 2), "snapshots", {}, "needs snapshots or weights"),
        (mn.Grassmann(4, 2), "auto", {"snapshots": np.ones((5, 3, 4))}, "snapshots have shape"),
        (mn.Grassmann(4, 2), "auto", {"weights": np.full((5, 2), np.nan)}, "weights hold NaN"),
        (LINE, "auto", {"groups": [0, 1]}, "groups have shape"),
        (LINE, "auto", {"effort": 0}, "effort must be positive"),
    ],
)
def test_bad_arguments_are_named(M, space, more, message):
    with pytest.raises(ValueError, match=message):
        fit(M, rand(5, 1), M.random(5), space, **more)


def test_groups_that_each_have_one_target_are_learnt_across_groups():
    traits, groups = torch.randn(80, 2), torch.arange(80).repeat_interleave(4)
    x = torch.cat([traits[groups] + 0.1 * torch.randn(320, 2), torch.randn(320, 2)], 1)
    head = mn.nn.GaussianProcessHead(4, mn.Euclidean(2))
    head.solve(x[:240], traits[groups[:240]], groups=groups[:240], effort=0.2)
    assert (head(x[240:]) - traits[groups[240:]]).norm(dim=1).mean() < 0.3
