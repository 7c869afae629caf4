"""Equations f(x) = 0 with two derivatives, their normal spaces, and Newton's way to their zeros."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manifoldnet._ops.pullback import pullback, recording
from manifoldnet.linalg import cholesky, gram, matmul


class Equations(ABC):
    """The k equations of a `LevelSet`, with derivatives in closed form in place of autograd's.

    A subclass defines `linearized` and `bending` in differentiable torch operations.
    """

    @abstractmethod
    def linearized(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The values f(x) `(..., k)` and the Jacobian `(..., k, n)`, at x `(..., n)`."""

    @abstractmethod
    def bending(self, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """The Jacobian at x, and the products of the Hessians with u; both `(..., k, n)`."""

    def __call__(self, x: Tensor) -> Tensor:
        return self.linearized(x)[0]


@dataclass(frozen=True)
class Differentiated(Equations):
    """The k equations of any torch function. One pass over k copies of x yields all k rows."""

    f: Callable[[Tensor], Tensor]
    k: int

    def __call__(self, x: Tensor) -> Tensor:
        return self.f(x)

    def linearized(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._gradients(self._copies(x))

    def bending(self, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        jacobian, products = pullback(lambda z: self._gradients(z)[1], self._copies(x))
        return jacobian, products(self._copies(u))

    def _copies(self, x: Tensor) -> Tensor:
        return x.unsqueeze(-2).expand(*x.shape[:-1], self.k, -1)

    def _gradients(self, copies: Tensor) -> tuple[Tensor, Tensor]:
        value, gradients = pullback(self._one_each, copies)
        return value, gradients(torch.ones_like(value))

    def _one_each(self, copies: Tensor) -> Tensor:
        values = self.f(copies).to(copies.dtype)
        return values.reshape(copies.shape[:-1]) if self.k == 1 else values.diagonal(0, -2, -1)


class Normals:
    """The row space of Jacobians (..., k, n); NaN where the rows are dependent."""

    def __init__(self, jacobian: Tensor) -> None:
        self.single = jacobian.shape[-2] == 1
        if self.single:
            self.whiten = (jacobian * jacobian).sum(-1, keepdim=True).rsqrt()
            self.frame = jacobian * self.whiten
            return
        products = gram(jacobian.mT)
        whiten = cholesky(products)[1]
        # 1 / sin² of the angle between each row and those before it.
        dependence = whiten.detach().diagonal(0, -2, -1).square() * products.diagonal(0, -2, -1)
        singular = dependence.amax(-1) > 0.01 / torch.finfo(jacobian.dtype).eps
        self.whiten = whiten.masked_fill(singular[..., None, None], math.nan)
        self.frame = matmul(self.whiten, jacobian)

    def times(self, rows: Tensor, u: Tensor) -> Tensor:
        """The products (..., k) of rows (..., k, n) with u (..., n)."""
        if self.single:
            return (rows.squeeze(-2) * u).sum(-1, keepdim=True)
        return matmul(rows, u.unsqueeze(-1)).squeeze(-1)

    def combine(self, weights: Tensor) -> Tensor:
        """The normal with coordinates (..., k) in `frame`."""
        if self.single:
            return weights * self.frame.squeeze(-2)
        return matmul(weights.unsqueeze(-2), self.frame).squeeze(-2)

    def lift(self, change: Tensor) -> Tensor:
        """The shortest vector that changes f by `change` (..., k), to first order."""
        if self.single:
            return self.combine(change * self.whiten.squeeze(-1))
        return self.combine(self.times(self.whiten, change))

    def reject(self, a: Tensor) -> Tensor:
        """The tangent part of a."""
        return a - self.combine(self.times(self.frame, a))


def length(a: Tensor) -> Tensor:
    """The lengths (..., 1) of vectors, without a graph."""
    return torch.linalg.vector_norm(a.detach(), dim=-1, keepdim=True)


def generic(like: Tensor, *shape: int) -> Tensor:
    """Fixed unit vectors (*shape, n) that no symmetry of a manifold is likely to keep."""
    noise = np.random.default_rng(0).normal(size=(*shape, like.shape[-1]))  # vmap forbids torch's
    return like.new_tensor(noise / np.linalg.norm(noise, axis=-1, keepdims=True))


def land(
    equations: Equations, a: Tensor, slack: Tensor | float = 0.0, max_steps: int = 100
) -> tuple[Tensor, Normals]:
    """The move from a to the manifold by damped Newton steps, and the normals there.

    The last step is under `slack`, or lost in rounding. The normals are those before it.
    """
    rounding = torch.finfo(a.dtype).eps ** 0.75
    x, move = a, torch.zeros_like(a)
    for i in range(max_steps):
        value, jacobian = equations.linearized(x)
        normals = Normals(jacobian)
        newton = normals.lift(value)
        size, reach = length(newton), length(x)
        done = size <= slack + rounding * reach
        if i == 0:
            if not (~done & size.isfinite()).any():
                return -newton, normals
            step, lowest, hopeless = -newton, length(value), ~size.isfinite()
        else:
            miss = length(value)
            better = (miss < lowest) & size.isfinite()
            # f may round as numbers of size 1 do, although x is near the origin.
            done = done | (~better & (size <= rounding * (1 + reach)))
            if (done | hopeless).all():
                break
            forward = better | done
            move = torch.where(forward, move, move - step)
            step = torch.where(forward, -newton, 0.5 * step)
            lowest = torch.where(forward, miss, lowest)
        move = move + step
        x = a + move
    return (move - newton).masked_fill(~done, math.nan), normals


def learns(equations: Equations, x: Tensor) -> bool:
    """Whether the equations hold tensors that gradients should reach."""
    return recording() and equations(x.detach().reshape(-1, x.shape[-1])[:1]).requires_grad
