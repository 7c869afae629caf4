import json

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

import manifoldnet as mn
from manifoldnet.training import ManifoldEstimator, ManifoldRegressor, fit, read_config

pytestmark = pytest.mark.usefixtures("one_baseline")

X = np.random.default_rng(0).uniform(-1, 1, (40, 2))
Y = np.c_[X, np.ones(40)]


def logged(folder):
    (version,) = (folder / "lightning_logs").iterdir()
    return yaml.safe_load((version / "hparams.yaml").read_text()), version


def test_only_the_winner_is_logged_though_it_has_no_epochs(tmp_path):
    estimator = ManifoldEstimator(
        "sphere",
        logger=CSVLogger(tmp_path),
        callbacks=[LearningRateMonitor()],
        candidates=["gaussian_process", "network"],
        max_epochs=2,
        refit=False,
    ).fit(X, Y)
    settings, version = logged(tmp_path)
    assert settings["model.head"] == "manifoldnet.nn.GaussianProcessHead"
    (row,) = pd.read_csv(version / "metrics.csv").to_dict("records")
    assert row["test/geodesic"] == pytest.approx(estimator.metrics_["test"]["geodesic"])
    assert row["candidates/network"] > row["candidates/gaussian_process"]
    assert row["baselines/constant/geodesic"] > row["test/geodesic"]
    assert (
        read_config(estimator.save(tmp_path / "run") / "config.yaml")["trainer"]["logger"] is False
    )


def test_tensorboard_gets_the_settings_the_curve_and_the_scores(train, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    result = train("sphere", "--trainer.logger=true --model.optimizer.lr=0.02", x=X, y=Y)
    settings, version = logged(tmp_path / "run")
    assert settings["model.optimizer.lr"] == 0.02 and settings["data.manifold"] == "sphere"
    scalars = events.EventAccumulator(str(version)).Reload().Scalars
    assert len(scalars("train/loss")) == 10
    assert scalars("test/geodesic")[0].value == pytest.approx(result.metrics()["test"]["geodesic"])


def test_a_logger_does_not_end_the_choice_of_a_model(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=Y)
    words = f"--data.path={tmp_path}/a.npz --data.manifold=sphere --trainer.logger=CSVLogger"
    config = read_config(overrides=[*words.split(), "--trainer.logger.save_dir=logs"])
    assert "gaussian_process" in config["candidates"]


def test_the_users_own_trainer_logs_the_parts(tmp_path):
    module = ManifoldRegressor(torch.nn.Flatten(), mn.nn.ProjectionHead(2, mn.Euclidean(3)))
    loader = DataLoader(TensorDataset(torch.tensor(X), torch.tensor(Y)), 40)
    trainer = L.Trainer(max_epochs=1, logger=CSVLogger(tmp_path), enable_checkpointing=False)
    trainer.fit(module, loader, loader)
    assert logged(tmp_path)[0]["model.head"] == "ProjectionHead"


@pytest.mark.parametrize(("every", "last"), [(None, 5), (2, 6)])
def test_patience_counts_epochs(every, last, tmp_path):
    stop = {"monitor": "val/geodesic", "patience": 4, "min_delta": 9}  # so only the first counts
    if every:
        estimator = ManifoldEstimator(
            "sphere", callbacks=[EarlyStopping(**stop)], check_val_every_n_epoch=every
        )
        metrics = estimator.fit(X, Y).metrics_
    else:
        np.savez(tmp_path / "a.npz", x=X, y=Y)
        callbacks = json.dumps([{"class_path": "EarlyStopping", "init_args": stop}])
        words = [f"--data.path={tmp_path}/a.npz", "--data.manifold=sphere"]
        config = read_config(overrides=[*words, f"--trainer.callbacks={callbacks}"])
        metrics = fit(config, tmp_path / "run").metrics()
    assert metrics["history"][-1]["epoch"] == last
