"""Shrink images, and lift a basis found on them, so that no feature changes."""

import torch
from torch import Tensor

Shape = tuple[int, ...]


def halved(shape: Shape) -> Shape:
    """The shape of an image after `shrink`."""
    return (*shape[:-2], (shape[-2] + 1) // 2, (shape[-1] + 1) // 2)


def shrink(rows: Tensor, shape: Shape) -> Tensor:
    """Flattened images (N, n) of `shape`, with each block of 2 x 2 pixels merged."""
    down, across = (_merging(side, rows) for side in shape[-2:])
    return (down @ rows.unflatten(-1, shape) @ across.T).flatten(1)


def lift(basis: Tensor, shape: Shape) -> Tensor:
    """The transpose of `shrink`, on columns. It keeps their lengths and angles."""
    down, across = (_merging(side, basis) for side in shape[-2:])
    return (down.T @ basis.T.unflatten(-1, halved(shape)) @ across).flatten(1).T


def _merging(side: int, like: Tensor) -> Tensor:
    """Orthonormal rows that each add two neighbours; the last stands alone if `side` is odd."""
    pairs = torch.nn.functional.one_hot(torch.arange(side) // 2).T.to(like)
    return pairs / pairs.sum(1, keepdim=True).sqrt()
