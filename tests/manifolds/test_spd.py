import math

import mpmath
import numpy as np
import pytest
import torch
from pyriemann.geometry import distance, geodesic, mean, tangentspace

import manifoldnet as mn

BOTH = [mn.SPD(3), mn.LogEuclideanSPD(3)]


def conditioned(count, condition):
    q = torch.linalg.qr(torch.randn(count, 3, 3, dtype=torch.float64)).Q
    a = (q * torch.tensor([1, condition**-0.5, 1 / condition]) @ q.mT).float()
    return (a + a.mT) / 2


@pytest.mark.parametrize("M", BOTH, ids=repr)
def test_gradient_at_a_triple_eigenvalue(M, device):
    eye = torch.eye(3, device=device)
    y = (2 * eye).requires_grad_()
    torch.testing.assert_close(torch.autograd.grad(M.dist2(eye, y), y)[0], math.log(2) * eye)


@pytest.mark.parametrize(("condition", "rtol"), [(1e4, 1e-4), (1e6, 1e-3)])
def test_ill_conditioned_pairs_in_single_precision(condition, rtol, device):
    x, y = conditioned(500, condition), conditioned(500, condition)
    with mpmath.workdps(30):
        a, b = mpmath.matrix(x[0].tolist()), mpmath.matrix(y[0].tolist())
        exact = float(mpmath.norm([mpmath.log(e) for e in mpmath.eig(a**-1 * b, right=False)]))
    expected = distance.distance_riemann(x.double().numpy(), y.double().numpy())
    assert expected[0] == pytest.approx(exact, rel=1e-5)
    x, y = x.to(device), y.to(device).requires_grad_()
    ours = mn.SPD(3).dist(x, y)
    np.testing.assert_allclose(ours.detach().cpu(), expected, rtol=rtol)
    assert torch.autograd.grad(ours.sum(), y)[0].isfinite().all()
    assert mn.SPD(3).log(x, y).isfinite().all()
    assert torch.equal(mn.SPD(3).project(x), x)


@pytest.mark.parametrize("M", BOTH, ids=repr)
def test_half_precision_and_autocast(M, device):
    eye = torch.eye(3, device=device)
    with torch.autocast(device.type, dtype=torch.bfloat16):
        small = M.dist(eye, torch.tensor([1.001, 1, 1], device=device).diag())
    assert small.item() == pytest.approx(9.995e-4, rel=1e-3)
    assert M.dist(eye.bfloat16(), 2 * eye.bfloat16()).item() == pytest.approx(3**0.5 * math.log(2))


@pytest.mark.parametrize(
    ("M", "name"), [(mn.SPD(5), "riemann"), (mn.LogEuclideanSPD(5), "logeuclid")]
)
def test_agrees_with_pyriemann(M, name):
    points = M.random(20, dtype=torch.float64)
    x, y = points[:2]
    a, b = x.numpy(), y.numpy()
    np.testing.assert_allclose(M.dist(x, y), getattr(distance, f"distance_{name}")(a, b))
    np.testing.assert_allclose(M.geodesic(x, y, 0.3), geodesic.geodesic(a, b, 0.3, metric=name))
    expected = (
        mean.mean_riemann(points.numpy(), tol=1e-13)
        if name == "riemann"
        else mean.mean_logeuclid(points.numpy())
    )
    np.testing.assert_allclose(mn.stats.karcher_mean(M, points).point, expected, atol=1e-10)
    if name == "riemann":
        np.testing.assert_allclose(M.log(x, y), tangentspace.log_map_riemann(b, a, C12=True))


@pytest.mark.parametrize("M", BOTH, ids=repr)
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_units_do_not_matter(M, scale):
    x, y = M.random(2)
    torch.testing.assert_close(M.dist(scale * x, scale * y), M.dist(x, y), atol=2e-5, rtol=0)
    torch.testing.assert_close(M.project(scale * x), scale * x, atol=0, rtol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_project_always_gives_a_point(dtype, device):
    M = mn.SPD(3)
    column = torch.randn(200, 3, 1, dtype=dtype)
    a = (
        torch.cat([torch.zeros(1, 3, 3), torch.randn(200, 3, 3), column @ column.mT])
        .to(device)
        .requires_grad_()
    )
    x = M.project(a)
    assert M.contains(x).all()
    assert torch.autograd.grad(x.sum(), a)[0].isfinite().all()


def test_a_singular_matrix_is_named():
    M, points = mn.SPD(3), torch.eye(3).repeat(4, 1, 1)
    points[2, 2, 2] = 0
    assert M.dist(points[0], points).isnan().tolist() == [False, False, True, False]
    for call in (M.cdist, M.validate, lambda points: mn.stats.karcher_mean(M, points)):
        with pytest.raises(ValueError, match=r"\[2\] is not a point of SPD\(3\).*project"):
            call(points)


@pytest.mark.parametrize("M", BOTH, ids=repr)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_project_leaves_what_contains_accepts(M, dtype):
    units = 10 ** (24 * torch.rand(300, 3, 1, dtype=torch.float64) - 12)
    x = torch.cat([conditioned(100, c) for c in (10, 1e6, 1e8)]) * (units * units.mT)
    x = x.to(dtype)
    inside = M.contains(x)
    assert inside[:200].all() and torch.equal(M.project(x)[inside], x[inside])
    assert M.contains(M.project(x)).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_singular_covariance_keeps_its_small_channels(dtype):
    signals = torch.randn(50, 6, 4, dtype=dtype) * torch.tensor([1e-5, 1e-13] * 3)[:, None]
    singular = signals @ signals.mT
    point = mn.SPD(6).project(singular)
    assert mn.SPD(6).contains(point).all()
    torch.testing.assert_close(point, singular, rtol=1e-4, atol=0)


def test_asymmetry_is_seen_in_any_units():
    skewed = torch.tensor([[1, 0, 0], [0, 1e-16, 5e-17], [0, 0, 1e-16]])
    assert not mn.SPD(3).contains(skewed)


@pytest.mark.parametrize("M", BOTH, ids=repr)
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_gradients_through_the_base_point_in_any_units(M, scale):
    points = M.random(3).requires_grad_()

    def gradient(scale):
        x, y, z = scale * points
        v = M.transport(x, z, M.log(x, y))
        return torch.autograd.grad(M.dist2(M.exp(z, v), x) + M.norm(y, v), points)[0]

    torch.testing.assert_close(gradient(scale), gradient(1), rtol=1e-3, atol=1e-3)


def unlike_channels(count, n, ratio, dtype):
    """Covariances in which every other channel has a variance that is `ratio` times smaller."""
    signals = torch.randn(count, n, 3 * n, dtype=torch.float64)
    signals[:, 1::2] /= math.sqrt(ratio)
    return mn.linalg.sym(signals @ signals.mT).to(dtype)


def assert_same_correlations(found, expected, atol):
    sizes = expected.diagonal(0, -2, -1).sqrt()
    assert ((found - expected) / sizes[..., None] / sizes[..., None, :]).abs().max() < atol


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("ratio", [1e16, 1e21])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_log_euclidean_maps_of_channels_in_unlike_units(dtype, ratio, kernels):
    def applied(f, a):
        values, vectors = mpmath.eigsy(a)
        return vectors * mpmath.diag([f(value) for value in values]) * vectors.T

    M, (x, y) = mn.LogEuclideanSPD(4), unlike_channels(2, 4, ratio, dtype)
    with mpmath.workdps(60):
        a, b = (applied(mpmath.log, mpmath.matrix(each.tolist())) for each in (x, y))
        middle = torch.tensor(np.array(applied(mpmath.exp, (a + b) / 2).tolist(), float))
        length = float(mpmath.mnorm(a - b, "f"))
    with mn.linalg.use_kernels(kernels):
        assert M.dist(x, y).item() == pytest.approx(length, rel=1e-4)
        half, mean = M.log(x, y) / 2, mn.stats.karcher_mean(M, torch.stack([x, y])).point
        for found in (M.geodesic(x, y, 0.5), M.exp(x, half), M.bounded_exp(x, half), mean):
            assert_same_correlations(found, middle, 2e-4)


def test_wide_log_euclidean_geodesics_in_volts_and_tesla_end_at_their_points():
    x, y = unlike_channels(2, 32, 1e16, torch.float32)
    assert_same_correlations(mn.LogEuclideanSPD(32).geodesic(x, y, 1), y, 1e-4)


def test_log_euclidean_channels_beyond_double_precision_are_an_error():
    M = mn.LogEuclideanSPD(4)
    points = torch.cat([unlike_channels(1, 4, ratio, torch.float64) for ratio in (1, 1e26)])
    assert M.dist(points[0], points).isnan().tolist() == [False, True]
    for call in (M.cdist, lambda points: mn.stats.karcher_mean(M, points)):
        with pytest.raises(ValueError, match=r"\[1\] has variances that differ.*use SPD"):
            call(points)
    assert mn.stats.karcher_mean(mn.SPD(4), points[1:]).converged
