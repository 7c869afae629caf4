import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import savemat

import manifoldnet as mn
from experiments import point_networks_methods as methods
from experiments.__main__ import main

CONFIG = Path(__file__).parents[2] / "configs" / "experiments" / "point_networks.yaml"


def covariances(people, trials):
    """A class is a loud channel, and each person's amplifiers have gains of their own."""
    labels = torch.arange(people * trials) % 2
    person = torch.arange(people * trials) // trials
    gains = 2.0 ** (person[:, None] * torch.tensor([1, -1, 0])) * (1 + torch.eye(3)[labels])
    signals = gains[..., None] * torch.randn(len(labels), 3, 100)
    return mn.nn.CovariancePooling(0)(signals), labels, person


def test_adapting_removes_the_gains_and_image_sets_are_told_apart(tmp_path, monkeypatch):
    x, y, person = (each.numpy() for each in covariances(2, 12))
    np.savez(tmp_path / "people.npz", x=x, y=y, subject=person)
    sessions = {"data": x.transpose(1, 2, 0), "labels": y, "idxTraining": np.arange(1, 13)}
    savemat(tmp_path / "sessions.mat", {"data": sessions})
    views = torch.rand(2, 4, 6, 2) @ torch.rand(2, 1, 2, 16) + 0.01 * torch.rand(2, 4, 6, 16)
    objects = {"category": np.repeat(["cup", "dog"], 24), "object": np.arange(48) // 6 % 4}
    np.savez(tmp_path / "views.npz", x=views.reshape(48, 4, 4, 1).numpy(), **objects)
    network = {"size": [3], "decay": [0], "steps": [5]}
    eeg = {"tangent_classifier": {"C": [1]}, "four_maps": network}
    sets = {
        "nearest_subspace": {"rank": [2]},
        "projection_svm": {"rank": [2], "C": [1]},
        "subspace_network": {"rank": [2], "size": [5], "steps": [1, 2]},
    }
    monkeypatch.chdir(tmp_path)
    words = ["--ssvep=people.npz", "--motor_imagery=sessions.mat", "--eth80=views.npz", "--seeds=1"]
    words += [f"--eeg_methods={json.dumps(eeg)}", f"--set_methods={json.dumps(sets)}"]
    assert main([str(CONFIG), "--out=.", "--object_splits=2", *words]) == 0
    lines = Path("table.md").read_text(encoding="utf-8").splitlines()
    rows = {first: cells for first, *cells in (line.strip("| ").split(" | ") for line in lines)}
    for method in eeg:
        people, adapted, _, session, adapted_session = rows[methods.METHODS[method][0]]
        assert float(people[:-1]) < 70 and float(session[:-1]) < 70
        assert adapted == adapted_session == "100.0%"
    for method in sets:
        assert rows[methods.METHODS[method][0]][0].startswith("100.0%")


@pytest.mark.parametrize("method", [methods.spdnet, methods.tsmnet, methods.one_map])
def test_each_network_is_given_its_adaptation(method):
    pytest.importorskip("spd_learn")
    x, y, person = covariances(2, 20)
    split = methods.Split(x, y.where(person == 0, -1), person, person == 0)
    ((_, found),) = method(split, [15], size=3, decay=0)
    assert (found == y[person == 1]).float().mean() > 0.9
