"""No config goes untried: each folder is listed, so a new file fails here until a test runs it."""

import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

import manifoldnet as mn
from manifoldnet.training import fit, read_config

ROOT = Path(__file__).parents[1]
FACES = "--data.size 8 --data.rank 2"
SMALL_NET = "--model.backbone.channels [2,2] --model.backbone.features 4"
SHORTENED = {
    "cifar10": f"--data.path . {SMALL_NET}",
    "mnist": f"--data.path . {SMALL_NET}",
    "grassmannnet": f"--data.people 5 {FACES} {SMALL_NET}",
    "subject_folders": f"--data.path . {FACES} {SMALL_NET}",
    "synthesized_subjects": f"--data.path . --data.people 2 {FACES} --model.backbone.width 2",
}


def names(folder):
    return sorted(file.stem for file in (ROOT / "configs" / folder).glob("*.yaml"))


@pytest.mark.parametrize("name", names("train"))
def test_a_training_config_gives_a_model(name, tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3), dtype=np.uint8)
    for number, image in enumerate(pixels):
        (tmp_path / str(number % 5)).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / str(number % 5) / f"{number}.png")
    published = SimpleNamespace(data=pixels[..., 0] if name == "mnist" else pixels)
    published.targets = [0, 1] * 10
    stand_in = Mock(return_value=published, resources=[("absent.gz", "")])
    for dataset in ("MNIST", "CIFAR10"):
        monkeypatch.setattr(f"torchvision.datasets.{dataset}", stand_in)
    monkeypatch.chdir(tmp_path)
    words = f"{SHORTENED[name]} --trainer.max_epochs 1 --trainer.accelerator cpu".split()
    data = fit(read_config(name, overrides=words), "run").evaluation.data
    assert data.splits.manifold.contains(mn.load("run")(data.splits.test.inputs)).all()


@pytest.mark.parametrize("name", names("experiments"))
def test_a_study_is_run_by_some_test(name):
    """Studies take seconds, so they run once, in the tests that check what they find."""
    tests = (file.read_text(encoding="utf-8") for file in (ROOT / "tests").rglob("test_*.py"))
    use = rf'\b(study|shortened|numbers)\(\s*"{name}"|"{name}\.yaml"'
    assert any("experiments.__main__" in text and re.search(use, text) for text in tests)
