import json
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import check_grad

from experiments import scoreboard
from experiments import scoreboard_kriging as kriging
from experiments import scoreboard_problems as problems
from experiments.__main__ import run_study
from manifoldnet.cli import main

CONFIG = Path(__file__).parents[2] / "configs" / "experiments" / "scoreboard.yaml"
TOYS = {
    "thermal_block": {"train": 5, "test": 3, "nodes": 8},
    "lobpcg": {"train": 10, "test": 2, "nodes": 8},
    "uneven_noise": {"train": 40, "test": 200},
}


def study(out, names, *words):
    settings = ["--sizes", json.dumps(TOYS), "--problems", names, "--seeds", "[0]", *words]
    run_study(CONFIG, out, settings)
    rows = map(json.loads, (out / "results.jsonl").read_text().splitlines())
    return {(row["settings"]["problem"], row["settings"]["method"]): row for row in rows}


def test_the_two_sides_run_apart_and_share_a_table(tmp_path, monkeypatch):
    def in_this_process(log, *words):  # which saves two imports of torch
        assert main(list(map(str, words))) == 0
        return {"seconds": 2, "bytes": 1e9}

    monkeypatch.setattr(kriging, "_STEPS", 2)
    rivals = study(tmp_path, "[thermal_block,lobpcg,uneven_noise]", "--only", "rivals")
    assert not list(tmp_path.rglob("*.ckpt"))
    errors = {key: row["error"] for key, row in rivals.items()}
    assert errors["lobpcg", "Global basis, 8p"] < errors["lobpcg", "Global basis"]
    assert 0.6 < rivals["uneven_noise", "Process, scaled radius"]["Fifth 3"] <= 1

    monkeypatch.setattr(scoreboard, "command", in_this_process)
    monkeypatch.setattr(scoreboard.Case, "rival", lambda *_: pytest.fail("a row was repeated"))
    fitted = study(tmp_path, "[thermal_block]")["thermal_block", scoreboard.FIT]
    assert 0 < fitted["error"] < 0.5 and fitted["checkpoint"] > 1000
    table = (tmp_path / "table.md").read_text()
    assert "Interpolated snapshots" in table and "gaussian_process | 2 s, 1.0 GB" in table


def test_a_command_is_not_charged_for_the_memory_of_the_study(tmp_path):
    ballast = np.ones(1 << 25)
    assert 1e6 < scoreboard.command(tmp_path / "log", "--help")["bytes"] < ballast.nbytes
    with pytest.raises(ValueError, match="log"):
        scoreboard.command(tmp_path / "log", "no_such_command")


@pytest.mark.parametrize("name", ["membrane", "wells", "elliptic", "long_string"])
def test_a_seed_fixes_the_samples_and_the_truth_has_no_error(name):
    problem = scoreboard.PROBLEMS[name]
    (x, y), again = (problem.draw(np.random.default_rng(0), 2, 1, nodes=21) for _ in range(2))
    assert np.array_equal(y, again[1])
    assert (
        problem.score(x, y, {"y": y})["error"] < 1e-6 < problem.score(x, y, {"y": y[::-1]})["error"]
    )


def test_a_galerkin_solve_in_the_whole_space_is_the_full_solve():
    x, y = problems.thermal_block(np.random.default_rng(0), 1, 1, nodes=5)
    assert problems.galerkin_error(x, y, {"y": np.array([np.eye(25)] * 2)})["error"] < 1e-12


@pytest.mark.parametrize("by_likelihood", [False, True])
@pytest.mark.parametrize("kernel", ["squared_exponential", "matern_52", "matern_32"])
def test_the_rivals_process_has_right_gradients_and_leaves_one_out(kernel, by_likelihood):
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 12, 2))
    start = np.array([-3, 0.1, 0.3, 0.5, -0.4])

    def process(settings):
        return kriging.Process(getattr(kriging, kernel), by_likelihood, True, settings)

    loss, gradient = (lambda s, part=part: process(s).loss(x, y)[part] for part in range(2))
    assert check_grad(loss, gradient, start) < 1e-5
    without_first = process(start).weights(x[1:], x[:1])[0][0]
    np.testing.assert_allclose(process(start).weights(x, x)[1][0], [0, *without_first], atol=1e-9)
