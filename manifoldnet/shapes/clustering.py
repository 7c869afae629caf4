"""Clusters of least within-cluster scatter, from distances alone."""

from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.blocks import block_length
from manifoldnet._core.seeding import device_of
from manifoldnet._ops.annealing import anneal
from manifoldnet._ops.guard import guarded
from manifoldnet.manifolds.arguments import size
from manifoldnet.shapes.distances import distance_table
from manifoldnet.stats.sample import Points


class Clusters(NamedTuple):
    """A partition of N points.

    Attributes:
        labels: The cluster of each point, `(N,)`, numbered in order of first appearance.
        cost: The value of the objective that `anneal_clusters` minimises.
    """

    labels: Tensor
    cost: float


def anneal_clusters(
    distances: Points,
    n_clusters: int,
    *,
    sweeps: int = 200,
    restarts: int = 4,
    generator: torch.Generator | None = None,
) -> Clusters:
    """Cluster points from their distances alone, by simulated annealing.

    It minimises Σ (2 / size) Σ d², over the clusters and the pairs within each (Srivastava, Joshi,
    Mio and Liu 2005). Each step moves a point to another cluster or swaps two points, with its
    Gibbs probability at a falling temperature. It runs on the CPU.

    Args:
        distances: All pairwise distances `(N, N)`, as `cdist` gives them.
        n_clusters: The number of clusters. None of them is left empty.
        sweeps: The length of a run, in units of N steps.
        restarts: The number of runs, each from a random partition.
        generator: Seeds the runs.

    Returns:
        The best partition found. No move of a single point improves it.

    Examples:
        >>> x = torch.tensor([[0.0], [9], [1], [10]])
        >>> mn.shapes.anneal_clusters(torch.cdist(x, x), 2)
        Clusters(labels=tensor([0, 1, 0, 1]), cost=2.0)
    """
    distances = distance_table(distances)
    squares = torch.empty(distances.shape, dtype=torch.float64, device="cpu")
    rows = block_length(squares, len(squares))
    for out, a, b in zip(*(t.split(rows) for t in (squares, distances, distances.T)), strict=True):
        out.copy_(a.to(out).square() + b.to(out).square()).div_(2)
    squares.fill_diagonal_(0)
    count = len(squares)
    k, sweeps = size("n_clusters", n_clusters, most=count), size("sweeps", sweeps)
    source = device_of(generator, "cpu")
    draws = torch.rand(size("restarts", restarts), 1, count + 1, generator=generator, device=source)
    draws = draws.cpu().double()
    starts = torch.cat([draws[..., 1:].argsort() % k, draws[..., :1] * 2**31], -1)
    labels, costs = guarded("cpu", _by_kernel, anneal)(squares, starts, k, sweeps)

    best = labels[costs.argmin()].long()
    firsts = best.new_full((k,), count).scatter_reduce(0, best, torch.arange(count), "amin")
    return Clusters(firsts.argsort().argsort()[best].to(distances.device), float(costs.min()))


def _by_kernel(squares: Tensor, starts: Tensor, k: int, sweeps: int) -> tuple[Tensor, Tensor]:
    from manifoldnet._ops.cpu import annealing  # Numba loads slowly

    return annealing.anneal(squares, starts, k, sweeps)(squares, starts)
