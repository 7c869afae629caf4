"""The data of a search, and mini-batches of it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.seeding import device_of
from manifoldnet.manifolds.arguments import size
from manifoldnet.oca.criteria import Projection

_TOGETHER = 4  # an item, and the three mates that recognition looks for by default


class Items(NamedTuple):
    """Rows (N, n), with their class numbers (N,) if they have any."""

    rows: Tensor
    labels: Tensor | None

    def take(self, indices: Tensor) -> "Items":
        labels = None if self.labels is None else self.labels[indices]
        return Items(self.rows.index_select(0, indices), labels)


@dataclass(frozen=True)
class Sample:
    """Training items, and the `queries` to recognise; without those, each item is left out in turn.

    `shifts` (N, m) are added to the first m coordinates of an item when it is the one left out.
    """

    train: Items
    queries: Items | None = None
    shifts: Tensor | None = None

    def project(self, basis: Tensor) -> Projection:
        """The data as seen by `basis` (..., n, d)."""
        features, labels = times(self.train.rows, basis), self.train.labels
        if self.queries is not None:
            queries = times(self.queries.rows, basis)
            return Projection(basis, features, labels, queries, self.queries.labels)
        if self.shifts is None:
            return Projection(basis, features, labels)
        shifts = times(self.shifts, basis[..., : self.shifts.shape[1], :])
        return Projection(basis, features, labels, features + shifts)

    def batches(self, batch_size: int, generator: torch.Generator) -> Iterator["Sample"]:
        """Mini-batches without end; this very object, if it fits in one."""
        rows, labels = self.train
        if max(len(rows), len(self.queries.rows) if self.queries else 0) <= batch_size:
            yield from itertools.repeat(self)
        labels = rows.new_zeros(len(rows), dtype=torch.long) if labels is None else labels
        epochs = ClassBatches(labels, batch_size, generator=generator)
        while True:
            for indices in epochs.draw():
                queries = self.queries and self.queries.take(
                    shuffled(len(self.queries.rows), generator)[:batch_size]
                )
                shifts = None if self.shifts is None else self.shifts[indices]
                yield Sample(self.train.take(indices), queries, shifts)


class ClassBatches:
    """A `batch_sampler` in which items come with others of their class, however many classes exist.

    Each pass yields every index once, in batches of nearly equal size.

    Args:
        labels: The class of each item, (N,), as numbers or names.
        batch_size: The largest number of items in a batch, at least 8.
        generator: Draws the order.

    Examples:
        >>> labels = torch.arange(400) % 100
        >>> batch = next(iter(mn.oca.ClassBatches(labels, batch_size=8)))
        >>> labels[batch].unique(return_counts=True)[1]  # two classes of four items
        tensor([4, 4])
    """

    def __init__(
        self, labels: Any, batch_size: int = 2048, *, generator: torch.Generator | None = None
    ) -> None:
        if not isinstance(labels, Tensor):  # they may be names
            labels = torch.as_tensor(np.unique(labels, return_inverse=True)[1])
        if labels.ndim != 1 or not len(labels):
            raise ValueError(f"labels has shape {tuple(labels.shape)}: give one for each item")
        self.labels = labels.unique(return_inverse=True)[1]
        self.batch_size, self.generator = size("batch_size", batch_size, 2 * _TOGETHER), generator

    def __len__(self) -> int:
        return math.ceil(len(self.labels) / self.batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        return (indices.tolist() for indices in self.draw())

    def draw(self) -> tuple[Tensor, ...]:
        """The batches of one pass, as tensors."""
        order, ranks = by_class(self.labels, self.generator)
        groups = (ranks % _TOGETHER == 0).cumsum(0) - 1
        turns = shuffled(len(order), self.generator).to(order.device)[groups]
        return order[turns.argsort(stable=True)].tensor_split(len(self))


def shuffled(count: int, generator: torch.Generator | None) -> Tensor:
    return torch.randperm(count, generator=generator, device=device_of(generator))


def by_class(labels: Tensor, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
    """Indices sorted by class and shuffled within each, and the rank of each in its class."""
    order = shuffled(len(labels), generator).to(labels.device)
    ordered, places = labels[order].sort(stable=True)
    ranks = torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered)
    return order[places], ranks


def times(rows: Tensor, basis: Tensor) -> Tensor:
    """rows @ basis, reading the rows once for all the bases of a batch."""
    # For a transposed view, autograd would take rows.T @ gradient, which is many times slower.
    columns = basis.mT.flatten(0, -2).contiguous()
    return (columns @ rows.T).view(*basis.mT.shape[:-1], -1).mT.contiguous()
