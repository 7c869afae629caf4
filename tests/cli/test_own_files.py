import csv
import errno
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import loadmat

import manifoldnet as mn
from manifoldnet.cli import main
from manifoldnet.training import Files, evaluate_run, fit, predict
from manifoldnet.training.config.settings import plan_run
from manifoldnet.training.inference import exporting
from manifoldnet.training.specs import describe

QUICK = (
    "--trainer.max_epochs=8 --trainer.check_val_every_n_epoch=4 --trainer.accelerator=cpu "
    "--trainer.enable_progress_bar=false --data.batch_size=32"
)
MANIFOLDS = {
    "grassmann": mn.Grassmann(6, 2),
    "sphere": mn.Sphere(3),
    "so": mn.SO(3),
    "se3": mn.SE3(),
    "spd": mn.SPD(3),
    "log_euclidean_spd": mn.LogEuclideanSPD(2),
    "stiefel": mn.Stiefel(4, 2),
    "kendall": mn.Kendall(4),
    "euclidean": mn.Euclidean(2),
}


def smooth(manifold, count=200, seed=0):
    """Inputs in awkward units, and points that vary smoothly with them."""
    fixed = torch.Generator().manual_seed(99)
    center = manifold.random(generator=fixed)
    mixing = torch.randn(2, manifold.dim, generator=fixed) * 0.3 / manifold.dim**0.5
    x = torch.rand(count, 2, generator=torch.Generator().manual_seed(seed)) * 2 - 1
    y = manifold.exp(center, manifold.from_coords(center, x @ mixing))
    return {"x": x.numpy() * [1e-4, 300] + [0, 5000], "y": y.numpy()}


def trained(path, manifold, out, options=""):
    words = [f"--data.path={path}", f"--data.manifold={manifold}", *f"{QUICK} {options}".split()]
    config, data = plan_run(overrides=words)
    return fit(config, out, data=data)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A folder with mine.npz, new.npz and the run `mine`, which tests only read."""
    folder = tmp_path_factory.mktemp("own")
    groups = np.array([f"<b>{i % 80}" for i in range(400)])
    np.savez(folder / "mine.npz", **smooth(mn.Grassmann(6, 2), 400), group=groups)
    np.savez(folder / "new.npz", **smooth(mn.Grassmann(6, 2), 2000, seed=1))
    command = f"fit --data.path {folder}/mine.npz --manifold grassmann --out {folder}/mine {QUICK}"
    assert main(command.split()) == 0
    return folder


def test_fit_then_predict_covers_new_targets(run, tmp_path):
    assert main(f"predict {run}/mine --data.path {run}/new.npz --out {tmp_path}/p.npz".split()) == 0
    new, found = np.load(run / "new.npz"), np.load(tmp_path / "p.npz")
    model, points = mn.load(run / "mine"), torch.from_numpy(found["y"])
    torch.testing.assert_close(points, model(new["x"]))
    errors = model.manifold.dist(points, torch.from_numpy(new["y"])).numpy()
    assert 0.8 < (errors <= found["radius"]).mean() < 0.99
    metrics = json.loads((run / "mine" / "metrics.json").read_text())
    assert list(metrics["baselines"]) == [
        "constant",
        "nearest_neighbor",
        "kernel",
        "gaussian_process",
    ]
    assert errors.mean() == pytest.approx(metrics["test"]["geodesic"], rel=0.3)
    page = (run / "mine" / "report.html").read_text()
    assert len(metrics["conformal"]["by_group"]) == 10 and '"row">&lt;b&gt;' in page


def test_groups_stay_on_one_side_and_scaling_sees_only_training(run):
    data = Files(run / "mine.npz", "grassmann")
    assert sorted(len(part.groups) for part in data.splits[1:]) == [6, 10, 10, 54]
    assert len({name for part in data.splits[1:] for name in part.groups}) == 80
    mean = mn.load(run / "mine").backbone.scaling.mean
    torch.testing.assert_close(mean, data.splits.train.inputs.mean(0))


def test_another_file_is_tested_whole_and_leaks_are_caught(run, tmp_path):
    metrics = evaluate_run(run / "mine", [f"--data.path={run}/new.npz"]).metrics()
    assert metrics["test"]["samples"] == 2000
    with pytest.raises(ValueError, match="another split"):
        evaluate_run(run / "mine", ["--data.seed=1"])
    np.savez(tmp_path / "more.npz", **smooth(mn.Grassmann(6, 2), 500))
    with pytest.warns(mn.data.DataWarning, match="300 inputs .* also in training"):
        more = evaluate_run(run / "mine", [f"--data.path={tmp_path}/more.npz"])
    assert more.metrics()["test"]["samples"] == 200


def test_a_streamed_run_ends_with_the_same_weights(run, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file, np.load(run / "mine.npz") as arrays:
        file["x"], file["y"], file["group"] = arrays["x"], arrays["y"], arrays["group"].astype("S")
    trained(tmp_path / "a.h5", "grassmann", tmp_path / "run", "--data.memory=0")
    weights = [mn.load(each).state_dict() for each in (run / "mine", tmp_path / "run")]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-4)


def test_streaming_from_large_compressed_chunks_is_warned_of(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=np.eye(40), chunks=(20, 5), compression="gzip")
        file["y"] = np.arange(40.0)
    with pytest.warns(mn.data.DataWarning, match="x is compressed in chunks of 20 samples"):
        Files(tmp_path / "a.h5", "euclidean", memory=0).read()


@pytest.mark.parametrize("name", [name for name in MANIFOLDS if name != "grassmann"])
def test_every_manifold_is_learnt_in_any_units(name, tmp_path):
    arrays = smooth(MANIFOLDS[name])
    if name == "se3":
        arrays["y"][:, :3, 3] *= 1000
    elif name in ("spd", "euclidean"):
        arrays["y"] *= 1e-6
    np.savez(tmp_path / "a.npz", **arrays)
    result = trained(tmp_path / "a.npz", name, tmp_path / "run")
    metrics = result.metrics()
    assert result.evaluation.model.manifold == MANIFOLDS[name]
    assert metrics["test"]["geodesic"] < 0.2 * metrics["baselines"]["constant"]["geodesic"]


@pytest.mark.parametrize("name", ["angle_curves", "elastic_curves"])
def test_outlines_are_learnt_wherever_they_lie(name, tmp_path):
    x, t = np.random.default_rng(0).random((60, 2)), np.arange(24) * np.pi / 12
    y = np.stack([(1.3 + x[:, :1]) * np.cos(t), np.sin(t) + 0.3 * x[:, 1:] * np.cos(2 * t)], -1)
    np.savez(tmp_path / "a.npz", x=x, y=y * np.arange(1, 61)[:, None, None] + 7)
    metrics = trained(tmp_path / "a.npz", name, tmp_path / "run", "--data.batch_size=8").metrics()
    assert metrics["test"]["geodesic"] < 0.5 * metrics["baselines"]["constant"]["geodesic"]
    predict(tmp_path / "run", tmp_path / "a.npz", tmp_path / "p.npz", coverage=0.8)
    assert np.load(tmp_path / "p.npz")["outline"].shape == (60, 24, 2)
    with pytest.raises(ValueError, match="no export can hold"):
        exporting.export(mn.load(tmp_path / "run"), tmp_path / "a.pt2")


def test_a_config_can_name_any_manifold(tmp_path):
    pairs = mn.Product(mn.Sphere(3), mn.Euclidean(2))
    np.savez(tmp_path / "a.npz", **smooth(pairs))
    result = trained(tmp_path / "a.npz", json.dumps(describe(pairs)), tmp_path / "run")
    assert mn.load(tmp_path / "run").manifold == pairs
    assert result.evaluation.test.distances.mean() < 0.05


def test_a_named_part_gets_no_arguments_of_the_default_one(run):
    words = f"--data.path {run}/mine.npz --data.manifold grassmann --model.head".split()
    model = plan_run(overrides=[*words, "manifoldnet.nn.MultiPoleHead"])[0]["model"]
    assert model["loss"] is None
    data = plan_run("grassmannnet")[0]["data"]["init_args"]
    assert (data["folds"], data["validation"]) == (5, 0.125)


@pytest.mark.parametrize("length", [[], ["--trainer.max_epochs=23"]])
def test_the_last_epoch_is_validated(run, length):
    words = [f"--data.path={run}/mine.npz", "--data.manifold=grassmann", *length]
    trainer = plan_run(overrides=words)[0]["trainer"]
    assert trainer["max_epochs"] % trainer["check_val_every_n_epoch"] == 0


def test_the_defaults_reach_a_tenth_of_the_nearest_neighbors_error(tmp_path):
    random = np.random.default_rng(0)
    x, terms = random.uniform(-1, 1, (2000, 4)), random.normal(size=(4, 12, 12)) / 12
    operators = np.diag([0, 0.3, *range(2, 12)]) + np.tensordot(x, terms + terms.swapaxes(1, 2), 1)
    np.savez(tmp_path / "a.npz", x=x, y=np.linalg.eigh(operators).eigenvectors[..., :2])
    # A fifth of the default length, to save time.
    short = "--trainer.max_epochs=36 --trainer.check_val_every_n_epoch=36 --data.batch_size=64"
    metrics = trained(tmp_path / "a.npz", "grassmann", tmp_path / "run", short).metrics()
    assert metrics["test"]["geodesic"] < 0.1 * metrics["baselines"]["nearest_neighbor"]["geodesic"]


def test_targets_near_the_cut_locus_change_the_head(tmp_path):
    angles = np.linspace(-2.8, 2.8, 50)
    np.savez(tmp_path / "a.npz", x=angles, y=np.c_[np.cos(angles), np.sin(angles)])
    config, data = plan_run(overrides=[f"--data.path={tmp_path}/a.npz", "--data.manifold=sphere"])
    assert config["model"]["head"]["class_path"] == "manifoldnet.nn.ProjectionHead"
    with pytest.warns(mn.data.DataWarning, match=r"first y\[\d+\], lie near the cut locus.*badly"):
        data.warn_about(mn.nn.TangentHead(1, mn.Sphere(2)))


def test_from_a_manifest_of_images_to_labels_that_stay_text(tmp_path):
    labels = ["=1+1", "<b>", "-1"]
    (tmp_path / "images").mkdir()
    for i in range(60):
        color = tuple(150 * (i % 3 == k) + i for k in range(3))
        Image.new("RGB", (12, 12), color).save(tmp_path / "images" / f"{i:02}.png")
    rows = [f"images/{i:02}.png;{labels[i % 3]}\n" for i in range(60)]
    (tmp_path / "a.csv").write_text("".join(["File;Label\n", *rows]))
    result = trained(tmp_path / "a.csv", "classes", tmp_path / "run", "--data.batch_size=8")
    assert result.metrics()["test"]["accuracy"] == 1
    for suffix in (".csv", ".h5", ".mat"):
        predict(tmp_path / "run", tmp_path / "images", tmp_path / f"p{suffix}", coverage=0.8)
    found = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert [row["label"] for row in found] == ["'=1+1", "<b>", "-1"] * 20
    assert found[1]["id"] == "01.png" and float(found[1]["probabilities_1"]) > 0.5
    with h5py.File(tmp_path / "p.h5") as file:
        assert file["label"].asstr()[:3].tolist() == labels
        np.testing.assert_array_equal(file["y"], loadmat(tmp_path / "p.mat")["y"])


@pytest.mark.filterwarnings("ignore:.*calibrated on too few")
def test_image_files_are_refused_by_a_model_of_larger_numbers(tmp_path):
    x = np.random.default_rng(0).uniform(0, 255, (40, 1, 12, 12))
    np.savez(tmp_path / "a.npz", x=x, y=x[:, 0, 0, :3])
    trained(tmp_path / "a.npz", "sphere", tmp_path / "run")
    Image.fromarray(x[0, 0].astype(np.uint8)).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match=r"read from 0 to 1, .* trained on numbers up to 255"):
        predict(tmp_path / "run", tmp_path / "a.png", tmp_path / "p.npz")


def test_groups_and_classes_are_known_however_another_file_spells_them(run, tmp_path):
    groups = np.array([f"<B>{i % 80}" for i in range(80)])
    np.savez(tmp_path / "a.npz", **smooth(mn.Grassmann(6, 2), 80, seed=2), group=groups)
    with pytest.raises(ValueError, match=r"holds <B>.*trained or validated on"):
        evaluate_run(run / "mine", [f"--data.path={tmp_path}/a.npz"])

    rows = np.column_stack([np.linspace(0, 1, 40), np.arange(40) // 20, np.arange(40) % 10])
    np.savetxt(tmp_path / "b.csv", rows, "%.3f,%.1f,%.1f", header="x,y,group")
    trained(tmp_path / "b.csv", "classes", tmp_path / "run")
    x, y, group = rows[:, 0] + 1e-2, *rows[:, 1:].T.astype(int)
    np.savez(tmp_path / "c.npz", x=x, y=y, group=group + 10)
    assert evaluate_run(tmp_path / "run", [f"--data.path={tmp_path}/c.npz"]).metrics()["test"]
    np.savez(tmp_path / "c.npz", x=x, y=y, group=group)
    with pytest.raises(ValueError, match="trained or validated on"):
        evaluate_run(tmp_path / "run", [f"--data.path={tmp_path}/c.npz"])


def test_inputs_in_other_units_are_noticed(run, tmp_path):
    np.save(tmp_path / "a.npy", [[0, 5000], [0, 5e5]])
    with pytest.warns(mn.data.DataWarning, match=r"1 of 2 inputs, first x\[1\], lie far outside"):
        predict(run / "mine", tmp_path / "a.npy", tmp_path / "p.npz")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit --data.path RUN/mine.npz --out a", "--manifold is missing"),
        ("fit --data.path RUN/mine.npz --manifold so --out a", "each y has shape (6, 2)"),
        ("fit --data.path RUN/mine.npz --manifold so --out RUN/mine", "not an empty folder"),
        ("fit --data.path RUN/mine.npz --manifold grassmann --model.head Hed --out a", "no class"),
        ("predict RUN/mine --data.path RUN/new.npz --out RUN/mine.npz", "add --overwrite"),
        ("predict RUN/mine --data.path RUN/new.npz --out RUN/new.npz --overwrite", "the inputs"),
        ("predict RUN/mine --data.path RUN/new.npz --out a.npz --data.x y", "model takes (2,)"),
        ("predict RUN/mine --data.path RUN/new.npz --out a.npz --coverage 90", "between 0 and 1"),
        ("predict RUN/mine --data.path RUN/new.npz --out a.xlsx", "names no format"),
        ("export RUN/mine --out a.onnx", "pip install onnx onnxscript onnxruntime"),
    ],
)
def test_a_mistake_gives_one_line_and_no_file(
    run, arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(exporting, "find_spec", lambda _: None)
    assert main(arguments.replace("RUN", str(run)).split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command", ["predict --data.path RUN/new.npz --out a.npz", "export --out a.pt2"]
)
def test_a_full_disk_leaves_the_earlier_output(run, command, tmp_path, monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    words = command.replace("RUN", str(run)).split()
    Path(words[-1]).write_text("earlier")
    assert main([*words, "--overwrite", str(run / "mine")]) == 2
    assert "No space left" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


RANKS = """
import os, sys, torch
from manifoldnet.cli import main
from manifoldnet.training import runs

def fit(*args, fit=runs.fit):
    result = fit(*args)
    state = result.evaluation.model.state_dict()
    torch.save([state, result.metrics()], f"rank{os.environ.get('LOCAL_RANK', 0)}.pt")
    torch.distributed.barrier()
    return result

runs.fit = fit
sys.exit(main())
"""


def test_two_processes_agree_on_pole_weights_and_metrics(run, tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    words = f"fit --data.path {run}/mine.npz --manifold grassmann --out run {QUICK}".split()
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    shown = subprocess.check_output(
        [sys.executable, "ranks.py", *words, "--trainer.devices=2", "--data.batch_size=16"],
        cwd=tmp_path,
        env=os.environ | address | {"OMP_NUM_THREADS": "1"},
        text=True,
        timeout=600,
    )
    (first, metrics), (second, same) = (torch.load(tmp_path / f"rank{i}.pt") for i in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert metrics == same == json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert shown.count("Report:") == 1
    # Two halves of each batch make the very steps of one process.
    for name, weight in mn.load(run / "mine").state_dict().items():
        if not name.startswith("learnt_doubt"):  # which is fitted afterwards, to the errors
            torch.testing.assert_close(first[name], weight, rtol=0, atol=5e-3)
    alone = json.loads((run / "mine" / "metrics.json").read_text())
    assert metrics["history"][-1] == pytest.approx(alone["history"][-1], rel=0.05)
