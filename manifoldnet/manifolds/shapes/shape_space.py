"""What the shape spaces share: each is a level set of pre-shapes, modulo motions within it."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet.linalg import dot, from_complement, to_complement
from manifoldnet.manifolds.arguments import member
from manifoldnet.manifolds.base import Manifold, steady
from manifoldnet.manifolds.level_set.equations import Equations, Normals
from manifoldnet.manifolds.level_set.flow import flow

Undo = Callable[[Tensor], Tensor]
"""Takes a tangent at an aligned point to the same tangent at the point as it was given."""


class ShapeSpace(Manifold):
    """A point is any one pre-shape of its shape, and a tangent is orthogonal to the motions.

    `horizontal` holds the equations of the pre-shapes and then, with the value 0, one row for the
    direction of each motion. The metric is `unit` squared times that of the ambient space.
    """

    names: tuple[str, ...] = ()
    mirror: bool
    horizontal: Equations
    unit: float = 1.0
    _transport_tol = 1e-10

    @member(2)
    def align(self, x: Tensor, y: Tensor) -> Tensor:
        """y (..., *shape), rotated or re-parametrised to lie nearest to x. Its shape is kept."""
        return self._aligned(x, y)[0]

    @abstractmethod
    def outline(self, x: Tensor) -> Tensor:
        """The centred coordinates (..., n, 2 or 3) with which to draw the shape x."""

    @steady
    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return self.unit**2 * super().inner(x, u, v)

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return self._shaped(self._normals(x).reject(self.flat_entries(a)))

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return self.to_tangent(x, a) / self.unit

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return self.to_tangent(x, gradient) / self.unit**2

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        c = to_complement(self._normal_frame(x), self.flat_entries(v).unsqueeze(-1))
        return self.unit * c.squeeze(-1)

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        v = from_complement(self._normal_frame(x), c.unsqueeze(-1) / self.unit)
        return self._shaped(v.squeeze(-1))

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Integrated along the geodesic: v turns only as far as it must to stay horizontal."""
        near, undo = self._aligned(x, y)
        tol = self._transport_tol if x.dtype == torch.float64 else 1e-5
        return undo(self._carried(x, self._log_aligned(x, near), v, tol))

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """The velocity of the geodesic of pre-shapes from x to `align(x, y)`."""
        return self._log_aligned(x, self._aligned(x, y)[0])

    def chordal_dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The squared straight-line distance from x to `align(x, y)`."""
        chord = self._aligned(x, y)[0] - x
        return self.unit**2 * dot(chord, chord, len(self.shape))

    def chordal_norm2(self, x: Tensor) -> Tensor:
        return self.unit**2 * super().chordal_norm2(x)

    @abstractmethod
    def _aligned(self, x: Tensor, y: Tensor) -> tuple[Tensor, Undo]: ...

    @abstractmethod
    def _log_aligned(self, x: Tensor, y: Tensor) -> Tensor: ...

    def _carried(self, x: Tensor, velocity: Tensor, v: Tensor, tol: float) -> Tensor:
        """v, moved in parallel along the geodesic that leaves x with this velocity."""
        return self._shaped(
            carried(self.horizontal, tol, *map(self.flat_entries, (x, velocity, v)))
        )

    def _normals(self, x: Tensor) -> Normals:
        return Normals(self.horizontal.linearized(self.flat_entries(x))[1])

    def _normal_frame(self, x: Tensor) -> Tensor:
        return self._normals(x).frame.mT

    def _shaped(self, a: Tensor) -> Tensor:
        return a.unflatten(-1, self.shape)


def carried(horizontal: Equations, tol: float, *x_velocity_v: Tensor) -> Tensor:
    """v (..., n), turned along the geodesic only as far as it must to stay horizontal."""
    rows = torch.stack(torch.broadcast_tensors(*x_velocity_v), -2)

    def carry(block: Tensor) -> Tensor:
        return flow(horizontal, block[:, 0], block[:, 1:], tol)[1][:, 1]

    n = rows.shape[-1]
    return in_blocks(carry, 256 * n, rows.reshape(-1, 3, n)).reshape(*rows.shape[:-2], n)


def exact_if_same(near: Tensor, x: Tensor, y: Tensor, axes: int) -> Tensor:
    """`near`, which is y aligned with x, without rounding where y is x: there d has no slope."""
    same = (x == y).all(tuple(range(-axes, 0)), keepdim=True)
    return torch.where(same, x.detach() + (near - near.detach()), near)
