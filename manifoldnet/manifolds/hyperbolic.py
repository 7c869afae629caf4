"""Hyperbolic space, by formulas in which nothing cancels far from the origin.

With R the radius, a point is x = (x₀, a) with x₀² = R² + |a|². Time coordinates are never read:
they are rounded, and follow from the others. A tangent with the spatial part w is split as
w = λa + e, with λ = ⟨a, w⟩ / x₀². Then ⟨a, e⟩ = λR², and its squared length is the plain sum
R²λ² + |e|², where the Minkowski form would subtract two numbers of size x₀².
"""

import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet._ops.precision import free_to_read
from manifoldnet._ops.primitive import accelerated
from manifoldnet._ops.rule import Gradients, Rule, transformed
from manifoldnet.linalg import widen
from manifoldnet.manifolds.arguments import as_vectors, member, size
from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.targets import ROUNDING, Faults, TargetForm, Targets


class Hyperbolic(Manifold):
    """The hyperboloid -x₀² + x₁² + ... = 1 / curvature in Rⁿ, time first; shape (n,).

    It has n - 1 dimensions. Every map takes the spatial coordinates as exact and ignores x₀, so
    gradients in x₀ are zero.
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
        return self._map(_hyperbolic_exp, _hyperbolic_exp_gradient, x, v)

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """(y - x cosh θ) θ / sinh θ, with θ = dist / R."""
        return self._map(_hyperbolic_log, _hyperbolic_log_gradient, x, y)

    def dist(self, x: Tensor, y: Tensor) -> Tensor:
        """R acosh(-⟨x, y⟩ / R²), with gradient 0 at x = y."""
        return _Distance.apply((self.radius, False), x, y)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        return _Distance.apply((self.radius, True), x, y)

    def project(self, a: Tensor) -> Tensor:
        """The point with the same spatial coordinates."""
        spatial, time2 = _point(a, self.radius)
        return _joined(time2.sqrt(), spatial, a)

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        """The tangent with the same spatial coordinates. The orthogonal one would lose them."""
        return self._tangent(x, widen(a[..., 1:]))

    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """The Minkowski product -u₀v₀ + u₁v₁ + ..."""
        return _hyperbolic_inner(x, u, v, self.radius)

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """v + (x + y) ⟨y, v⟩ / (R² - ⟨x, y⟩)."""
        r2, pair = self.radius**2, _pair(x, y, self.radius)
        along, rest = _parts(x, v, self.radius)
        across = _dot(rest, pair.lowered) / r2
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
        """Transport through the origin.

        Far out, rounding puts y well to the side, and the direct way would turn the momentum round.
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
        (a, time2), gradient = _point(x, self.radius), widen(gradient)
        spatial = gradient[..., 1:]
        along = (_dot(a, spatial) + gradient[..., :1] * time2.sqrt()) / self.radius**2
        return self._tangent(x, spatial + along * a)

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.project(noise * min(1.0, self.radius))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Whether x₀ fits the spatial coordinates. The tolerance is relative."""
        time = _point(x, self.radius)[1].sqrt()[..., 0]
        return (x[..., 0] / time - 1).abs() <= self.tolerance(x, atol)

    def chordal_dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The Minkowski square of x - y, which is 2R² (cosh θ - 1)."""
        square = widen(self.dist2(x, y))
        return (square * _cosh_sinhc(square / (4 * self.radius**2))[1].square()).to(x.dtype)

    def chordal_norm2(self, x: Tensor) -> Tensor:
        return x.new_full(x.shape[:-1], self.radius**2)

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        """(dim - 1) log(sinh t / t)."""
        square = widen(self.inner(x, v, v)) / self.radius**2
        return ((self.dim - 1) * _cosh_sinhc(square)[1].log()).to(x.dtype)

    def read_targets(self, targets: Targets) -> TargetForm:
        def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
            fault = (
                f"is not on the hyperboloid of {self}: put the time coordinate first, or convert "
                "Poincaré coordinates with its from_ball"
            )
            return self.project(y), {fault: ~self.contains(y, ROUNDING)}

        return TargetForm(self, super().read_targets(targets).shape, convert)

    def from_ball(self, b: Tensor) -> Tensor:
        """Points (..., n) from their coordinates (..., n - 1) in the Poincaré ball of radius R."""
        b = as_vectors("b", b, self.dim)
        room = 1 + self.curvature * _dot(widen(b), widen(b))
        if free_to_read(b) and (outside := room[..., 0] <= 0).any():
            raise ValueError(
                f"b{first_item(outside)} is not inside the ball of radius {self.radius:g}: "
                "check the curvature, or keep the coordinates in float64"
            )
        room = room.masked_fill(room <= 0, math.nan)
        return _joined(self.radius * (2 / room - 1), 2 * widen(b) / room, b)

    @member(1)
    def to_ball(self, x: Tensor) -> Tensor:
        """Poincaré coordinates (..., n - 1), always inside the ball. float32 ends at about 16 R."""
        a, time2 = _point(x, self.radius)
        margin = (2 * torch.finfo(x.dtype).eps * time2.sqrt()).clamp_min(self.radius)
        return (self.radius * a / (time2.sqrt() + margin)).to(x.dtype)

    def _map(self, value: Any, gradient: Any, x: Tensor, other: Tensor) -> Tensor:
        if transformed():  # forward mode goes through the formula
            return value(x, other, self.radius)
        return _Map.apply((value, gradient, self.radius), x, other)

    def _tangent(self, x: Tensor, w: Tensor) -> Tensor:
        a, time2 = _point(x, self.radius)
        time = _dot(a, w) / time2.sqrt()
        return _joined(time, w.expand(*time.shape[:-1], -1), x)

    def _coords(self, x: Tensor, v: Tensor) -> Tensor:
        (a, time2), (along, rest) = _point(x, self.radius), _parts(x, v, self.radius)
        return rest + a * (along * self.radius / (self.radius + time2.sqrt()))

    def _from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        a, time2 = _point(x, self.radius)
        along = _dot(a, c) / self.radius
        return _joined(along, c + a * (along / (self.radius + time2.sqrt())), x)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def _point(x: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """a and x₀², in double precision like all that follows."""
    a = widen(x[..., 1:])
    return a, radius**2 + _dot(a, a)


def _joined(time: Tensor, spatial: Tensor, like: Tensor) -> Tensor:
    return torch.cat([time, spatial], -1).to(like.dtype)


def _short(t: Tensor) -> Tensor:
    """t rounded to 24 bits by Veltkamp's splitting, as a constant. The rest fits in 29."""
    spread = t.detach() * (2.0**29 + 1)
    return spread - (spread - t.detach())


def _split(a: Tensor, time2: Tensor, w: Tensor, shift: int, r2: float) -> tuple[Tensor, Tensor]:
    """λ and e of w - shift a. A multiple of a is removed exactly; then ⟨a, e⟩ = λR² is refined."""
    multiple, high = _short(shift + _dot(a, w - shift * a) / time2), _short(a)
    along, rest = multiple - shift, (w - multiple * high) - multiple * (a - high)
    for _ in range(2):
        left = (_dot(a, rest) - r2 * along) / time2
        along, rest = along + left, rest - left * a
    return along, rest


def _parts(x: Tensor, v: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """λ and e of a tangent. Far out, an e that is only the rounding of λa would be very long."""
    (a, time2), r2, eps = _point(x, radius), radius**2, torch.finfo(v.dtype).eps
    along, rest = _split(a, time2, widen(v[..., 1:]), 0, r2)
    noise2 = (4 * eps) ** 2 * time2
    is_radial = (noise2 > r2 / 256) & (_dot(rest, rest) < noise2 * along.square())
    radial = (a * (along * r2 / time2)).detach() + (rest - rest.detach())
    return along, torch.where(is_radial, radial, rest)


class _Pair(NamedTuple):
    """Two points. The tangent y - x cosh θ has the parts `along_log` and `lowered`."""

    a: Tensor
    b: Tensor
    time2: Tensor
    along: Tensor  # λ of b - a
    rest: Tensor  # and its e
    excess: Tensor  # cosh θ - 1
    along_log: Tensor
    lowered: Tensor


def _pair(x: Tensor, y: Tensor, radius: float) -> _Pair:
    (a, time2), (b, other2), r2 = _point(x, radius), _point(y, radius), radius**2
    along, rest = _split(a, time2, b, 1, r2)
    times, product = time2.sqrt() * other2.sqrt(), _dot(a, b)
    square = along.square() + _dot(rest, rest) / r2
    near = square * (time2 / (r2 + times + product.clamp_min(-r2)))
    excess = torch.where(product > -r2, near, (times - product) / r2 - 1)
    share = excess * r2 / time2
    return _Pair(a, b, time2, along, rest, excess, along - excess + share, rest - share * a)


def _series(coefficients: list[float], t: Tensor) -> Tensor:
    total = torch.zeros_like(t)
    for coefficient in coefficients[::-1]:
        total = total * t + coefficient
    return total


_SMALL = 0.01  # under which series take over from quotients that cancel
_SINHC_SLOPE = [(k + 1) / math.factorial(2 * k + 3) for k in range(6)]
_SINHC = [1 / math.factorial(2 * k + 1) for k in range(6)]
_RATIO = [(-2) ** k * math.factorial(k) ** 2 / math.factorial(2 * k + 1) for k in range(9)]
_RATIO_SLOPE = [k * c for k, c in enumerate(_RATIO)][1:]


def _cosh_sinhc(square: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """cosh t, sinh t / t and its derivative in t², from t²."""
    small, large = square.clamp_max(_SMALL), square.clamp_min(_SMALL)
    growth, is_small = large.sqrt().exp(), square < _SMALL
    cosh, sinhc = (growth + 1 / growth) / 2, (growth - 1 / growth) / (2 * large.sqrt())
    sinhc = torch.where(is_small, _series(_SINHC, small), sinhc)
    slope = torch.where(is_small, _series(_SINHC_SLOPE, small), (cosh - sinhc) / (2 * large))
    return torch.where(is_small, sinhc + 2 * small * slope, cosh), sinhc, slope


def _ratio(excess: Tensor) -> tuple[Tensor, Tensor]:
    """θ / sinh θ and its derivative in cosh θ, from cosh θ - 1."""
    small, large = excess.clamp_max(_SMALL), excess.clamp_min(_SMALL)
    sinh = large.sqrt() * (large + 2).sqrt()
    ratio = (1 + large + sinh).log() / sinh
    slope = (1 - ratio * (1 + large)) / sinh / sinh
    ratio = torch.where(excess < _SMALL, _series(_RATIO, small), ratio)
    return ratio, torch.where(excess < _SMALL, _series(_RATIO_SLOPE, small), slope)


@accelerated("cpu")
def _hyperbolic_inner(x: Tensor, u: Tensor, v: Tensor, radius: float) -> Tensor:
    first = _parts(x, u, radius)
    second = first if v is u else _parts(x, v, radius)
    return (radius**2 * first[0] * second[0] + _dot(first[1], second[1]))[..., 0].to(x.dtype)


@accelerated("cpu")
def _hyperbolic_dist(x: Tensor, y: Tensor, radius: float) -> Tensor:
    excess = _pair(x, y, radius).excess[..., 0]
    return (radius * excess.sqrt() * (excess + 2).sqrt() * _ratio(excess)[0]).to(x.dtype)


@accelerated("cpu")
def _hyperbolic_dist_gradient(
    x: Tensor, y: Tensor, grad: Tensor, radius: float, squared: bool
) -> Tensor:
    """`grad` (..., 1) times the gradient in x of the distance, or of its square."""
    pair = _pair(x, y, radius)
    excess = pair.excess if squared else pair.excess.masked_fill(pair.excess == 0, math.inf)
    factor = -2 * _ratio(excess)[0] if squared else -excess.rsqrt() * (excess + 2).rsqrt() / radius
    return torch.nn.functional.pad((pair.lowered * (grad * factor)).to(x.dtype), (1, 0))


@accelerated("cpu")
def _hyperbolic_log(x: Tensor, y: Tensor, radius: float) -> Tensor:
    pair = _pair(x, y, radius)
    spatial = (pair.b - pair.a) - pair.excess * pair.a
    ratio = _ratio(pair.excess)[0]
    return _joined(ratio * pair.along_log * pair.time2.sqrt(), ratio * spatial, x)


@accelerated("cpu")
def _hyperbolic_log_gradient(
    x: Tensor, y: Tensor, grad: Tensor, radius: float, in_x: bool
) -> Tensor:
    pair, r2 = _pair(x, y, radius), radius**2
    (ratio, slope), of_time = _ratio(pair.excess), widen(grad[..., :1]) / pair.time2.sqrt()
    g = grad[..., 1:] + of_time * pair.a
    on_a = _dot(g, pair.a)
    of_excess = slope * ((pair.along - pair.excess) * on_a + _dot(g, pair.rest)) - ratio * on_a
    if in_x:
        spatial = (ratio * of_time - of_excess / r2) * pair.lowered - ratio * (1 + pair.excess) * g
    else:
        spatial = ratio * g - of_excess / r2 * _pair(y, x, radius).lowered
    return torch.nn.functional.pad(spatial.to(x.dtype), (1, 0))


def _geodesic_end(x: Tensor, v: Tensor, radius: float) -> tuple[Tensor, ...]:
    """The end b = (cosh t + λ sinhc t) a + e sinhc t; then λ, e and the three `_cosh_sinhc`."""
    a, (along, rest) = widen(x[..., 1:]), _parts(x, v, radius)
    across2 = _dot(rest, rest) / radius**2
    square = along.square() + across2
    cosh, sinhc, slope = _cosh_sinhc(square)
    length = square.clamp_min(1).sqrt()
    inward = (-length).exp() + sinhc * across2 / (length - along.clamp_max(0))  # without cancelling
    b = torch.where(along < -1, inward, cosh + along * sinhc) * a + sinhc * rest
    return b, along, rest, cosh, sinhc, slope


@accelerated("cpu")
def _hyperbolic_exp(x: Tensor, v: Tensor, radius: float) -> Tensor:
    b = _geodesic_end(x, v, radius)[0]
    return _joined((radius**2 + _dot(b, b)).sqrt(), b, x)


@accelerated("cpu")
def _hyperbolic_exp_gradient(
    x: Tensor, v: Tensor, grad: Tensor, radius: float, in_x: bool
) -> Tensor:
    b, along, rest, cosh, sinhc, slope = _geodesic_end(x, v, radius)
    g = grad[..., 1:] + b * (grad[..., :1] / (radius**2 + _dot(b, b)).sqrt())
    of_square = _dot(g, x[..., 1:]) * (sinhc / 2 + along * slope) + slope * _dot(g, rest)
    pull = 2 / radius**2 * of_square * rest
    spatial = cosh * g - along * pull if in_x else sinhc * g + pull
    return torch.nn.functional.pad(spatial.to(x.dtype), (1, 0))


class _Map(Rule):
    """exp or log. The constant is (value, gradient, radius)."""

    jvp = None

    @staticmethod
    def value(how: Any, x: Tensor, other: Tensor) -> Tensor:
        return how[0](x, other, how[2])

    @staticmethod
    def vjp(how: Any, needed: Sequence[bool], grad: Tensor, x: Tensor, other: Tensor) -> Gradients:
        return [how[1](x, other, grad, how[2], i == 0) if needed[i] else None for i in range(2)]


class _Distance(Rule):
    """The constant is (radius, whether the distance is squared)."""

    @staticmethod
    def value(how: Any, x: Tensor, y: Tensor) -> Tensor:
        dist = _hyperbolic_dist(x, y, how[0])
        return dist.square() if how[1] else dist

    @staticmethod
    def vjp(how: Any, needed: Sequence[bool], grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
        return [
            _hyperbolic_dist_gradient(x, y, grad.unsqueeze(-1), *how) if needed[0] else None,
            _hyperbolic_dist_gradient(y, x, grad.unsqueeze(-1), *how) if needed[1] else None,
        ]

    @staticmethod
    def jvp(how: Any, tangents: Sequence[Tensor], x: Tensor, y: Tensor) -> Tensor:
        slopes: Any = _Distance.vjp(how, [True, True], torch.ones_like(x[..., 0]), x, y)
        return (slopes[0] * tangents[0] + slopes[1] * tangents[1]).sum(-1)
