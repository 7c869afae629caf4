import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from manifoldnet.cli import main
from manifoldnet.training import fit, read_config
from manifoldnet.training.comparison.comparing import compare
from manifoldnet.training.comparison.entries import Entry
from manifoldnet.training.comparison.saved_run import SavedRun

FORMAT_1 = Path(__file__).parent / "format_1"
NETWORK = "--trainer.max_epochs=2 --model.backbone.widths=[4] --trainer.enable_progress_bar=false"
ODD = "=1+<b>$x_$"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Runs on one file, which has since been renamed."""
    folder = tmp_path_factory.mktemp("runs")
    x = np.random.default_rng(0).uniform(-1, 1, (48, 2))
    y = np.c_[np.sin(2 * x), np.ones(48)]
    np.savez(folder / "data.npz", x=x, y=y / np.linalg.norm(y, axis=1, keepdims=True))
    data = f"--data.path={folder}/data.npz --data.manifold=sphere --trainer.accelerator=cpu"
    for name, words in {
        "network": NETWORK,
        ODD: f"{NETWORK} --model.optimizer.lr=0.1",
        "other_fold": f"{NETWORK} --data.fold=1",
        "folds": f"{NETWORK} --cross_validate=2",
    }.items():
        fit(read_config(overrides=f"{data} {words}".split()), folder / name)
    (folder / "data.npz").rename(folder / "moved.npz")
    return folder


def entry(*errors, units=None, keys=None):
    """Of one run for each seed."""
    rows = np.arange(len(errors[0]))
    arrays = {"row": rows, "key": rows if keys is None else keys}
    arrays["unit"] = rows if units is None else units
    figures = [({"test": {"geodesic": np.mean(e)}}, arrays | {"error": e}) for e in errors]
    return Entry("", [SavedRun(Path(), m, {}, a, "", None, 0) for m, a in figures])


@given(st.integers(0, 1000), st.integers(2, 30), st.integers(1, 4))
def test_the_interval_is_the_paired_t_interval_of_the_groups_in_any_order(seed, groups, size):
    random = np.random.default_rng(seed)
    one, other = random.random((2, groups, size))
    units, order = np.arange(groups).repeat(size), random.permutation(groups * size)
    shuffled = entry(other.ravel()[order], units=units[order], keys=order)
    found = entry(one.ravel(), units=units).minus(shuffled)
    expected = stats.ttest_rel(one.mean(1), other.mean(1)).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected)


def test_where_only_the_seeds_differ_the_interval_is_that_of_welch():
    one, other = [1.0, 1.5, 1.1], [0.9, 1.2, 0.5, 0.6]
    first, second = (entry(*(np.full(5, each) for each in seeds)) for seeds in (one, other))
    found = first.minus(second)
    expected = stats.ttest_ind(one, other, equal_var=False).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected)
    assert found.verdict == "no clear difference"


def test_runs_are_paired_without_their_data_and_names_stay_text(runs, tmp_path, capsys):
    files = [tmp_path / "new" / "table.html", tmp_path / "table.csv"]
    words = ["compare", str(runs / "network"), str(runs / ODD), *(f"--out={f}" for f in files)]
    assert main(words) == 0
    assert "different samples" not in capsys.readouterr().out
    first, second = csv.DictReader(io.StringIO(files[1].read_text()))
    assert second["run"] == f"'{ODD}" and second["model.optimizer.lr"] == "0.1"
    assert list(second)[-2].startswith("baseline_")  # no other setting differs
    errors = [np.load(runs / name / "errors.npz")["error"] for name in (ODD, "network")]
    interval = stats.ttest_rel(*errors).confidence_interval()
    assert (float(second["low"]), float(second["high"])) == pytest.approx(interval)
    assert float(first["error"]) == pytest.approx(errors[1].mean())
    page = files[0].read_text(encoding="utf-8")
    assert "=1+&lt;b&gt;" in page and page.count('src="data:') == page.count("src=") == 2
    assert main(words) == 2 and "--overwrite" in capsys.readouterr().err


def test_other_samples_are_named_and_only_shared_ones_are_paired(runs):
    found = compare(runs / "network", runs / "other_fold", runs / "folds")
    assert "tested on different samples" in str(found)
    assert [(row["test_set"], row["paired_samples"]) for row in found.rows()] == [
        (1, None),
        (2, None),
        (3, 6),
    ]
    turned = compare(runs / "network", runs / "folds", reference="fold").rows()[0]
    assert turned["difference"] == pytest.approx(-found.rows()[2]["difference"])


def test_runs_that_stored_no_errors_are_scored_again_if_their_data_is_there(runs, tmp_path):
    names = ["network", ODD, "folds"]
    for name in names:
        shutil.copytree(runs / name, tmp_path / name, ignore=shutil.ignore_patterns("errors.npz"))
    stored, copies = compare(*(runs / n for n in names)).rows(), [tmp_path / n for n in names]
    without = compare(*copies)
    assert [row["test_set"] for row in without.rows()] == [1, 1, 2]
    assert without.rows()[1]["difference"] == pytest.approx(stored[1]["difference"])
    assert without.rows()[1]["low"] is None and "were not stored" in str(without)
    shutil.copy(runs / "moved.npz", runs / "data.npz")
    again = compare(*copies).rows()
    (runs / "data.npz").unlink()
    assert again == [pytest.approx(row) for row in stored]


def test_runs_of_format_1_are_compared(tmp_path, monkeypatch):
    shutil.copytree(FORMAT_1 / "frames", tmp_path, dirs_exist_ok=True)
    shutil.copytree(tmp_path / "run", tmp_path / "twin")
    monkeypatch.chdir(tmp_path)
    _, twin, planes = compare("run", "twin", FORMAT_1).rows()
    assert (twin["test_set"], twin["low"], twin["paired_samples"]) == (1, 0, 12)
    assert (planes["test_set"], planes["error"]) == (2, pytest.approx(0.20256092))


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("metrics.json", None, "finish it with"),
        ("metrics.json", "[", "is damaged"),
        ("metrics.json", json.dumps({"format": 99}), "upgrade manifoldnet"),
        ("errors.npz", "", "is damaged"),
        ("sweep.json", "{}", "run the sweep again"),
    ],
)
def test_a_damaged_folder_is_named(runs, tmp_path, file, content, message):
    run = Path(shutil.copytree(runs / "network", tmp_path / "run"))
    (run / file).unlink() if content is None else (run / file).write_text(content)
    with pytest.raises((ValueError, OSError), match=f"{run}.*{message}"):
        compare(run)
