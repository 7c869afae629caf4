"""Permutation tests, with each block of relabellings scored by one matrix product."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.blocks import block_length
from manifoldnet._core.messages import require_one_of
from manifoldnet._core.seeding import device_of
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.stats.inference.goodall import goodall_test
from manifoldnet.stats.inference.hotelling import (
    Significance,
    centered_coords,
    hotelling_test,
    pooled,
    white_scores,
)
from manifoldnet.stats.pair_distances import upper_strips
from manifoldnet.stats.sample import Points

Statistic = Literal["mean", "hotelling", "energy"]

MAX_ENERGY_POINTS = 20_000  # their distances take 4 N² bytes
_TIE = 1e-10


def permutation_test(
    manifold: Manifold,
    *groups: Points,
    statistic: Statistic = "energy",
    components: int | None = None,
    permutations: int = 9999,
    generator: torch.Generator | None = None,
) -> Significance:
    """A permutation test that two or more samples come from the same distribution.

    The statistic is an F ratio of the scatter between the groups to the scatter within them. The
    level is exact. The observed grouping counts as one permutation, so the p-value is never zero.

    Args:
        manifold: Where the points lie.
        *groups: The samples, each (..., N_g, *shape).
        statistic: "energy" uses pairwise distances, and detects differences of mean, spread and
            shape. It takes up to 20,000 points, and needs 4 N² bytes. "mean" compares the means in
            the tangent space at the pooled mean. "hotelling" does so after whitening (Pillai's
            trace), and for two groups equals the statistic of `hotelling_test`.
        components: As in `hotelling_test`, for the statistic "hotelling" only.
        permutations: The number of random relabellings. All batch items share them.
        generator: The source of the relabellings.

    Returns:
        A named tuple of `statistic` (...) and `pvalue` (...), in float64.

    Examples:
        >>> X, Y = torch.randn(20, 2), torch.randn(20, 2) + 3
        >>> mn.stats.permutation_test(mn.Euclidean(2), X, Y, permutations=99).pvalue.item()
        0.01
    """
    if len(groups) < 2:
        raise ValueError("a test needs two groups or more, as in permutation_test(M, X, Y)")
    if components is not None and statistic != "hotelling":
        raise ValueError('components applies to statistic="hotelling" only')
    permutations = size("permutations", permutations)
    points, sizes = pooled(manifold, groups, [f"groups[{g}]" for g in range(len(groups))])
    count, rank = sum(sizes), torch.ones((), device=points.device)
    if statistic == "energy":
        scatter = _scatter_of_distances(manifold, points)
    elif statistic == "mean":
        scatter = _scatter_of_vectors(centered_coords(manifold, points))
    elif statistic == "hotelling":
        scores, rank = white_scores(manifold, points, len(groups), components)
        scatter = _scatter_of_vectors(scores)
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
    """Compare two samples by a test that is chosen by name.

    Args:
        manifold: Where the points lie.
        X: The first sample (..., N₁, *shape).
        Y: The second sample (..., N₂, *shape).
        method: "hotelling", "goodall" or "permutation".
        **options: Passed to `hotelling_test`, `goodall_test` or `permutation_test`.

    Returns:
        A named tuple of `statistic` (...) and `pvalue` (...), in float64.

    Examples:
        On a line, Hotelling's test is Student's t-test:

        >>> X, Y = [[1.0], [2.0], [3.0]], [[4.0], [5.0], [6.0]]
        >>> [round(value.item(), 4) for value in mn.stats.two_sample_test(mn.Euclidean(1), X, Y)]
        [13.5, 0.0213]
    """
    require_one_of("method", method, TWO_SAMPLE_METHODS)
    return TWO_SAMPLE_METHODS[method](manifold, X, Y, **options)


class _Scatter(NamedTuple):
    """The sum of squares (...) of N centred vectors, and a way to those of their combinations.

    For coefficients (P, N) that sum to zero, `factors` gives two tensors (..., P, r), linear in
    the coefficients, whose inner product is the squared length of each combination.
    """

    total: Tensor
    factors: Callable[[Tensor], tuple[Tensor, Tensor]]

    def between(self, labels: Tensor, sizes: list[int]) -> Tensor:
        """Σ_g |sum of group g|² / N_g for each row of labels (P, N), as (..., P)."""
        pairs = [
            self.factors((labels == g).to(self.total.dtype).sub_(count / sum(sizes)))
            for g, count in enumerate(sizes[:-1])
        ]
        # The sum of the last group is minus that of the others.
        left, right = (sum(side[1:], side[0]) for side in zip(*pairs, strict=True))
        terms = zip([*pairs, (left, right)], sizes, strict=True)
        return torch.stack([torch.linalg.vecdot(*pair) / count for pair, count in terms]).sum(0)


def _scatter_of_vectors(rows: Tensor) -> _Scatter:
    """Of centred rows (..., N, r), by way of their inner products if those are fewer."""
    total = rows.square().sum((-2, -1))
    if rows.shape[-1] > rows.shape[-2]:
        products = rows @ rows.mT
        return _Scatter(total, lambda c: (c @ products, c))
    return _Scatter(total, lambda c: (sums := c @ rows, sums))


def _scatter_of_distances(manifold: Manifold, points: Tensor) -> _Scatter:
    """Of vectors whose squared distances are the geodesic distances d.

    A combination of them has the squared length -Σ cᵢ cⱼ dᵢⱼ over i < j.
    """
    if (count := points.shape[manifold.sample_axis]) > MAX_ENERGY_POINTS:
        raise ValueError(
            f"the energy statistic takes up to {MAX_ENERGY_POINTS:,} points, not {count:,}: "
            'use statistic="mean", or a random subset'
        )
    strips = [widen(strip).triu_() for strip in upper_strips(manifold, points)]
    total = torch.stack([strip.sum((-2, -1)) for strip in strips]).sum(0) / count

    def factors(c: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([c[:, -strip.shape[-1] :] @ strip.mT for strip in strips], -1).neg_(), c

    return _Scatter(total, factors)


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
