import re
from pathlib import Path

import torch

import manifoldnet as mn
from experiments.__main__ import main

CONFIGS = Path(__file__).parents[2] / "configs" / "experiments"


def study(name, out, **settings):
    """The numbers in each row of the study's tables, by the start of its first cell."""
    overrides = [f"--{key.replace('__', '.')}={value}" for key, value in settings.items()]
    assert main([str(CONFIGS / f"{name}.yaml"), f"--out={out}", *overrides]) == 0
    assert (out / f"{name}.png").stat().st_size > 0
    rows = {}
    for line in (out / "table.md").read_text(encoding="utf-8").splitlines():
        title, _, cells = line[2:].partition(" | ")
        rows.setdefault(title.split(",")[0], []).extend(map(float, re.findall(r"\d+\.\d+", cells)))
    return rows


def test_pose_is_found_at_low_noise_and_lost_at_high(tmp_path):
    small = {"trials": 2, "recognized": 2, "size": 10}
    rows = study("pose", tmp_path, models=["cube", "chair"], noises=[0.02, 5], **small)
    assert rows["0.02"][0] < 0.01 and rows["5"][0] > 4
    assert rows["0.02"][-5:] == [100, 0, 0, 0, 0]


def test_tracking_halves_the_error(tmp_path):
    times = torch.arange(70.0) / 100
    rotations = mn.rotations.from_rotvec(0.3 * times.outer(torch.ones(3)))
    columns = [
        times.outer(torch.tensor([1, 0.2, 0, 0])),
        mn.rotations.to_quaternion(rotations, order="xyzw"),
    ]
    path = tmp_path / "path.txt"
    path.write_text("\n".join(" ".join(map(str, row)) for row in torch.cat(columns, 1).tolist()))
    camera = {"path": path, "trial": 10, "particles": 500, "accelerations": [0.5], "gates": [0.2]}
    subspace = {"steps": 10, "runs": 2, "particles": 100, "accelerations": [0.001]}
    rows = study(
        "tracking",
        tmp_path,
        **{f"camera__{key}": value for key, value in camera.items()},
        **{f"subspace__{key}": value for key, value in subspace.items()},
    )
    assert rows["Particle filter"][0] < rows["Observations"][0] / 2


def test_integration_agrees_where_the_constants_are_exact(tmp_path):
    rows = study("law_constants", tmp_path, rotations=[3], subspaces=[[3, 1]], samples=100)
    assert max(rows["Matrix Fisher"] + rows["Matrix Bingham"]) < 0.6
