"""Flat space."""

import math

import torch
from torch import Tensor

from manifoldnet.manifolds.arguments import size, spread_over
from manifoldnet.manifolds.base import Manifold


class Euclidean(Manifold):
    """All real tensors of one shape; `Euclidean()` is the line."""

    def __init__(self, *shape: int) -> None:
        self.shape = tuple(size("each size", n) for n in shape)
        self.dim = math.prod(self.shape)

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        return x + v

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        return y - x

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        step = y - x
        return self.inner(x, step, step)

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
        return torch.ones(self.shape, dtype=torch.bool)

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        return self.chordal_table(xs, ys)

    @property
    def table_cost(self) -> int:
        return 1

    def _arguments(self) -> list[str]:
        return [str(n) for n in self.shape]
