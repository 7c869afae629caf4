"""What a run reports is what its user then sees on new data, in the user's own numbers."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

import manifoldnet as mn
from manifoldnet.cli import main
from manifoldnet.training import Files, evaluate_run, export, predict
from manifoldnet.training.inference.calibration import Calibration

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (900, 3))


def assert_as_reported(metrics, errors):
    assert metrics["test"]["geodesic"] == pytest.approx(errors.mean(), rel=0.35)
    assert metrics["test"]["geodesic"] < 0.1 * metrics["baselines"]["constant"]["geodesic"]
    assert (errors <= metrics["conformal"]["radius"]).mean() > 0.78


@pytest.mark.parametrize("head", ["TangentHead", "ProjectionHead"])
def test_poses_in_map_coordinates_keep_their_digits(head, train, tmp_path):
    turns, places = Rotation.from_rotvec(0.3 * X), [450000, 5400000, 100] + 2 * X
    y = np.c_[places, turns.as_quat()]
    options = f"--data.quaternion=xyzw --model.head=manifoldnet.nn.{head}"
    metrics = train("se3", options, x=X[:300], y=y[:300]).metrics()
    np.save(tmp_path / "new.npy", X)
    predict(tmp_path / "run", tmp_path / "new.npy", tmp_path / "p.csv")
    poses = np.loadtxt(tmp_path / "p.csv", delimiter=",", skiprows=1)[:, :16].reshape(-1, 4, 4)
    angles = (turns.inv() * Rotation.from_matrix(poses[:, :3, :3])).magnitude()
    errors = np.hypot(angles, np.linalg.norm(poses[:, :3, 3] - places, axis=1))
    assert_as_reported(metrics, errors[300:])
    if head == "TangentHead":
        export(mn.load(tmp_path / "run"), tmp_path / "a.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
        np.testing.assert_allclose(
            session.run(["y"], {"x": X.astype("f4")})[0], poses, rtol=0, atol=1e-5
        )


@pytest.mark.parametrize(
    ("unit", "offset", "dtype"),
    [(1e-25, 0, "f4"), (1e25, 0, "f8"), (1e-12, 0, "f4"), (1, 2e9, "f8")],
)
def test_numbers_are_learnt_at_any_scale(unit, offset, dtype, train, tmp_path):
    y = offset + unit * X[:, :2]
    metrics = train("euclidean", x=X[:300], y=y[:300].astype(dtype)).metrics()
    errors = np.linalg.norm(mn.load(tmp_path / "run")(X).double().numpy() - y, axis=1)
    assert_as_reported(metrics, errors[300:])


def test_places_on_earth_a_few_metres_apart_are_learnt_in_double_precision(train, tmp_path):
    y = [0.6, 0.48, 0.64] + 3e-7 * X
    y /= np.linalg.norm(y, axis=1, keepdims=True)
    metrics = train("sphere", x=X[:300], y=y[:300]).metrics()
    model = mn.load(tmp_path / "run")
    assert_as_reported(metrics, np.linalg.norm(model(X).numpy() - y, axis=1)[300:])
    with pytest.raises(ValueError, match="use the other format"):
        export(model, tmp_path / "a.onnx")


@pytest.mark.parametrize("units", [[1e-5, 1e-13], [1e-20, 1e-20]])
def test_covariances_are_learnt_in_any_units(units, train):
    y = torch.linalg.matrix_exp(torch.tensor(X[:300, [0, 1, 1, 2]] / 2).reshape(-1, 2, 2)).numpy()
    metrics = train("spd", x=X[:300], y=y * np.outer(units, units)).metrics()
    assert metrics["test"]["geodesic"] < 0.1 * metrics["baselines"]["constant"]["geodesic"]


def test_fit_says_what_it_read_and_how_it_split(tmp_path, capsys):
    series = gaussian_filter1d(RANDOM.normal(size=(600, 7)), 4, axis=0)
    np.savez(tmp_path / "a.npz", x=series[:, :5], y=series[:, 5:], weather=series[:, 0])
    words = f"fit --data.path {tmp_path}/a.npz --manifold euclidean --trainer.max_epochs 1"
    assert main([*words.split(), "--out", f"{tmp_path}/run"]) == 0
    shown, page = capsys.readouterr().out, (tmp_path / "run/report.html").read_text()
    assert all(words in text for words in ("split in blocks", "weather") for text in (shown, page))
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    errors = {name: figures["geodesic"] for name, figures in metrics["baselines"].items()}
    assert errors["nearest_neighbor"] > errors["constant"]
    assert evaluate_run(tmp_path / "run").metrics() == metrics
    assert len(Files(tmp_path / "a.npz", "euclidean", split="random").splits.test) == 75


def test_a_run_keeps_its_split_if_a_later_version_deals_otherwise(train, tmp_path, monkeypatch):
    metrics = train("euclidean", "--trainer.max_epochs=5", x=X[:50], y=X[:50]).metrics()
    monkeypatch.setattr(
        "manifoldnet.training.datamodules.dealing.split_units", lambda *_, **__: 1 / 0
    )
    assert evaluate_run(tmp_path / "run").metrics() == metrics


def test_a_column_of_subjects_gives_the_groups_and_the_promise(train, tmp_path):
    subjects = [f"{i % 24}{'.0' * (i > 50)}" for i in range(96)]
    rows = [f"{x[0]},{x[1]},{name}\n" for x, name in zip(X, subjects, strict=False)]
    (tmp_path / "a.csv").write_text("".join(["x,y,subject\n", *rows]))
    result = train("euclidean", "--trainer.max_epochs=5", path=tmp_path / "a.csv")
    assert [len(part.groups) for part in result.evaluation.data.splits[1:]] == [16, 2, 3, 3]
    export(mn.load(tmp_path / "run"), tmp_path / "a.pt2")
    facts = {"manifoldnet": ""}
    torch.export.load(tmp_path / "a.pt2", extra_files=facts)
    promised = json.loads(facts["manifoldnet"])["coverage"]
    assert promised == result.metrics()["conformal"]["promised"] <= 3 / 4


@pytest.mark.parametrize("groups", [1, 3, 8])
@pytest.mark.parametrize("shared", [0, 0.5, 1])
def test_what_few_groups_promise_is_kept(groups, shared):
    owners, kept = torch.arange(groups).repeat_interleave(20), []
    for _ in range(600):
        errors = shared**0.5 * torch.randn(groups)[owners]
        calibration = Calibration(errors + (1 - shared) ** 0.5 * torch.randn(len(owners)), owners)
        kept.append(torch.special.ndtr(torch.tensor(calibration.radius())) - calibration.promised())
    assert np.mean(kept) > -0.04


def test_missing_labels_are_faults_and_no_classes(tmp_path):
    labels = ["a", "b"] * 20 + ["NA", "-100", ""]
    rows = [f"{i},{label}\n" for i, label in enumerate(labels)]
    (tmp_path / "a.csv").write_text("".join(["x,label\n", *rows]))
    with pytest.raises(ValueError, match=r"y in line 42 has no label.*3 of 43 samples"):
        Files(tmp_path / "a.csv", "classes").read()
    with pytest.warns(mn.data.DataWarning, match="left out 3 samples"):
        assert Files(tmp_path / "a.csv", "classes", skip_bad=True).classes == ["a", "b"]


@pytest.mark.filterwarnings("ignore:.*cut locus")
def test_a_symmetric_object_is_scored_up_to_its_symmetry(train, tmp_path):
    turns = Rotation.from_rotvec(0.3 * X)
    quarters = np.random.default_rng(1).integers(4, size=(900, 1)) * [0, 0, np.pi / 2]
    y = (turns * Rotation.from_rotvec(quarters)).as_matrix()
    options = "--model.loss=SymmetricLoss --model.loss.group=C4"
    metrics = train("so", options, x=X[:300], y=y[:300]).metrics()
    missed = turns.inv() * Rotation.from_matrix(mn.load(tmp_path / "run")(X))
    errors = np.min([(missed * g).magnitude() for g in Rotation.create_group("C4")], 0)
    assert metrics["test"]["geodesic"] == pytest.approx(errors[300:].mean(), rel=0.35)
    assert metrics["baselines"]["nearest_neighbor"]["geodesic"] < 0.1
    assert (errors[300:] <= metrics["conformal"]["radius"]).mean() > 0.78
    assert metrics["conformal"]["radius"] < np.pi / 8  # far under a quarter turn
    assert evaluate_run(tmp_path / "run").metrics()["test"] == metrics["test"]
    export(mn.load(tmp_path / "run"), tmp_path / "a.pt2")
