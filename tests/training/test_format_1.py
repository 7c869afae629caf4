"""Runs that format 1 wrote. Every later version must open them: never write these files again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import manifoldnet as mn
from manifoldnet.cli import main
from manifoldnet.training import evaluate_run, export, fit, predict
from manifoldnet.training.config.settings import read_config

RUN = Path(__file__).parent / "format_1"


def test_it_predicts_what_it_did(tmp_path):
    assert mn.load(RUN).manifold == mn.Grassmann(3, 2)
    predict(RUN, RUN / "planes.csv", tmp_path / "now.csv", coverage=0.5)
    now, then = (
        np.loadtxt(file, delimiter=",", skiprows=1)
        for file in (tmp_path / "now.csv", RUN / "predictions.csv")
    )
    np.testing.assert_allclose(now, then, atol=1e-5)


def test_it_knows_its_data_and_its_split():
    now = evaluate_run(RUN, [f"--data.path={RUN / 'planes.csv'}"]).metrics()
    then = json.loads((RUN / "metrics.json").read_text())
    assert now["test"]["geodesic"] == pytest.approx(then["test"]["geodesic"], abs=1e-5)
    assert now["conformal"]["by_group"] == then["conformal"]["by_group"]


def test_its_config_is_still_read():
    config = read_config(RUN / "config.yaml", overrides=[f"--data.path={RUN / 'planes.csv'}"])
    assert config["model"]["backbone"]["init_args"]["widths"] == [4]


# bytes: uint8 matrices. frames: columns by a pattern, smooth rows, and a column `subject` that
# was not read. images: ImageArrays of uint8, of which the checkpoint says nothing.
DATA = {"bytes": "data.npz", "frames": "data.csv", "images": "."}


def assert_scored_as_then(metrics, run):
    then = json.loads((run / "metrics.json").read_text())
    assert {key: metrics["test"][key] for key in then["test"]} == pytest.approx(
        then["test"], abs=2e-5
    )
    assert metrics["conformal"]["radius"] == pytest.approx(then["conformal"]["radius"], abs=2e-5)
    for name, figures in then["baselines"].items():
        assert {key: metrics["baselines"][name][key] for key in figures} == pytest.approx(
            figures, abs=1e-4
        )


@pytest.mark.parametrize("name", DATA)
def test_each_kind_of_run_keeps_its_data_its_split_and_its_scores(name, monkeypatch):
    monkeypatch.chdir(RUN / name)
    assert_scored_as_then(evaluate_run("run").metrics(), RUN / name / "run")


@pytest.mark.parametrize("dtype", ["u1", "i2", "f8"])
def test_a_run_on_bytes_takes_their_values_in_any_type(dtype, tmp_path):
    x, then = np.load(RUN / "bytes/data.npz")["x"].astype(dtype), np.load(RUN / "bytes/answers.npy")
    model = mn.load(RUN / "bytes/run")
    np.testing.assert_allclose(model(x), then, atol=1e-6)
    export(model, tmp_path / "a.pt2")
    exported = torch.export.load(tmp_path / "a.pt2").module()
    np.testing.assert_allclose(exported(torch.from_numpy(x)), then, atol=1e-6)
    with pytest.warns(mn.data.DataWarning, match="far smaller than those of training"):
        model(x / 255)


def test_a_run_that_recorded_no_units_reads_bytes_as_it_did():
    x, model = np.load(RUN / "images/test.npz")["x"], mn.load(RUN / "images/run")
    for inputs in (x, x / 255):
        np.testing.assert_allclose(model(inputs), np.load(RUN / "images/answers.npy"), atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*calibrated on too few")
def test_a_pattern_keeps_the_order_that_the_run_gave_it(tmp_path):
    predict(RUN / "frames/run", RUN / "frames/data.csv", tmp_path / "p.npz")
    then = np.load(RUN / "frames/answers.npy")
    np.testing.assert_allclose(np.load(tmp_path / "p.npz")["y"], then, atol=1e-6)


@pytest.mark.parametrize("name", ["bytes", "frames"])
def test_an_unfinished_run_ends_as_it_would_have(name, tmp_path):
    out = shutil.copytree(RUN / name / "unfinished", tmp_path / "run")
    assert main(["fit", f"--out={out}", "--resume", f"--data.path={RUN / name / DATA[name]}"]) == 0
    assert_scored_as_then(json.loads((out / "metrics.json").read_text()), RUN / name / "run")
    assert_scored_as_then(evaluate_run(out).metrics(), RUN / name / "run")


def test_a_run_is_resumed_as_its_network_though_the_default_now_chooses(tmp_path):
    out = shutil.copytree(RUN / "bytes/unfinished", tmp_path / "run")
    config = read_config(out / "config.yaml", overrides=[f"--data.path={RUN}/bytes/data.npz"])
    result = fit(config | {"candidates": ["gaussian_process"], "refit": True}, out, resume=True)
    assert_scored_as_then(result.metrics(), RUN / "bytes/run")
