"""Recordings and points as the inputs of `fit`."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

import manifoldnet as mn
from manifoldnet.training import fit, read_config
from manifoldnet.training.datamodules.input_kinds import input_kind
from manifoldnet.training.inference.exporting import onnx_obstacle

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.normal(size=shape)


def covariances(count, n, steps=40):
    x = noise(count, n, steps)
    return x @ x.swapaxes(1, 2) / steps


def planned(folder, options, **arrays):
    np.savez(folder / "a.npz", **arrays)
    return read_config(overrides=f"--data.path {folder}/a.npz {options}".split())


@pytest.mark.parametrize(
    ("x", "signal"),
    [
        (noise(20, 6, 200), "ct"),
        (noise(20, 200, 6), "tc"),
        (noise(20, 16, 60), "ct"),
        (noise(20, 16, 16) * 1j, "ct"),
        (gaussian_filter(noise(20, 22, 500), (0, 2, 2)), "ct"),
        (gaussian_filter(noise(20, 16, 60), (0, 2, 2)), None),
        (RANDOM.integers(0, 255, (20, 16, 60), np.uint8), None),
        (noise(20, 16, 16), None),
        (noise(20, 3, 4), None),
        (noise(20, 200), None),
    ],
)
def test_recordings_are_told_from_pictures_and_small_matrices(x, signal):
    kind = input_kind(torch.from_numpy(x))
    assert (kind.signal, kind.points) == (signal, None)


def test_covariances_are_recognised_in_any_units_even_if_singular():
    units = np.logspace(-6, 0, 14)
    for x in (covariances(9, 14) * np.outer(units, units), covariances(9, 14, steps=5)):
        x = torch.from_numpy(x).float()
        assert input_kind(x).fitted_to(x)(x).isfinite().all()
    assert input_kind(x - torch.eye(14)).points is None
    assert input_kind(x, "hw").points is None


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (noise(9, 3, 3), {"manifold": "so"}, r"x\[0\] is not a rotation"),
        (noise(9, 4), {"manifold": "so"}, "x holds quaternions"),
        (noise(9, 5), {"manifold": "spd"}, r"each x has shape \(5,\)"),
        (noise(9, 5), {"layout": "hw"}, r"each x has shape \(5,\)"),
        (noise(9, 5), {"layout": "ct", "manifold": "sphere"}, "no layout"),
    ],
)
def test_inputs_that_are_not_what_was_said_are_refused(x, options, message):
    with pytest.raises(ValueError, match=message):
        input_kind(torch.from_numpy(x), **options)


def test_a_subspace_gives_one_answer_in_any_basis(tmp_path):
    x = noise(120, 5, 2)
    y = np.square(np.linalg.qr(x).Q[:, :2]).sum(2)
    options = "--data.manifold euclidean --data.x_manifold grassmann --data.fold 0"
    config = planned(tmp_path, f"{options} --candidates [gaussian_process]", x=x, y=y)
    assert fit(config, tmp_path / "run").metrics()["test"]["geodesic"] < 0.01
    model = mn.load(tmp_path / "run")
    assert onnx_obstacle(model) is None
    torch.testing.assert_close(model(x[:9] @ noise(9, 2, 2)), model(x[:9]), atol=1e-4, rtol=0)


def test_quaternions_of_either_sign_are_one_input():
    x = torch.from_numpy(Rotation.random(80, random_state=0).as_quat())
    scaling = input_kind(x, manifold="so", quaternion="xyzw").fitted_to(x)
    assert scaling.output_shape == (9,)
    torch.testing.assert_close(scaling(-x), scaling(x))


def test_the_covariance_of_complex_snapshots_finds_a_source(tmp_path):
    y = np.exp(1j * np.arange(3) * RANDOM.uniform(-1, 1, (200, 1)))[..., None]
    x = y * noise(200, 1, 20, 2).view(complex)[..., 0] + 0.1 * noise(200, 3, 20)
    options = "--data.manifold grassmann --data.fold 0"
    config = planned(tmp_path, options, x=x.swapaxes(1, 2), y=y)
    assert config["model"]["backbone"]["class_path"].endswith("SignalNet")
    config["candidates"] = ["gaussian_process", "covariance_process"]
    metrics = fit(config, tmp_path / "run").metrics()
    assert metrics["choice"]["chosen"] == "covariance_process"
    assert metrics["test"]["geodesic"] < 0.05
    mn.training.export(mn.load(tmp_path / "run"), tmp_path / "model.pt2")


def test_a_named_backbone_gets_covariances_as_they_are(tmp_path):
    options = "--data.manifold classes --model.backbone manifoldnet.nn.ConvNet"
    config = planned(tmp_path, options, x=covariances(40, 12), y=np.arange(40) % 2)
    assert config["model"]["scaling"] is None
    assert mn.training.Training(config, mn.training.Files(**config["data"]["init_args"])).model


def test_a_signal_network_trains_and_a_candidate_of_ones_own_is_tried(tmp_path):
    x = noise(200, 2, 16) + noise(200, 2, 1)
    (tmp_path / "c.yaml").write_text(
        "candidates: [network, hasty]\ncandidate_settings: {hasty: {trainer: {max_steps: 1}}}\n"
    )
    np.savez(tmp_path / "a.npz", x=x, y=x.mean(2))
    options = f"--data.path {tmp_path}/a.npz --data.manifold euclidean --data.fold 0"
    words = [*options.split(), "--trainer.max_epochs=12", "--candidates=[network,hasty]"]
    metrics = fit(read_config(tmp_path / "c.yaml", overrides=words), tmp_path / "run").metrics()
    assert metrics["choice"]["chosen"] == "network"
    assert metrics["test"]["geodesic"] < 0.3 * metrics["baselines"]["constant"]["geodesic"]
