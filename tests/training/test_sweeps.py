"""The choices of sweeps are tested on made-up trials, and their training on real ones."""

import csv
import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import manifoldnet as mn
from manifoldnet.cli import main
from manifoldnet.training import fit, read_config
from manifoldnet.training.sweeps import training, workers
from manifoldnet.training.sweeps.design import read_design
from manifoldnet.training.sweeps.outcome import ECONOMIES, Outcome
from manifoldnet.training.sweeps.planning import Plans
from manifoldnet.training.sweeps.running import sweep
from manifoldnet.training.sweeps.summary import Record, Sweep, read_sweep
from manifoldnet.training.sweeps.trial import Trial

LR, SEED = "model.optimizer.lr", "seed_everything"


@pytest.fixture
def made_up(monkeypatch):
    """Replaces training by `errors(settings)`, in worker processes too; lists what ran here."""

    def replace_training(errors):
        ran = []

        def run_trial(trial, out, effort):
            ran.append((trial.settings, effort))
            validation, test = errors(trial.settings)
            outcome = Outcome("finished", validation, test)
            trial.folder(out).mkdir(parents=True, exist_ok=True)
            (trial.folder(out) / "metrics.json").write_text("{}")
            (trial.folder(out) / "config.yaml").write_text("trainer: {}")
            trial.outcome_file(out, effort).write_text(json.dumps(vars(outcome)))
            return outcome

        monkeypatch.setattr(workers, "_run_trial", run_trial)
        monkeypatch.setattr(workers, "_LIBRARIES", [])
        return ran

    return replace_training


@pytest.fixture
def bowl(made_up):
    """Validation prefers a rate of 0.01, and the test the largest."""
    return made_up(lambda settings: (abs(math.log10(settings[LR]) + 2), 1 / settings[LR]))


def scores(found):
    return [
        (r.run.name, r.outcome.status, r.outcome.validation, r.outcome.test) for r in found.records
    ]


def test_validation_chooses_and_ranks_are_side_by_side(made_up, tmp_path):
    def errors(settings):
        rank, rate, seed = settings["data.rank"], settings[LR], settings[SEED]
        return abs(rate - rank) + rank + seed, 10 * rank - rate + seed

    made_up(errors)
    grid = {"data": {"rank": [1, 2]}, LR: [1, 2, 3], SEED: [0, 2]}
    found = sweep({"grid": grid}, tmp_path, workers=0)
    assert [(c.compared, c.settings, c.test) for c in found.choices] == [
        ((("data.rank", "1"),), {LR: "1"}, [9, 11]),
        ((("data.rank", "2"),), {LR: "2"}, [18, 20]),
    ]
    assert "Test error of that choice: 10.00 ± 1.4" in str(found)
    assert str(read_sweep(tmp_path)) == str(found)
    assert len(list(tmp_path.glob("best_rank-[12].yaml"))) == 2
    with (tmp_path / "trials.csv").open() as file:
        assert [row["chosen"] for row in csv.DictReader(file)].count("yes") == 4


@given(st.lists(st.floats(0, 1), min_size=18, max_size=18), st.booleans())
def test_no_fold_is_tested_on_a_choice_that_another_fold_or_a_test_made(numbers, searched):
    validation, test = np.reshape(numbers, (2, 3, 3))
    records = [
        Record(
            Trial(labels=(("data.fold", str(fold), "split"), (LR, str(rate), "chosen"))),
            f"{fold} {rate}",
            Outcome("finished", validation[fold, rate], test[fold, rate]),
        )
        for fold, rate in np.ndindex(3, 3)
    ]
    (choice,) = Sweep(records, searched).choices
    assert choice.test == test[range(3), validation.argmin(1)].tolist()
    if not searched:
        means = validation.mean(0)
        assert means[int(choice.settings[LR])] == pytest.approx(means.min())


def test_named_groups_have_grids_of_their_own_and_roles_by_what_they_set():
    methods = {"plain": None, "deep": {"model.backbone": {"class_path": "MLP", "widths": [2]}}}
    sets = {"a": {"data.path": "a"}, "b": {"config": "mnist", "grid": {"data.fold": [0, 1]}}}
    grid = {"set": sets, "method": methods, "data.batch_size": [8], "data.own": [1]}
    cells = read_design({"grid": grid}).cells
    assert len(cells) == 6 and cells[-1].configs == ("mnist",)
    roles = "compared split chosen chosen compared"
    assert [role for *_, role in cells[-1].labels] == roles.split()
    assert "--model.backbone=MLP" in (words := cells[-1].overrides())
    assert words[-1] == "--model.backbone.widths=[2]"
    turned = read_design({"grid": grid, "compare": "method", "choose": ["data.own"]}).cells[-1]
    assert turned.labelled("compared") == (("set", "b"), ("method", "deep"))


def test_pruning_trains_the_best_third_in_full(bowl, tmp_path):
    grid = {LR: [10.0**-k for k in range(9)], SEED: [0, 1]}
    found = sweep({"grid": grid, "prune": True}, tmp_path, workers=0)
    assert sum(effort < 1 for _, effort in bowl) == 9
    assert sorted(s[LR] for s, effort in bowl if effort == 1) == [1e-3] * 2 + [0.01] * 2 + [0.1] * 2
    assert "Trials: 6 finished, 12 pruned" in str(found)


def test_a_search_finds_the_bottom_whatever_its_workers_and_stops(bowl, tmp_path):
    search = {LR: {"low": 1e-6, "high": 1.0, "log": True}, "model.backbone.widths": [[4], [4, 4]]}
    design = {"search": search, "trials": 24}
    found = sweep(design, tmp_path / "whole", workers=0)
    assert 0.006 < float(found.choices[0].settings[LR]) < 0.016
    assert sum(record.outcome.status == "pruned" for record in found.records) >= 8

    def stop(line):
        if line.startswith("Settings 13"):
            raise KeyboardInterrupt

    whole = len(bowl)
    with pytest.raises(KeyboardInterrupt):
        sweep(design, tmp_path / "stopped", workers=0, tell=stop)
    assert len(read_sweep(tmp_path / "stopped").records) == 12
    assert scores(sweep(design, tmp_path / "stopped", workers=0)) == scores(found)
    assert len(bowl) == 2 * whole
    assert scores(sweep(design, tmp_path / "three", workers=3)) == scores(found)


@pytest.mark.parametrize("cluster", [{}, {"engine": "local"}], ids=["processes", "submitit"])
def test_a_trial_that_takes_its_process_down_loses_nothing_else(made_up, tmp_path, cluster):
    end = int if cluster else os._exit  # submitit waits 15 s for the files of a job that died
    made_up(
        lambda s: end("no number" if cluster else 1) if (s[LR], s[SEED]) == (1, 1) else (s[LR], 0.0)
    )
    design = {"grid": {LR: [1, 2], SEED: [1, 0]}, "cluster": cluster}
    with pytest.warns(UserWarning, match=r"1 of 4 trials failed.*process ended early"):
        found = sweep(design, tmp_path, workers=2)
    assert found.choices[0].settings == {LR: "2"}  # one lucky seed does not win
    ran = made_up(lambda settings: (settings[LR], 0.0))
    assert sweep(design, tmp_path, workers=0).choices[0].settings == {LR: "1"} and len(ran) == 1


def test_a_cluster_that_cannot_be_used_is_refused(tmp_path):
    with pytest.raises(ValueError, match="settings do not work here"):
        sweep({"grid": {LR: [1]}, "cluster": {"engine": "local", "gpu": 1}}, tmp_path)


def test_a_changed_sweep_goes_on_only_if_asked_and_repeats_no_trial(bowl, tmp_path):
    sweep({"grid": {LR: [1, 0.1]}}, tmp_path, workers=0)
    wider = {"grid": {LR: [1, 0.1, 0.01]}}
    with pytest.raises(FileExistsError, match=r"other settings.*resume=True"):
        sweep(wider, tmp_path, workers=0)
    assert sweep(wider, tmp_path, workers=0, resume=True).choices[0].settings == {LR: "0.01"}
    assert len(bowl) == 3
    with pytest.raises(FileExistsError, match="not an empty folder"):
        sweep(wider, tmp_path / "trials", workers=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no settings"),
        ("grid: [", "s.yaml: while parsing"),
        ("gird: {a: [1]}", "did you mean grid?"),
        ("config: mnist", "nothing to vary"),
        ("grid: {model.pole: pca}", "a single value under settings"),
        ("grid: {a: [1]}\ntrials: 0", "a whole number of 1 or more"),
        ("grid: {a: [1]}\ncompare: [b]", "but not b"),
        ("grid: {data.rank: [1, 2]}\nchoose: [data.rank]", "changes what is tested"),
        ("grid: {a: [1, 2]}\nsettings: {refit: true}", "samples that would choose it"),
        ("grid: {a: [1, 2]}\nsettings: {cross_validate: 5}", "samples that would choose it"),
        ("search: {data.rank: [1, 2]}", "move it from search to grid"),
        ("search: {a: {low: 0, high: 1.0, log: true}}", "if they are positive"),
        ("grid: &g {a: {b: {grid: *g}}}", "Circular"),
        ("grid: {a: &v [1, 2, 3, 4, 5, 6, 7], b: *v, c: *v, d: *v, e: *v}", "over 10,000 trials"),
    ],
)
def test_a_mistake_gives_one_line_and_no_folder(text, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.yaml").write_text(text)
    assert main(["sweep", "--config=s.yaml", "--out=out"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()


def test_only_workers_import_torch():
    code = "import sys, manifoldnet.training.sweeps.running; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.fixture
def directions(tmp_path):
    """Writes a file of 48 samples, which `fit` would cross-validate, and gives its settings."""

    def write(spoilt=()):
        x = np.random.default_rng(0).uniform(-1, 1, (48, 2))
        y = np.c_[np.sin(2 * x), np.ones(48)]
        y[list(spoilt)] = [1, 0, 0]
        np.savez(tmp_path / "data.npz", x=x, y=y / np.linalg.norm(y, axis=1, keepdims=True))
        place = {"data.path": str(tmp_path / "data.npz"), "data.split": "random"}
        return place | {"data.manifold": "sphere", "trainer.accelerator": "cpu"}

    return write


def test_trials_are_the_runs_that_fit_makes_in_any_process(directions, tmp_path, capsys):
    small = directions() | {"trainer.max_epochs": 2, "model.backbone.widths": [4]}
    (tmp_path / "base.yaml").write_text(json.dumps({"seed_everything": 3}))
    file = tmp_path / "sweep.yaml"
    file.write_text(
        f"config: base.yaml\nsettings: {json.dumps(small)}\ngrid:\n  {LR}: [-1, 1e-3, 0.1]"
    )
    assert main(["sweep", f"--config={file}", f"--out={tmp_path}/there", "--workers=1"]) == 0
    assert f"{LR} -1: failed: Invalid learning rate" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="1 of 3 trials failed"):
        found = sweep(file, tmp_path / "here", workers=0)
    assert scores(found) == scores(read_sweep(tmp_path / "there"))

    (choice,) = found.choices
    config = read_config(tmp_path / "here" / "best.yaml")
    assert config["seed_everything"] == 3 and config["learn_doubt"]
    result = fit(config, tmp_path / "again")
    assert result.metrics()["test"]["geodesic"] == pytest.approx(choice.test[0], rel=1e-5)
    model, (inputs, targets) = mn.load(choice.run), result.evaluation.data.splits.val[:]
    error = model.manifold.dist(model(inputs), targets.float()).mean()
    assert choice.best[0].outcome.validation == pytest.approx(float(error), rel=1e-5)


@pytest.mark.parametrize("folds", [1, 2])
def test_test_targets_have_no_part_in_a_validation_error(directions, tmp_path, folds):
    (base := tmp_path / "base.yaml").write_text("refit: true\ncross_validate: 3")

    def outcome(spoilt, name):
        design = {"settings": directions(spoilt), "grid": {"trainer.max_epochs": [1, 2]}}
        design |= {"config": str(base), "validation_folds": folds}
        (tmp_path / name / "outcomes").mkdir(parents=True)
        plans = Plans()
        found = training.run_trial(read_design(design).cells[0], tmp_path / name, 1, plans)
        return found, *plans.data.values()

    clean, data = outcome([], "clean")
    spoilt, _ = outcome((data.sides() == 1).nonzero()[:, 0].tolist(), "spoilt")
    assert spoilt.validation == clean.validation and spoilt.test > 1.5 * clean.test
    assert clean.validation_samples == (4 if folds == 1 else 42)


def test_a_worker_parses_and_reads_once_and_plans_as_fit_does(directions):
    grid = {LR: [0.1, 1], SEED: [0, 1], "data.batch_size": [8, 16]}
    cells, plans = read_design({"settings": directions(), "grid": grid}).cells, Plans()
    planned = list(map(plans.plan, cells))
    assert len(plans.configs) == 4 and len({id(data) for _, data in planned}) == 1
    words = Trial(settings=ECONOMIES | cells[-1].settings).overrides()
    assert json.dumps(planned[-1][0]) == json.dumps(read_config(overrides=words))
    assert planned[-1][1].batch_size == 16


def test_a_short_trial_leaves_no_run_and_no_other_thread_count(directions, tmp_path):
    (tmp_path / "outcomes").mkdir()
    threads = torch.get_num_threads()
    trial = Trial(settings=directions() | {"trainer.max_steps": 10}, threads=threads + 1)
    outcome = training.run_trial(trial, tmp_path, 0.2, Plans())
    assert 0 < outcome.validation < math.pi and outcome.test is None
    assert not trial.folder(tmp_path).exists() and torch.get_num_threads() == threads
