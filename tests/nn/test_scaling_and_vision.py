import copy
import re

import pytest
import torch

import manifoldnet as mn
from manifoldnet.nn.layers.scaling import likely_layout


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


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mnasnet0_5", {}),
        ("densenet121", {}),
        ("googlenet", {"transform_input": True, "init_weights": False}),
    ],
)
def test_published_weights_get_the_inputs_that_they_were_made_for(name, options, monkeypatch):
    from torchvision import models

    theirs, weights = (
        models.get_model(name, **options).eval(),
        models.get_model_weights(name).DEFAULT,
    )
    published = theirs.state_dict()
    if name == "densenet121":  # its files have names from before torch forbade dots in them
        published = {
            re.sub(r"(layer\d+\.\D+)([12])(?!.num)", r"\1.\2", k): v for k, v in published.items()
        }
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: copy.copy(published))
    ours, images = mn.nn.Torchvision(name, "DEFAULT", 32).eval(), torch.rand(2, 3, 80, 80)
    ours.load_pretrained()
    seen = []
    for network in (theirs, ours.network):
        first = next(m for m in network.modules() if isinstance(m, torch.nn.Conv2d))
        first.register_forward_hook(lambda _, inputs, output: seen.append(output.clone()))
    with torch.no_grad():
        theirs(weights.transforms(crop_size=32, resize_size=32)(images))
        ours(images)
    torch.testing.assert_close(*seen)
