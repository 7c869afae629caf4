import json
import os
import pickle
import random
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy.spatial.transform import Rotation
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import manifoldnet as mn
from manifoldnet._core.messages import respelt
from manifoldnet.cli import main
from manifoldnet.training import ManifoldEstimator, evaluate_run, predict
from manifoldnet.training.array_runs import argument_name

pytestmark = pytest.mark.usefixtures("one_baseline")

X = np.random.default_rng(0).uniform(-1, 1, (60, 2))
PLANES = np.eye(4, 2) + X[:, :, None].repeat(2, 1) * [[0, 0], [0, 0], [1, 0], [0, 1]]
DIRECT = {"head": "GaussianProcessHead", "refit": False}
BRIEF = {"max_epochs": 6, "backbone__widths": [16], "batch_size": 8, "lr": 0.03}


def test_it_is_the_default_fit_and_leaves_no_trace(tmp_path, monkeypatch, capfd):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    monkeypatch.chdir(tmp_path)
    before = states(), dict(os.environ)
    x, y = X[:9], PLANES[:9]
    estimator = ManifoldEstimator(cross_validate=2).fit(x, y)
    assert (states(), dict(os.environ)) == before
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())

    np.savez("mine.npz", x=x, y=y)
    words = ["--data.path=mine.npz", "--data.manifold=grassmann", "--cross_validate=2"]
    result = mn.training.fit(mn.training.read_config(overrides=words), "run")
    assert estimator.metrics_ == result.metrics()
    np.testing.assert_array_equal(estimator.predict(X), mn.load("run")(X))
    estimator.save("saved")
    assert evaluate_run("saved").metrics() == result.metrics()


def test_a_pickled_estimator_saves_a_run_that_may_move(tmp_path):
    table, mass = pd.DataFrame(X, columns=["y", "group"]), scipy.sparse.diags([1.0, 2, 3, 4])
    estimator = ManifoldEstimator(mn.Grassmann(4, 2, mass=mass), **BRIEF)
    estimator = pickle.loads(pickle.dumps(estimator.fit(table, PLANES, np.arange(60) // 3)))
    frames = estimator.predict(table[["group", "y"]])
    np.testing.assert_allclose(frames.mT @ mass.toarray() @ frames, [np.eye(2)] * 60, atol=1e-5)
    assert estimator.metrics_["test"]["groups"] == 2
    run = shutil.move(estimator.save(tmp_path / "run"), tmp_path / "moved")
    with pytest.raises(FileExistsError, match="another folder"):
        estimator.save(run)
    assert evaluate_run(run).metrics() == json.loads((run / "metrics.json").read_text())
    table[["group", "y"]].to_csv(tmp_path / "new.csv", index=False)
    predict(run, tmp_path / "new.csv", tmp_path / "out.npz")
    written = np.load(tmp_path / "out.npz")
    np.testing.assert_allclose(written["y"], frames, atol=1e-6)
    np.testing.assert_allclose(written["radius"], estimator.radii(table), rtol=1e-5)
    again = ManifoldEstimator(init=run, max_epochs=0)
    np.testing.assert_allclose(again.fit(table, PLANES).predict(table), frames, atol=1e-6)
    with pytest.raises(ValueError, match="in its order: y, group"):
        again.fit(table[["group", "y"]], PLANES)


def test_a_search_over_a_pipeline_sets_what_was_never_given():
    y = np.sin(2 * X[:, 0]) + X[:, 1]
    pipeline = make_pipeline(StandardScaler(), ManifoldEstimator("euclidean", **BRIEF))
    grid = {"manifoldestimator__optimizer__eps": np.array([1e3, 1e-8])}
    search = GridSearchCV(pipeline, grid, cv=[(np.arange(45), np.arange(45, 60))]).fit(X, y)
    assert search.best_index_ == 1 and search.best_score_ > 0.8
    best, weights = search.best_estimator_, np.arange(60.0)
    assert best[-1].config_["model"]["optimizer"]["init_args"]["eps"] == 1e-8
    assert best.score(X, y, weights) == pytest.approx(
        r2_score(y, best.predict(X), sample_weight=weights), 1e-5
    )
    with pytest.raises(NotFittedError):
        clone(best[-1]).predict(X)


def test_labels_come_back_as_they_were_given():
    labels = np.array([10, -2, 9])[np.digitize(X[:, 0], [-0.3, 0.3])]
    estimator = ManifoldEstimator("classes", **BRIEF | {"max_epochs": 15}).fit(X, labels)
    assert is_classifier(estimator) and estimator.classes_.tolist() == [-2, 9, 10]
    assert estimator.score(X, labels) > 0.8
    assert estimator.predict_proba([[1, 0], [-1, 0]]).argmax(1).tolist() == [1, 2]
    assert not hasattr(ManifoldEstimator(), "predict_proba")


def test_several_inputs_and_targets_come_and_go_as_dicts(tmp_path):
    x = {"y": X[:, 1], "plane": PLANES}
    y = {"y": X[:, 1] + 5, "side": X[:, 1] > 0}
    estimator = ManifoldEstimator(["euclidean", "classes"], max_epochs=15, batch_size=8).fit(x, y)
    found = estimator.predict(dict(reversed(x.items())))
    assert found["side"].dtype == bool and (found["side"] == y["side"]).mean() > 0.8
    assert np.abs(found["y"] - y["y"]).mean() < 0.2 and estimator.score(x, y) > 0.5
    assert estimator.radii(x, 0.5)["y"].shape == (60,)
    assert evaluate_run(estimator.save(tmp_path)).metrics() == estimator.metrics_


def test_predictions_have_the_form_of_the_targets():
    turns = Rotation.from_rotvec(np.c_[X, X[:, 0]] / 2)
    estimator = ManifoldEstimator("so", quaternion="xyzw", **DIRECT).fit(X, turns.as_quat())
    angles = (Rotation.from_quat(estimator.predict(X)) * turns.inv()).magnitude()
    assert angles.mean() < 0.01
    scale = float(mn.SO(3).dist(torch.eye(3), torch.tensor([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])))
    errors = estimator.errors(X, turns.as_quat())
    np.testing.assert_allclose(errors, angles * scale / (np.pi / 2), atol=1e-5)
    with pytest.raises(ValueError, match=r"x\[1\] holds NaN"):
        estimator.predict([[0, 0], [0, np.nan]])
    with pytest.raises(ValueError, match=r"inputs of shape \(2,\)"):
        estimator.predict(X[0])


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, PLANES.mT, "covariances, give rank$"),
        ({}, np.where(X[:, :1, None] > 0.9, np.nan, PLANES), "; skip_bad=True leaves"),
        ({}, PLANES[1:], r"x has shape \(60, 2\) but y"),
        ({"max_epoch": 3}, PLANES, r"did you mean max_epochs\?"),
        ({"backbone": torch.nn.Flatten()}, PLANES, "give the class"),
    ],
)
def test_errors_name_the_arguments(settings, y, message):
    with pytest.raises(ValueError, match=message):
        ManifoldEstimator(**settings).fit(X, y)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("or add --data.sample_axis last", "or add sample_axis='last'"),
        ("name them with --data.x and --data.y", "name them with x and y"),
        ("give --candidates [a] --refit false to go", "give candidates=['a'] refit=False to go"),
        ("give --data.split random.", "give split='random'."),
        ("--data.rank is 5 in a--b", "rank is 5 in a--b"),
        ("give --model.optimizer.lr, or", "give optimizer__lr, or"),
    ],
)
def test_options_are_respelt(message, expected):
    assert respelt(message, argument_name) == expected


def test_warnings_name_arguments_in_python_and_options_in_a_command(tmp_path, capsys):
    spread = np.random.default_rng(0).normal(size=(60, 3))
    with pytest.warns(UserWarning, match="use head='ProjectionHead'"):
        ManifoldEstimator("sphere", head="TangentHead", max_epochs=1).fit(X, spread)
    (tmp_path / "config.yaml").write_text("data: json.JSONDecoder")
    assert main(["fit", "--resume", "--out", str(tmp_path)]) == 2
    assert "pass --trust json" in capsys.readouterr().err
