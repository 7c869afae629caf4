"""Several inputs and several targets, and a given test split, through the commands."""

import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

import manifoldnet as mn
from manifoldnet.cli import main
from manifoldnet.training import Files, evaluate_run, predict

NETWORK = "--trainer.max_epochs=6 --trainer.enable_progress_bar=false --data.batch_size=32"
SEVERAL = "--data.x [speed,image] --data.y [pose,size] --manifold [so,euclidean]"


def problem(count, seed, unit=1e6):
    """A blob's column and a speed each turn the pose about one axis, and add to the size."""
    random = np.random.default_rng(seed)
    place, speed = random.uniform(-1, 1, (2, count))
    image = np.exp(-((np.linspace(-2, 2, 12) - place[:, None, None]) ** 2)) * np.ones((12, 1))
    turns = np.stack([place, speed, 0 * speed], 1) / 2 + random.normal(0, 0.02, (count, 3))
    return {
        "image": (255 * image).astype(np.uint8),
        "speed": 1e-3 * speed + 5,
        "pose": Rotation.from_rotvec(turns).as_matrix(),
        "size": unit * (100 + place + speed + random.normal(0, 0.1, count)),
    }


def fitted(folder, path, options):
    assert main(f"fit --data.path {folder / path} --out {folder}/run {options}".split()) == 0
    return json.loads((folder / "run" / "metrics.json").read_text())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    np.savez(folder / "a.npz", **problem(500, 0))
    np.savez(folder / "new.npz", **problem(1000, 1))
    fitted(folder, "a.npz", f"{SEVERAL} {NETWORK} --data.calibration 0.25")
    return folder


def test_each_target_has_its_own_error_and_radius_from_both_inputs(run, tmp_path):
    predict(run / "run", run / "new.npz", tmp_path / "p.npz")
    new, found = np.load(run / "new.npz"), np.load(tmp_path / "p.npz")
    turns = Rotation.from_matrix(found["pose"]).inv() * Rotation.from_matrix(new["pose"])
    model, reported = mn.load(run / "run"), json.loads((run / "run/metrics.json").read_text())
    errors = {
        "pose": mn.SO(3).dist(*map(torch.from_numpy, (found["pose"], new["pose"]))).numpy(),
        "size": abs(found["size"][:, 0] - new["size"]),
    }
    # Without either input, these would be over 0.25 and 0.5e6.
    assert turns.magnitude().mean() < 0.12 and errors["size"].mean() < 0.2e6
    for name, own in errors.items():
        assert 0.82 < (own <= found[f"{name}_radius"]).mean() < 0.97
        assert own.mean() == pytest.approx(reported["targets"][name]["test"]["geodesic"], rel=0.3)
        np.testing.assert_allclose(model(new)[name], found[name], rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(model.radii(new)[name], found[f"{name}_radius"], rtol=1e-4)
    one = model({"image": new["image"][0], "speed": new["speed"][0]})
    assert one["pose"].shape == (3, 3)
    with pytest.raises(ValueError, match="lack speed"):
        model({"image": new["image"]})


def test_the_export_takes_and_gives_dicts(run, tmp_path):
    mn.training.export(model := mn.load(run / "run"), tmp_path / "m.pt2")
    inputs = {name: torch.from_numpy(problem(5, 2)[name]) for name in model.columns}
    exported = torch.export.load(tmp_path / "m.pt2").module()
    torch.testing.assert_close(exported(inputs), model(inputs))


def test_the_unit_of_a_target_changes_no_distance(tmp_path):
    distances = []
    for unit in (1e-6, 1e6):
        np.savez(tmp_path / "a.npz", **problem(60, 0, unit))
        data = Files(tmp_path / "a.npz", "so,euclidean", x="speed", y="pose,size")
        points = data.splits.test.targets()
        distances.append(data.splits.manifold.dist(points[0], points))
    torch.testing.assert_close(*distances, rtol=1e-3, atol=1e-4)


def test_a_manifest_with_numbers_a_quaternion_a_label_and_a_given_test_split(tmp_path, capsys):
    arrays = problem(36, 0)
    with (tmp_path / "a.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["speed", "photo", "qx", "qy", "qz", "qw", "kind", "subject", "split"])
        for row, turn in enumerate(Rotation.from_matrix(arrays["pose"]).as_quat()):
            Image.fromarray(arrays["image"][row]).save(tmp_path / f"{row}.png")
            speed, side = arrays["speed"][row], "train" if row < 28 else "test"
            kind = "fast" if speed > 5 else "slow"
            rows.writerow([speed, f"{row}.png", *turn, kind, f"s{row // 3}", side])
    options = "--data.x [speed,photo] --data.y [q*,kind] --manifold [so,classes]"
    metrics = fitted(
        tmp_path, "a.csv", f"{options} --candidates [gaussian_process] --cross_validate 2"
    )
    assert "(s9)" in capsys.readouterr().err
    assert metrics["test"]["samples"] == 8 and "folds" not in metrics["test"]
    assert metrics["targets"]["kind"]["test"]["accuracy"] > 0.7
    assert evaluate_run(tmp_path / "run").metrics()["targets"] == metrics["targets"]
    predict(tmp_path / "run", tmp_path / "a.csv", tmp_path / "p.npz")
    found = np.load(tmp_path / "p.npz")
    assert set(found["kind_label"]) == {"fast", "slow"}
    errors = mn.SO(3).dist(torch.from_numpy(found["q"]).double(), torch.from_numpy(arrays["pose"]))
    # The saved model is the one that was scored, so it has not gone on to learn from these.
    assert errors[28:].mean() == pytest.approx(metrics["targets"]["q"]["test"]["geodesic"], 1e-3)


@pytest.mark.parametrize(
    ("manifold", "options", "message"),
    [
        (["so", "euclidean"], {"y": "pose"}, "2 manifolds, but --data.y has 1"),
        (["euclidean", "so"], {"y": "pose,size"}, "the target size: each y has shape"),
        (["so", "euclidean"], {"y": "pose,size", "rank": 2}, "--data.rank is for subspaces"),
        (["so", "euclidean"], {"y": "pose,speed"}, "speed is both an input and a target"),
        ("so", {"y": {"pose": "pose"}}, "give a manifold for each"),
    ],
)
def test_targets_that_do_not_suit_their_manifolds_are_named(run, manifold, options, message):
    with pytest.raises(ValueError, match=message):
        _ = Files(run / "a.npz", manifold, x="image,speed", **options).splits


def test_complex_snapshots_beside_a_real_number(tmp_path):
    """The phase between two antennas gives the angle only together with the frequency."""
    random = np.random.default_rng(0)
    angle, frequency = random.uniform([-1, 0.5], [1, 1.5], (120, 2)).T
    source, noise = np.split(random.normal(size=(120, 3, 16, 2)) @ [1, 1j], [1], 1)
    iq = np.exp(1j * np.outer(angle * frequency, [0, 1]))[..., None] * source + 0.1 * noise
    np.savez(tmp_path / "a.npz", iq=iq[:80], frequency=frequency[:80], y=angle[:80])
    options = "--data.x iq,frequency --manifold euclidean --candidates [covariance_process]"
    fitted(tmp_path, "a.npz", f"{options} --refit false")
    model = mn.load(tmp_path / "run")
    found = model({"iq": iq[80:], "frequency": frequency[80:]})[:, 0].numpy()
    assert abs(found - angle[80:]).mean() < 0.08  # the phase alone gives 0.125
    with pytest.raises(ValueError, match="a real frequency"):
        model({"iq": iq, "frequency": 1j * frequency})
