"""Directions."""

from torch import Tensor

from manifoldnet.linalg import dot, from_complement, to_complement
from manifoldnet.linalg.arcs import (
    arc_end,
    arc_tangent,
    arc_transport,
    rejection,
    squared_arc,
    unit,
)
from manifoldnet.linalg.chords import ARCS, chord_table, suits_chords
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.distance_rule import SquaredDistance
from manifoldnet.manifolds.tables import angles_from_cosines, refined_table


class Sphere(Manifold):
    """The unit vectors of Rⁿ, shape (n,). `Sphere(2)` is the circle."""

    def __init__(self, n: int) -> None:
        self.n = size("n", n, least=2)
        self.shape = (self.n,)
        self.dim = self.n - 1

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """x cos|v| + v sin|v| / |v|."""
        return arc_end(x, v)

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """(y - x cos θ) θ / sin θ; at the antipode, a tangent of length π."""
        return arc_tangent(x, y)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """θ², with θ = 2 atan2(|x - y|, |x + y|)."""
        return SquaredDistance.apply((squared_arc, arc_tangent, 1), x, y)

    def project(self, a: Tensor) -> Tensor:
        """a / |a|, at any scale; the first axis for a = 0."""
        return unit(a)

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return rejection(x, a)

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """v - ⟨u, v⟩ (x sin θ / θ + u (1 - cos θ) / θ²), with u = log(x, y)."""
        return arc_transport(x, y, v)

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        return to_complement(x.unsqueeze(-1), v.unsqueeze(-1)).squeeze(-1)

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        return from_complement(x.unsqueeze(-1), c.unsqueeze(-1)).squeeze(-1)

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        return (dot(x, x, 1).sqrt() - 1).abs() <= self.tolerance(x, atol)

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        if suits_chords(xs):
            return chord_table(xs, ys, ARCS)
        return refined_table(self, _angles_from_products, xs, ys)

    @property
    def table_cost(self) -> int:
        return 2


def _angles_from_products(xs: Tensor, ys: Tensor) -> tuple[Tensor, Tensor]:
    return angles_from_cosines(unit(xs) @ unit(ys).mT, xs.shape[-1])
