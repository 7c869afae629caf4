"""The usual first look at a sample: mean, modes of variation, group test, distances, clusters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from manifoldnet.manifolds import Euclidean, Kendall, Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.clustering.hierarchy import AgglomerativeClustering, tree_from_distances
from manifoldnet.stats.components.covariance import tangent_coords
from manifoldnet.stats.components.pca import TangentPCA
from manifoldnet.stats.estimator import data_set
from manifoldnet.stats.inference.goodall import goodall_test
from manifoldnet.stats.inference.hotelling import Significance, hotelling_test
from manifoldnet.stats.inference.permutation import permutation_test
from manifoldnet.stats.sample import Points

MAX_POINTS = 10_000  # all their distances are held, and written out as text


@dataclass(frozen=True)
class Analysis:
    """`scores` (N, modes) are those of `pca`, and `radii` (N,) the distances to its mean."""

    manifold: Manifold
    points: Tensor
    groups: list[str] | None
    distances: Tensor
    pca: TangentPCA
    scores: Tensor
    radii: Tensor
    tree: AgglomerativeClustering
    tests: dict[str, Significance]

    def mode(self, index: int, deviations: Tensor) -> Tensor:
        """The points that lie so many standard deviations (n,) from the mean along one mode."""
        lengths = deviations.to(self.radii) * self.pca.explained_variance_[index].sqrt().to(
            self.radii
        )
        steps = self.manifold.per_point(lengths) * self.pca.components_[index]
        return self.manifold.exp(self.pca.mean_, steps)


def analyze(
    manifold: Manifold,
    points: Points,
    groups: ArrayLike | None = None,
    *,
    modes: int = 3,
    clusters: int | None = None,
    generator: torch.Generator | None = None,
) -> Analysis:
    """Compute a sample's distances, mean, modes of variation, clusters and group tests at once.

    Args:
        manifold: Where the points lie.
        points: One sample (N, *shape) of 3 to 10,000 points.
        groups: A label (N,) for each point, which is read as text. The groups are compared.
        modes: The number of components of tangent PCA.
        clusters: The number of clusters. By default the tree is cut in its widest gap.
        generator: The source of the permutations.

    Returns:
        An analysis for `mn.report.write_analysis`. It has `distances` (N, N), the fitted `pca` with
            its `scores` (N, modes), the distances `radii` (N,) to the Karcher mean `pca.mean_`, and
            `tree`, an `AgglomerativeClustering` with Ward's linkage. `tests` holds "permutation", a
            test of the means; for two groups also "hotelling", and for two groups of landmarks
            "goodall". `mode(i, deviations)` gives the points that lie so many standard deviations
            from the mean along mode i.

    Examples:
        >>> points = torch.cat([torch.randn(10, 2), torch.randn(10, 2) + 10])
        >>> found = mn.stats.analyze(mn.Euclidean(2), points, ["a"] * 10 + ["b"] * 10)
        >>> found.tree.n_clusters_, found.tests["permutation"].pvalue.item() < 0.001
        (2, True)
    """
    points = data_set(manifold, points, name="points")
    if not 3 <= len(points) <= MAX_POINTS:
        raise ValueError(
            f"an analysis takes 3 to {MAX_POINTS:,} points, not {len(points):,}: "
            + ("add some" if len(points) < 3 else "take a random subset")
        )
    names = None if groups is None else [str(group) for group in np.asarray(groups)]
    if names is not None and len(names) != len(points):
        raise ValueError(f"there are {len(names)} groups for {len(points)} points: give one each")
    modes = min(size("modes", modes), len(points) - 1, manifold.dim)
    if clusters is not None:
        size("clusters", clusters, most=len(points))

    distances = manifold.cdist(points)
    mean = karcher_mean(manifold, points).point
    pca = TangentPCA(manifold, modes).fit(points, mean=mean)
    coords = tangent_coords(manifold, mean, points)
    scores = coords @ manifold.to_coords(mean, pca.components_).mT

    tree = tree_from_distances(distances, clusters, "ward")
    tests = {} if names is None else _tests(manifold, points, coords, names, generator)
    radii = manifold.dist(mean, points)
    return Analysis(manifold, points, names, distances, pca, scores, radii, tree, tests)


def _tests(
    manifold: Manifold,
    points: Tensor,
    coords: Tensor,
    groups: Sequence[str],
    generator: torch.Generator | None,
) -> dict[str, Significance]:
    members = [torch.from_numpy(np.asarray(groups) == name) for name in dict.fromkeys(groups)]
    if not 1 < len(members) < len(points):
        return {}
    flat, parts = Euclidean(manifold.dim), [coords[each] for each in members]
    tests = {"permutation": permutation_test(flat, *parts, statistic="mean", generator=generator)}
    if len(members) == 2:
        tests["hotelling"] = hotelling_test(flat, *parts)
        if isinstance(manifold, Kendall):
            tests["goodall"] = goodall_test(manifold, *(points[each] for each in members))
    return tests
