"""Flat space."""

import math

import torch
from torch import Tensor

from manifoldnet.manifolds.arguments import size, spread_over
from manifoldnet.manifolds.base import Manifold, keeps_geometry


class Euclidean(Manifold):
    """All real tensors of one shape, with the Frobenius distance |x - y|.

    exp(x, v) = x + v and log(x, y) = y - x.

    Args:
        *shape: The shape of a point. `Euclidean()` is the real line.

    Examples:
        >>> mn.Euclidean(2).dist(torch.zeros(2), torch.tensor([3.0, 4.0]))
        tensor(5.)
    """

    names = ("euclidean",)
    replays = True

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
        return torch.full(self.shape, self.is_euclidean)

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        return self.chordal_table(xs, ys) if self.is_euclidean else super().dist_table(xs, ys)

    @property
    def is_euclidean(self) -> bool:
        return keeps_geometry(self, Euclidean)

    @property
    def table_cost(self) -> int:
        return 1 if self.is_euclidean else self.dim

    def cut_locus_share(self, x: Tensor, y: Tensor) -> Tensor:
        return self.zero_for_each(x, y) if self.is_euclidean else super().cut_locus_share(x, y)

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        return self.zero_for_each(x, v) if self.is_euclidean else super().log_volume(x, v)

    def spread(self, center: Tensor, points: Tensor) -> Tensor:
        squares = (points - center).double().square()
        return squares.reshape(-1, *self.shape[-1:]).mean(0).sqrt()

    def _arguments(self) -> list[str]:
        return [str(n) for n in self.shape]
