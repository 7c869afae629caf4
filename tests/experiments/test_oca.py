from pathlib import Path

import numpy as np
import pytest

from experiments import oca
from experiments.__main__ import run_study

CONFIGS = Path(__file__).parents[2] / "configs" / "experiments"


def test_tuning_scores_no_image_that_a_reported_split_tests():
    X, y = np.arange(84), np.arange(84) // 42
    tested = {}
    for tuning in (False, True):
        splits = [oca.split(X, y, seed, tuning) for seed in range(5)]
        assert all(len(train) == 42 and not {*train} & {*test} for train, _, test, _ in splits)
        tested[tuning] = {image for each in splits for image in each[2]}
    assert not tested[False] & tested[True]


def test_the_comparison_runs(tmp_path):
    small = ["--dimensions=[2]", "--splits=1", "--size=6", "--people=5"]
    run_study(CONFIGS / "oca.yaml", tmp_path, ['--sets={"Rendered": "rendered"}', *small])
    cells = (tmp_path / "table.md").read_text().splitlines()[2].split("|")
    assert float(cells[3]) < float(cells[4])  # OCA's error, and PCA's
    assert (tmp_path / "oca_accuracy.png").exists()


def test_the_searches_run(tmp_path):
    small = "--source rendered --people 4 --size 6 --steps 5 --weights [0,1] --sizes [[3,8,5,1]]"
    parts = ["--parts", "[starts,sparseness,sizes]"]
    run_study(CONFIGS / "oca_searches.yaml", tmp_path, [*small.split(), *parts])
    assert {file.name for file in tmp_path.glob("*.png")} == {
        "oca_starts.png",
        "oca_sparseness.png",
    }
    assert "3 classes, 8 x 8" in (tmp_path / "sizes.md").read_text()


def test_the_comparison_with_few_components_runs(tmp_path):
    small = ['--sets={"Iris": ["iris", 1]}', "--dimensions=[2]"]
    run_study(CONFIGS / "oca_few_components.yaml", tmp_path, small)
    cells = (tmp_path / "table.md").read_text().splitlines()[2].split("|")
    ours, *rivals = map(float, cells[3:7])
    assert float(cells[7].split()[0]) == pytest.approx(ours / min(rivals), abs=0.02)
