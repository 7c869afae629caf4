import math

import pytest
import torch
import torch.nn.functional as F
from torchmetrics.functional.classification import multiclass_calibration_error

import manifoldnet as mn
from manifoldnet.nn.heads.classes import CLASS_LOSSES

SPHERE = mn.Sphere(4)


def passing_on(loss, **options):
    """A head whose linear map is the identity."""
    head = mn.nn.ClassHead(4, SPHERE, loss, **options)
    head.linear.weight.data, head.linear.bias.data = torch.eye(4), torch.zeros(4)
    return head


@pytest.mark.parametrize("loss", CLASS_LOSSES)
def test_each_loss_is_its_textbook_formula(loss, device):
    h, labels = torch.randn(32, 4, device=device), torch.arange(32, device=device) % 4
    axes = F.one_hot(labels).float()
    cosines = (F.normalize(h) * axes).sum(1)
    tangents = (axes - 0.25) * (math.pi / 3) / math.sin(math.pi / 3)
    plain = (h - tangents).square().sum(1)
    expected = {
        "cosine": 1 - cosines,
        "angle": cosines.acos(),
        "squared_angle": cosines.acos() ** 2,
        "tangent": plain,
        "tangent_orthogonal": plain + 3 * (h.sum(1) / 2) ** 2,
        "tangent_projected": (h - h.mean(1, keepdim=True) - tangents).square().sum(1),
        "cross_entropy": F.cross_entropy(h, labels),
    }[loss].mean()
    head = passing_on(loss, penalty=3).to(device)
    torch.testing.assert_close(head.loss(h, labels), expected)
    torch.testing.assert_close(head.loss(h, axes), expected)


@pytest.mark.parametrize("loss", CLASS_LOSSES)
def test_it_starts_uniform_and_ends_at_a_soft_target(loss):
    head, h = mn.nn.ClassHead(1, SPHERE, loss), torch.ones(1)
    torch.testing.assert_close(head(h), torch.full((4,), 0.5))
    target = torch.tensor([0.6, 0.3, 0.1, 0.0])
    optimizer = torch.optim.Rprop(head.parameters())
    for _ in range(60):
        optimizer.zero_grad()
        head.loss(h, target.sqrt()).backward()
        optimizer.step()
    torch.testing.assert_close(head(h).square(), target, atol=0.01, rtol=0)


def test_calibration_finds_the_true_temperature_and_scores_match_peers():
    head, logits = passing_on("cross_entropy"), 2 * torch.randn(20000, 4)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    h = 3 * logits
    expected = {
        "accuracy": (h.argmax(1) == labels).double().mean(),
        "nll": F.cross_entropy(h, labels),
        "calibration_error": multiclass_calibration_error(h.softmax(1), labels, 4, 15),
    }
    expected = {name: value.item() for name, value in expected.items()}
    assert head.scores(h, labels) == pytest.approx(expected, abs=1e-3)
    head.calibrate(h, labels)
    assert head.temperature == pytest.approx(3, rel=0.03)
    assert head.scores(h, labels)["calibration_error"] < 0.015
    head.calibrate(h, h.argmax(1))
    assert head.temperature == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mn.nn.ClassHead(4, mn.SO(3)), "Sphere"),
        (lambda: mn.nn.ClassHead(4, SPHERE, "geodesic"), "one of cosine, angle"),
        (lambda: passing_on("angle").loss(torch.ones(2, 4), torch.tensor([1, 4])), "no class 4"),
        (lambda: passing_on("angle").loss(torch.ones(2, 4), torch.ones(2)), "integer labels"),
        (lambda: passing_on("angle").loss(torch.ones(4), torch.ones(4) / 4), "square root"),
    ],
)
def test_mistakes_are_explained(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("loss", ["tangent", "cross_entropy"])
def test_labels_may_be_bytes_with_several_axes(loss):
    head, h = mn.nn.ClassHead(4, mn.Sphere(300), loss), torch.randn(2, 3, 4)
    torch.nn.init.normal_(head.linear.weight)
    labels = torch.randint(50, 256, (2, 3))
    expected = head.loss(h.flatten(0, 1), labels.flatten())
    torch.testing.assert_close(head.loss(h, labels.byte()), expected)


def test_a_prediction_of_nan_is_never_right():
    scores = passing_on("tangent").scores(torch.full((2, 4), torch.nan), torch.tensor([0, 0]))
    assert scores["accuracy"] == 0


@pytest.mark.parametrize("loss", ["tangent", "cross_entropy"])
def test_gradients_for_each_sample_come_from_vmap(loss):
    head, labels = passing_on(loss), torch.tensor([0, 3, 1])
    features = torch.randn(3, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    (of_the_mean,) = torch.autograd.grad(head.loss(features, labels), features)
    each = torch.func.vmap(torch.func.grad(head.loss))(features, labels)
    torch.testing.assert_close(each, 3 * of_the_mean)
