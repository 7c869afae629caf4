"""Geometry in any units, far from the origin, and at sizes where single precision is tight."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import manifoldnet as mn
from manifoldnet.distributions import TangentNormal
from manifoldnet.testing import CHECKS, check_manifold
from tests.orthant import PositiveOrthant

units = st.sampled_from([1e-25, 1e25]) | st.floats(-25, 25).map(lambda power: 10**power)
FLAT = [
    mn.Euclidean(3),
    mn.Euclidean(40),
    mn.Power(mn.Euclidean(), 3),
    mn.Product(mn.Euclidean(2), mn.Euclidean()),
]


def close(actual, expected, tol=1e-5):
    torch.testing.assert_close(actual.double(), expected.double(), atol=tol, rtol=tol)


def check_only(names, manifold, **options):
    check_manifold(manifold, dtype=torch.float32, skip=set(CHECKS) - set(names), **options)


@pytest.mark.parametrize("M", FLAT, ids=repr)
@given(unit=units)
def test_flat_distances_and_their_gradients_follow_the_unit(M, unit):
    x, y = M.random(2, 4, generator=torch.Generator().manual_seed(0))
    table, a, b = torch.cdist(x.double(), y.double()), unit * x, unit * y
    for metric in (None, M.chordal_dist):
        close(M.cdist(a, b, metric=metric) / unit, table)
    assert torch.equal(M.nearest(a, b).indices[:, 0], table.argmin(-1))
    for loss in (mn.nn.GeodesicLoss, mn.nn.ChordalLoss):
        moving = a.clone().requires_grad_()
        lengths = loss(M, squared=False, reduction="none")(moving, b)
        lengths.sum().backward()
        assert lengths.dtype == torch.float32
        close(lengths / unit, table.diag())
        close(moving.grad, (x - y) / table.diag()[:, None])


def test_each_item_has_its_own_unit_also_under_vmap():
    M, scales = mn.Euclidean(2), torch.tensor([0, 1e-25, 1, 1e25])
    y = scales[:, None] * torch.tensor([3.0, 4])
    for found in (M.dist(0 * y, y), torch.vmap(M.dist)(0 * y, y), M.cdist(y)[0]):
        torch.testing.assert_close(found, 5 * scales, atol=0, rtol=1e-6)


@pytest.mark.parametrize("M", FLAT, ids=repr)
@given(first=units, second=units)
def test_the_cosine_loss_ignores_both_lengths(M, first, second):
    x, y = M.random(2, 4, generator=torch.Generator().manual_seed(0))
    moving, plain = (first * x).requires_grad_(), x.double().requires_grad_()
    loss = mn.nn.CosineLoss(M)(moving, second * y)
    expected = (1 - torch.cosine_similarity(plain, y.double())).mean()
    loss.backward(), expected.backward()
    close(loss, expected)
    close(moving.grad * first, plain.grad)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_skeletons_and_normal_laws_follow_the_unit(unit):
    plain, scaled = (mn.BoneLengths([-1, 0, 1], [0, size, 2 * size]) for size in (1, unit))
    x = plain.random(4)
    close(scaled.cdist(unit * x) / unit, plain.cdist(x))
    expected = TangentNormal(plain, x[0], 0.5).log_prob(x) - plain.dim * math.log(unit)
    close(TangentNormal(scaled, unit * x[0], 0.5 * unit).log_prob(unit * x), expected)

    M, x = mn.Euclidean(2), torch.randn(9, 2)
    expected = TangentNormal.fit(M, x).log_prob(x) - 2 * math.log(unit)
    close(TangentNormal.fit(M, unit * x).log_prob(unit * x), expected)


def test_a_normal_law_fits_channels_in_volts_and_tesla():
    M, x, scales = mn.Euclidean(2), torch.randn(9, 2), torch.tensor([1e-5, 1e-13])
    expected = TangentNormal.fit(M, x).log_prob(x) - scales.log().sum()
    close(TangentNormal.fit(M, scales * x).log_prob(scales * x), expected)
    with pytest.raises(ValueError, match="singular"):
        TangentNormal.fit(M, x * torch.tensor([1, 0]) + 0.1)


@pytest.mark.parametrize("radius", [1e-9, 1e9])
def test_a_level_set_is_judged_by_its_own_size(radius):
    S, M = mn.Sphere(3), mn.LevelSet(lambda x: x.square().sum(-1) - radius**2, 3)
    x = S.project(torch.tensor([[1.0, 0, 0], [1, 1, 1]]).double())
    assert M.contains(radius * x).all() and not M.contains(1.01 * radius * x).any()
    expected = TangentNormal(S, x[0], 0.5).log_prob(x[1]) - 2 * math.log(radius)
    with mn.linalg.use_kernels(False):  # which would be compiled for this one pair
        close(TangentNormal(M, radius * x[0], 0.5 * radius).log_prob(radius * x[1]), expected)


def test_poses_far_from_the_origin_keep_their_distances():
    M = mn.SE3()
    x = M.random(5, dtype=torch.float64)
    offset = torch.zeros(4, 4, dtype=torch.float64)
    offset[M.translation_mask()] = offset.new_tensor([450_000, 5_400_000, 100])
    far = x + offset
    close(M.cdist(far), M.cdist(x), 1e-8)
    close(M.geodesic(far[0], far, 0.3) - offset, M.geodesic(x[0], x, 0.3), 1e-8)
    assert M.contains(far.float()).all()


def test_the_translation_mask_follows_the_layout_of_a_product():
    parts = mn.Grassmann(2, 1, complex=True), mn.Power(mn.Euclidean(), 2), mn.Sphere(2), mn.SE3()
    assert mn.Product(*parts).translation_mask().nonzero()[:, 0].tolist() == [4, 5, 11, 15, 19]


@given(scales=st.lists(st.floats(-12, 12), min_size=3, max_size=3))
def test_a_span_ignores_the_units_of_its_columns(scales):
    G, a = mn.Grassmann(9, 3), torch.randn(4, 9, 3, generator=torch.Generator().manual_seed(0))
    spans = G.project(a * 10 ** torch.tensor(scales))
    assert G.dist(spans, torch.linalg.qr(a.double()).Q).max() < 1e-5


def test_large_rotations_keep_their_orientation():
    M = mn.SO(384)
    x = M.random()
    assert torch.linalg.slogdet(x.double()).sign == 1
    mirrored = torch.cat([-x[:1], x[1:]])
    assert M.contains(torch.stack([x, mirrored])).tolist() == [True, False]
    close(M.project(x), x)
    assert M.contains(M.project(mirrored))


@pytest.mark.parametrize(
    "M",
    [mn.Sphere(100_000), mn.Grassmann(20_000, 3), mn.Grassmann(200, 100), mn.SO(100)],
    ids=repr,
)
def test_the_contract_holds_at_large_sizes(M):
    check_only(["points", "geodesics", "pairs", "accepted"], M)


def test_a_long_vector_is_projected_without_kernels_too():
    M = mn.Sphere(3_000_000)
    with mn.linalg.use_kernels(False):
        close(M.project(1 + 1e-3 * torch.randn(M.shape)).double().norm(), torch.ones(()))


class Floored(mn.SPD):
    def project(self, a):
        values, vectors = torch.linalg.eigh((a + a.mT).double() / 2)
        values = values.abs().maximum(1e-7 * values[..., -1:])
        return (vectors * values.unsqueeze(-2) @ vectors.mT).to(a.dtype)


class Squaring(mn.Euclidean):
    def dist(self, x, y):
        return (x - y).square().sum(-1).sqrt()


@pytest.mark.parametrize(
    ("M", "message"),
    [(Floored(2), "project leaves what contains accepts"), (Squaring(2), "dist is right in units")],
)
def test_the_contract_catches_faults_of_scale(M, message):
    with pytest.raises(AssertionError, match=message):
        check_only(["accepted", "units"], M)


class Angles(mn.Manifold):
    """Every number is a point, and `project` gives another name for it."""

    shape, dim = (), 1

    def exp(self, x, v):
        return x + v

    def log(self, x, y):
        return self.project(y - x)

    def project(self, a):
        return torch.atan2(a.sin(), a.cos())

    def to_tangent(self, x, a):
        return a + 0 * x

    def transport(self, x, y, v):
        return v + 0 * (x + y)

    def contains(self, x, atol=None):
        return x.isfinite()


def test_the_contract_allows_for_the_rounding_of_huge_points():
    check_manifold(Angles(), dtype=torch.float32)


def test_a_users_manifold_needs_to_survive_extremes_only_if_asked():
    check_manifold(PositiveOrthant(), dtype=torch.float32)
    with pytest.raises(AssertionError, match="scaled by 1e-25"):
        check_only(["extremes"], PositiveOrthant(), extreme=True)
