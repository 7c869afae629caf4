"""Hyperbolic space, by formulas in which nothing cancels far from the origin.

With R the radius, a point is x = (x₀, a) with x₀² = R² + |a|². Time coordinates are never read:
they are rounded, and follow from the others. A tangent with the spatial part w is split as
w = λa + e, with λ = ⟨a, w⟩ / x₀². Then ⟨a, e⟩ = λR², and its squared length is the plain sum
R²λ² + |e|², where the Minkowski form would subtract two numbers of size x₀².
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from manifoldnet._ops.primitive import accelerated
from manifoldnet._ops.rule import Gradients, Rule
from manifoldnet.linalg import widen
from manifoldnet.linalg.arcs import row_dot
from manifoldnet.linalg.scalar import polynomial


def spatial_part(x: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """a and x₀², in double precision like all that follows."""
    a = widen(x[..., 1:])
    return a, radius**2 + row_dot(a, a)


def joined(time: Tensor, spatial: Tensor, like: Tensor) -> Tensor:
    return torch.cat([time, spatial], -1).to(like.dtype)


def _short(t: Tensor) -> Tensor:
    """t rounded to 24 bits by Veltkamp's splitting, as a constant. The rest fits in 29."""
    spread = t.detach() * (2.0**29 + 1)
    return spread - (spread - t.detach())


def _split(a: Tensor, time2: Tensor, w: Tensor, shift: int, r2: float) -> tuple[Tensor, Tensor]:
    """λ and e of w - shift a. A multiple of a is removed exactly; then ⟨a, e⟩ = λR² is refined."""
    multiple, high = _short(shift + row_dot(a, w - shift * a) / time2), _short(a)
    along, rest = multiple - shift, (w - multiple * high) - multiple * (a - high)
    for _ in range(2):
        left = (row_dot(a, rest) - r2 * along) / time2
        along, rest = along + left, rest - left * a
    return along, rest


def tangent_parts(x: Tensor, v: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """λ and e of a tangent. Far out, an e that is only the rounding of λa would be very long."""
    (a, time2), r2, eps = spatial_part(x, radius), radius**2, torch.finfo(v.dtype).eps
    along, rest = _split(a, time2, widen(v[..., 1:]), 0, r2)
    noise2 = (4 * eps) ** 2 * time2
    is_radial = (noise2 > r2 / 256) & (row_dot(rest, rest) < noise2 * along.square())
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


def pair_of(x: Tensor, y: Tensor, radius: float) -> _Pair:
    (a, time2), (b, other2), r2 = spatial_part(x, radius), spatial_part(y, radius), radius**2
    along, rest = _split(a, time2, b, 1, r2)
    times, product = time2.sqrt() * other2.sqrt(), row_dot(a, b)
    square = along.square() + row_dot(rest, rest) / r2
    near = square * (time2 / (r2 + times + product.clamp_min(-r2)))
    excess = torch.where(product > -r2, near, (times - product) / r2 - 1)
    share = excess * r2 / time2
    return _Pair(a, b, time2, along, rest, excess, along - excess + share, rest - share * a)


_SMALL = 0.01  # under which series take over from quotients that cancel
_SINHC_SLOPE = [(k + 1) / math.factorial(2 * k + 3) for k in range(6)]
_SINHC = [1 / math.factorial(2 * k + 1) for k in range(6)]
_RATIO = [(-2) ** k * math.factorial(k) ** 2 / math.factorial(2 * k + 1) for k in range(9)]
_RATIO_SLOPE = [k * c for k, c in enumerate(_RATIO)][1:]


def cosh_sinhc(square: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """cosh t, sinh t / t and its derivative in t², from t²."""
    small, large = square.clamp_max(_SMALL), square.clamp_min(_SMALL)
    growth, is_small = large.sqrt().exp(), square < _SMALL
    cosh, sinhc = (growth + 1 / growth) / 2, (growth - 1 / growth) / (2 * large.sqrt())
    sinhc = torch.where(is_small, polynomial(_SINHC, small), sinhc)
    slope = torch.where(is_small, polynomial(_SINHC_SLOPE, small), (cosh - sinhc) / (2 * large))
    return torch.where(is_small, sinhc + 2 * small * slope, cosh), sinhc, slope


def _ratio(excess: Tensor) -> tuple[Tensor, Tensor]:
    """θ / sinh θ and its derivative in cosh θ, from cosh θ - 1."""
    small, large = excess.clamp_max(_SMALL), excess.clamp_min(_SMALL)
    sinh = large.sqrt() * (large + 2).sqrt()
    ratio = (1 + large + sinh).log() / sinh
    slope = (1 - ratio * (1 + large)) / sinh / sinh
    ratio = torch.where(excess < _SMALL, polynomial(_RATIO, small), ratio)
    return ratio, torch.where(excess < _SMALL, polynomial(_RATIO_SLOPE, small), slope)


@accelerated("cpu")
def hyperbolic_inner(x: Tensor, u: Tensor, v: Tensor, radius: float) -> Tensor:
    first = tangent_parts(x, u, radius)
    second = first if v is u else tangent_parts(x, v, radius)
    return (radius**2 * first[0] * second[0] + row_dot(first[1], second[1]))[..., 0].to(x.dtype)


@accelerated("cpu")
def hyperbolic_dist(x: Tensor, y: Tensor, radius: float) -> Tensor:
    excess = pair_of(x, y, radius).excess[..., 0]
    return (radius * excess.sqrt() * (excess + 2).sqrt() * _ratio(excess)[0]).to(x.dtype)


@accelerated("cpu")
def hyperbolic_dist_gradient(
    x: Tensor, y: Tensor, grad: Tensor, radius: float, squared: bool
) -> Tensor:
    """`grad` (..., 1) times the gradient in x of the distance, or of its square."""
    pair = pair_of(x, y, radius)
    excess = pair.excess if squared else pair.excess.masked_fill(pair.excess == 0, math.inf)
    factor = -2 * _ratio(excess)[0] if squared else -excess.rsqrt() * (excess + 2).rsqrt() / radius
    return torch.nn.functional.pad((pair.lowered * (grad * factor)).to(x.dtype), (1, 0))


@accelerated("cpu")
def hyperbolic_log(x: Tensor, y: Tensor, radius: float) -> Tensor:
    pair = pair_of(x, y, radius)
    spatial = (pair.b - pair.a) - pair.excess * pair.a
    ratio = _ratio(pair.excess)[0]
    return joined(ratio * pair.along_log * pair.time2.sqrt(), ratio * spatial, x)


@accelerated("cpu")
def hyperbolic_log_gradient(
    x: Tensor, y: Tensor, grad: Tensor, radius: float, in_x: bool
) -> Tensor:
    pair, r2 = pair_of(x, y, radius), radius**2
    (ratio, slope), of_time = _ratio(pair.excess), widen(grad[..., :1]) / pair.time2.sqrt()
    g = grad[..., 1:] + of_time * pair.a
    on_a = row_dot(g, pair.a)
    of_excess = slope * ((pair.along - pair.excess) * on_a + row_dot(g, pair.rest)) - ratio * on_a
    if in_x:
        spatial = (ratio * of_time - of_excess / r2) * pair.lowered - ratio * (1 + pair.excess) * g
    else:
        spatial = ratio * g - of_excess / r2 * pair_of(y, x, radius).lowered
    return torch.nn.functional.pad(spatial.to(x.dtype), (1, 0))


def _geodesic_end(x: Tensor, v: Tensor, radius: float) -> tuple[Tensor, ...]:
    """The end b = (cosh t + λ sinhc t) a + e sinhc t; then λ, e and the three `cosh_sinhc`."""
    a, (along, rest) = widen(x[..., 1:]), tangent_parts(x, v, radius)
    across2 = row_dot(rest, rest) / radius**2
    square = along.square() + across2
    cosh, sinhc, slope = cosh_sinhc(square)
    length = square.clamp_min(1).sqrt()
    inward = (-length).exp() + sinhc * across2 / (length - along.clamp_max(0))  # without cancelling
    b = torch.where(along < -1, inward, cosh + along * sinhc) * a + sinhc * rest
    return b, along, rest, cosh, sinhc, slope


@accelerated("cpu")
def hyperbolic_exp(x: Tensor, v: Tensor, radius: float) -> Tensor:
    b = _geodesic_end(x, v, radius)[0]
    return joined((radius**2 + row_dot(b, b)).sqrt(), b, x)


@accelerated("cpu")
def hyperbolic_exp_gradient(
    x: Tensor, v: Tensor, grad: Tensor, radius: float, in_x: bool
) -> Tensor:
    b, along, rest, cosh, sinhc, slope = _geodesic_end(x, v, radius)
    g = grad[..., 1:] + b * (grad[..., :1] / (radius**2 + row_dot(b, b)).sqrt())
    of_square = row_dot(g, x[..., 1:]) * (sinhc / 2 + along * slope) + slope * row_dot(g, rest)
    pull = 2 / radius**2 * of_square * rest
    spatial = cosh * g - along * pull if in_x else sinhc * g + pull
    return torch.nn.functional.pad(spatial.to(x.dtype), (1, 0))


class Map(Rule):
    """exp or log. The constant is (value, gradient, radius)."""

    jvp = None

    @staticmethod
    def value(how: Any, x: Tensor, other: Tensor) -> Tensor:
        return how[0](x, other, how[2])

    @staticmethod
    def vjp(how: Any, needed: Sequence[bool], grad: Tensor, x: Tensor, other: Tensor) -> Gradients:
        return [how[1](x, other, grad, how[2], i == 0) if needed[i] else None for i in range(2)]


class Distance(Rule):
    """The constant is (radius, whether the distance is squared)."""

    @staticmethod
    def value(how: Any, x: Tensor, y: Tensor) -> Tensor:
        dist = hyperbolic_dist(x, y, how[0])
        return dist.square() if how[1] else dist

    @staticmethod
    def vjp(how: Any, needed: Sequence[bool], grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
        return [
            hyperbolic_dist_gradient(x, y, grad.unsqueeze(-1), *how) if needed[0] else None,
            hyperbolic_dist_gradient(y, x, grad.unsqueeze(-1), *how) if needed[1] else None,
        ]

    @staticmethod
    def jvp(how: Any, tangents: Sequence[Tensor], x: Tensor, y: Tensor) -> Tensor:
        slopes: Any = Distance.vjp(how, [True, True], torch.ones_like(x[..., 0]), x, y)
        return (slopes[0] * tangents[0] + slopes[1] * tangents[1]).sum(-1)
