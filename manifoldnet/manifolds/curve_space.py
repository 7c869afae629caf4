"""What the spaces of closed curves share: they leave the closure to a level set."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet.blocks import in_blocks
from manifoldnet.convergence import warn_unconverged
from manifoldnet.linalg.rule import differentiating
from manifoldnet.manifolds.constrained import straighten
from manifoldnet.manifolds.level_set import LevelSet
from manifoldnet.manifolds.polygons import Outline
from manifoldnet.manifolds.shape_space import ShapeSpace

Paths = tuple[Tensor, Tensor, Tensor]
"""The velocities of geodesics, up to a normal; their squared lengths; whether each converged."""


class CurveSpace(ShapeSpace):
    """Closed planar curves of length 1 at m samples, which form the level set `preshapes`."""

    m: int
    preshapes: LevelSet
    _transport_tol = 1e-7

    @abstractmethod
    def from_outline(self, points: Outline) -> Tensor:
        """The shape of a raw polygon (..., n, 2), or of each in a list."""

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """The geodesic among closed curves, by integration."""
        return self._shaped(self.preshapes.exp(self._flat(x), self._flat(v)))

    def retract(self, x: Tensor, v: Tensor) -> Tensor:
        """Newton steps that close x + v."""
        return self._shaped(self.preshapes.retract(self._flat(x), self._flat(v)))

    def project(self, a: Tensor) -> Tensor:
        """The nearest closed curve. A straight line, which has none, gives the circle."""
        straight = self.per_point(self.largest(a.detach().diff(dim=-len(self.shape)).abs()) == 0)
        a = torch.where(straight, a - a.detach() + self._circle(a), a)
        return self._shaped(self.preshapes.project(self._flat(a)))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        gaps = self.preshapes.equations(self._flat(x.detach()))
        return gaps.abs().amax(-1) <= self.tolerance(x, atol)

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        if xs.ndim > len(self.shape) + 1 or not xs.is_set_to(ys):
            return super().dist_table(xs, ys)
        rows, columns = torch.triu_indices(len(xs), len(xs), 1, device=xs.device)
        out = torch.diag(0 * self.largest(xs))  # a block against itself needs one triangle
        out[rows, columns] = out[columns, rows] = self.dist(xs[rows], xs[columns])
        return out

    @abstractmethod
    def _circle(self, like: Tensor) -> Tensor: ...

    def _log_aligned(self, x: Tensor, y: Tensor) -> Tensor:
        ends = torch.broadcast_tensors(self._flat(x), self._flat(y))
        if differentiating(x, y):
            return self.to_tangent(x, self._shaped(self.preshapes.log(*ends)))
        return self.to_tangent(x, self._shaped(self._by_pairs(self._straightened, *ends)[0]))

    def _by_pairs(self, solve: Callable[[Tensor, Tensor], Paths], x: Tensor, y: Tensor) -> Paths:
        """`solve` on flattened points of one batch shape, with a warning where it falls short."""
        batch, n = x.shape[:-1], x.shape[-1]
        v, length2, found = in_blocks(solve, 32 * n, x.reshape(-1, n), y.reshape(-1, n))
        length2, found = length2.view(batch), found.view(batch)
        if not found.all():
            found = found | ~(x + y).isfinite().all(-1)
            remedy = "the path found may be too long; check that neither curve crosses itself"
            warn_unconverged(f"A geodesic of {self}", found, length2.sqrt() * self.unit, remedy)
        return v.view(x.shape), length2, found

    def _straightened(self, x: Tensor, y: Tensor) -> Paths:
        tol = 1e-8 if x.dtype == torch.float64 else 1e-5
        path = straighten(self.preshapes.equations, x, y, 5, tol, max_iter=300)
        return path.velocity, path.length2, path.converged
