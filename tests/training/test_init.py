"""`fit --init`: what is carried on, and what may never be held out."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import manifoldnet as mn
from manifoldnet.cli import main
from manifoldnet.data import Samples
from manifoldnet.training import ManifoldRegressor, evaluate_run, fit, read_config
from manifoldnet.training.config.settings import plan_run
from manifoldnet.training.datamodules.seen import LEARNT, NEW, TESTED, deal_around_seen
from manifoldnet.training.inference.checkpoint import read_checkpoint, write_checkpoint

pytestmark = pytest.mark.usefixtures("one_baseline")

X = np.random.default_rng(0).uniform(-1, 1, (200, 3)).astype("f4")
Y = X + np.array([0, 0, 2])
QUIET = "--trainer.accelerator=cpu --trainer.enable_progress_bar=false"
SMALL = "--trainer.max_epochs=3 --model.backbone.widths=[16] --data.batch_size=16"
FORMAT_1 = Path(__file__).parent / "format_1"


def plan(options):
    return plan_run(overrides=f"{QUIET} {options}".split())


def run(out, options):
    config, data = plan(options)
    return fit(config, out, data=data)


def saved(path, rows, **more):
    np.savez(path, x=X[rows], y=Y[rows], **more)
    return f"--data.path={path}"


def rows(*parts):
    """The rows of X that those samples are."""
    inputs = torch.cat([part.inputs[:] for part in parts]).float()
    return set(torch.cdist(inputs, torch.tensor(X)).argmin(1).tolist())


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A network on the first 80 rows, whose file has gone; and its splits."""
    folder = tmp_path_factory.mktemp("first")
    data = saved(folder / "a.npz", slice(80))
    result = run(folder / "run", f"{data} --data.manifold=sphere {SMALL}")
    (folder / "a.npz").unlink()
    return folder / "run", result.evaluation.data.splits


def test_more_epochs_go_on_from_the_weights_on_the_same_split(first, tmp_path, capsys):
    old, before = first[0], {file: file.read_bytes() for file in first[0].iterdir()}
    data = saved(tmp_path / "a.npz", slice(80))
    assert main(f"fit --init {old} {data} {QUIET} --out {tmp_path}/run".split()) == 0
    assert "0 of the 80 samples are new" in capsys.readouterr().out
    then, now = evaluate_run(old, [data]), evaluate_run(tmp_path / "run")
    assert rows(now.evaluation.data.splits.test) == rows(first[1].test)
    errors = [[row["val/geodesic"] for row in each.metrics()["history"]] for each in (then, now)]
    assert errors[1][0] == pytest.approx(min(errors[0]), 1e-5) and len(errors[1]) == 4
    assert now.metrics()["test"]["geodesic"] < then.metrics()["test"]["geodesic"]
    assert {file: file.read_bytes() for file in old.iterdir()} == before


def test_no_generation_holds_out_what_an_earlier_one_learnt_from(first, tmp_path):
    data = saved(tmp_path / "b.npz", slice(80, 140))
    second = run(tmp_path / "second", f"--init={first[0]} {data} --model.optimizer.lr=1e2")
    assert second.metrics()["best_epoch"] == 0  # at that rate, no epoch beats the start
    weights = [mn.load(each).state_dict() for each in (first[0], tmp_path / "second")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    earlier = [first[1], second.evaluation.data.splits]
    learnt = rows(*(part for each in earlier for part in (each.train, each.val)))

    shuffled = np.random.default_rng(1).permutation(np.c_[X, Y])
    header = "x0,x1,x2,y0,y1,y2"
    np.savetxt(tmp_path / "c.csv", shuffled, "%.4f", ",", header=header, comments="")
    splits = plan(f"--init={tmp_path}/second --data.path={tmp_path}/c.csv")[1].splits
    assert not learnt & rows(splits.test, splits.calibration)
    assert len(splits.test) == 25 and len(splits.train) >= 130

    with pytest.warns(UserWarning, match="a run that it came from, has seen"):
        scored = evaluate_run(tmp_path / "second", [saved(tmp_path / "a.npz", slice(80))])
    assert rows(scored.evaluation.data.splits.test) == rows(first[1].test)


def test_a_group_with_one_known_sample_is_not_tested(first, tmp_path):
    known = sorted(rows(first[1].train))[:20]
    data = saved(
        tmp_path / "b.npz", [*known, *range(80, 200)], group=np.r_[:20, :30, :30, :30, :30]
    )
    splits = plan(f"--init={first[0]} {data}")[1].splits
    assert min(map(int, [*splits.test.groups, *splits.calibration.groups])) >= 20


def test_a_solved_head_keeps_its_samples_and_is_tested_on_new_ones(tmp_path):
    data = saved(tmp_path / "a.npz", slice(20))
    run(
        tmp_path / "a",
        f"{data} --data.manifold=sphere --candidates=[gaussian_process] --cross_validate=2",
    )
    with pytest.raises(ValueError, match=r"seen 20 of the 20 samples, as it was refitted"):
        plan(f"--init={tmp_path}/a")
    more = f"--init={tmp_path}/a " + saved(tmp_path / "b.npz", slice(20, 30))
    result = run(tmp_path / "b", more)
    assert result.header["refit"] and "folds" not in result.metrics()["test"]
    errors = mn.Sphere(3).dist(
        mn.load(tmp_path / "b")(X),
        torch.tensor(Y).float() / torch.tensor(Y).float().norm(dim=1, keepdim=True),
    )
    assert errors[:30].mean() < 0.3 * errors[30:].mean()  # it interpolates both files
    (tmp_path / "a.npz").unlink()
    with pytest.warns(UserWarning, match="forgets the samples"):
        plan(more)


def test_a_run_without_a_record_is_recalled_from_its_data_or_refused(first, tmp_path):
    old = shutil.copytree(first[0], tmp_path / "old")
    checkpoint = read_checkpoint(old)
    del checkpoint["seen"]
    write_checkpoint(old / "model.ckpt", checkpoint)
    splits = plan(f"--init={old} " + saved(tmp_path / "longer.npz", slice(200)))[1].splits
    assert rows(splits.test) & set(range(80)) == rows(first[1].test)
    with pytest.raises(ValueError, match=r"put its data back at .*a\.npz"):
        plan(f"--init={old} " + saved(tmp_path / "reversed.npz", slice(None, None, -1)))


@pytest.mark.parametrize("name", ["bytes/data.npz", "frames/data.csv"])
def test_a_run_of_format_1_goes_on_with_its_answers_and_its_test_split(name, tmp_path):
    old, path = FORMAT_1 / name.partition("/")[0] / "run", f"--data.path={FORMAT_1 / name}"
    result = run(tmp_path / "run", f"--init={old} {path} --trainer.max_epochs=0")
    then = evaluate_run(old, [path]).metrics()["test"]
    assert result.metrics()["test"]["geodesic"] == pytest.approx(then["geodesic"], abs=1e-5)
    assert evaluate_run(tmp_path / "run").metrics() == result.metrics()


def test_subjects_that_it_has_seen_leave_a_split_that_is_not_ours_to_deal(tiny_run):
    with pytest.raises(ValueError, match="already seen every sample of the"):
        plan(f"--init={tiny_run[0]} --data.fold=2")
    test = plan(f"--init={tiny_run[0]}")[1].splits.test
    assert test.groups == tiny_run[1].evaluation.data.splits.test.groups


def test_it_is_resumed_exactly(first, tmp_path, monkeypatch):
    config, data = plan(f"--init={first[0]} " + saved(tmp_path / "b.npz", slice(120)))
    whole = fit(config, tmp_path / "whole", data=data).metrics()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            ManifoldRegressor, "on_train_epoch_start", lambda s: 1 / (s.current_epoch - 2)
        )
        fit(config, tmp_path / "run")
    assert fit(read_config(tmp_path / "run/config.yaml"), tmp_path / "run", True).metrics() == whole


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--data.manifold=euclidean", "maps shape .* to Sphere"),
        ("--model.head=ProjectionHead", "whose head is a TangentHead"),
        ("--model.backbone.widths=[8]", "keep the sizes"),
    ],
)
def test_another_model_is_refused(first, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        run(tmp_path / "run", f"--init={first[0]} {saved(tmp_path / 'b.npz', slice(90))} {options}")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("seed", range(10))
def test_known_samples_stay_and_half_of_the_new_ones_are_learnt(seed):
    random = np.random.default_rng(seed)
    count = random.integers(20, 200)
    samples = Samples.from_pairs(torch.zeros(count), torch.zeros(count))
    usual = torch.tensor(random.choice(4, count, p=[0.675, 0.125, 0.075, 0.125]))
    freshness = torch.tensor(random.choice([LEARNT, TESTED, NEW], count, p=[0.6, 0.05, 0.35]))
    sides = deal_around_seen(freshness, samples, usual, 0.5, seed)
    assert (sides[freshness == LEARNT] == 0).all() and (sides[freshness == TESTED] == 1).all()
    assert (sides[freshness == NEW] > 0).sum() <= (freshness == NEW).sum() / 2 + 2
    assert torch.equal(deal_around_seen(freshness * 0 + NEW, samples, usual, 1, seed), usual)
