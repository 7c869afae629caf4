"""The integral of exp κ(x₁ - 1) over a sphere: a scaled Bessel function, at any order and κ.

torch has the orders 0 and 1 alone. Others come from Debye's uniform expansion (DLMF 10.41), which
is exact to double precision from order 16 up, and from the recurrence that leads down from there.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, TypeVar

import torch
from torch import Tensor

from manifoldnet._ops.precision import free_to_read
from manifoldnet._ops.rule import Gradients, Rule

Real = TypeVar("Real", float, Tensor)

_LOWEST_ORDER = 16


def log_area(n: int) -> float:
    """The logarithm of the area of the unit sphere in Rⁿ."""
    return math.log(2) + n / 2 * math.log(math.pi) - math.lgamma(n / 2)


def log_integral(n: int, kappa: Tensor) -> Tensor:
    """log ∫ exp κ(x₁ - 1) over the unit sphere in Rⁿ, for κ in float64. Smooth to every order."""
    return _LogIntegral.apply(n, kappa)


def mean_cosine(n: int, kappa: Real) -> Real:
    """The mean of x₁ under that weight: I(n/2, κ) / I(n/2 - 1, κ)."""
    if not isinstance(kappa, Tensor):
        return kappa * math.exp(_any_order(n / 2, kappa, math) - _any_order(n / 2 - 1, kappa, math))
    return kappa * (log_integral(n + 2, kappa) - log_integral(n, kappa)).exp() / (2 * math.pi)


def _debye_polynomials(count: int) -> list[list[float]]:
    """The coefficients of U₀, U₁, ... in rising powers."""
    rows = [[Fraction(1)]]
    for _ in range(count):
        row = [Fraction(0)] * (len(rows[-1]) + 3)
        for k, c in enumerate(rows[-1]):
            row[k + 1] += c * (Fraction(k, 2) + Fraction(1, 8 * (k + 1)))
            row[k + 3] -= c * (Fraction(k, 2) + Fraction(5, 8 * (k + 3)))
        rows.append(row)
    return [[float(c) for c in row] for row in rows]


_DEBYE = _debye_polynomials(10)


def _debye_series(order: float) -> list[float]:
    """The coefficients of Σ Uₖ / orderᵏ in falling powers, as far as the terms count."""
    terms = _DEBYE[: math.ceil(30 / math.log(order))]
    coefficients = [0.0] * len(terms[-1])
    for k, term in enumerate(terms):
        for power in range(k, 3 * k + 1, 2):
            coefficients[power] += term[power] / order**k
    return coefficients[::-1]


# All lower orders lead to these.
_COMMON = {order: _debye_series(order) for order in (_LOWEST_ORDER + k / 2 for k in range(4))}


def _debye(order: float, kappa: Any, lib: Any) -> Any:
    """log(I(order, κ) exp(-κ) / κ^order)."""
    radius = lib.sqrt(kappa * kappa + order * order)
    ratio, series = order / radius, 0.0
    for coefficient in _COMMON.get(order) or _debye_series(order):
        series = series * ratio + coefficient
    exponent = order * order / (radius + kappa) - order * lib.log(order + radius)
    return exponent + lib.log(series / lib.sqrt(2 * math.pi * radius))


def _any_order(order: float, kappa: Any, lib: Any) -> Any:
    """The same function, for tensors with `lib` = torch and for numbers with math."""
    steps = max(0, math.ceil(_LOWEST_ORDER - order))
    value = _debye(order + steps, kappa, lib)
    if steps:
        square = kappa * kappa
        ratio, product = lib.exp(value - _debye(order + steps + 1, kappa, lib)), 1.0
        for k in range(steps, 0, -1):
            ratio = square / ratio + 2 * (order + k)
            product = product * ratio
        value = value + lib.log(product)
    return value


def _scaled_bessel(order: float, kappa: Tensor) -> Tensor:
    if order > 1.5:
        return _any_order(order, kappa, torch)
    if order == 0:
        return torch.special.i0e(kappa).log()
    kappa = kappa.clamp_min(1e-30)
    if order == 1:
        return (torch.special.i1e(kappa) / kappa).log()
    scaled = -torch.expm1(-2 * kappa) / kappa
    if order == 1.5:
        square = kappa * kappa
        series = 2 / 3 + square * (1 / 15 + square * (1 / 420 + square / 22680))
        closed = (2 - scaled * (1 + kappa)) / square
        scaled = torch.where(kappa < 0.08, series * (-kappa).exp(), closed)
    return scaled.log() - 0.5 * math.log(2 * math.pi)


class _LogIntegral(Rule):
    keeps_output = True

    @staticmethod
    def value(n: int, kappa: Tensor) -> Tensor:
        constant = n / 2 * math.log(2 * math.pi)
        if free_to_read(kappa) and kappa.numel() == 1:
            number = kappa.item()  # a hundred torch calls would cost a hundred times as much
            if 0 <= number < 1e18:
                return torch.full_like(kappa, _any_order(n / 2 - 1, number, math) + constant)
        return torch.where(kappa < 0, math.nan, _scaled_bessel(n / 2 - 1, kappa) + constant)

    @staticmethod
    def vjp(n: int, needed: Sequence[bool], grad: Tensor, *saved: Tensor) -> Gradients:
        return [_LogIntegral.jvp(n, [grad], *saved)]

    @staticmethod
    def jvp(n: int, tangents: Sequence[Tensor], kappa: Tensor, value: Tensor) -> Tensor:
        return tangents[0] * (
            kappa * (log_integral(n + 2, kappa) - value).exp() / (2 * math.pi) - 1
        )
