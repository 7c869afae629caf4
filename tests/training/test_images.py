"""Augmentation, pretrained backbones, and the default candidates for images."""

import json

import numpy as np
import pytest
import torch

import manifoldnet as mn
from manifoldnet.training import ManifoldRegressor, fit
from manifoldnet.training.config.settings import plan_run, read_config
from manifoldnet.training.modules.augmentation import Augmentation
from manifoldnet.training.selection.fitting import Training

pytestmark = [
    pytest.mark.usefixtures("one_baseline"),
    pytest.mark.filterwarnings("ignore:.*near the cut locus"),
]

TINY = "--model.backbone.channels=[4] --model.backbone.features=8 --trainer.max_epochs=3"
TIMM = "--model.backbone=manifoldnet.nn.Timm --model.backbone.name=test_resnet.r160_in1k"


def spots(count, turned, side=16):
    """Elongated spots in the middle, or round ones anywhere; their direction, or their place."""
    random, ramp = np.random.default_rng(0), np.linspace(-1, 1, side)
    places, angles = random.uniform(-0.5, 0.5, (count, 2)), random.uniform(0, np.pi, count)
    down, across = ramp[:, None], ramp
    if turned:
        cos, sin = np.cos(angles)[:, None, None], np.sin(angles)[:, None, None]
        squares = (cos * across + sin * down) ** 2 + 9 * (cos * down - sin * across) ** 2
        y = np.c_[np.cos(2 * angles), np.sin(2 * angles)]
    else:
        squares = (down - places[:, :1, None]) ** 2 + (across - places[:, 1:, None]) ** 2
        y = np.c_[places, np.ones(count)] / np.sqrt(1 + (places**2).sum(1, keepdims=True))
    return {"x": (255 * np.exp(-5 * squares)).astype(np.uint8), "y": y}


def option(*transforms):
    specs = [{"class_path": name, "init_args": arguments} for name, arguments in transforms]
    return "--model.augmentation=" + json.dumps(specs, separators=(",", ":"))


@pytest.fixture
def plan(tmp_path):
    def plan(options="", manifold="sphere", **arrays):
        np.savez(path := tmp_path / "data.npz", **arrays or spots(40, True))
        quiet = "--trainer.enable_progress_bar=false --trainer.accelerator=cpu"
        words = f"--data.path={path} --data.manifold={manifold} {quiet} {options}"
        return plan_run(overrides=words.split())

    return plan


@pytest.mark.parametrize(("layout", "shape"), [("hw", (5, 6)), ("hwc", (5, 6, 3))])
def test_transforms_get_one_image_with_pixels_from_0_to_1(layout, shape):
    from torchvision.transforms import v2

    images = torch.randint(256, (200, *shape), dtype=torch.uint8)
    changed = Augmentation([v2.RandomInvert(1), v2.RandomHorizontalFlip()], layout, (0, 255))(
        images
    )
    kept, flipped = (
        (changed - (255 - each)).flatten(1).abs().amax(1) < 1e-3
        for each in (images, images.flip(2))
    )
    assert (kept ^ flipped).all() and 70 < flipped.sum() < 130


def test_an_augmented_run_resumes_exactly_and_predicts_without_it(plan, tmp_path, monkeypatch):
    transforms = option(("RandomAffine", {"degrees": 10}), ("RandomJitter", {}))
    config, data = plan(f"{TINY} {transforms} --checkpoint_seconds=0")
    whole = fit(config, tmp_path / "whole", data=data).metrics()
    plain = fit(plan(TINY)[0], tmp_path / "plain", data=data).metrics()
    assert whole["history"] != plain["history"]

    def stop(self):
        if self.current_epoch == 2:
            raise ZeroDivisionError

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ManifoldRegressor, "on_train_epoch_start", stop)
        fit(config, tmp_path / "cut", data=data)
    saved = read_config(tmp_path / "cut" / "config.yaml")
    assert fit(saved, tmp_path / "cut", resume=True).metrics() == whole
    model, images = mn.load(tmp_path / "cut"), data.splits.test.inputs
    assert torch.equal(model(images), model(images))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (("RandomCrop", {"size": 8}), r"RandomCrop turns images of shape \(1, 16, 16\) into"),
        (("RandomCrop", {"size": 80}), "RandomCrop fails on an image"),
        (("RandomCrop", {"sise": 8}), "model.augmentation: .*sise"),
        (("RandomCorp", {}), "RandomCorp"),
    ],
)
def test_a_transform_that_cannot_serve_is_named(plan, tmp_path, transform, message):
    with pytest.raises(ValueError, match=message):
        fit(plan(option(transform))[0], tmp_path / "run")


def test_vectors_cannot_be_augmented(plan, tmp_path):
    config, _ = plan(option(("RandomJitter", {})), x=np.eye(40), y=spots(40, True)["y"])
    with pytest.raises(ValueError, match="is for real images"):
        fit(config, tmp_path / "run")


def test_large_targets_get_no_augmented_candidate(plan):
    fields = np.random.default_rng(0).normal(size=(40, 16, 16))
    assert "augmented_gradients" in plan(x=fields, y=fields[:, 0])[0]["candidates"]
    config, _ = plan(x=fields, y=np.tile(fields.reshape(40, -1), 5))
    assert config["candidates"] == ["gaussian_process", "network"]


@pytest.mark.parametrize("signal", ["direction", "place", "brightness"])
def test_jitter_is_kept_unless_it_hides_the_signal(plan, tmp_path, signal, monkeypatch):
    monkeypatch.setattr("manifoldnet.training.selection.copies._FILLED", 110)
    arrays, random = spots(80, signal != "place"), np.random.default_rng(1)
    plain = "gaussian_process" if signal == "brightness" else "gradients"
    if signal == "brightness":  # a field, whose values are the signal
        levels = random.uniform(1, 2, 80)
        arrays = {"x": arrays["x"] * levels[:, None, None] / 100 - 1}
        arrays["y"] = np.c_[np.cos(levels), np.sin(levels)]
    noisy = arrays["y"] + 0.02 * random.normal(size=arrays["y"].shape)
    arrays["y"] = noisy / np.linalg.norm(noisy, axis=1, keepdims=True)
    names = f"--candidates=[{plain},augmented_gradients]"
    config, data = plan(f"{names} --data.validation=0.3 --data.calibration=0", **arrays)
    for each in config["candidate_settings"].values():
        each["model"]["head"]["init_args"]["space"] = "ambient"
        each["model"].get("scaling", {}).get("init_args", {})["patterns"] = 8
    chosen = fit(config, tmp_path / "run", data=data).metrics()["choice"]["chosen"]
    assert chosen == ("augmented_gradients" if signal == "direction" else plain)
    if signal == "direction":
        moved = mn.load(tmp_path / "run")(np.roll(arrays["x"], 1, 2))
        assert (moved - torch.tensor(arrays["y"])).norm(dim=1).mean() < 0.15


@pytest.fixture
def published(tmp_path):
    """A tiny network of timm, and the options that name its weights as a file."""
    network = pytest.importorskip("timm").create_model("test_resnet", zero_init_last=False)
    torch.save(network.state_dict(), file := tmp_path / "weights.pth")
    return network, f"{TIMM} --model.backbone.size=32 --model.backbone.file={file}"


def test_published_weights_learn_more_slowly_than_the_head(plan, published):
    network, options = published
    training = Training(*plan(f"{options} --trainer.max_steps=2 --data.batch_size=8"))
    training.run()
    head, backbone = training.trainer.optimizers[0].param_groups
    assert (head["initial_lr"], backbone["initial_lr"]) == pytest.approx((3e-3, 3e-4))
    tuned = training.model.backbone.network.network
    assert len(backbone["params"]) == len(list(tuned.parameters()))
    assert 0 < (tuned.bn1.bias - network.bn1.bias).abs().max() < 3e-4


@pytest.mark.parametrize("head", ["TangentHead", "GaussianProcessHead"])
def test_a_frozen_backbone_is_not_run_in_each_epoch(plan, published, tmp_path, monkeypatch, head):
    network, options = published
    seen, forward = [], mn.nn.Timm.forward
    monkeypatch.setattr(mn.nn.Timm, "forward", lambda *a: seen.append(len(a[1])) or forward(*a))
    options += f" --model.backbone.frozen=true --model.head=manifoldnet.nn.{head}"
    config, data = plan(f"{options} --trainer.max_epochs=12")
    error = fit(config, tmp_path / "run", data=data).metrics()["test"]["geodesic"]
    assert sum(seen) < 3 * 40
    (tmp_path / "weights.pth").unlink()
    model, (images, targets) = mn.load(tmp_path / "run"), data.splits.test[:]
    assert model.manifold.dist(model(images), targets).mean() == pytest.approx(error, abs=1e-4)
    for name, value in model.backbone.network.network.state_dict().items():
        assert torch.equal(value, network.state_dict()[name]), name


@pytest.mark.parametrize("name", ["hf-hub:someone/model", "local-dir:.", "resnet18.a1"])
def test_timm_is_given_no_name_that_it_would_look_up(name):
    pytest.importorskip("timm")
    with pytest.raises(ValueError, match="timm has no model"):
        mn.nn.Timm(name)


def test_weights_from_the_hub_get_their_own_preprocessing():
    timm = pytest.importorskip("timm")
    ours = mn.nn.Timm("timm/resnet18.a1_in1k", size=32).eval()
    try:
        ours.load_pretrained()
    except ValueError as error:
        pytest.skip(f"needs Hugging Face: {error}")
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    settings = timm.data.resolve_model_data_config(theirs)
    prepare = timm.data.create_transform(**settings | {"input_size": 32, "crop_pct": 1})
    images = torch.rand(2, 3, 80, 80)
    torch.testing.assert_close(ours(images), theirs(prepare(images)), atol=1e-4, rtol=1e-4)
