"""What the solvers ask of a manifold, and the size of its rounding."""

from typing import Protocol

import torch
from torch import Tensor

from manifoldnet._core.seeding import host_noise


class Space(Protocol):
    """These members of `Manifold`."""

    shape: tuple[int, ...]
    dim: int
    resolution: float

    def exp(self, x: Tensor, v: Tensor) -> Tensor: ...
    def project(self, a: Tensor) -> Tensor: ...
    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor: ...
    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor: ...
    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor: ...
    def norm(self, x: Tensor, v: Tensor) -> Tensor: ...
    def to_coords(self, x: Tensor, v: Tensor) -> Tensor: ...
    def from_coords(self, x: Tensor, c: Tensor) -> Tensor: ...
    def per_point(self, values: Tensor) -> Tensor: ...


def default_tol(like: Tensor) -> float:
    """6e-6 in single precision and 2e-12 in double."""
    return torch.finfo(like.dtype).eps ** 0.75


def rounding_noise(shape: tuple[int, ...], like: Tensor) -> Tensor:
    """A fixed tensor with entries of the order of eps."""
    return torch.finfo(like.dtype).eps * host_noise(shape, like)


def rounding_step(manifold: Space, x: Tensor) -> Tensor:
    """A fixed tangent of about the length by which rounding moves x."""
    return manifold.to_tangent(x, x * rounding_noise(manifold.shape, x))
