"""Flat space."""

import math

import torch
from torch import Tensor

from manifoldnet.manifolds.arguments import size, spread_over
from manifoldnet.manifolds.base import Manifold, inherits


class Euclidean(Manifold):
    """All real tensors of one shape; `Euclidean()` is the line."""

    def __init__(self, *shape: int) -> None:
        self.shape = tuple(size("each size", n) for n in shape)
        self.dim = math.prod(self.shape)

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        return x + v

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        return y - x

    def project(self, a: Tensor) -> Tensor:
        return a.clone()

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return spread_over(x, a).clone()

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return torch.broadcast_tensors(x, y, v)[2].clone()

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        return self.flat_entries(self.to_tangent(x, v))

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        return self.to_tangent(x, c.reshape((*c.shape[:-1], *self.shape)))

    def translation_mask(self) -> Tensor:
        return torch.full(self.shape, self.is_plain)

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        return self.chordal_table(xs, ys) if self.is_plain else super().dist_table(xs, ys)

    @property
    def is_plain(self) -> bool:
        """False for a subclass with a metric of its own."""
        return inherits(self, "inner")

    @property
    def table_cost(self) -> int:
        return 1 if self.is_plain else self.dim

    def _arguments(self) -> list[str]:
        return [str(n) for n in self.shape]
