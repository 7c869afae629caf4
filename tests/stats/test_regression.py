import numpy as np
import pytest
import torch
from scipy.optimize import least_squares
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold
from torch.overrides import TorchFunctionMode

import manifoldnet as mn
from manifoldnet.stats import GeodesicRegression, KernelRegression
from tests.stats.spaces import around, cloud, everywhere

F64 = torch.float64


def test_flat_geodesic_regression_is_linear_regression():
    x, y, weights = (torch.rand(20, k, dtype=F64).numpy() for k in (3, 2, 1))
    x = x * [1, 1e4, 1e-3] + 100
    ours = GeodesicRegression(mn.Euclidean(2)).fit(x, y, weights[:, 0])
    expected = np.linalg.lstsq(np.c_[x - 100, np.ones(20)] * weights**0.5, y * weights**0.5)[0]
    np.testing.assert_allclose(ours.coef_, expected[:3], rtol=1e-7)
    y = y[:, 0]
    flat = GeodesicRegression(mn.Euclidean()).fit(x[:, 0], y).score(x[:, 0], y)
    assert flat == pytest.approx(LinearRegression().fit(x[:, :1], y).score(x[:, :1], y))


@everywhere
def test_points_of_geodesics_are_fitted_and_extrapolated(M, device):
    a, b = cloud(M, 2, 3, 1, spread=0.5, device=device)
    times = torch.rand(8, dtype=F64, device=device)
    model = GeodesicRegression(M).fit(times, M.geodesic(a, b, times))
    assert model.converged_.tolist() == [True] * 3
    assert M.dist(model.predict([1.5]), M.geodesic(a, b, 1.5)).max() < 1e-9


def test_a_noisy_arc_gets_the_least_squares_fit():
    M, times = mn.Sphere(3), torch.linspace(-2, 2, 25, dtype=F64)
    points = around(M, torch.stack([times.cos(), times.sin(), 0 * times], 1), 25, spread=0.3)

    def errors(p):
        base = p[:3] / np.linalg.norm(p[:3])
        velocity = p[3:] - base * (base @ p[3:])
        speed, t = np.linalg.norm(velocity), times.numpy()[:, None]
        curve = base * np.cos(speed * t) + velocity / speed * np.sin(speed * t)
        return np.arccos((curve * points.numpy()).sum(1))

    least = 2 * least_squares(errors, [1, 0, 0, 0, 1, 0], ftol=1e-13).cost
    with torch.inference_mode():
        model = GeodesicRegression(M).fit(times, points.clone())
    assert M.dist2(model.predict(times), points).sum() == pytest.approx(least, rel=1e-8)


def test_time_stamps_and_constant_or_repeated_columns_change_nothing():
    M, seconds = mn.SO(3), np.arange(10)
    points = cloud(M, 10, dtype=torch.float32)
    awkward = np.c_[seconds + 1_700_000_000, 2 * seconds, np.full(10, 7)]
    plain = GeodesicRegression(M).fit(seconds, points).predict(seconds)
    assert M.dist(GeodesicRegression(M).fit(awkward, points).predict(awkward), plain).max() < 1e-4


@pytest.mark.parametrize("intrinsic", [True, False])
@pytest.mark.parametrize("bandwidth", [0.01, 0.5])
def test_flat_kernel_regression_is_nadaraya_watson(intrinsic, bandwidth):
    x, y, queries = torch.rand(3, 40, 2, dtype=F64)
    expected = (-torch.cdist(queries, x).square() / (2 * bandwidth**2)).softmax(1) @ y
    model = KernelRegression(mn.Euclidean(2), bandwidth, intrinsic).fit(x, y)
    torch.testing.assert_close(model.predict(queries), expected)
    torch.testing.assert_close(model.predict([[1e6, 0]])[0], y[x[:, 0].argmax()])


@everywhere
def test_the_chosen_bandwidth_removes_most_of_the_noise(M, device):
    a, b = cloud(M, 2, spread=0.6, dtype=torch.float32, device=device)
    times = torch.linspace(0, 1, 80, device=device)
    truth = M.geodesic(a, b, torch.sin(3 * times))
    model = KernelRegression(M).fit(times, around(M, truth, 80, spread=0.1))
    assert M.dist(model.predict(times), truth).mean() < 0.05


def test_intrinsic_kernel_regression_follows_a_full_turn():
    M, angles = mn.Sphere(2), torch.linspace(0, 6.28, 200)
    points = torch.stack([angles.cos(), angles.sin()], 1)
    model = KernelRegression(M, 0.1).fit(points, points)
    assert M.dist(model.predict(points), points).max() < 0.02


def test_scikit_learn_can_search_over_bandwidths():
    M, times = mn.Sphere(3), np.linspace(0, 1, 30)
    points = M.geodesic(*torch.eye(3, dtype=F64)[:2], torch.from_numpy(times))
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(KernelRegression(M), {"bandwidth": [9, 0.05]}, cv=folds)
    assert search.fit(times, points).best_params_ == {"bandwidth": 0.05}


@pytest.mark.parametrize("regressor", [GeodesicRegression, KernelRegression])
def test_bad_inputs_are_named(regressor):
    model, points = regressor(mn.Sphere(3)), cloud(mn.Sphere(3), 3)
    with pytest.raises(ValueError, match="one row for each sample"):
        model.fit([1, 2], points)
    with pytest.raises(ValueError, match=r"X\[1\] holds NaN"):
        model.fit([1, np.nan, 3], points)
    with pytest.raises(ValueError, match="the fit had 1"):
        model.fit([1, 2, 3], points).predict([[1, 2]])


def test_the_least_bandwidth_gives_the_nearest_target():
    model = KernelRegression(mn.Euclidean(), 1e-200).fit([0.0, 1, 2], [5.0, 6, 7])
    assert model.predict([0.9, 1.6]).tolist() == [6, 7]


def test_a_score_needs_a_target_for_each_input():
    model = GeodesicRegression(mn.Euclidean()).fit([0.0, 1, 2], [5.0, 6, 7])
    with pytest.raises(ValueError, match="X has 1 samples, but y has 3"):
        model.score([0.0], [5.0, 6, 7])


def test_wide_inputs_are_never_held_in_double_precision():
    x, y, doubles = torch.randn(600, 4000), torch.randn(600, 2), []

    class Sizes(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if getattr(result, "dtype", None) == torch.float64:
                doubles.append(result.numel())
            return result

    with Sizes():
        found = (
            KernelRegression(mn.Euclidean(2), 20.0, intrinsic=False).fit(x, y).predict(x[:5] / 2)
        )
    weights = (-torch.cdist(x[:5].double() / 2, x.double()).square() / 800).softmax(1)
    torch.testing.assert_close(found, weights.float() @ y)
    assert max(doubles) < x.numel() / 4
