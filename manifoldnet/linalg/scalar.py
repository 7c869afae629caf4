"""Scalar functions that know all their derivatives, for use entrywise or on a spectrum.

Each is called as `f(t, order)`. Formulas that cancel near a removable singularity give way to a
series there; autograd never sees either branch.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from manifoldnet._ops.rule import Gradients, Rule

Scalar = Callable[[Tensor, int], Tensor]


def elementwise(f: Scalar, t: Tensor, order: int = 0) -> Tensor:
    """Apply a function that supplies its own derivatives, so that autograd never sees its formula.

    Args:
        f: A function `f(t, k)` that returns its k-th derivative at each entry of t, for k >= 0.
        t: A tensor of any shape.
        order: The derivative to return; 0 for the function itself.

    Returns:
        `f(t, order)`, differentiable to every order.
    """
    return _Elementwise.apply((f, order), t)


def safe_sqrt(t: Tensor) -> Tensor:
    """The square root, with derivative 0 at 0. It gives a length from its square.

    Args:
        t: Non-negative numbers, of any shape.

    Returns:
        The roots, in the same shape.
    """
    return _SafeSqrt.apply(None, t)


def exp(t: Tensor, order: int) -> Tensor:
    return t.exp()


def log(t: Tensor, order: int) -> Tensor:
    return t.log() if order == 0 else reciprocal(t, order - 1)


def log_squared(t: Tensor, order: int) -> Tensor:
    if order == 0:
        return t.log().square()
    harmonic = sum([1 / k for k in range(1, order)])
    return 2 * (t.log() - harmonic) * reciprocal(t, order - 1)


def reciprocal(t: Tensor, order: int) -> Tensor:
    return _power(t, -1.0, order)


def sqrt(t: Tensor, order: int) -> Tensor:
    return _power(t, 0.5, order)


def cos_sqrt(t: Tensor, order: int) -> Tensor:
    """cos √t: the cosine of an angle, from its square."""
    return t.sqrt().cos() if order == 0 else -0.5 * sinc_sqrt(t, order - 1)


def sinc_sqrt(t: Tensor, order: int) -> Tensor:
    """sin √t / √t. Its k-th derivative is (-1/2)^k j_k(√t) / √t^k, a spherical Bessel function."""
    angle = t.clamp_min(1e-30).sqrt()
    current = angle.sin() / angle
    if order == 0:
        return current
    previous = angle.cos()
    for k in range(order):
        previous, current = current, ((2 * k + 1) * current - previous) / t
    series = [1 / _product(range(1, 2 * order + 2, 2))]
    for n in range(1, 5 if t.dtype == torch.float32 else 8):
        series.append(series[-1] / (-2 * n * (2 * (n + order) + 1)))
    return torch.where(t < 1, polynomial(series, t), current) * (-0.5) ** order


def angle_over_sine(cosine: Tensor, order: int) -> Tensor:
    """θ / sin θ as a function of cos θ, which is smooth and well conditioned on [0, 1]."""
    cosine = cosine.clamp_max(1 - torch.finfo(cosine.dtype).eps)
    gap = 1 - cosine
    sine2 = gap * (1 + cosine)
    current = cosine.acos() * sine2.rsqrt()
    if order == 0:
        return current
    previous, current = current, (cosine * current - 1) / sine2
    for k in range(1, order):
        previous, current = current, ((2 * k + 1) * cosine * current + k * k * previous) / sine2
    series = [
        _product(range(1, n + 1)) / _product(range(1, 2 * n + 2, 2))
        * _product(range(n - order + 1, n + 1))
        for n in range(order, order + 12)
    ]  # fmt: skip
    return torch.where(gap < 0.1, polynomial(series, gap) * (-1) ** order, current)


def _product(factors: Sequence[float]) -> float:
    return math.prod([float(factor) for factor in factors])


def _power(t: Tensor, exponent: float, order: int) -> Tensor:
    value = t.pow(exponent - order)
    return value * _product([exponent - k for k in range(order)]) if order else value


def polynomial(coefficients: list[float], t: Tensor) -> Tensor:
    """Horner's rule, for two or more `coefficients` of rising powers."""
    total = t * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * t + coefficient
    return total


class _Elementwise(Rule):
    @staticmethod
    def value(which: tuple[Scalar, int], t: Tensor) -> Tensor:
        return which[0](t, which[1])

    @staticmethod
    def vjp(which: tuple[Scalar, int], _: Sequence[bool], grad: Tensor, t: Tensor) -> Gradients:
        return [_Elementwise.jvp(which, [grad], t)]

    @staticmethod
    def jvp(which: tuple[Scalar, int], tangents: Sequence[Tensor], t: Tensor) -> Tensor:
        return tangents[0] * _Elementwise.apply((which[0], which[1] + 1), t)


class _SafeSqrt(Rule):
    @staticmethod
    def value(_: None, t: Tensor) -> Tensor:
        return t.sqrt()

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, t: Tensor) -> Gradients:
        return [_SafeSqrt.jvp(None, [grad], t)]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], t: Tensor) -> Tensor:
        return 0.5 * tangents[0] * t.masked_fill(t == 0, math.inf).rsqrt()
