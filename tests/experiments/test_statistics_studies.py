import json
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import torch
from scipy.io import savemat

import manifoldnet as mn
from experiments import data_bundle, illumination_spaces
from experiments.__main__ import main
from experiments.benchmarks.groups import statistics

CONFIGS = Path(__file__).parents[2] / "configs" / "experiments"


def study(name, out, **settings):
    """The cells of a shortened study's tables, by the first of each row."""
    overrides = [f"--{key}={json.dumps(value)}" for key, value in settings.items()]
    assert main([str(CONFIGS / f"{name}.yaml"), f"--out={out}", *overrides]) == 0
    assert (out / f"{name}.png").stat().st_size > 5000
    lines = (out / "table.md").read_text(encoding="utf-8").splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line]
    return {first: cells for first, *cells in rows}


@pytest.fixture
def faces(tmp_path):
    """Eight people, each a noisy 3-dimensional space of 8 x 8 images."""
    images = torch.randn(8, 20, 3) @ torch.rand(8, 3, 64) + 0.01 * torch.randn(8, 20, 64)
    savemat(tmp_path / "f.mat", {"fea": images.flatten(0, 1).numpy(), "gnd": np.arange(160) // 20})
    return {"title": "Toy", "path": str(tmp_path / "f.mat")}


def test_first_angles_are_scipys():
    a, b = torch.randn(2, 2, 3, 9, dtype=torch.float64)
    expected = np.degrees(scipy.linalg.subspace_angles(a[0].T, b[1].T).min())
    assert illumination_spaces.first_angles(a, b)[0, 1] == pytest.approx(expected)


def test_illumination_spaces_separate_people(tmp_path, faces):
    views = {"faces": faces, "sizes": [[6, 6]], "patches": {"top": [0, 4, 0, 8]}, "dust": [40]}
    *_, gap, misses = study("illumination_spaces", tmp_path, studies=[views], draws=2)["Toy"]
    assert float(gap[:-1]) > 0 and misses == "0 of 16"


def test_subspaces_cluster_by_person_and_outliers_move_only_the_plain_means(tmp_path, faces):
    rows = study(
        "subspace_averages", tmp_path, datasets=[faces], sets=[2], rank=3, count=8, outliers=[0, 2]
    )
    assert rows["Toy"] == ["1.00"] * 3
    assert float(rows["Karcher mean"][1]) > 10 * float(rows["Outliers suppressed"][1])


def test_the_poses_of_a_turning_object_are_put_in_order(tmp_path):
    assert data_bundle.right_neighbors(torch.tensor([0, 1, 3, 2, 4, 5])) == 4
    rows = study("data_bundle", tmp_path, objects=["stone"], views=48, lights=8, size=24)
    assert rows["stone"][0] == "48 of 48"


def test_groups_of_correlation_matrices_are_told_apart(tmp_path):
    values = 0.05 * torch.randn(16, 3) + 0.4 * (torch.arange(16) % 2)[:, None]
    lines = [f"{i},{a},{b},{c}" for i, (a, b, c) in enumerate(values.tolist())]
    (tmp_path / "x.csv").write_text("\n".join(["Id,A,B,C", *lines]))
    (tmp_path / "y.csv").write_text("\n".join(["Id,Class", *(f"{i},{i % 2}" for i in range(16))]))
    paths = [f"--correlations={tmp_path / 'x.csv'}", f"--labels={tmp_path / 'y.csv'}"]
    short = ["--permutations=99", "--folds=2", "--repeats=1", f"--out={tmp_path}"]
    assert main([str(CONFIGS / "connectomes.yaml"), *paths, *short]) == 0
    table = (tmp_path / "table.md").read_text(encoding="utf-8")
    assert "| Nearest centroid | 100.0% ± 0.0% |" in table and table.count("p = 0.01 ") >= 4


def test_false_positives_are_rare(tmp_path):
    rows = study("false_positives", tmp_path, trials=40, resamples=19)
    assert all(float(cell[:-1]) <= 20 for cell in rows[f"`{mn.SO(3)}`"])


@pytest.mark.parametrize("work", statistics.ROWS, ids=lambda work: work.name)
def test_benchmark_rows_give_finite_answers(work, device):
    assert torch.as_tensor(work.ours(*work.arguments(20, device.type))).isfinite().all()
