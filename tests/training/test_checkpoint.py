import errno
import os
import subprocess
import sys
import zipfile

import pytest
import torch

import manifoldnet as mn
from manifoldnet._core.files import write_atomically, write_folder
from manifoldnet.training.specs import build, describe, require_trusted


@pytest.fixture
def checkpoint(tiny_run):
    return torch.load(tiny_run[0] / "model.ckpt", weights_only=True)


def test_a_loaded_model_gives_the_reported_error(tiny_run, device):
    out, result = tiny_run
    inputs, targets = result.evaluation.data.splits.test[:]
    state = torch.get_rng_state()
    model = mn.load(out, device)
    assert torch.equal(state, torch.get_rng_state())
    cosines = torch.linalg.svdvals(model(inputs).cpu().double().mT @ targets.double())
    error = cosines.clamp(max=1).acos().norm(dim=-1).mean()
    assert error.item() == pytest.approx(result.metrics()["test"]["geodesic"], abs=1e-3)
    assert model.manifold.dist(model.head.pole.cpu(), result.evaluation.data.mean) < 1e-5


def test_a_loaded_model_takes_inputs_as_they_come(tiny_run):
    model, pixels = mn.load(tiny_run[0]), torch.randint(256, (2, 3, 1, 8, 8), dtype=torch.uint8)
    points = model(pixels / 255)
    assert points.shape == (2, 3, 64, 2) and not points.requires_grad
    torch.testing.assert_close(model((pixels / 255).numpy()[::-1]), points.flip(0))
    with pytest.warns(mn.data.DataWarning, match="far outside the training inputs"):
        torch.testing.assert_close(model(pixels.numpy()), model(pixels.float()), rtol=0, atol=0)
    torch.testing.assert_close(model(pixels[1, 2].double() / 255), points[1, 2])
    assert model(pixels[:0]).shape == (0, 3, 64, 2)
    with pytest.raises(ValueError, match=r"shape \(1, 8, 8\).* not \(4, 1, 9, 9\)"):
        model(torch.zeros(4, 1, 9, 9))


def test_loading_imports_no_training_library(tiny_run):
    code = "import sys, manifoldnet; manifoldnet.load(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tiny_run[0]], text=True).split()
    assert not {"lightning", "jsonargparse", "matplotlib", "torchvision"} & set(loaded)


def test_a_checkpoint_names_public_paths_only(checkpoint):
    header = checkpoint["manifoldnet"]
    specs = [header["data"], *map(header["architecture"].get, ["manifold", "backbone", "head"])]
    assert [spec["class_path"].removeprefix("manifoldnet.") for spec in specs] == [
        "training.RenderedFaces",
        "Grassmann",
        "nn.ConvNet",
        "nn.TangentHead",
    ]


@pytest.mark.parametrize(
    "manifold",
    [
        mn.Euclidean(2, 3),
        mn.Grassmann(5, 2, complex=True),
        mn.LogEuclideanSPD(2),
        mn.Product(mn.SPD(2), mn.Power(mn.Sphere(3), 2)),
    ],
)
def test_a_manifold_is_rebuilt_from_its_description(manifold):
    assert build(describe(manifold)) == manifold


def test_a_foreign_package_is_imported_only_when_trusted(checkpoint, tmp_path, monkeypatch):
    (tmp_path / "own_nets.py").write_text("from manifoldnet.nn import ConvNet as Net")
    monkeypatch.syspath_prepend(tmp_path)
    checkpoint["manifoldnet"]["architecture"]["backbone"]["class_path"] = "own_nets.Net"
    torch.save(checkpoint, tmp_path / "model.ckpt")
    with pytest.raises(ValueError, match=r"trust=\['own_nets'\]"):
        mn.load(tmp_path)
    assert "own_nets" not in sys.modules
    assert mn.load(tmp_path, trust=["own_nets"]).manifold == mn.Grassmann(64, 2)


def test_a_path_that_leaves_a_known_package_is_not_trusted():
    with pytest.raises(ValueError, match="--trust pathlib"):
        require_trusted({"class_path": "manifoldnet.training.inference.checkpoint.Path"}, "run")


def test_a_manifold_that_holds_a_function_cannot_be_described():
    with pytest.raises(ValueError, match="cannot be saved"):
        describe(mn.LevelSet(lambda x: x.square().sum(-1, keepdim=True) - 1, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["manifoldnet"].update(format=3), "format 3.*upgrade"),
        (lambda c: c.pop("manifoldnet"), "was not written by"),
        (lambda c: c.update(extra=mn.Sphere(2)), "more than tensors and plain data"),
        (lambda c: c["state_dict"].pop("head.pole"), "does not hold the model"),
        (
            lambda c: c["manifoldnet"]["architecture"]["head"].update(
                class_path="manifoldnet.load"
            ),
            "not a class that can be used",
        ),
    ],
)
def test_a_bad_checkpoint_is_refused(checkpoint, tmp_path, change, message):
    change(checkpoint)
    torch.save(checkpoint, tmp_path / "model.ckpt")
    with pytest.raises(ValueError, match=message):
        mn.load(tmp_path)


@pytest.mark.parametrize("length", [0, 1000, -10])
def test_a_truncated_checkpoint_is_refused(tiny_run, tmp_path, length):
    (tmp_path / "model.ckpt").write_bytes((tiny_run[0] / "model.ckpt").read_bytes()[:length])
    with pytest.raises(ValueError, match="is damaged"):
        mn.load(tmp_path)


def test_one_changed_bit_in_a_weight_is_noticed(tiny_run, checkpoint, tmp_path):
    content = bytearray((tiny_run[0] / "model.ckpt").read_bytes())
    content[content.index(checkpoint["state_dict"]["head.linear.bias"].numpy().tobytes())] ^= 1
    (tmp_path / "model.ckpt").write_bytes(content)
    with pytest.raises(ValueError, match="is damaged"):
        mn.load(tmp_path)


def test_a_checkpoint_that_unfolds_without_end_is_refused(tiny_run, checkpoint, tmp_path):
    (tmp_path / "model.ckpt").write_bytes((tiny_run[0] / "model.ckpt").read_bytes())
    with zipfile.ZipFile(tmp_path / "model.ckpt", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data/99", bytes(10**6))
    with pytest.raises(ValueError, match="is damaged"):
        mn.load(tmp_path)
    for _ in range(10):
        checkpoint["manifoldnet"]["architecture"] = [checkpoint["manifoldnet"]["architecture"]] * 99
    torch.save(checkpoint, tmp_path / "model.ckpt")
    with pytest.raises(ValueError, match="too many settings"):
        mn.load(tmp_path)


def test_a_folder_that_cannot_be_finished_is_left_as_it_was(tmp_path):
    def lines():
        yield "begun"
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match=r"cannot write .*b: No space"):
        write_folder(tmp_path, {"a": "whole", "b": lines()})
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "a", "earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"cannot write .*No space"):
        write_atomically(tmp_path / "a", "later")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
