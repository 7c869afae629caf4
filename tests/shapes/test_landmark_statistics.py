"""Against R's package shapes 1.2.7."""

import csv

import numpy as np
import pytest
import torch

import manifoldnet as mn


@pytest.fixture(scope="module")
def reference(data_dir):
    with (data_dir / "dryden_mardia/reference.csv").open() as file:
        rows = list(csv.DictReader(file))
    return lambda *key: [float(r["value"]) for r in rows if (r["data"], r["quantity"]) == key]


def landmarks(data_dir, name):
    file, _, group = name.partition("_")
    found = mn.data.read_landmarks(data_dir / f"dryden_mardia/{file}.csv")
    return found.points[np.array(found.groups) == group] if group else found.points


@pytest.mark.parametrize("name", ["gorf", "gorm", "digit3", "macaques_m", "macaques_f"])
def test_distances_to_the_mean_and_shares_of_variance(name, data_dir, reference):
    raw = landmarks(data_dir, name)
    fit, space = mn.shapes.generalized_procrustes(raw), mn.Kendall(*raw.shape[1:])
    assert fit.distances.tolist() == pytest.approx(reference(name, "rho_to_mean"), abs=1e-5)
    assert [fit.distances.square().mean().sqrt()] == pytest.approx(
        reference(name, "rmsrho"), abs=1e-6
    )
    pca = mn.stats.TangentPCA(space, 5).fit(fit.aligned, mean=fit.mean)
    shares = (100 * pca.explained_variance_ratio_).tolist()
    assert shares == pytest.approx(reference(name, "pca_percent_expomap"), abs=0.02)


def test_female_against_male_gorillas(data_dir, reference):
    space = mn.Kendall(8)
    x, y = (space.project(landmarks(data_dir, name)) for name in ("gorf", "gorm"))
    gap = space.dist(*(mn.stats.extrinsic_mean(space, each).point for each in (x, y)))
    assert [gap] == pytest.approx(reference("gorf_vs_gorm", "riemdist_means"), abs=1e-7)
    goodall, hotelling = (
        mn.stats.two_sample_test(space, x, y, m) for m in ("goodall", "hotelling")
    )
    assert [goodall.statistic] == pytest.approx(reference("gorf_vs_gorm", "Goodall2D_F"), abs=1e-4)
    assert hotelling.statistic.item() == pytest.approx(26.46, abs=0.02)


def test_goodalls_test_holds_its_level_under_isotropic_noise(device):
    space = mn.Kendall(5)
    raw = space.random(dtype=torch.float64) + 0.01 * torch.randn(2, 600, 8, 5, 2)
    pvalues = mn.stats.goodall_test(space, *space.project(raw).to(device)).pvalue
    assert (pvalues < 0.1).double().mean().item() == pytest.approx(0.1, abs=0.035)


@pytest.mark.parametrize("m", [2, 3])
def test_procrustes_undoes_similarities(m):
    shape, sizes = mn.Kendall(6, m).random(dtype=torch.float64), torch.arange(1.0, 5).double()
    raw = sizes[:, None, None] * shape @ mn.SO(m).random(4, dtype=torch.float64) + 7
    fit = mn.shapes.generalized_procrustes(raw.numpy())
    torch.testing.assert_close(fit.aligned, (raw[0] - 7).expand(4, 6, m))
    torch.testing.assert_close((fit.mean, fit.sizes), (raw[0] - 7, sizes))
    raw[2, 1] = torch.nan
    with pytest.raises(ValueError, match=r"landmarks\[2\] has missing points"):
        mn.shapes.generalized_procrustes(raw)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_procrustes_at_any_scale_and_far_from_the_origin(scale):
    raw = torch.randint(50, (6, 2)) + torch.randint(5, (4, 6, 2))
    sizes = torch.linalg.matrix_norm(raw - raw.double().mean(1, keepdim=True))
    far, scaled = (mn.shapes.generalized_procrustes(t) for t in (raw + 10**9, raw * scale))
    torch.testing.assert_close(far.sizes, sizes)
    torch.testing.assert_close(scaled.sizes / scale, sizes.float())
    torch.testing.assert_close(scaled.distances, far.distances.float())


def test_procrustes_names_a_wrong_layout():
    with pytest.raises(ValueError, match=r"landmarks\[1\] has 4 points"):
        mn.shapes.generalized_procrustes([torch.randn(5, 2), torch.randn(4, 2)])
    with pytest.raises(ValueError, match="specimens first"):
        mn.shapes.generalized_procrustes(torch.randn(8, 2, 30))


@pytest.mark.parametrize("noise", [0.05, 10])
@pytest.mark.parametrize("m", [2, 3])
def test_the_procrustes_mean_is_the_extrinsic_mean_at_any_spread(m, noise):
    space, raw = mn.Kendall(6, m), torch.randn(6, m) + noise * torch.randn(2, 12, 6, m).double()
    expected = mn.stats.extrinsic_mean(space, space.project(raw)).point
    assert (space.dist(mn.shapes.generalized_procrustes(raw).mean, expected) < 1e-9).all()
