"""Directions."""

import math

import torch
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
from manifoldnet.manifolds.base import Manifold, inherits
from manifoldnet.manifolds.circle import mean_direction
from manifoldnet.manifolds.distance_rule import SquaredDistance
from manifoldnet.manifolds.pairwise.tables import angles_from_cosines, refined_table
from manifoldnet.manifolds.targets import (
    Faults,
    TargetForm,
    Targets,
)
from manifoldnet.manifolds.volume import log_sinc

_FEW = 64  # so many numbers are quicker in Python than in one call of torch


class Sphere(Manifold):
    """The unit vectors of Rⁿ, with the metric of Rⁿ. Points have the shape `(n,)`.

    The distance is the angle θ between two vectors, and a tangent at x is orthogonal to x.
    exp(x, v) = x cos|v| + v sin|v| / |v|, and log(x, y) = (y - x cos θ) θ / sin θ. It is the case
    p = 1 of the Stiefel manifold in Edelman, Arias and Smith (1998).

    Args:
        n: The length of the vectors. `Sphere(2)` is the circle.

    Examples:
        >>> x, y, _ = torch.eye(3)
        >>> mn.Sphere(3).log(x, y)
        tensor([0.0000, 1.5708, 0.0000])
    """

    names = ("sphere", "circle")
    drawn_as = "direction"
    distance_is_angle = True
    injectivity_radius = math.pi
    average_is_central = True
    replays = True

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

    def validate(self, x: Tensor, name: str = "x", *, allow_nan: bool = False) -> None:
        """The usual check after a quick test, as it would take longer than a density does."""
        if isinstance(x, Tensor) and x.shape[-1:] == self.shape and x.is_floating_point():
            shortest = longest = 0.0
            if x.numel() == self.n <= _FEW:
                shortest = longest = math.hypot(*x.flatten().tolist())
            elif x.numel():
                lengths = torch.linalg.vector_norm(x.detach(), dim=-1)
                shortest, longest = map(float, lengths.aminmax())
            if shortest > 1 - 1e-4 and longest < 1 + 1e-4 and inherits(self, "contains", Sphere):
                return
        super().validate(x, name, allow_nan=allow_nan)

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        if suits_chords(xs):
            return chord_table(xs, ys, ARCS)
        return refined_table(self, _angles_from_products, xs, ys)

    @property
    def table_cost(self) -> int:
        return 2

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        return (self.n - 2) * log_sinc(self.inner(x, v, v))

    def exact_mean(self, points: Tensor, weights: Tensor) -> Tensor | None:
        return mean_direction(points, weights) if self.n == 2 else None

    @classmethod
    def from_targets(cls, targets: Targets) -> TargetForm:
        """Vectors of any length but zero."""
        n = math.prod(targets.shape)
        if n < 2 or n not in targets.shape:
            raise targets.refuse(
                "a direction is a vector: give angles with --manifold torus, and labels with "
                "--manifold classes"
            )
        sphere = cls(n)

        def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
            return sphere.project(y), {"is zero, which has no direction: repair it": ~y.any(-1)}

        return TargetForm(sphere, (n,), convert)


def _angles_from_products(xs: Tensor, ys: Tensor) -> tuple[Tensor, Tensor]:
    return angles_from_cosines(unit(xs) @ unit(ys).mT, xs.shape[-1])
