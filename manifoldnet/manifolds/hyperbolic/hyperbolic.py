"""The hyperboloid model. `formulas` has the notation, and the maps with their gradients."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet._ops.precision import free_to_read
from manifoldnet._ops.rule import transformed
from manifoldnet.linalg import widen
from manifoldnet.linalg.arcs import row_dot
from manifoldnet.manifolds.arguments import as_vectors, member, size
from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.hyperbolic.formulas import (
    Distance,
    Map,
    cosh_sinhc,
    hyperbolic_exp,
    hyperbolic_exp_gradient,
    hyperbolic_inner,
    hyperbolic_log,
    hyperbolic_log_gradient,
    joined,
    pair_of,
    spatial_part,
    tangent_parts,
)
from manifoldnet.manifolds.targets import ROUNDING, Faults, TargetForm, Targets


class Hyperbolic(Manifold):
    """Hyperbolic space as the hyperboloid -x₀² + x₁² + ... = 1 / curvature. Points are `(n,)`.

    The time coordinate x₀ comes first. The metric is the Minkowski product (the Lorentz model of
    Nickel and Kiela, 2018). With the radius R = 1 / √-curvature, the distance is
    R acosh(-⟨x, y⟩ / R²), and exp(x, v) = x cosh t + v sinh t / t for t = |v| / R.

    The maps take the spatial coordinates as exact and ignore x₀, so gradients in x₀ are zero.
    They compute in float64, by formulas that avoid cancellation. Far from the origin, a tangent
    that is radial to within its rounding is taken as exactly radial.

    Args:
        n: The number of coordinates. The space has n - 1 dimensions.
        curvature: The sectional curvature, a negative number.

    Examples:
        >>> H = mn.Hyperbolic(3)
        >>> H.dist(*H.from_ball(torch.tensor([[0.0, 0.0], [0.5, 0.0]])))  # log 3
        tensor(1.0986)
    """

    injectivity_radius = math.inf
    drawn_as = "ball"
    curvature: float
    radius: float
    replays = True

    def __init__(self, n: int, curvature: float = -1.0) -> None:
        self.n = size("n", n, least=2)
        if not (isinstance(curvature, numbers.Real) and -math.inf < curvature < 0):
            raise ValueError(f"curvature must be a negative number, such as -1, not {curvature!r}")
        self.curvature = float(curvature)
        self.radius = (-self.curvature) ** -0.5
        self.shape, self.dim = (self.n,), self.n - 1

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """x cosh t + v sinh t / t, with t = |v| / R."""
        return self._map(hyperbolic_exp, hyperbolic_exp_gradient, x, v)

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """(y - x cosh θ) θ / sinh θ, with θ = dist / R."""
        return self._map(hyperbolic_log, hyperbolic_log_gradient, x, y)

    def dist(self, x: Tensor, y: Tensor) -> Tensor:
        """R acosh(-⟨x, y⟩ / R²), with gradient 0 at x = y."""
        return Distance.apply((self.radius, False), x, y)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        return Distance.apply((self.radius, True), x, y)

    def project(self, a: Tensor) -> Tensor:
        """The point with the same spatial coordinates."""
        spatial, time2 = spatial_part(a, self.radius)
        return joined(time2.sqrt(), spatial, a)

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        """The tangent with the spatial coordinates of a. Orthogonal projection would lose them."""
        return self._tangent(x, widen(a[..., 1:]))

    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """The Minkowski product -u₀v₀ + u₁v₁ + ..."""
        return hyperbolic_inner(x, u, v, self.radius)

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """v + (x + y) ⟨y, v⟩ / (R² - ⟨x, y⟩)."""
        r2, pair = self.radius**2, pair_of(x, y, self.radius)
        along, rest = tangent_parts(x, v, self.radius)
        across = row_dot(rest, pair.lowered) / r2
        of_x = along * (2 + pair.along + pair.excess * r2 / pair.time2) + across
        of_y = along * pair.along_log + across
        return self._tangent(y, rest + (of_x * pair.a + of_y * pair.b) / (2 + pair.excess))

    def retract(self, x: Tensor, v: Tensor) -> Tensor:
        return self.exp(x, v)

    def bounded_exp(self, x: Tensor, v: Tensor) -> Tensor:
        """`exp`, except that the geodesic ends after 40 R; in float64, after 150 R."""
        longest = self.radius * (40 if v.dtype == torch.float32 else 150)
        length = self.inner(x.detach(), v.detach(), v.detach()).sqrt().unsqueeze(-1)
        return self.exp(x, v * (longest / length.clamp_min(longest)))

    def carry_momentum(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Parallel transport through the origin.

        Far out, rounding moves y sideways, and direct transport would reverse the momentum.
        """
        return self._from_coords(y, self._coords(x, v))

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        """The spatial coordinates of v after transport to the origin."""
        return self._coords(x, v).to(x.dtype)

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        return self._from_coords(x, widen(c))

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return self._from_coords(x, widen(a[..., 1:]))

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        (a, time2), gradient = spatial_part(x, self.radius), widen(gradient)
        spatial = gradient[..., 1:]
        along = (row_dot(a, spatial) + gradient[..., :1] * time2.sqrt()) / self.radius**2
        return self._tangent(x, spatial + along * a)

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.project(noise * min(1.0, self.radius))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Whether x₀ fits the spatial coordinates. The tolerance is relative."""
        time = spatial_part(x, self.radius)[1].sqrt()[..., 0]
        return (x[..., 0] / time - 1).abs() <= self.tolerance(x, atol)

    def chordal_dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The Minkowski square of x - y, which is 2R² (cosh θ - 1)."""
        square = widen(self.dist2(x, y))
        return (square * cosh_sinhc(square / (4 * self.radius**2))[1].square()).to(x.dtype)

    def chordal_norm2(self, x: Tensor) -> Tensor:
        return x.new_full(x.shape[:-1], self.radius**2)

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        """(dim - 1) log(sinh t / t)."""
        square = widen(self.inner(x, v, v)) / self.radius**2
        return ((self.dim - 1) * cosh_sinhc(square)[1].log()).to(x.dtype)

    def read_targets(self, targets: Targets) -> TargetForm:
        def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
            fault = (
                f"is not on the hyperboloid of {self}: put the time coordinate first, or convert "
                "Poincaré coordinates with its from_ball"
            )
            return self.project(y), {fault: ~self.contains(y, ROUNDING)}

        return TargetForm(self, super().read_targets(targets).shape, convert)

    def from_ball(self, b: Tensor) -> Tensor:
        """Points `(..., n)` from coordinates b `(..., n - 1)` in the Poincaré ball of radius R."""
        b = as_vectors("b", b, self.dim)
        room = 1 + self.curvature * row_dot(widen(b), widen(b))
        if free_to_read(b) and (outside := room[..., 0] <= 0).any():
            raise ValueError(
                f"b{first_item(outside)} is not inside the ball of radius {self.radius:g}: "
                "check the curvature, or keep the coordinates in float64"
            )
        room = room.masked_fill(room <= 0, math.nan)
        return joined(self.radius * (2 / room - 1), 2 * widen(b) / room, b)

    @member(1)
    def to_ball(self, x: Tensor) -> Tensor:
        """The Poincaré coordinates `(..., n - 1)` of x, which are always inside the ball.

        In float32 they resolve distances of up to about 16 R from the origin.
        """
        a, time2 = spatial_part(x, self.radius)
        margin = (2 * torch.finfo(x.dtype).eps * time2.sqrt()).clamp_min(self.radius)
        return (self.radius * a / (time2.sqrt() + margin)).to(x.dtype)

    def _map(self, value: Any, gradient: Any, x: Tensor, other: Tensor) -> Tensor:
        if transformed():  # forward mode goes through the formula
            return value(x, other, self.radius)
        return Map.apply((value, gradient, self.radius), x, other)

    def _tangent(self, x: Tensor, w: Tensor) -> Tensor:
        a, time2 = spatial_part(x, self.radius)
        time = row_dot(a, w) / time2.sqrt()
        return joined(time, w.expand(*time.shape[:-1], -1), x)

    def _coords(self, x: Tensor, v: Tensor) -> Tensor:
        (a, time2), (along, rest) = spatial_part(x, self.radius), tangent_parts(x, v, self.radius)
        return rest + a * (along * self.radius / (self.radius + time2.sqrt()))

    def _from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        a, time2 = spatial_part(x, self.radius)
        along = row_dot(a, c) / self.radius
        return joined(along, c + a * (along / (self.radius + time2.sqrt())), x)
