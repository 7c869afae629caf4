import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import covariance
from torch.autograd import gradcheck

import manifoldnet as mn
from manifoldnet.nn import CovariancePooling, KarcherPooling, SubspacePooling
from tests.stats.spaces import cloud, everywhere


@everywhere
@pytest.mark.parametrize("method", ["exact", "pairwise"])
def test_padding_of_weight_zero_changes_neither_value_nor_gradient(M, method, device):
    points = cloud(M, 2, device=device)
    padded = torch.cat([torch.zeros_like(points), points, points * torch.nan]).requires_grad_()
    mask = torch.tensor([0, 0, 1, 1, 0, 0], device=device).bool()
    pooled = KarcherPooling(M, method=method)(padded, mask)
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


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("shrinkage", ["oas", "ledoit_wolf", 0.2])
def test_covariances_are_those_of_scikit_learn(shrinkage, center, device):
    signals = torch.randn(3, 5, 5, dtype=torch.float64) @ torch.randn(3, 5, 30, dtype=torch.float64)
    peers = {"oas": covariance.OAS(), "ledoit_wolf": covariance.LedoitWolf()}
    peer = peers.get(shrinkage, covariance.ShrunkCovariance(shrinkage=0.2))
    peer.set_params(assume_centered=not center)
    expected = torch.stack([torch.tensor(peer.fit(x.T).covariance_) for x in signals])
    layer = CovariancePooling(shrinkage, center)
    torch.testing.assert_close(layer(signals.to(device)).cpu(), expected)
    assert gradcheck(layer, signals.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("shrinkage", ["oas", "ledoit_wolf"])
def test_shrinking_complex_snapshots_is_nearly_as_good_as_the_best_fixed_share(shrinkage):
    truth = mn.SPD(12, complex=True).random()
    snapshots = torch.linalg.cholesky(truth) @ torch.randn(200, 12, 24, dtype=torch.complex64)

    def error(share):
        return (CovariancePooling(share, center=False)(snapshots) - truth).abs().square().mean()

    assert error(shrinkage) < 1.1 * min(error(tenths / 10) for tenths in range(11))


@given(
    shape=st.tuples(st.integers(1, 12), st.integers(1, 6)),
    shrinkage=st.sampled_from([0, "oas", "ledoit_wolf"]),
    unit=st.sampled_from([0, 1e-12, 1, 1e12]),
    dtype=st.sampled_from([torch.float32, torch.complex64, torch.float64]),
    center=st.booleans(),
)
def test_any_signal_gives_a_definite_matrix_and_a_gradient(shape, shrinkage, unit, dtype, center):
    signals = unit * torch.randn(8, *shape, dtype=dtype)
    signals[0, 0], signals[1, -1] = 0, signals[1, 0]  # a dead electrode, and two that touch
    found = CovariancePooling(shrinkage, center)(signals.requires_grad_())
    assert mn.SPD(shape[0], dtype.is_complex).contains(found).all()
    assert torch.autograd.grad(found.real.sum(), signals)[0].isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("features, count", [(7, 4), (4, 7)])
def test_the_leading_subspace_has_a_gradient_despite_ties_on_both_sides(features, count, dtype):
    left, right = (torch.linalg.qr(torch.randn(n, 4, dtype=dtype)).Q for n in (features, count))
    vectors = ((left * torch.tensor([3, 3, 1, 1])) @ right.mH).requires_grad_()

    def projector(x):
        frame = SubspacePooling(2)(x)
        return frame @ frame.mH

    torch.testing.assert_close(projector(vectors), left[:, :2] @ left[:, :2].mH)
    assert gradcheck(projector, vectors, fast_mode=True)


def test_sets_that_cannot_be_pooled_are_named():
    with pytest.raises(ValueError, match="lower the rank"):
        SubspacePooling(3, center=True)(torch.randn(5, 3))
    with pytest.raises(ValueError, match="at least one of each"):
        CovariancePooling()(torch.randn(5, 0))
    with pytest.raises(ValueError, match="from 0 to 1"):
        CovariancePooling("auto")
