"""Permutation tests, with each block of relabellings scored by one matrix product."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from manifoldnet.blocks import block_length
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.seeding import device_of
from manifoldnet.stats.goodall import goodall_test
from manifoldnet.stats.hotelling import (
    Significance,
    centered_coords,
    hotelling_test,
    pooled,
    white_scores,
)
from manifoldnet.stats.sample import Points, sample_axis

Statistic = Literal["mean", "hotelling", "energy"]

MAX_ENERGY_POINTS = 20_000  # their distances take 12 N² bytes
_TIE = 1e-10


def permutation_test(
    manifold: Manifold,
    *groups: Points,
    statistic: Statistic = "energy",
    components: int | None = None,
    permutations: int = 9999,
    generator: torch.Generator | None = None,
) -> Significance:
    """Whether two or more samples (..., N_g, *shape) come from one law. The level is exact.

    The statistic is an F ratio of the scatter between groups to that within them:

    - "energy" measures scatter by distances, and so sees differences of spread and of form too;
    - "mean" by squared lengths in the tangent space at the pooled mean;
    - "hotelling" by those lengths after whitening (Pillai's trace), with the `components` and,
      for two groups, the statistic of `hotelling_test`.

    The p-value counts the observed grouping among the random ones, so it is never zero.
    """
    if len(groups) < 2:
        raise ValueError("a test needs two groups or more, as in permutation_test(M, X, Y)")
    if components is not None and statistic != "hotelling":
        raise ValueError('components applies to statistic="hotelling" only')
    permutations = size("permutations", permutations)
    points, sizes = pooled(manifold, groups, [f"groups[{g}]" for g in range(len(groups))])
    count, rank = sum(sizes), torch.ones((), device=points.device)
    if statistic == "energy":
        scatter = _Scatter(_energy_kernel(manifold, points), is_kernel=True)
    elif statistic == "mean":
        scatter = _Scatter(centered_coords(manifold, points))
    elif statistic == "hotelling":
        scores, rank = white_scores(manifold, points, len(groups), components)
        scatter = _Scatter(scores)
    else:
        raise ValueError(f'statistic must be "energy", "mean" or "hotelling", not {statistic!r}')

    labels = torch.repeat_interleave(torch.tensor(sizes, device=points.device))
    observed = scatter.between(labels[None], sizes)
    reached = torch.ones_like(scatter.total)
    step = block_length(points, len(groups), count, scatter.total.numel())
    for done in range(0, permutations, step):
        shuffled = _shuffles(labels, min(step, permutations - done), generator)
        between = scatter.between(shuffled, sizes)
        reached += (between >= observed - _TIE * scatter.total.unsqueeze(-1)).sum(-1)

    between = observed.squeeze(-1)
    # Pillai's degrees of freedom, which for rank 1 are those of the analysis of variance.
    shared, extra = rank.clamp(1, len(groups) - 1), rank.clamp_min(len(groups) - 1)
    within = (shared if statistic == "hotelling" else scatter.total) - between
    ratio = between / within.clamp_min(0) * (count - len(groups) - rank + shared) / extra
    return Significance(ratio.masked_fill(scatter.total == 0, 0), reached / (permutations + 1))


TWO_SAMPLE_METHODS: dict[str, Callable[..., Significance]] = {
    "goodall": goodall_test,
    "hotelling": hotelling_test,
    "permutation": permutation_test,
}


def two_sample_test(
    manifold: Manifold, X: Points, Y: Points, method: str = "hotelling", **options: Any
) -> Significance:
    """`hotelling_test`, `goodall_test` or `permutation_test`, by name, with its options."""
    if method not in TWO_SAMPLE_METHODS:
        raise ValueError(f"method must be one of {', '.join(TWO_SAMPLE_METHODS)}, not {method!r}")
    return TWO_SAMPLE_METHODS[method](manifold, X, Y, **options)


class _Scatter:
    """Sums of squares of centred vectors, given as rows (..., N, r) or by their inner products."""

    def __init__(self, values: Tensor, is_kernel: bool = False) -> None:
        if not is_kernel and values.shape[-1] > values.shape[-2]:
            values, is_kernel = values @ values.mT, True
        self.values, self.is_kernel = values, is_kernel
        lengths2 = values.diagonal(0, -2, -1) if is_kernel else values.square().sum(-1)
        self.total = lengths2.sum(-1)

    def between(self, labels: Tensor, sizes: list[int]) -> Tensor:
        """Σ_g |sum of group g|² / N_g for each row of labels (P, N), as (..., P)."""
        # The vectors sum to zero, so the sum of the last group follows from the others.
        members = [(labels == g).to(self.values.dtype) for g in range(len(sizes) - 1)]
        sums = [member @ self.values for member in members]
        duals = members if self.is_kernel else sums
        pairs = [*zip(sums, duals, strict=True), (sum(sums[1:], sums[0]), sum(duals[1:], duals[0]))]
        terms = [torch.linalg.vecdot(a, b) / n for (a, b), n in zip(pairs, sizes, strict=True)]
        return sum(terms[1:], terms[0])


def _energy_kernel(manifold: Manifold, points: Tensor) -> Tensor:
    """The centred inner products of vectors whose squared distances are the geodesic distances."""
    if (count := points.shape[sample_axis(manifold)]) > MAX_ENERGY_POINTS:
        raise ValueError(
            f"the energy statistic takes up to {MAX_ENERGY_POINTS:,} points, not {count:,}: "
            'use statistic="mean", or a random subset'
        )
    kernel = widen(manifold.cdist(points))
    kernel -= kernel.mean(-1, keepdim=True)
    return kernel.sub_(kernel.mean(-2, keepdim=True)).mul_(-0.5)


def _shuffles(labels: Tensor, count: int, generator: torch.Generator | None) -> Tensor:
    """(count, N), each row a uniformly random order of the labels."""
    source = device_of(generator, labels.device)
    if str(source) != "cpu":
        keys = torch.rand(
            count, len(labels), generator=generator, dtype=torch.float64, device=source
        )
        return labels[keys.argsort().to(labels.device)]
    # On the host, shuffling is several times quicker than sorting.
    seed = int(torch.randint(2**62, (), generator=generator, device=source))
    rows = np.tile(labels.numpy(force=True), (count, 1))
    np.random.default_rng(seed).permuted(rows, axis=1, out=rows)
    return torch.from_numpy(rows).to(labels.device)
