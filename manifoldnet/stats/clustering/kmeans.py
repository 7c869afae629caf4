"""k-means, with any centre."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from manifoldnet._core.blocks import block_length
from manifoldnet._core.convergence import ConvergenceWarning, Estimate, warn_unconverged
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.pairwise.tables import Metric, table
from manifoldnet.stats.centers.groups import group_centers
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.estimator import (
    NamedColumns,
    RandomState,
    data_set,
    detached,
    generator_from,
)
from manifoldnet.stats.sample import Center, Points, exact, normalized


class KMeans(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, NamedColumns):
    """k-means on a manifold: Lloyd's algorithm from greedy k-means++ starts.

    The cost is the sum of the distances to the centres, each raised to `power`. It should be the
    cost that `center` minimises: use `power=1` with a median, and `metric=manifold.chordal_dist`
    with the extrinsic and flag averages.

    Args:
        manifold: Where the points lie.
        n_clusters: The number k of clusters.
        center: A function that is called like `karcher_mean`.
        metric: A symmetric distance `metric(x, y)` that broadcasts, such as
            `Grassmann.smallest_angle`. By default the geodesic distance.
        power: The exponent of the distances in the cost.
        init: "k-means++", or the first centres (k, *shape).
        n_init: The number of k-means++ starts. The run with the lowest cost is kept.
        max_iter: The most iterations of one run.
        tol: A run ends when no label changes, or the cost falls by less than this fraction.
        random_state: Seeds the starts.

    Attributes:
        cluster_centers_: The centres (k, *shape).
        labels_: The cluster of each point, as an array (N,).
        inertia_: The cost.
        n_iter_: The number of iterations of the best run.
        converged_: Whether that run ended before `max_iter`.
        residual_: The relative change of the cost in its last iteration.

    Examples:
        >>> points = mn.Sphere(3).project(torch.eye(3).repeat(4, 1) + 0.05 * torch.randn(12, 3))
        >>> np.bincount(mn.stats.KMeans(mn.Sphere(3), 3, random_state=0).fit(points).labels_)
        array([4, 4, 4])
    """

    def __init__(
        self,
        manifold: Manifold,
        n_clusters: int = 8,
        *,
        center: Center = karcher_mean,
        metric: Metric | None = None,
        power: float = 2,
        init: Points | Literal["k-means++"] = "k-means++",
        n_init: int = 4,
        max_iter: int = 300,
        tol: float = 1e-5,
        random_state: RandomState = None,
    ) -> None:
        self.manifold = manifold
        self.n_clusters = n_clusters
        self.center = center
        self.metric = metric
        self.power = power
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Points, y: Any = None, sample_weight: Points | None = None) -> Self:
        """Cluster the points X (N, *shape), weighted by `sample_weight` (N,). y is ignored."""
        points = data_set(self.manifold, X)
        k = size("n_clusters", self.n_clusters, most=len(points))
        size("max_iter", self.max_iter)
        if not self.power > 0:
            raise ValueError(f"power must be positive, not {self.power}")
        self._remember_columns(X)
        lloyd = _Lloyd(self, points, sample_weight)
        if isinstance(self.init, str):
            if self.init != "k-means++":
                raise ValueError(f'init must be "k-means++" or the centres, not {self.init!r}')
            generator = generator_from(self.random_state)
            starts = [lloyd.seeds(k, generator) for _ in range(size("n_init", self.n_init))]
        else:
            starts = [data_set(self.manifold, self._as_fitted(self.init), points, "init")]
            if len(starts[0]) != k:
                raise ValueError(f"init holds {len(starts[0])} centres, but n_clusters is {k}")
        best = min(map(lloyd.run, starts), key=lambda run: run.cost)

        remedy = "raise max_iter or tol, or match metric and power to the centre"
        self.converged_, self.residual_ = torch.tensor(best.settled), torch.tensor(best.gain)
        warn_unconverged("KMeans", self.converged_, self.residual_, remedy)
        if (found := len(best.labels.unique())) < k:
            message = f"KMeans found {found} distinct clusters, not {k}: X may hold duplicates"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.cluster_centers_, self.labels_ = best.centers, best.labels.numpy(force=True)
        self.inertia_, self.n_iter_ = best.cost * lloyd.total_weight, best.iterations
        self._n_features_out = k
        return self

    def transform(self, X: Points) -> Tensor:
        """The distances (N, k) from the points X (N, *shape) to the centres."""
        return self._distances(X)

    def predict(self, X: Points) -> np.ndarray:
        """The index (N,) of the centre nearest to each of the points X (N, *shape)."""
        return self._distances(X).argmin(1).numpy(force=True)

    def score(self, X: Points, y: Any = None, sample_weight: Points | None = None) -> float:
        """Minus the cost of the points X, weighted by `sample_weight` (N,). y is ignored."""
        lloyd = _Lloyd(self, self._queries(X), sample_weight)
        return -float(lloyd.assign(self.cluster_centers_)[0].sum()) * lloyd.total_weight

    def _queries(self, X: Points) -> Tensor:
        check_is_fitted(self, "cluster_centers_")
        return data_set(self.manifold, self._as_fitted(X), self.cluster_centers_)

    def _distances(self, X: Points) -> Tensor:
        """`transform`, whose result `set_output` may turn into a DataFrame."""
        return self.manifold.cdist(self._queries(X), self.cluster_centers_, metric=self.metric)


class _Run(NamedTuple):
    centers: Tensor
    labels: Tensor
    cost: float
    iterations: int
    settled: bool
    gain: float


class _Lloyd:
    def __init__(self, options: KMeans, points: Tensor, sample_weight: Points | None) -> None:
        self.options, self.manifold, self.points = options, options.manifold, points
        given = None if sample_weight is None else detached(sample_weight).flatten()
        self.weights = normalized(given, len(points), points, "sample_weight")
        self.total_weight = float(len(points) if given is None else given.sum())
        if not math.isfinite(self.total_weight):
            raise ValueError("sample_weight holds NaN or infinity")

    def seeds(self, k: int, generator: torch.Generator) -> Tensor:
        """Each is the best of a few samples, drawn in proportion to their cost so far."""
        costs = torch.full_like(self.weights, math.inf)
        chosen: list[Tensor] = []
        chances, tries = self.weights, 2 + int(math.log(k))
        for draws in torch.rand(k, tries, generator=generator, dtype=torch.float64, device="cpu"):
            ladder = widen(chances).cumsum(0)
            candidates = torch.searchsorted(ladder, draws.to(ladder) * ladder[-1], right=True)
            candidates = self.points[
                candidates.clamp_max(len(ladder) - 1)[: tries if chosen else 1]
            ]
            after = self._cost(torch.cat(list(self._distances(candidates))).mT).minimum(costs)
            best = after.sum(1).argmin()
            chosen.append(candidates[best])
            chances = costs = after[best]
        return self.manifold.project(torch.stack(chosen))

    def run(self, centers: Tensor) -> _Run:
        # A Karcher mean takes only one step while labels still move: more would be wasted.
        thorough = self.options.center is not karcher_mean
        costs, labels = self.assign(centers)
        cost, iterations, settled, gain = float(costs.sum()), 0, False, math.inf
        while iterations < self.options.max_iter and not settled:
            center = self.options.center if thorough else _step_to_mean
            centers = self._refill(centers, labels, costs)
            moved = group_centers(self.manifold, center, self.points, self.weights, labels, centers)
            new_costs, new_labels = self.assign(moved)
            new_cost = float(new_costs.sum())
            if not (thorough or new_cost <= cost):  # negative curvature made the step overshoot
                thorough = True
                continue
            gain = abs(cost - new_cost) / cost if cost else 0
            still = gain < self.options.tol or torch.equal(labels, new_labels)
            settled, thorough = still and thorough, still or thorough
            centers, labels, costs, cost = moved, new_labels, new_costs, new_cost
            iterations += 1
        return _Run(centers, labels, cost, iterations, settled, gain)

    def assign(self, centers: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's share of the cost, and its label."""
        distances, labels = zip(*[block.min(1) for block in self._distances(centers)], strict=True)
        return self._cost(torch.cat(distances)), torch.cat(labels)

    def _cost(self, distances: Tensor) -> Tensor:
        return self.weights * widen(distances) ** self.options.power

    def _distances(self, centers: Tensor) -> Iterator[Tensor]:
        """Blocks of rows of `cdist`, without checking the same points at every iteration."""
        manifold, metric = self.manifold, self.options.metric
        numbers = manifold.table_cost if metric is None else math.prod(manifold.shape)
        for block in self.points.split(block_length(centers, 4, len(centers), numbers)):
            if metric is None:
                yield manifold.dist_table(block, centers)
            else:
                yield table(manifold, metric, block, centers)

    def _refill(self, centers: Tensor, labels: Tensor, costs: Tensor) -> Tensor:
        """Give each empty cluster one of the costliest points, changing `labels` in place."""
        empty = (labels[self.weights > 0].bincount(minlength=len(centers)) == 0).nonzero()[:, 0]
        if len(empty) == 0:
            return centers
        costliest = costs.topk(len(empty)).indices
        labels[costliest] = empty
        return centers.index_copy(0, empty, self.points[costliest])


def _step_to_mean(manifold: Manifold, points: Tensor, weights: Tensor, init: Tensor) -> Estimate:
    pull = manifold.mean_log(init, points, weights / weights.sum(-1, keepdim=True))
    return exact(manifold, manifold.project(manifold.exp(init, pull)))
