import mpmath
import numpy as np
import pytest
import torch
from pyriemann.geometry import distance, mean

import manifoldnet as mn
from manifoldnet.manifolds import numerical
from manifoldnet.testing import check_manifold

METRICS = [mn.SPD, mn.LogEuclideanSPD]
each_metric = pytest.mark.parametrize("metric", METRICS)


def spectra(*batch, n=4):
    signals = torch.randn(*batch, n, 3 * n, dtype=torch.complex128)
    return signals @ signals.mH / (3 * n)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@each_metric
def test_contract(metric, dtype, device):
    check_manifold(metric(3, complex=True), dtype=dtype, device=device, extreme=True)


def test_distance_and_log_match_mpmath():
    M, (x, y) = mn.SPD(4, complex=True), spectra(2)

    def function(f, a):
        values, vectors = mpmath.eighe(a)
        return vectors * mpmath.diag([f(value) for value in values]) * vectors.H

    with mpmath.workdps(40):
        a, b = mpmath.matrix(x.tolist()), mpmath.matrix(y.tolist())
        root = function(mpmath.sqrt, a)
        inner = function(mpmath.log, root**-1 * b * root**-1)
        flat = function(mpmath.log, a) - function(mpmath.log, b)
        lengths = [float(mpmath.mnorm(each, "f")) for each in (inner, flat)]
        log = np.array((root * inner * root).tolist(), complex)
    np.testing.assert_allclose(M.log(x, y), log, atol=1e-13)
    for metric, length in zip(METRICS, lengths, strict=True):
        M = metric(4, complex=True)
        assert float(M.dist(x, y)) == pytest.approx(length, rel=1e-13)
        assert float(M.dist(x.cfloat(), y.cfloat())) == pytest.approx(length, rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
@pytest.mark.parametrize(
    ("metric", "name"), list(zip(METRICS, ["riemann", "logeuclid"], strict=True))
)
def test_means_and_tables_match_pyriemann(metric, name, dtype):
    M, points = metric(4, complex=True), spectra(12)
    atol = 1e-4 if dtype == torch.complex64 else 1e-7
    expected = getattr(mean, f"mean_{name}")(points.numpy())
    np.testing.assert_allclose(
        mn.stats.karcher_mean(M, points.to(dtype)).point, expected, atol=atol
    )
    table = distance.pairwise_distance(points.numpy(), metric=name)
    np.testing.assert_allclose(M.cdist(points.to(dtype)), table, atol=10 * atol)


@each_metric
def test_the_volume_element_matches_differences_of_exp(metric):
    M = metric(3, complex=True)
    x, y = spectra(2, 5, n=3)
    v = M.log(x, y)
    torch.testing.assert_close(M.log_volume(x, v), numerical.log_volume(M, x, v), rtol=0, atol=1e-5)


@each_metric
@pytest.mark.parametrize("head", [mn.nn.TangentHead, mn.nn.ProjectionHead])
def test_heads_give_points_and_gradients_for_huge_outputs(metric, head):
    M = metric(3, complex=True)
    head = head(4, M)
    torch.nn.init.normal_(head.linear.weight)
    points = head(torch.randn(6, 4) * torch.logspace(-2, 3, 6)[:, None])
    M.dist2(points, M.random(6)).sum().backward()
    assert M.contains(points).all() and head.linear.weight.grad.isfinite().all()


@each_metric
def test_the_mean_has_gradients_and_an_optimiser_finds_it(metric):
    M, points = metric(2, complex=True), spectra(3, n=2)
    weights = torch.tensor([1.0, 2, 3], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda w: mn.stats.karcher_mean(M, points, w).point, weights)
    x = mn.optim.parameter(M, points[0].clone())
    optimizer = mn.optim.RiemannianSGD([x], lr=0.4)
    for _ in range(20):
        optimizer.zero_grad()
        M.dist2(x, points).mean().backward()
        optimizer.step()
    assert M.dist(x.detach(), mn.stats.karcher_mean(M, points).point) < 1e-8
