import pytest
import torch

import manifoldnet as mn
from manifoldnet.nn.scaling import likely_layout


@pytest.mark.parametrize(
    ("shape", "seen"),
    [((3,), (3,)), ((12, 14), (1, 12, 14)), ((12, 14, 3), (3, 12, 14)), ((3, 12, 14), (3, 12, 14))],
)
def test_features_and_channels_get_mean_0_and_variance_1(shape, seen):
    inputs = torch.randn(50, *shape) * (1 + 99 * torch.rand(shape)) + 500
    scaling = mn.nn.InputScaling(shape, likely_layout(shape))
    scaling.fit(inputs.split(16))
    variance, mean = torch.var_mean(scaling(inputs).movedim(1, 0).flatten(1), 1, correction=0)
    assert scaling.output_shape == seen
    assert mean.abs().max() < 1e-4 and (variance - 1).abs().max() < 1e-4


def test_rounding_noise_is_not_magnified():
    inputs = torch.randn(50, 2, dtype=torch.complex64)
    inputs[:, 0] = inputs[:, 0].real + 1e-17j * torch.randn(50)
    scaling = mn.nn.InputScaling((2,), complex=True)
    scaling.fit([inputs])
    assert scaling(inputs)[:, 0, 1].abs().max() < 1e-12


def test_a_gain_scales_each_column_and_keeps_the_start():
    pose, gain = mn.SE3().random(), [1.0, 1, 1, 500]
    tangent, projection = (
        mn.nn.TangentHead(2, mn.SE3(), pose, gain),
        mn.nn.ProjectionHead(2, mn.SE3(), gain),
    )
    projection.start_at(pose)
    for head in (tangent, projection):
        torch.testing.assert_close(head(torch.randn(2)), pose)
        head.linear.bias.data[3] += 1
        assert mn.SE3().dist(head(torch.randn(2)), pose).item() == pytest.approx(500)


def test_a_torchvision_model_takes_gray_images_and_fetches_weights_only_on_request(monkeypatch):
    from torchvision import models

    published = models.shufflenet_v2_x0_5().state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: published)
    backbone = mn.nn.Torchvision("shufflenet_v2_x0_5", "DEFAULT")
    assert backbone(torch.rand(2, 1, 16, 16)).shape == (2, 1024)
    assert not torch.equal(backbone.network.conv1[0].weight, published["conv1.0.weight"])
    backbone.load_pretrained()
    assert torch.equal(backbone.network.conv1[0].weight, published["conv1.0.weight"])
    with pytest.raises(ValueError, match="use one of alexnet"):
        mn.nn.Torchvision("resnet")


def test_scaling_fits_a_whole_tensor_and_refuses_what_would_broadcast():
    inputs, scaling = torch.randn(50, 2) * torch.tensor([1, 100]), mn.nn.InputScaling([2])
    for given in inputs, [inputs[:0], inputs]:
        scaling.fit(given)
        torch.testing.assert_close(scaling.scale, inputs.std(0, correction=0))
    for bad in [], [inputs * torch.nan]:
        with pytest.raises(ValueError, match="no inputs, or some hold NaN"):
            scaling.fit(bad)
    with pytest.raises(ValueError, match=r"must end with \(2,\)"):
        scaling(inputs[:, :1])
