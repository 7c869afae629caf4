"""Statistics"""

import dataclasses
import functools
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import inputs, peers
from experiments.benchmarks.groups.headline import RESIDUAL, span
from experiments.benchmarks.peers import Lazy, geomstats, on_host
from experiments.benchmarks.row import Peer, Row

Work = functools.partial(Row, dtype=torch.float64, tol=1e-3)
SPHERE, SPD = mn.Sphere(3), mn.SPD(8)
CLUSTERS = 5

scipy_stats = Lazy("scipy.stats")
riemann_median = Lazy("pyriemann.geometry.median")
riemann_classification = Lazy("pyriemann.classification")
riemann_clustering = Lazy("pyriemann.clustering")
riemann_stats = Lazy("pyriemann.stats")
riemann_tangent = Lazy("pyriemann.tangentspace")
decomposition = Lazy("sklearn.decomposition")


def directions(count: int, n: int = 3) -> list[Tensor]:
    """Within about half a radian of one pole."""
    return [torch.nn.functional.normalize(inputs.normal(count, n) * 0.7 + 1, dim=-1)]


def rotations(count: int) -> list[Tensor]:
    return [torch.linalg.matrix_exp(inputs.hat(0.3 * inputs.normal(count, 3)))]


def classes(count: int) -> list[Tensor]:
    """Overlapping classes of 8 x 8 covariances, taken in turn, and their labels."""
    labels = torch.arange(count) % CLUSTERS
    scales = (0.3 * inputs.normal(CLUSTERS, 8, 1)).exp()[labels]
    return [scales * inputs.covariances(count, 8) * scales.mT, labels]


def patches(count: int) -> list[Tensor]:
    """Overlapping clusters of directions, taken in turn."""
    middles = torch.cat([torch.eye(3), -torch.eye(2, 3)])[torch.arange(count) % CLUSTERS]
    return [torch.nn.functional.normalize(middles + 0.3 * inputs.normal(count, 3), dim=-1)]


def noisy_arc(count: int) -> list[Tensor]:
    times = torch.linspace(-1, 1, count).double()
    arc = torch.stack([times.cos(), times.sin(), 0 * times], 1)
    return [times, torch.nn.functional.normalize(arc + 0.1 * inputs.normal(count, 3), dim=-1)]


def two_groups(permutations: int) -> list[Tensor]:
    return [*inputs.covariances(100, 8).split(50), torch.tensor(permutations)]


def in_full(peer: Peer, count: int) -> Peer:
    """For work that cannot be scaled up from fewer items."""
    return dataclasses.replace(peer, fewest=count)


def small(row: Row, count: int = 30) -> Row:
    """The same work on a sample so small that the cost is that of the calls."""
    name = re.sub(r"\d[\d,]{2,}(?= x|$)", str(count), row.name)
    note = "the fixed cost of each torch call and check"
    rivals = [in_full(peer, count) for peer in row.peers]
    return dataclasses.replace(
        row, name=name, count=count, peers=rivals, cpu=1 / 1.5, cuda=None, note=note
    )


def median_on(manifold: mn.Manifold) -> Any:
    return lambda points: mn.stats.geometric_median(manifold, points, tol=RESIDUAL).point


def variances_on(manifold: mn.Manifold) -> Any:
    return lambda points: mn.stats.TangentPCA(manifold, 2).fit(points).explained_variance_


def pyriemann_variances(points: Any) -> Any:
    coords = riemann_tangent.TangentSpace().fit_transform(points)
    return decomposition.PCA(2).fit(coords).explained_variance_


def textbook_flag_mean(frames: Tensor) -> Tensor:
    stacked = frames.transpose(0, 1).flatten(1)
    return torch.linalg.svd(stacked, full_matrices=False).U[:, : frames.shape[-1]]


def kmeans(manifold: mn.Manifold, points: Tensor) -> Tensor:
    model = mn.stats.KMeans(manifold, CLUSTERS, init=points[:CLUSTERS], tol=0)
    return model.fit(points).cluster_centers_


def pyriemann_kmeans(points: Any) -> Any:
    model = riemann_clustering.Kmeans(CLUSTERS, init=points[:CLUSTERS]).fit(points)
    return np.array(model.centroids())


def classified(make: Any) -> Any:
    return lambda points, labels: make().fit(points, labels).predict(points)


def scipy_permutations(x: Any, y: Any, count: Any) -> Any:
    """The same F ratio on pyRiemann's tangent vectors, vectorised over the permutations."""
    coords = riemann_tangent.TangentSpace().fit_transform(np.concatenate([x, y]))
    coords -= coords.mean(0)
    total, n = np.square(coords).sum(), len(coords)

    def ratio(first: Any, second: Any, axis: int) -> Any:
        between = np.square(coords[first].sum(-2)).sum(-1) * n / (len(x) * len(y))
        return (n - 2) * between / (total - between)

    groups = np.split(np.arange(n), [len(x)])
    return scipy_stats.permutation_test(groups, ratio, n_resamples=int(count)).statistic


def pyriemann_permutations(x: Any, y: Any, count: Any) -> Any:
    """Its quickest mode, whose F ratio of pairwise distances is close to ours."""
    test = riemann_stats.PermutationDistance(int(count) + 1, mode="pairwise")
    labels = np.repeat([0, 1], [len(x), len(y)])
    return test.test(np.concatenate([x, y]), labels, verbose=False)[1][0]


def scipy_bootstrap(points: Any) -> Any:
    """The same studentised ball around the mean direction."""
    middle = scipy_stats.directional_stats(points).mean_direction
    cosines = points @ middle
    logs = (points - np.outer(cosines, middle)) / np.sinc(np.arccos(cosines) / np.pi)[:, None]

    def pivot(rows: Any, axis: int) -> Any:
        mean = scipy_stats.directional_stats(points[rows], axis=-2, normalize=False).mean_direction
        return np.arccos((mean @ middle).clip(max=1)) / np.sqrt(logs[rows].var(-2).sum(-1))

    options = {"n_resamples": 999, "method": "percentile", "alternative": "less"}
    bound = scipy_stats.bootstrap([np.arange(len(points))], pivot, **options).confidence_interval
    return bound.high * np.sqrt(logs.var(0).sum())


def scipy_rotation_mean(matrices: Any) -> Any:
    return peers.scipy_rotation(matrices).mean().as_matrix()


LARGE = [
    Work(
        "Karcher mean, 1,000 x SPD(8)",
        inputs.spd("x", 8),
        1000,
        lambda points: mn.stats.karcher_mean(SPD, points, tol=RESIDUAL).point,
        peers.pyriemann(functools.partial(peers.riemann_mean["mean_riemann"], tol=RESIDUAL)),
    ),
    Work(
        "Geometric median, 1,000 x SPD(8)",
        inputs.spd("x", 8),
        1000,
        median_on(SPD),
        [
            *peers.pyriemann(functools.partial(riemann_median["median_riemann"], tol=RESIDUAL)),
            geomstats("spd_median"),
        ],
    ),
    Work(
        "Geometric median, 20,000 x Sphere(3)",
        directions,
        20_000,
        median_on(SPHERE),
        [geomstats("sphere_median")],
    ),
    Work(
        "Extrinsic mean, 100,000 x SO(3)",
        rotations,
        100_000,
        lambda points: mn.stats.extrinsic_mean(mn.SO(3), points).point,
        [on_host("SciPy", scipy_rotation_mean)],
    ),
    Work(
        "Extrinsic mean, 100,000 x Sphere(3)",
        directions,
        100_000,
        lambda points: mn.stats.extrinsic_mean(SPHERE, points).point,
        [on_host("SciPy", lambda points: scipy_stats.directional_stats(points).mean_direction)],
    ),
    Work(
        "Circle mean, 100,000",
        functools.partial(directions, n=2),
        100_000,
        lambda points: mn.stats.circle_mean(mn.Sphere(2), points).point,
        [geomstats("circle_mean")],
    ),
    Row(
        "Flag mean, 256 x (784, 5)",
        inputs.grassmann("y", 784, 5, shared=True),
        256,
        lambda frames: mn.stats.flag_mean(mn.Grassmann(784, 5), frames).point,
        [Peer("textbook", textbook_flag_mean, fewest=256)],
        answer=span,
    ),
    Work(
        "Tangent PCA, 1,000 x SPD(8)",
        inputs.spd("x", 8),
        1000,
        variances_on(SPD),
        [on_host("pyRiemann", pyriemann_variances)],
    ),
    Work(
        "Tangent PCA, 5,000 x Sphere(64)",
        functools.partial(directions, n=64),
        5000,
        variances_on(mn.Sphere(64)),
        [geomstats("sphere_pca")],
    ),
    Work(
        "Geodesic regression, 1,000 x Sphere(3)",
        noisy_arc,
        1000,
        lambda t, y: mn.stats.GeodesicRegression(SPHERE, tol=RESIDUAL).fit(t, y).predict(t),
        [geomstats("sphere_regression")],
    ),
    Work(
        "9,999 permutations, 2 x 50 x SPD(8)",
        two_groups,
        9999,
        lambda x, y, count: (
            mn.stats.permutation_test(
                SPD, x, y, statistic="mean", permutations=int(count)
            ).statistic
        ),
        [on_host("SciPy", scipy_permutations), on_host("pyRiemann", pyriemann_permutations)],
        tol=0.1,
    ),
    Work(
        "999 bootstrap resamples, 200 x Sphere(3)",
        directions,
        200,
        lambda x: mn.stats.bootstrap_region(SPHERE, x, center=mn.stats.extrinsic_mean).radius,
        [in_full(on_host("SciPy", scipy_bootstrap), 200)],
        tol=0.15,
    ),
    Work(
        "k-means, 5 clusters, 500 x SPD(8)",
        lambda count: classes(count)[:1],
        500,
        functools.partial(kmeans, SPD),
        [in_full(on_host("pyRiemann", pyriemann_kmeans), 500)],
        tol=0.05,
    ),
    Work(
        "k-means, 5 clusters, 5,000 x Sphere(3)",
        patches,
        5000,
        functools.partial(kmeans, SPHERE),
        [in_full(geomstats("sphere_kmeans"), 5000)],
        tol=0.05,
    ),
    Work(
        "5 nearest neighbours, 300 x 300 x SPD(8)",
        classes,
        300,
        classified(lambda: mn.stats.KNeighborsClassifier(SPD)),
        [on_host("pyRiemann", classified(riemann_classification["KNearestNeighbor"]))],
        power=2,
    ),
    Work(
        "Nearest centroid, 5 classes, 1,000 x SPD(8)",
        classes,
        1000,
        classified(lambda: mn.stats.NearestCentroid(SPD)),
        [on_host("pyRiemann", classified(riemann_classification["MDM"]))],
    ),
    Work(
        "Agglomerative clustering, 2,000 x Sphere(3)",
        directions,
        2000,
        lambda points: mn.stats.AgglomerativeClustering(SPHERE, 2).fit(points).distances_,
        [in_full(geomstats("sphere_tree"), 2000)],
        power=2,
    ),
]

ROWS = [
    *LARGE,
    *[small(row) for row in LARGE if not re.search("permutations|Flag|k-means", row.name)],
]
