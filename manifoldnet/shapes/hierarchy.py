"""Clusters of clusters, and retrieval by descending them."""

import math
from typing import Any, NamedTuple, Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from manifoldnet._core.convergence import Estimate
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.shapes.clustering import anneal_clusters
from manifoldnet.stats.centers.groups import group_centers
from manifoldnet.stats.estimator import NamedColumns, RandomState, data_set, generator_from
from manifoldnet.stats.sample import Points, exact

MAX_POINTS = 20_000  # their distances take 12 to 16 N² bytes
_MEAN_STEPS = 4


class Retrieved(NamedTuple):
    """The k shapes found for each of Q queries, nearest first.

    Attributes:
        distances: Their distances `(Q, k)`. Infinite where the search met fewer than k shapes.
        indices: Their rows in the fitted data, `(Q, k)`, or -1 in that case.
        comparisons: The number of distances computed for each query, `(Q,)`.
    """

    distances: Tensor
    indices: Tensor
    comparisons: Tensor


class ShapeHierarchy(NamedColumns):
    """A tree of clusters for approximate nearest-neighbour search, on any manifold.

    The shapes are grouped by `anneal_clusters`, then the means of those clusters, and so on
    (Srivastava, Joshi, Mio and Liu 2005). Fitting computes all pairwise distances, and takes up to
    20,000 shapes.

    Args:
        manifold: The space of the shapes.
        branching: The average number of shapes in a cluster.
        random_state: Seeds the clustering.

    Attributes:
        levels_: The shapes of each level, from the data upward.
        parents_: For each level but the top, the index of each shape's cluster in the next level.

    Examples:
        >>> space = mn.Kendall(5)
        >>> shapes = space.random(12)
        >>> tree = mn.shapes.ShapeHierarchy(space, branching=4, random_state=0).fit(shapes)
        >>> tree.retrieve(shapes[7:9]).indices.tolist()
        [[7], [8]]
    """

    def __init__(
        self, manifold: Manifold, branching: int = 10, *, random_state: RandomState = None
    ) -> None:
        self.manifold = manifold
        self.branching = branching
        self.random_state = random_state

    def fit(self, X: Points, y: Any = None) -> Self:
        """Build the levels over the shapes X (N, *shape), and return the tree. `y` is ignored."""
        points, generator = data_set(self.manifold, X), generator_from(self.random_state)
        branching = size("branching", self.branching, least=2)
        if len(points) > MAX_POINTS:
            raise ValueError(
                f"X has {len(points):,} shapes, over the limit of {MAX_POINTS:,}: take a subset"
            )
        self.levels_, self.parents_ = [points], []
        self._remember_columns(X)
        while len(points) > branching:
            distances = self.manifold.cdist(points)
            distances /= distances.amax().clamp_min(1e-37)  # so that their squares fit the dtype
            k = math.ceil(len(points) / branching)
            labels = anneal_clusters(distances, k, restarts=2, generator=generator).labels
            members = labels == torch.arange(k, device=labels.device)[:, None]
            scatter = distances.new_zeros(members.shape).index_add_(0, labels, distances.square_())
            medoids = points[scatter.masked_fill_(~members, math.inf).argmin(1)]
            weights = torch.ones_like(distances[0])
            points = group_centers(self.manifold, _near_mean, points, weights, labels, medoids)
            self.levels_.append(points)
            self.parents_.append(labels)
        return self

    def retrieve(self, X: Points, k: int = 1, beam: int = 3) -> Retrieved:
        """Search the tree from the top for the shapes nearest to each query.

        Args:
            X: The queries `(Q, *shape)`.
            k: The number of shapes to return for each.
            beam: The number of nearest clusters to open at each level. More is slower and misses
                fewer neighbours.

        Returns:
            `distances` and `indices` `(Q, k)`, nearest first, and the number of `comparisons`
            `(Q,)`. Where the search met fewer than k shapes, they are infinity and -1.
        """
        check_is_fitted(self)
        queries = data_set(self.manifold, self._as_fitted(X), self.levels_[0])
        k, beam = size("k", k, most=len(self.levels_[0])), size("beam", beam)
        blocks = [self._descend(block, k, beam) for block in queries.split(1024)]
        return Retrieved(*map(torch.cat, zip(*blocks, strict=True)))

    def _descend(self, queries: Tensor, k: int, beam: int) -> Retrieved:
        device = queries.device
        open_ = torch.ones(len(queries), len(self.levels_[-1]), dtype=torch.bool, device=device)
        comparisons = torch.zeros(len(queries), dtype=torch.long, device=device)
        for level in reversed(range(len(self.levels_))):
            rows, columns = open_.nonzero(as_tuple=True)
            distances = queries.real.new_full(open_.shape, math.inf)
            distances[rows, columns] = self.manifold.dist(
                queries[rows], self.levels_[level][columns]
            )
            comparisons += open_.sum(1)
            best = distances.topk(min(beam if level else k, open_.shape[1]), largest=False)
            if level:
                chosen = torch.zeros_like(open_).scatter_(1, best.indices, True) & open_
                open_ = chosen[:, self.parents_[level - 1]]
        return Retrieved(
            best.values, best.indices.masked_fill(best.values.isinf(), -1), comparisons
        )


def _near_mean(manifold: Manifold, points: Tensor, weights: Tensor, init: Tensor) -> Estimate:
    """A few steps from the medoid toward the Karcher mean: a signpost need not be exact."""
    weights = weights / weights.sum(-1, keepdim=True)
    for _ in range(_MEAN_STEPS):
        init = manifold.retract(init, manifold.mean_log(init, points, weights))
    return exact(manifold, init)
