import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

from manifoldnet.oca import pyramid, spectrum
from manifoldnet.oca.discriminant import ClassRegression, feature_units
from manifoldnet.oca.spectrum import Spectrum


def classes(count, n):
    labels = torch.arange(count) % 7 % 4  # of unequal sizes
    return torch.randn(count, n).double() + 2 * torch.randn(4, n)[labels] + 5, labels


@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
def test_the_spectrum_is_the_svd(shape):
    rows = torch.randn(shape).double()
    found, centered = Spectrum.of(rows), rows - rows.mean(0)
    rank = min(shape[0] - 1, shape[1])
    torch.testing.assert_close(
        found.variances, torch.linalg.svdvals(centered)[:rank] ** 2 / shape[0]
    )
    torch.testing.assert_close(found.scores @ found.axes.T, centered)


def test_sizes_past_the_limit_are_refused_at_once():
    with pytest.raises(ValueError, match="limit of 16,384"):
        Spectrum.of(torch.zeros(1).expand(spectrum.MAX_RANK + 1, spectrum.MAX_RANK + 1))


def test_with_no_ridge_the_discriminants_are_fishers():
    rows, labels = classes(80, 6)
    found = Spectrum.of(rows)
    fisher = ClassRegression(found, labels, 1e-12).discriminant()
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(rows, labels).scalings_[:, :3]
    np.testing.assert_allclose((found.axes @ fisher.whitening[:, :3]).abs(), abs(theirs), atol=1e-6)
    torch.testing.assert_close(fisher.inverse @ fisher.whitening, torch.eye(6).double())


@pytest.mark.parametrize("n", [6, 50])
@pytest.mark.parametrize("rays", [False, True])
def test_shifts_equal_refitting_without_the_item(n, rays):
    rows, labels = classes(21, n)
    found = Spectrum.of(rows)
    regression = ClassRegression(found, labels, 0.1)
    gains = regression.gains() if rays else None
    fisher = regression.discriminant(gains)
    features = (found.scores @ fisher.whitening[:, : fisher.rank]).numpy()

    ridge = Ridge(alpha=0.1 * found.variances.mean().item() * 21)
    targets = np.eye(4)[labels] * (gains.numpy() if rays else 1)
    fitted = ridge.fit(rows, targets).predict(rows)
    mixing = scipy.linalg.lstsq(fitted - fitted.mean(0), features, cond=1e-9)[0]
    for i in (0, 5, 20):
        others = np.arange(21) != i
        left_out = ridge.fit(rows[others], targets[others]).predict(rows[i : i + 1])[0]
        np.testing.assert_allclose(fisher.shifts[i], (left_out - fitted[i]) @ mixing, atol=1e-7)


def test_features_are_divided_by_their_ranges_unless_their_units_are_informative():
    labels = torch.arange(60) % 2
    rows = torch.cat([torch.randn(60, 1) + 3 * labels[:, None], 0.01 * torch.randn(60, 40)], 1)
    assert feature_units(rows, labels) is None
    rows[:, 0] *= 1e-6
    torch.testing.assert_close(feature_units(rows, labels), rows.amax(0) - rows.amin(0))


def test_gains_follow_the_brightness():
    labels, brightness = torch.arange(300) % 10, 0.1 + torch.rand(300, 1).double()
    rows = brightness * (torch.rand(10, 40)[labels] + 2) + 0.05 * torch.randn(300, 40)
    gains = ClassRegression(Spectrum.of(rows), labels).gains()
    assert torch.cat([gains, brightness], 1).T.corrcoef()[0, 1] > 0.95


@pytest.mark.parametrize("shape", [(4, 6), (5, 3), (3, 5, 4)])
def test_lifting_keeps_features_and_orthonormality(shape):
    rows = torch.randn(7, *shape).flatten(1)
    small = pyramid.shrink(rows, shape)
    basis = torch.linalg.qr(torch.randn(small.shape[1], 2))[0]
    lifted = pyramid.lift(basis, shape)
    torch.testing.assert_close(rows @ lifted, small @ basis)
    torch.testing.assert_close(lifted.T @ lifted, torch.eye(2))
    torch.testing.assert_close(
        small[:, 0], rows.view(7, -1, *shape[-2:])[:, 0, :2, :2].sum((1, 2)) / 2
    )
