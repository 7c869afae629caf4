"""Unit vectors and the great-circle arcs between them, each in one pass."""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifoldnet._ops.primitive import accelerated, primitive
from manifoldnet._ops.rule import Gradients, Rule
from manifoldnet.linalg import scalar


@primitive
def squared_arc(x: Tensor, y: Tensor) -> Tensor:
    """The squared angle between unit vectors (..., n), from the chords to y and to -y."""
    near, far = torch.linalg.vector_norm(x - y, dim=-1), torch.linalg.vector_norm(x + y, dim=-1)
    return (2 * torch.atan2(near, far)).square() + 0 * near  # atan2 would hide an infinity


@primitive
def squared_planar_arc(x: Tensor, y: Tensor) -> Tensor:
    """`squared_arc` after y is turned nearest to x; each row holds x and y of planar points."""
    (a, b), (c, d) = (t.unflatten(-1, (-1, 2)).unbind(-1) for t in (x, y))
    turn = torch.atan2((b * c - a * d).sum(-1), (a * c + b * d).sum(-1)).unsqueeze(-1)
    cosine, sine = turn.cos(), turn.sin()
    chord2 = ((cosine * c - sine * d - a).square() + (sine * c + cosine * d - b).square()).sum(-1)
    return (2 * (chord2.sqrt() / 2).asin()).square()


def arc_tangent(x: Tensor, y: Tensor, weight: Tensor | None = None) -> Tensor:
    """The tangent at x of the shortest arc to y, as long as the arc, times `weight` (..., 1)."""
    return _arc_tangent(x, y, weight)


@accelerated("cpu", "cuda")
def _arc_tangent(x: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
    cosine = row_dot(x, y)
    near = cosine > 0
    # Subtracting the nearer of ±x first is exact where y is close to either.
    across = _rejection(x, torch.addcmul(y, x, 1 - 2 * near.to(x.dtype)), None)
    sine2 = across.square().sum(-1, keepdim=True)
    antipodal = ~near & (sine2 < torch.finfo(x.dtype).eps ** 2)
    # There, go toward whichever of the first two axes is further from x.
    second = (x[..., :1].abs() >= x[..., 1:2].abs()).to(x.dtype)
    axis = torch.cat([1 - second, second], -1)
    along = row_dot(axis, x[..., :2])
    sine = torch.where(near | antipodal, 1, sine2).sqrt()
    wide_angle = torch.atan2(torch.where(antipodal, 0, sine), cosine)
    small = scalar.elementwise(scalar.angle_over_sine, cosine.clamp_min(0))
    length = torch.where(near, small, wide_angle / sine)
    length = length if weight is None else length * weight
    any_way = length * antipodal * (1 - along.square()).rsqrt()
    toward = torch.nn.functional.pad(axis * any_way, (0, x.shape[-1] - 2))
    return torch.addcmul(torch.addcmul(toward, x, -along * any_way), across, length * ~antipodal)


def arc_end(x: Tensor, v: Tensor) -> Tensor:
    """Where the arc from x with the tangent v ends."""
    return _ArcEnd.apply(None, x, v)


@accelerated("cpu")
def _arc_end(x: Tensor, v: Tensor) -> Tensor:
    angle2 = row_dot(v, v)
    return torch.addcmul(x * scalar.cos_sqrt(angle2, 0), v, scalar.sinc_sqrt(angle2, 0))


def _sinc_and_slope(v: Tensor) -> tuple[Tensor, Tensor]:
    angle2 = row_dot(v, v)
    sinc = scalar.elementwise(scalar.sinc_sqrt, angle2)
    return sinc, scalar.elementwise(scalar.sinc_sqrt, angle2, order=1)


@accelerated("cpu")
def _arc_end_gradient(x: Tensor, v: Tensor, grad: Tensor) -> Tensor:
    sinc, slope = _sinc_and_slope(v)
    return torch.addcmul(grad * sinc, v, 2 * slope * row_dot(grad, v) - sinc * row_dot(grad, x))


class _ArcEnd(Rule):
    @staticmethod
    def value(_: None, x: Tensor, v: Tensor) -> Tensor:
        return _arc_end(x, v)

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, x: Tensor, v: Tensor) -> Gradients:
        return [
            grad * scalar.elementwise(scalar.cos_sqrt, row_dot(v, v)) if needed[0] else None,
            _arc_end_gradient(x, v, grad) if needed[1] else None,
        ]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], x: Tensor, v: Tensor) -> Tensor:
        (dx, dv), (sinc, slope) = tangents, _sinc_and_slope(v)
        cosine = scalar.elementwise(scalar.cos_sqrt, row_dot(v, v))
        return dx * cosine + dv * sinc + row_dot(v, dv) * (2 * slope * v - sinc * x)


@accelerated("cpu")
def arc_transport(x: Tensor, y: Tensor, v: Tensor) -> Tensor:
    """The tangent v at x, carried in parallel along the arc of `arc_tangent`."""
    u = arc_tangent(x, y)
    angle2, along = row_dot(u, u), -row_dot(u, v)
    sinc = scalar.elementwise(scalar.sinc_sqrt, angle2)
    versine = 0.5 * scalar.elementwise(scalar.sinc_sqrt, 0.25 * angle2).square()
    return torch.addcmul(torch.addcmul(v, x, along * sinc), u, along * versine)


def rejection(x: Tensor, a: Tensor) -> Tensor:
    """The part of a that is orthogonal to the unit vector x."""
    return _Rejection.apply(None, x, a)


class _Rejection(Rule):
    @staticmethod
    def value(_: None, x: Tensor, a: Tensor) -> Tensor:
        return _rejection(x, a, None)

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, x: Tensor, a: Tensor) -> Gradients:
        return [
            -(grad * row_dot(x, a) + a * row_dot(x, grad)) if needed[0] else None,
            rejection(x, grad) if needed[1] else None,
        ]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], x: Tensor, a: Tensor) -> Tensor:
        dx, da = tangents
        return rejection(x, da) - dx * row_dot(x, a) - x * row_dot(dx, a)


@accelerated("cpu")
def _rejection(x: Tensor, a: Tensor, unscaled: Tensor | None) -> Tensor:
    """With `unscaled`, a multiple of x, the result is divided by its length unless that is 0."""
    across = torch.addcmul(a, row_dot(x, a), x, value=-1)
    if unscaled is None:
        return across
    length = row_dot(unscaled, x)
    return across / (length + (length == 0))


def row_dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def unit(a: Tensor) -> Tensor:
    """a / |a| over the last axis, at any scale; the first axis for a = 0."""
    return _Unit.apply(None, a)


@primitive
def _unit(a: Tensor) -> Tensor:
    scale = a.abs().amax(-1, keepdim=True)
    zero = scale == 0
    a = a / (scale + zero) + zero * torch.eye(1, a.shape[-1], dtype=a.dtype, device=a.device)[0]
    return a / row_dot(a, a).sqrt()  # `vector_norm` adds in a row, and loses digits in long vectors


class _Unit(Rule):
    keeps_output = True

    @staticmethod
    def value(_: None, a: Tensor) -> Tensor:
        return _unit(a)

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, *saved: Tensor) -> Gradients:
        return [_Unit.jvp(None, [grad], *saved)]  # the differential is self-adjoint

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], a: Tensor, x: Tensor) -> Tensor:
        return _rejection(x, tangents[0], a)
