"""Agglomerative clustering, at every scale at once."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, get_args

import numpy as np
import torch
from scipy.cluster import hierarchy
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from manifoldnet._core.messages import require_one_of
from manifoldnet.manifolds import Euclidean, Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.pairwise.tables import Metric
from manifoldnet.stats.estimator import NamedColumns, data_set
from manifoldnet.stats.pair_distances import upper_strips
from manifoldnet.stats.sample import Points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Linkage = Literal["average", "complete", "single", "ward", "weighted"]

MAX_POINTS = 40_000  # the distances and SciPy's copy of them take 8 N² bytes


class Scale(NamedTuple):
    """The tree has `n_clusters` clusters at the distances from `low` up to `high`."""

    n_clusters: int
    low: float
    high: float


class AgglomerativeClustering(ClusterMixin, NamedColumns):
    """Hierarchical clustering: SciPy's linkage on geodesic distances.

    It takes up to 40,000 points, and needs 8 N² bytes. Without `n_clusters` or
    `distance_threshold`, the tree is cut in the widest gap between two successive merges.

    Args:
        manifold: Where the points lie.
        n_clusters: The number of clusters in `labels_`.
        distance_threshold: Instead of `n_clusters`, merge the clusters that are closer than this.
        linkage: The distance between clusters, as in SciPy. "ward" treats the distances as if they
            were Euclidean.
        metric: A symmetric distance `metric(x, y)` that broadcasts, such as
            `Grassmann.smallest_angle`. By default the geodesic distance.

    Attributes:
        labels_: The cluster of each point, as an array (N,).
        n_clusters_: The number of clusters.
        linkage_: SciPy's linkage matrix (N - 1, 4).
        children_: The two nodes (N - 1, 2) of each merge, as in scikit-learn.
        distances_: The distance (N - 1,) at each merge.

    Examples:
        >>> points = [[0.0], [1.0], [10.0], [12.0]]
        >>> tree = mn.stats.AgglomerativeClustering(mn.Euclidean(1)).fit(points)
        >>> tree.labels_, tree.scales(1)
        (array([0, 0, 1, 1]), [Scale(n_clusters=2, low=2.0, high=10.5)])
    """

    def __init__(
        self,
        manifold: Manifold,
        n_clusters: int | None = None,
        *,
        distance_threshold: float | None = None,
        linkage: Linkage = "average",
        metric: Metric | None = None,
    ) -> None:
        self.manifold = manifold
        self.n_clusters = n_clusters
        self.distance_threshold = distance_threshold
        self.linkage = linkage
        self.metric = metric

    def fit(self, X: Points, y: Any = None) -> Self:
        """Build the tree of the points X (N, *shape). y is ignored."""
        require_one_of("linkage", self.linkage, get_args(Linkage))
        points = data_set(self.manifold, X)
        if not 2 <= len(points) <= MAX_POINTS:
            raise ValueError(
                f"X has {len(points):,} points, but a tree takes 2 to {MAX_POINTS:,}: "
                "reduce more than that to the centres of KMeans first"
            )
        _check_cut(self.n_clusters, self.distance_threshold, len(points))
        distances = _condensed(upper_strips(self.manifold, points, self.metric), len(points))
        self.linkage_ = hierarchy.linkage(distances, self.linkage)
        self.children_, self.distances_ = self.linkage_[:, :2].astype(int), self.linkage_[:, 2]
        self.labels_ = self.cut(self.n_clusters, distance_threshold=self.distance_threshold)
        self._remember_columns(X)
        self.n_clusters_ = int(self.labels_.max()) + 1
        return self

    def cut(
        self, n_clusters: int | None = None, *, distance_threshold: float | None = None
    ) -> np.ndarray:
        """The labels (N,) for another `n_clusters` or `distance_threshold`, without a new fit."""
        check_is_fitted(self, "linkage_")
        count = len(self.linkage_) + 1
        _check_cut(n_clusters, distance_threshold, count)
        if distance_threshold is not None:
            n_clusters = count - int((self.distances_ < distance_threshold).sum())
        elif n_clusters is None:
            n_clusters = self.scales(1)[0].n_clusters
        ranked = self.linkage_.copy()
        ranked[:, 2] = np.arange(1, count)  # so that merges at one height can be cut apart
        return hierarchy.fcluster(ranked, count - n_clusters + 0.5, "distance").astype(int) - 1

    def scales(self, count: int = 5) -> list[Scale]:
        """The `count` partitions that hold over the widest ranges of distance, widest first.

        Each is a named tuple: the tree has `n_clusters` clusters at distances from `low` to `high`.
        """
        check_is_fitted(self, "linkage_")
        if self.distances_[-1] == 0:
            return [Scale(1, 0.0, np.inf)]
        heights = np.concatenate([[0], self.distances_])
        lasting = np.diff(heights)
        lasting[0] = 0  # every point on its own is no clustering, however far apart they all are
        merges = np.argsort(-lasting, kind="stable")[: size("count", count)]
        return [Scale(len(heights) - int(m), *heights[m : m + 2].tolist()) for m in merges]

    def dendrogram(self, ax: "Axes | None" = None, **options: Any) -> dict[str, Any]:
        """Draw the tree on `ax`, coloured by `labels_`. The options and result are SciPy's."""
        check_is_fitted(self, "linkage_")
        heights = np.append(self.distances_, np.inf)
        options.setdefault("color_threshold", heights[-self.n_clusters_])
        options.setdefault("above_threshold_color", "#999999")
        return hierarchy.dendrogram(self.linkage_, ax=ax, **options)


def _condensed(strips: Iterable[Tensor], count: int) -> np.ndarray:
    """SciPy's form of a distance matrix: the rows of its upper triangle, end to end."""
    distances, end = np.empty(count * (count - 1) // 2), 0
    for strip in strips:
        for diagonal, row in enumerate(strip.numpy(force=True)):
            begin, end = end, end + len(row) - diagonal - 1
            distances[begin:end] = row[diagonal + 1 :]
    return distances


def tree_from_distances(
    table: Tensor, n_clusters: int | None, linkage: Linkage
) -> AgglomerativeClustering:
    """The fitted tree of items whose distances (N, N) are known. Row numbers stand in for them."""
    metric = functools.partial(_look_up, table)  # a closure could not be pickled
    tree = AgglomerativeClustering(Euclidean(), n_clusters, linkage=linkage, metric=metric)
    return tree.fit(torch.arange(len(table)).to(table))


def _look_up(table: Tensor, i: Tensor, j: Tensor) -> Tensor:
    return table[i.long(), j.long()]


def _check_cut(n_clusters: int | None, distance_threshold: float | None, count: int) -> None:
    if n_clusters is not None and distance_threshold is not None:
        raise ValueError("give n_clusters or distance_threshold, not both")
    if distance_threshold is not None and not distance_threshold >= 0:
        raise ValueError(f"distance_threshold must be zero or more, not {distance_threshold}")
    if n_clusters is not None:
        size("n_clusters", n_clusters, most=count)
