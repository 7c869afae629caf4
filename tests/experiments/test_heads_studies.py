"""Shortened forms of the studies of heads, of classification and of Yale B."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import manifoldnet as mn
from experiments import heads
from experiments.__main__ import run_study
from manifoldnet.training import fit, read_config

CONFIGS = Path(__file__).parents[2] / "configs" / "experiments"
TINY = {"steps": 3, "people": 4, "batch_size": 8, "width": 2}


def shortened(name, out, **changes):
    config = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text()) | changes
    (out / "study.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    run_study(out / "study.yaml", out)
    return (out / "table.md").read_text()


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    """Rendered people, saved under the file names of Yale B."""
    root = tmp_path_factory.mktemp("faces")
    for name, stack in mn.data.render_faces(6, 8).items():
        (root / name).mkdir()
        for (azimuth, elevation), image in zip(mn.data.LIGHTS, stack, strict=True):
            pixels = (5 + 250 * image).byte().numpy()
            Image.fromarray(pixels).save(root / name / f"P00A{azimuth:+04}E{elevation:+03}.pgm")
    return root


def test_heads(tmp_path, monkeypatch):
    monkeypatch.setattr(heads, "_SIZES", [128, 16, 16])
    table = shortened("heads", tmp_path, steps=2, seeds=1, rates=[0.01])
    assert "| 16 poles |" in table and "True law's NLL" in table and "nan" not in table


def test_classification_chooses_each_rate_in_validation_and_resumes(tmp_path):
    labels = np.arange(100) % 2
    images = np.random.default_rng(0).integers(0, 60, (100, 1, 6, 6), dtype=np.uint8)
    images[labels == 1, :, :3] += 150
    for name in ("train", "test"):
        np.savez(tmp_path / name, x=images, y=labels)
    task = {"reader": "ImageArrays", "data": {"path": str(tmp_path), "batch_size": 10, "shift": 0}}
    task |= {"network": {"channels": [2], "features": 8}, "epochs": 2, "weight_decay": 0}
    changes = {"tasks": {"Toy": task}, "rates": [0.0, 0.02], "seeds": 2}
    changes["losses"] = ["cosine", "cross_entropy"]
    table = shortened("classification", tmp_path, **changes)
    assert table.count("| 0.02 |") == 2 and "| 100.00 ± 0.00 |" in table
    (tmp_path / "train.npz").unlink()
    assert shortened("classification", tmp_path, **changes) == table


def test_yale_b_untrained_is_the_constant_and_true_subspaces_recognize(faces, tmp_path):
    recipe = TINY | {"lr": 0.0, "members": 2}
    table = shortened("yale_b", tmp_path, path=str(faces), size=4, folds=2, recipe=recipe)
    assert table.count("| 1.000 ± 0.000 |") == 3
    (row, _) = [
        line for line in table.splitlines() if line.startswith("| True") and "°" not in line
    ]
    assert float(row.split("|")[-2]) > 60


def test_yale_b_sweep(faces, tmp_path):
    variants = {"Start": {}, "Other": {"variation": {"warp": 0.0}, "squared": True}}
    shortened("yale_b_sweep", tmp_path, path=str(faces), size=4, recipe=TINY, variants=variants)
    rows = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    assert [row["settings"]["variation"]["warp"] > 0 for row in rows] == [True, False]


def test_the_shipped_config_trains_on_subjects_made_from_the_training_split(faces, tmp_path):
    overrides = (
        f"--data.path {faces} --data.size 8 --data.people 6 --data.rank 2 --data.batch_size 32 "
        "--data.variation.warp 0.05 --model.backbone.width 2 --trainer.max_epochs 1 "
        "--trainer.accelerator cpu --trainer.enable_progress_bar false"
    )
    config = read_config("synthesized_subjects", overrides=overrides.split())
    data = fit(config, tmp_path).evaluation.data
    assert len(data.training_samples.points) == 6 and len(data.splits.train.points) == 4
    assert mn.load(tmp_path)(data.splits.test.inputs).shape == (64, 64, 2)
