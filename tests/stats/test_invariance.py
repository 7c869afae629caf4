"""Every statistic commutes with the isometries of its manifold, and with a change of units."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

import manifoldnet as mn
from manifoldnet import stats
from manifoldnet.shapes import ShapeClassifier

COUNT = 18
LABELS = np.arange(COUNT) % 2
TIMES = torch.arange(COUNT) / COUNT + torch.from_numpy(LABELS)
SINGLE, DOUBLE = torch.float32, torch.float64


class Change(NamedTuple):
    """`move` is applied in double precision, and multiplies all distances by `scale`."""

    manifold: mn.Manifold
    move: Any
    dtype: torch.dtype = DOUBLE
    scale: float = 1
    tol: float = 1e-7
    keeps_chords: bool = True
    grid: float = 0  # the step to which a point far from the origin is rounded


def seeded():
    return torch.Generator().manual_seed(1)


def turn(n, *batch, dtype=DOUBLE):
    return torch.linalg.qr(torch.randn(*batch, n, n, dtype=dtype, generator=seeded())).Q


def congruence(*variances, dtype):
    mixing = torch.eye(3) + 0.3 * torch.randn(3, 3, generator=seeded())
    a = torch.tensor(variances, dtype=DOUBLE).sqrt()[:, None] * mixing.double()
    tol = 1e-7 if dtype == DOUBLE else 2e-3
    return Change(mn.SPD(3), lambda x: a @ x @ a.mT, dtype, tol=tol, keeps_chords=False)


def similarity(scale, dtype):
    tol = 1e-7 if dtype == DOUBLE else 1e-3
    return Change(mn.Euclidean(3), lambda x: scale * x @ turn(3), dtype, scale, tol)


def translation(manifold, length, dtype):
    shift, tol = length * manifold.translation_mask().double(), 1e-7 if dtype == DOUBLE else 1e-3
    return Change(
        manifold, lambda x: x + shift, dtype, 1, tol, grid=length * torch.finfo(dtype).eps
    )


def other_bases(manifold, dtype):
    def move(x):
        bases = turn(manifold.p, *x.shape[:-2], dtype=x.dtype)
        return turn(manifold.n, dtype=x.dtype) @ x @ bases

    return Change(manifold, move, dtype)


ROTATION = mn.SO(3).project(turn(3))
MOTION = mn.SE3().join(ROTATION, torch.tensor([450_000, 5_400_000, 100.0]))
CHANGES = {
    "tiny": similarity(1e-25, DOUBLE),
    "huge": similarity(1e25, DOUBLE),
    "tiny single": similarity(1e-25, SINGLE),
    "huge single": similarity(1e25, SINGLE),
    "far": translation(mn.Euclidean(3), 2.0**36, DOUBLE),
    "far single": translation(mn.Euclidean(3), 2.0**14, SINGLE),
    "far poses single": translation(mn.SE3(), 2.0**14, SINGLE),
    "map coordinates": Change(mn.SE3(), lambda x: MOTION @ x, tol=1e-6),
    "mixed units": congruence(1e-50, 1, 1e50, dtype=DOUBLE),
    "mixed units single": congruence(1e25, 1e-10, 1e-25, dtype=SINGLE),
    "inverse": Change(mn.SPD(3), torch.linalg.inv, keeps_chords=False),
    "logarithms": Change(
        mn.LogEuclideanSPD(3),
        lambda x: 1e-25 * turn(3) @ x @ turn(3).mT,
        SINGLE,
        tol=5e-3,
        keeps_chords=False,
    ),
    "bases": other_bases(mn.Grassmann(4, 2), DOUBLE),
    "complex bases": other_bases(mn.Grassmann(3, 2, complex=True), torch.complex128),
    "directions": Change(mn.Sphere(4), lambda x: x @ turn(4)),
    "rotations": Change(mn.SO(3), lambda x: ROTATION @ x.mT @ ROTATION),
    "landmarks": Change(mn.Kendall(4, 2), lambda x: x @ turn(2, *x.shape[:-2]).matrix_power(2)),
}


@functools.cache
def sample(M, gridded):
    """Two groups along a noisy geodesic, with the digits that they keep far from the origin."""
    x = M.random(dtype=DOUBLE, generator=seeded())
    noise = torch.randn(COUNT, M.dim, dtype=DOUBLE, generator=seeded())
    coords = 0.1 * noise * torch.linspace(0.5, 1, M.dim) + 0.15 * TIMES[:, None]
    points = M.exp(x, M.from_coords(x, coords))
    if gridded:
        points = torch.where(M.translation_mask(), (points * 512).round() / 512, points)
    return points


def centers(M, X):
    weights = 1 + TIMES
    found = [f(M, X, weights) for f in (stats.karcher_mean, stats.geometric_median)]
    assert all(each.converged and each.point.dtype == X.dtype for each in found)
    return {"points": torch.stack([each.point for each in found])}


def chordal(M, X):
    centers = [stats.extrinsic_mean]
    if isinstance(M, mn.Grassmann):
        centers += [stats.subspace_mean, stats.flag_median]
    points = torch.stack([center(M, X).point for center in centers])
    return {"points": points, "numbers": stats.goodall_test(M, X[::2], X[1::2])}


def spread(M, X):
    covariance, pca = stats.tangent_covariance(M, X), stats.TangentPCA(M, 2).fit(X)
    variances = covariance.trace(), covariance.matrix().trace(), *pca.explained_variance_
    return {
        "points": pca.inverse_transform(pca.transform(X)),
        "lengths": [*(v.sqrt() for v in variances), pca.transform(X).abs()],
        "numbers": [pca.explained_variance_ratio_],
    }


def significance(M, X):
    test = functools.partial(stats.permutation_test, M, X[:5], X[5:], permutations=49)
    found = [test(statistic=s, generator=seeded()) for s in ("energy", "mean", "hotelling")]
    return {"numbers": [*sum(found, ()), *stats.hotelling_test(M, X[::2], X[1::2])]}


def bootstrap(M, X):
    ball, ellipsoid = (
        stats.bootstrap_region(M, X, 0.8, shape=shape, resamples=9, generator=seeded())
        for shape in ("ball", "ellipsoid")
    )
    numbers = [ellipsoid.radius, ellipsoid.distance(X)]
    return {"points": ball.center, "lengths": [ball.radius], "numbers": numbers}


def regressions(M, X):
    models = [stats.GeodesicRegression(M), *(stats.KernelRegression(M, None, i) for i in (0, 1))]
    points = torch.cat([model.fit(TIMES, X).predict(TIMES[:3]) for model in models])
    assert points.dtype == X.dtype
    return {"points": points, "numbers": [model.score(TIMES, X) for model in models]}


def classifiers(M, X):
    models = [
        stats.KNeighborsClassifier(M, 3, "distance"),
        stats.NearestCentroid(M),
        ShapeClassifier(M),
    ]
    return {"numbers": [m.fit(X[4:], LABELS[4:]).predict_proba(X[:4]) for m in models]}


def clusters(M, X):
    means = stats.KMeans(M, 3, n_init=1, random_state=0).fit(X)
    tree = stats.AgglomerativeClustering(M).fit(X)
    return {
        "points": means.cluster_centers_,
        "lengths": [means.inertia_**0.5, tree.distances_],
        "numbers": [means.labels_, tree.labels_],
    }


def analysis(M, X):
    found = stats.analyze(M, X, LABELS, modes=2, generator=seeded())
    return {
        "points": found.pca.mean_,
        "lengths": [found.radii, found.scores.abs(), M.dist(*found.mode(0, torch.tensor([-1, 1])))],
        "numbers": [found.tree.labels_, *sum(found.tests.values(), ())],
    }


@functools.cache
def unmoved(statistic, M, gridded):
    return statistic(M, sample(M, gridded))


STATISTICS = [centers, chordal, spread, significance, bootstrap, regressions, classifiers]
STATISTICS += [clusters, analysis]


@pytest.mark.parametrize(
    ("statistic", "name"),
    [(s, n) for s in STATISTICS for n, c in CHANGES.items() if c.keeps_chords or s is not chordal],
)
def test_statistics_commute_with_isometries(statistic, name):
    change = CHANGES[name]
    M, gridded = change.manifold, change.grid > 0
    before = unmoved(statistic, M, gridded)
    after = statistic(M, change.move(sample(M, gridded)).to(change.dtype))
    # A centre is rounded to the grid too, and so moves whatever is measured from it.
    slack = change.tol + 20 * change.grid
    if "points" in before:
        misses = M.dist(change.move(before["points"]), after["points"]) / change.scale
        assert misses.max() < change.tol + 2 * change.grid
    for kind, unit in [("lengths", change.scale), ("numbers", 1)]:
        for ours, theirs in zip(before.get(kind, []), after.get(kind, []), strict=True):
            theirs = torch.as_tensor(theirs, dtype=DOUBLE) / unit
            ours = torch.as_tensor(ours, dtype=DOUBLE)
            torch.testing.assert_close(theirs, ours, rtol=slack, atol=slack / 10)
