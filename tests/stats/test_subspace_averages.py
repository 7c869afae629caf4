import pytest
import torch
from torch.autograd import gradcheck

import manifoldnet as mn
from manifoldnet.stats import (
    GEODESIC_PAIR,
    NORMAL_PAIR,
    SuppressOutliers,
    TangentPair,
    flag_mean,
    flag_median,
    subspace_mean,
)
from manifoldnet.stats.leading_eigenpairs import leading_eigen
from tests.stats.spaces import around, cloud, plane

F64 = torch.float64
real_and_complex = pytest.mark.parametrize(
    "G", [mn.Grassmann(30, 3), mn.Grassmann(5, 2, complex=True)], ids=repr
)


def turned(G, frames):
    """Other frames of the same subspaces."""
    return frames @ torch.linalg.qr(torch.randn(len(frames), G.p, G.p).to(frames)).Q


@real_and_complex
def test_the_normal_pair_lifts_to_sines_and_lowers_back(G):
    base, x = cloud(G, 2, spread=0.8)
    tangent = NORMAL_PAIR.lift(G, base, x)
    torch.testing.assert_close(
        torch.linalg.svdvals(tangent).flip(0), G.principal_angles(base, x).sin()
    )
    assert G.dist(NORMAL_PAIR.lower(G, base, tangent), x) < 1e-12


@real_and_complex
def test_the_normal_mean_maximizes_the_cosines_whatever_the_frames(G, device):
    points, weights = cloud(G, 12, spread=0.7, device=device), torch.rand(12, dtype=F64).to(device)
    mean = subspace_mean(G, points, weights)
    assert mean.converged
    candidates = torch.cat([mean.point[None], around(G, mean.point, 50, spread=1e-4)])
    assert (torch.linalg.svdvals(candidates[:, None].mH @ points).sum(-1) @ weights).argmax() == 0
    assert G.dist(subspace_mean(G, turned(G, points), weights).point, mean.point) < 1e-9


@real_and_complex
def test_log_and_exp_give_the_karcher_mean(G):
    points = cloud(G, 2, 8, spread=0.7)
    mean = subspace_mean(G, points, pair=GEODESIC_PAIR).point
    assert G.dist(mean, mn.stats.karcher_mean(G, points).point).max() < 1e-10


def test_every_average_of_two_planes_is_their_midpoint():
    G, points = mn.Grassmann(4, 2), torch.stack([plane(0, 0), plane(0.4, 0.8)])
    graphs = TangentPair(lambda G, p, x: x @ torch.linalg.inv(p.mH @ x) - p, mn.Grassmann.retract)
    for mean in [
        subspace_mean(G, points),
        subspace_mean(G, points, pair=graphs),
        subspace_mean(G, points, aggregate=SuppressOutliers()),
        flag_mean(G, points),
    ]:
        assert G.dist(mean.point, plane(0.2, 0.4)) < 1e-10


@real_and_complex
@pytest.mark.parametrize("dtype", [torch.float32, F64])
def test_the_robust_averages_resist_a_third_of_outliers(G, dtype, device):
    truth = G.random(dtype=dtype).to(device)
    inliers = around(G, truth, 20, spread=0.05)
    points = torch.cat([around(G, around(G, truth, spread=1.2), 10, spread=0.2), inliers])
    suppressed = subspace_mean(G, points, aggregate=SuppressOutliers())
    assert suppressed.converged
    assert G.dist(suppressed.point, subspace_mean(G, inliers).point) < 0.01
    assert G.dist(flag_median(G, points).point, truth) < 0.05
    assert G.dist(subspace_mean(G, points).point, truth) > 0.2


@real_and_complex
def test_the_flag_mean_lists_the_eigenvectors_of_the_mean_projector(G, device):
    frames = [mn.Grassmann(G.n, k, G.complex).random(2, dtype=F64).to(device) for k in (1, 4, 2, 3)]
    weights = torch.rand(4, dtype=F64, device=device)
    projector = sum(w * f @ f.mH for w, f in zip(weights, frames, strict=True))
    leading = torch.linalg.eigh(projector).eigenvectors.flip(-1)[..., : G.p]
    cosines = (flag_mean(G, frames, weights).point.conj() * leading).sum(-2).abs()
    torch.testing.assert_close(cosines, torch.ones_like(cosines))


@pytest.mark.parametrize("G", [mn.Grassmann(7, 2), mn.Grassmann(3, 2, complex=True)], ids=repr)
def test_the_flag_mean_has_gradients(G):
    probe = G.random(dtype=F64)
    inputs = cloud(G, 3).requires_grad_(), (torch.rand(3, dtype=F64) + 1).requires_grad_()
    assert gradcheck(
        lambda a, w: G.chordal_dist2(flag_mean(G, G.project(a), w).point, probe),
        inputs,
        fast_mode=True,
    )


@real_and_complex
def test_no_point_nearby_beats_the_flag_median_of_mixed_dimensions(G):
    wide = cloud(mn.Grassmann(G.n, 4, G.complex), 8, spread=0.8)
    frames = [frame[:, : 1 + i % 4] for i, frame in enumerate(wide)]
    median = flag_median(G, frames)
    assert median.converged
    candidates = torch.cat([median.point[None], around(G, median.point, 50, spread=1e-3)])
    costs = sum(
        (1 - torch.linalg.svdvals(candidates.mH @ f).square()).sum(-1).abs().sqrt() for f in frames
    )
    assert costs.argmin() == 0


@pytest.mark.parametrize("dtype", [torch.float32, F64])
def test_a_heavy_subspace_is_the_flag_median(dtype):
    G = mn.Grassmann(9, 2)
    points = cloud(G, 4, dtype=dtype)
    median = flag_median(G, points, [1, 1, 5, 1])
    assert median.converged and G.dist(median.point, points[2]) < 1e-5


@pytest.mark.parametrize("decay", [0.0, 0.7])
@pytest.mark.parametrize("shape", [(200, 300), (300, 200)])
def test_leading_eigenpairs_match_the_svd_with_and_without_a_gap(shape, decay):
    rows = torch.randn(shape, dtype=F64) * (-decay * torch.arange(shape[1])).exp()
    values, vectors, _ = leading_eigen(rows, 3)
    _, singular, right = torch.linalg.svd(rows, full_matrices=False)
    torch.testing.assert_close(values, singular[:3].square())
    torch.testing.assert_close((right[:3] @ vectors).abs(), torch.eye(3, dtype=F64))


def test_bad_subspaces_are_named():
    G, line = mn.Grassmann(4, 2), torch.eye(4, 1)
    with pytest.raises(ValueError, match=r"subspaces\[1\] is not a point"):
        flag_mean(G, [line, torch.ones(4, 2)])
    with pytest.raises(ValueError, match=r"subspaces\[1\] has shape"):
        flag_median(G, [line, torch.eye(5, 2)])
    with pytest.raises(ValueError, match="too few"):
        flag_mean(G, [line])
    with pytest.raises(TypeError, match="give it a Grassmann"):
        subspace_mean(mn.Sphere(4), torch.eye(4))
