"""Arrays that stay on disk and are read a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.blocks import block_slices


@dataclass(frozen=True)
class Stream:
    """Rows `rows` of whatever `read` fetches. It is indexed like a tensor, along its first axis."""

    read: Callable[[np.ndarray], Tensor]
    rows: np.ndarray
    item_shape: tuple[int, ...]

    @property
    def shape(self) -> torch.Size:
        return torch.Size([len(self.rows), *self.item_shape])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | slice | Tensor) -> Tensor:
        rows = self.rows[index.numpy() if isinstance(index, Tensor) else index]
        return self.read(np.reshape(rows, -1)).reshape(np.shape(rows) + self.item_shape)

    def index_select(self, dim: int, index: Tensor) -> Tensor:
        return self[index]


def subset(values: Tensor | Stream, index: Tensor) -> Tensor | Stream:
    """`values[index]`, which stays on disk if `values` does."""
    if isinstance(values, Stream):
        return Stream(values.read, values.rows[index.numpy()], values.item_shape)
    return values[index]


def blocks(shape: Sequence[int]) -> Iterator[slice]:
    """Slices that cover the first axis of `shape`, for work on the host in double precision."""
    return block_slices(shape[0], torch.empty(0, device="cpu"), 2, *shape[1:])


def spread_over(count: int, most: int) -> Tensor:
    """Up to `most` of `count` indices, ascending, and the same every time."""
    if count <= most:
        return torch.arange(count)
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:most].sort().values


def long_axes(shape: Sequence[int]) -> list[int]:
    """The sizes of `shape` without those of 1, which may come and go."""
    return [size for size in shape if size > 1]
