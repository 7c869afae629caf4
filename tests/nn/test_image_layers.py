import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from manifoldnet.nn import ConvNet, GradientFeatures, RandomJitter


def test_jitter_shifts_and_zooms_each_image_by_its_own_amount():
    """Interpolation is exact on ramps, which then show where each pixel came from."""
    ramps = torch.stack(torch.meshgrid(torch.arange(21.0), torch.arange(41.0), indexing="ij"))
    images = ramps.expand(500, -1, -1, -1)
    moves = (RandomJitter(0.2, 0, 0)(images) - images)[..., 10, 20] / torch.tensor([21, 41])
    torch.testing.assert_close(moves.abs().amax(0), torch.full([2], 0.2), atol=0.005, rtol=0)
    assert moves.mean(0).abs().max() < 0.02 and abs(moves.T.corrcoef()[0, 1]) < 0.15
    zoomed = RandomJitter(0, 0.3, 0)(images)
    down, across = (zoomed[..., 11, 21] - zoomed[..., 10, 20]).T
    torch.testing.assert_close(down, across)
    torch.testing.assert_close(zoomed[..., 10, 20], images[..., 10, 20])
    assert 0.29 < down.log().abs().max() < 0.3001


def test_lighting_moves_nothing_and_evaluation_changes_nothing():
    images = torch.rand(4, 1, 9, 9)
    lit = RandomJitter(0, 0, 0.5)(images)
    for before, after in zip(images, lit, strict=True):
        assert torch.stack([before, after]).flatten(1).corrcoef()[0, 1] > 0.9999
    assert len(set((lit.mean((1, 2, 3)) / images.mean((1, 2, 3))).tolist())) == 4
    assert RandomJitter().eval()(images) is images
    with pytest.raises(ValueError, match="not a number of pixels"):
        RandomJitter(shift=4)
    with pytest.raises(ValueError, match="floating-point"):
        RandomJitter()(images.byte())


def fitted(images, layout="chw"):
    layer = GradientFeatures(images.shape[1:], layout, patterns=8)
    layer.fit(images)
    return layer


def test_the_histograms_find_the_direction_of_a_slope():
    angles = torch.arange(12) * torch.pi / 6
    down, across = torch.meshgrid(torch.arange(20.0), torch.arange(30.0), indexing="ij")
    slopes = angles.cos()[:, None, None] * across + angles.sin()[:, None, None] * down
    histograms = GradientFeatures((20, 30), "hw")._histograms(slopes)[..., 8, 8]
    torch.testing.assert_close(F.normalize(histograms), torch.eye(12), atol=1e-3, rtol=0)


@pytest.fixture(scope="module")
def photographs():
    noise = torch.rand(6, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    images = F.interpolate(noise, (40, 70), mode="bicubic")
    return images, fitted(images)


@given(st.floats(-25, 25), st.floats(-100, 100))
def test_features_ignore_exposure(photographs, power, offset):
    images, layer = photographs
    exposed = (images[:1].double() + offset) * 10**power
    torch.testing.assert_close(layer(exposed), layer(images[:1]), atol=0.02, rtol=0)


def test_features_survive_a_small_shift_another_layout_and_saving(photographs):
    images, layer = photographs
    features, moved = layer(images), layer(F.pad(images, (2, -2, 0, 0), "replicate"))
    assert (moved - features).norm(dim=1).max() < 0.5 * torch.pdist(features).min()
    last = images.movedim(1, -1)
    twin = GradientFeatures(last.shape[1:], "hwc", patterns=8)
    twin.load_state_dict(layer.state_dict())
    torch.testing.assert_close(twin(last), features, atol=1e-3, rtol=0)
    assert twin.double()(last).dtype == torch.float64


def test_blank_images_are_harmless_and_bad_ones_are_refused():
    blank = torch.zeros(3, 12, 12, requires_grad=True)
    features = fitted(blank, "hw")(blank)
    assert (
        features.abs().max() < 1 and torch.autograd.grad(features.sum(), blank)[0].isfinite().all()
    )
    with pytest.raises(ValueError, match="NaN"):
        fitted(blank * torch.nan, "hw")
    with pytest.raises(ValueError, match="is not 'chw'"):
        fitted(blank)
    with pytest.raises(ValueError, match=r"end with \(12, 12\)"):
        fitted(blank, "hw")(blank[:, 1:])


@pytest.mark.parametrize("stride", [2, 3, 5])
def test_a_strided_network_sees_every_pixel(stride):
    images = torch.rand(8, 1, 17, 22, requires_grad=True)
    ConvNet((1, 17, 22), stride=stride)(images).square().sum().backward()
    assert images.grad.any(0).all()
