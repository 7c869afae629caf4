import numpy as np
import pytest
import scipy.stats
import torch

import manifoldnet as mn
from manifoldnet.stats import bootstrap_region, permutation_test, two_sample_test
from tests.stats.spaces import around, blobs, cloud, everywhere

F64 = torch.float64
LINE = mn.Euclidean()


def seeded(device="cpu"):
    return torch.Generator(device).manual_seed(1)


def test_on_the_line_the_tests_are_students_and_fishers():
    x, y, z = torch.randn(5, dtype=F64), torch.randn(7, dtype=F64) + 1, torch.randn(6, dtype=F64)
    ours, theirs = two_sample_test(LINE, x, y), scipy.stats.ttest_ind(x.numpy(), y.numpy())
    assert ours == pytest.approx((theirs.statistic**2, theirs.pvalue))
    fisher = scipy.stats.f_oneway(x.numpy(), y.numpy(), z.numpy()).statistic
    for statistic in ["mean", "hotelling"]:
        assert permutation_test(LINE, x, y, z, statistic=statistic).statistic == pytest.approx(
            fisher
        )


def test_hotellings_ratio_is_the_textbooks_and_ignores_flat_directions():
    x, y = np.random.default_rng(0).normal(size=(2, 12, 3))
    gap = x.mean(0) - y.mean(0)
    ratio = 6 * gap @ np.linalg.solve((np.cov(x.T) + np.cov(y.T)) / 2, gap) * 20 / (3 * 22)
    groups = torch.from_numpy(np.stack([x, y])) @ torch.randn(3, 40, dtype=F64)
    expected = ratio, scipy.stats.f.sf(ratio, 3, 20)
    assert two_sample_test(mn.Euclidean(40), *groups) == pytest.approx(expected)
    shuffled = two_sample_test(mn.Euclidean(40), *groups, "permutation", statistic="hotelling")
    assert shuffled.statistic == pytest.approx(ratio)


@pytest.mark.parametrize("statistic", ["mean", "energy"])
def test_the_p_value_is_that_of_all_permutations_with_their_ties(statistic):
    def energy(a, b):
        return scipy.stats.energy_distance(a, b)

    x, y = np.array([0.0, 1, 1, 2]), np.array([1.0, 3, 3, 4, 2])
    measure = energy if statistic == "energy" else lambda a, b: abs(a.mean() - b.mean())
    exact = scipy.stats.permutation_test((x, y), measure, alternative="greater").pvalue
    ours = permutation_test(LINE, *map(torch.from_numpy, (x, y)), statistic=statistic).pvalue
    assert ours == pytest.approx(exact, abs=0.012)


@everywhere
def test_separated_groups_are_told_apart(M, device):
    groups = blobs(M, device=device)[0].split(12)
    assert two_sample_test(M, *groups[:2]).pvalue < 1e-8
    for statistic in ["mean", "energy", "hotelling"]:
        result = permutation_test(
            M, *groups, statistic=statistic, permutations=99, generator=seeded(device)
        )
        assert result.pvalue == 0.01 and result.pvalue.device.type == device.type


@pytest.mark.parametrize("M", [mn.Sphere(3), mn.Grassmann(20, 2)], ids=["low", "dim over N"])
def test_p_values_are_uniform_when_nothing_differs(M):
    x, y = cloud(M, 500, 20, spread=0.5, dtype=torch.float32).split([8, 12], 1)
    for result in [two_sample_test(M, x, y), permutation_test(M, x, y, permutations=399)]:
        assert scipy.stats.kstest(result.pvalue.numpy(), "uniform").statistic < 0.09


def test_only_energy_sees_a_difference_of_spread():
    M, pole = mn.Sphere(5), torch.eye(5)[0]
    groups = around(M, pole, 30, spread=0.1), around(M, pole, 30, spread=0.6)
    assert permutation_test(M, *groups, permutations=999).pvalue < 0.005
    assert permutation_test(M, *groups, statistic="mean", permutations=999).pvalue > 0.05


@pytest.mark.parametrize("method", ["hotelling", "permutation"])
def test_identical_points_are_not_significant_and_two_values_are(method):
    axes = torch.eye(3)
    assert two_sample_test(mn.Sphere(3), axes[[0] * 4], axes[[0] * 4], method) == (0, 1)
    assert two_sample_test(mn.Sphere(3), axes[[0] * 9], axes[[1] * 9], method).pvalue < 1e-3


def test_a_generator_repeats_a_test_and_leaves_the_global_one_alone():
    x, y = torch.randn(2, 8)
    state = torch.get_rng_state()
    assert len({float(permutation_test(LINE, x, y, generator=seeded()).pvalue) for _ in "ab"}) == 1
    assert len({float(bootstrap_region(LINE, x, generator=seeded()).radius) for _ in "ab"}) == 1
    assert torch.equal(state, torch.get_rng_state())


def test_on_the_line_the_ball_is_close_to_students_interval():
    x = torch.randn(30, dtype=F64)
    student = scipy.stats.t.ppf(0.975, 29) * float(x.std()) / 30**0.5
    assert bootstrap_region(LINE, x, resamples=9999).radius == pytest.approx(student, rel=0.04)


@pytest.mark.parametrize("shape", ["ball", "ellipsoid"])
def test_regions_cover_the_mean_as_often_as_they_claim(shape):
    M, pole = mn.Sphere(3), torch.eye(3)[2]
    points = M.exp(pole, torch.randn(300, 20, 3) * torch.tensor([0.5, 0.15, 0]))
    region = bootstrap_region(M, points, 0.8, shape=shape, resamples=99)
    assert 0.73 < region.contains(pole).double().mean() < 0.88


@everywhere
def test_regions_hold_their_center_and_not_another_cluster(M, device):
    points = blobs(M, 20, device=device)[0]
    for options in [{"shape": "ellipsoid"}, {"center": mn.stats.extrinsic_mean}]:
        region = bootstrap_region(M, points[:20], 0.8, resamples=19, **options)
        assert region.contains(region.center) and not region.contains(points[40:]).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: two_sample_test(LINE, x, x, "t"), "method must be one of"),
        (lambda x: two_sample_test(LINE, x, x / 0), r"Y\[0\] holds NaN"),
        (lambda x: two_sample_test(LINE, x[:1], x[:1]), "add samples"),
        (lambda x: permutation_test(LINE, x, x.repeat(5000)), "up to 20,000"),
        (lambda x: permutation_test(LINE, x), "two groups or more"),
        (lambda x: permutation_test(LINE, x, x, statistic="t"), "statistic must be"),
        (lambda x: bootstrap_region(LINE, x, 95), "as in 0.95"),
        (lambda x: bootstrap_region(LINE, x, 0.999, resamples=99), "at least 999"),
        (lambda x: bootstrap_region(LINE, x[:2], shape="ellipsoid"), "more than 2 samples"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.arange(4.0))


@pytest.mark.parametrize("method", ["hotelling", "goodall"])
@pytest.mark.parametrize("M", [mn.SO(3), mn.Kendall(5), mn.Grassmann(4, 3)], ids=repr)
def test_copies_of_one_point_do_not_differ(M, method):
    copies = M.random(20, 1, dtype=torch.float64).expand(20, 6, *M.shape)
    assert (mn.stats.two_sample_test(M, copies, copies, method=method).pvalue == 1).all()


def test_rounding_is_no_dimension_of_tight_data():
    small = mn.Sphere(3).project(torch.eye(3)[0] + 0.01 * torch.randn(60, 3))
    large = small @ mn.Stiefel(10, 3).random().T
    expected = mn.stats.two_sample_test(mn.Sphere(3), *small.split(30))
    found = mn.stats.two_sample_test(mn.Sphere(10), *large.split(30))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_hotellings_ratio_ignores_the_units_of_coordinates(dtype):
    X, Y = torch.randn(2, 30, 2, dtype=dtype)
    Y[:, 1] += 1.5
    units = torch.tensor([1e5, 1e-3], dtype=dtype)
    plain = mn.stats.hotelling_test(mn.Euclidean(2), X, Y).statistic
    scaled = mn.stats.hotelling_test(mn.Euclidean(2), X * units, Y * units).statistic
    assert plain > 5 and scaled.item() == pytest.approx(plain.item(), rel=1e-4)


def test_the_energy_statistic_is_the_same_in_strips(monkeypatch):
    M = mn.Sphere(3)
    groups = cloud(M, 2, 23).split([5, 8, 10], 1)
    monkeypatch.setattr("manifoldnet.stats.pair_distances.block_length", lambda *_: 4)
    within = sum(M.cdist(group).sum((1, 2)) / group.shape[1] for group in groups)
    total = M.cdist(torch.cat(groups, 1)).sum((1, 2)) / 23
    found = permutation_test(M, *groups, permutations=9).statistic
    torch.testing.assert_close(found, (total - within) / 2 / (within / 20))
