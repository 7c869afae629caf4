"""Class probabilities are calibrated where no head can do that by itself."""

import numpy as np
import pytest
import torchvision  # noqa: F401  # it has an MLP too, which the bare name must not mean

import manifoldnet as mn


def draw(count, seed):
    """Labels that the inputs leave uncertain, and a number beside them."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 2))
    return x, (random.random(count) < 1 / (1 + np.exp(-2 * x[:, 0]))).astype(int), x[:, 1]


@pytest.mark.parametrize("split", [{"cross_validate": 2}, {"validation": 0.4, "calibration": 0}])
def test_a_class_beside_another_target_is_calibrated(split, tmp_path):
    x, kind, size = draw(200, 0)
    estimator = mn.training.ManifoldEstimator(
        ["classes", "euclidean"], candidates=["gaussian_process"], **split
    )
    model = mn.load(estimator.fit(x, {"kind": kind, "size": size}).save(tmp_path / "run"))
    x, kind, _ = draw(4000, 1)

    def log_loss():
        return -model(x)["kind"].square()[np.arange(len(x)), kind].log().mean()

    calibrated, model.temperatures = log_loss(), {}
    assert calibrated < 0.51 < log_loss()  # the true probabilities give 0.46


def test_a_network_that_learns_from_all_samples_takes_the_temperature_of_its_folds():
    """It fits its random labels exactly, so they would call for no temperature."""
    random = np.random.default_rng(0)
    x, labels = random.normal(size=(2, 40, 30)), random.integers(2, size=40)
    settings = {"backbone": "MLP", "max_epochs": 12, "lr": 0.02, "head__loss": "cross_entropy"}
    estimator = mn.training.ManifoldEstimator("classes", cross_validate=2, **settings)
    estimator.set_params(check_val_every_n_epoch=12).fit(x[0], labels)
    assert estimator.score(x[0], labels) == 1
    assert estimator.predict_proba(x[1]).max(1).mean() < 0.85
