"""The scoreboard's problems with recordings, covariances or classes, and scripts for them."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.model_selection import GroupKFold

from experiments.figures import data_path
from experiments.scoreboard_problems import (
    Array,
    Drawn,
    Known,
    Problem,
    Random,
    Scores,
    angles,
    degrees_off,
    held_out_groups,
    leading,
)

_WINDOW, _HOP, _RATE = 128, 12, 500 / 7


def antennas(random: Random, train: int, test: int) -> Drawn:
    def noise(*shape: int) -> Array:
        return random.normal(size=(train + test, *shape, 2)).view(complex)[..., 0] / 2**0.5

    bearings = np.sort(random.uniform(-60, 50, (train + test, 2))) + np.array([0, 10])
    steering = np.exp(1j * np.pi * np.arange(8)[:, None] * np.sin(np.radians(bearings))[:, None])
    snapshots = steering @ noise(2, 32) + noise(8, 32)
    return Drawn(snapshots.astype(np.complex64), steering.astype(np.complex64), train)


def gravity(random: Random, held: int) -> Drawn:
    x, y, trials = [], [], []
    for name, rows in np.load(data_path("$MANIFOLDNET_DATA/broad_imu/trials.npz")).items():
        for end in range(_WINDOW, len(rows), _HOP):
            if np.isfinite(rows[end - 1]).all():
                x.append(rows[end - _WINDOW : end, :6].T)
                y.append(rows[end - 1, 6:])
                trials.append(name)
    up = Rotation.from_quat(np.roll(y, -1, 1)).apply([0, 0, 1], inverse=True)
    return held_out_groups(random, held, np.array(x), up, np.array(trials))


def eeg(random: Random, held: int) -> Drawn:
    stored = np.load(data_path("$MANIFOLDNET_DATA/ssvep/covariances.npz"))
    return held_out_groups(random, held, stored["x"], stored["y"], stored["subject"])


def series(random: Random, train: int, test: int, channels: int, steps: int) -> Drawn:
    """Normal noise, with a covariance whose logarithm is a mixture of four fixed matrices."""
    terms = random.normal(size=(5, channels, channels)) / channels**0.5
    weights = np.c_[np.ones(train + test), random.uniform(-0.5, 0.5, (train + test, 4))]
    logs = np.tensordot(weights, terms + terms.swapaxes(1, 2), 1) / 2
    x = _applied(np.exp, logs / 2) @ random.normal(size=(train + test, channels, steps))
    return Drawn(x.astype(np.float32), _applied(np.exp, logs), train)


def many_classes(random: Random, classes: int, train: int, test: int) -> Drawn:
    labels = random.permutation(train + test) % classes
    x = random.normal(size=(classes, 32))[labels] + 0.5 * random.normal(size=(len(labels), 32))
    return Drawn(x.astype(np.float32), labels, train)


def digits(random: Random, train: int) -> Drawn:
    x, y = load_digits(return_X_y=True)
    order = random.permutation(len(x))
    return Drawn(x[order], y[order], train)


def _applied(function: Callable[[Array], Array], matrices: Array) -> Array:
    values, vectors = np.linalg.eigh(matrices)
    return vectors * function(values)[..., None, :] @ vectors.swapaxes(-1, -2)


def _whitened_log(matrices: Array, pole: Array) -> Array:
    root = _applied(lambda values: values**-0.5, pole)
    return _applied(np.log, root @ matrices @ root)


def affine_distance(x: Array, truth: Array, found: dict[str, Array]) -> Scores:
    logs = _whitened_log(found["y"].astype(float), truth)
    return {"error": float(np.linalg.norm(logs, axis=(1, 2)).mean())}


def percent_wrong(x: Array, truth: Array, found: dict[str, Array]) -> Scores:
    return {"error": 100 * float(np.mean(found["label"].astype(str) != truth.astype(str)))}


def snapshot_svd(known: Known) -> dict[str, Array]:
    return {"y": leading(known.new, known.y.shape[-1])}


def turned_mean(known: Known) -> dict[str, Array]:
    """The accelerations, turned by the gyroscope to the last frame, under the best window."""

    def turned(x: Array) -> Array:
        back, vectors = Rotation.identity(len(x)), []
        for step in x.astype(float).transpose(2, 0, 1)[::-1]:
            vectors.append(back.apply(step[:, 3:]))
            back = back * Rotation.from_rotvec(-step[:, :3] / _RATE)
        return np.stack(vectors, -1)

    ages, train = np.linspace(0, 1, _WINDOW + 2)[1:-1], turned(known.x)
    windows = [ages**a * (1 - ages) ** b for a in (0, 0.5, 1, 2) for b in (0, 0.5, 1, 2)]
    best = min(windows, key=lambda window: angles(train @ window, known.y).mean())
    return {"y": turned(known.new) @ best}


def _tangent_features(known: Known) -> tuple[Array, Array]:
    from pyriemann.tangentspace import TangentSpace

    space = TangentSpace().fit(known.x.astype(float))
    return space.transform(known.x.astype(float)), space.transform(known.new.astype(float))


def tangent_logistic(known: Known) -> dict[str, Array]:
    x, new = _tangent_features(known)
    return {"label": LogisticRegression(max_iter=1000).fit(x, known.y).predict(new)}


def tuned_tangent_logistic(known: Known) -> dict[str, Array]:
    """With the penalty that does best on held-out people."""
    x, new = _tangent_features(known)
    folds = list(GroupKFold(4).split(x, groups=known.group))
    search = LogisticRegressionCV(Cs=np.logspace(-3, 1, 9), cv=folds, max_iter=1000)
    return {"label": search.fit(x, known.y).predict(new)}


def log_ridge(known: Known) -> dict[str, Array]:
    def logs(x: Array) -> Array:
        x = x.astype(float)
        return _applied(np.log, x @ x.swapaxes(1, 2) / x.shape[2]).reshape(len(x), -1)

    targets = _applied(np.log, known.y).reshape(len(known.y), -1)
    found = RidgeCV(np.logspace(-2, 4, 13)).fit(logs(known.x), targets).predict(logs(known.new))
    return {"y": _applied(np.exp, found.reshape(-1, *known.y.shape[1:]))}


def logistic(known: Known) -> dict[str, Array]:
    center, scale = known.x.mean(0), known.x.std()
    model = LogisticRegression(max_iter=200).fit((known.x - center) / scale, known.y)
    return {"label": model.predict((known.new - center) / scale)}


_CLASSES = {"score": percent_wrong, "unit": "% wrong", "manifold": "classes"}
_CROSS_ENTROPY = {"`fit`, cross-entropy": ["--model.head.loss", "cross_entropy"]}
INPUT_PROBLEMS = {
    "antennas": Problem(antennas, scripts={"SVD of the snapshots": snapshot_svd}),
    "gravity": Problem(
        gravity,
        degrees_off,
        "degrees",
        manifold="sphere",
        scripts={"Gyroscope-turned mean": turned_mean},
    ),
    "series": Problem(
        series,
        affine_distance,
        "distance",
        manifold="spd",
        scripts={"Ridge on logarithms": log_ridge},
    ),
    "eeg": Problem(
        eeg,
        scripts={
            "Tangent logistic regression": tangent_logistic,
            "The same, with a tuned penalty": tuned_tangent_logistic,
        },
        **_CLASSES,  # type: ignore[arg-type]
    ),
    **{
        draw.__name__: Problem(
            draw,
            scripts={"Logistic regression": logistic},
            variants=_CROSS_ENTROPY,
            **_CLASSES,  # type: ignore[arg-type]
        )
        for draw in (digits, many_classes)
    },
}
