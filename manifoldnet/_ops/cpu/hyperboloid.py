"""The maps of `manifolds.hyperbolic` and their gradients, each in one pass over its rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.hyperboloid_parts import (
    GROUP,
    pairs,
    parts,
    products,
    setup,
    spatial,
    split,
    tangents,
    wide_dot,
)
from manifoldnet._ops.cpu.launch import helper, item, operand, output, plan, size
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.layout import Plan, are_rows, describe

_SMALL = 0.01


def hyperbolic_inner(x: Tensor, u: Tensor, v: Tensor, radius: float) -> Plan | None:
    return _plan(_inners, [x, u, v], radius, reduces=True)


def hyperbolic_dist(x: Tensor, y: Tensor, radius: float) -> Plan | None:
    return _plan(_dists, [x, y], radius, reduces=True)


def hyperbolic_dist_gradient(
    x: Tensor, y: Tensor, grad: Tensor, radius: float, squared: bool
) -> Plan | None:
    return _plan(_dist_gradients, [x, y], radius, squared, weight=grad)


def hyperbolic_log(x: Tensor, y: Tensor, radius: float) -> Plan | None:
    return _plan(_logs, [x, y], radius)


def hyperbolic_log_gradient(
    x: Tensor, y: Tensor, grad: Tensor, radius: float, in_x: bool
) -> Plan | None:
    return _plan(_log_gradients, [x, y, grad], radius, in_x)


def hyperbolic_exp(x: Tensor, v: Tensor, radius: float) -> Plan | None:
    return _plan(_exps, [x, v], radius)


def hyperbolic_exp_gradient(
    x: Tensor, v: Tensor, grad: Tensor, radius: float, in_x: bool
) -> Plan | None:
    return _plan(_exp_gradients, [x, v, grad], radius, in_x)


def _plan(
    body: Callable[..., None],
    rows: list[Tensor],
    radius: float,
    option: bool = False,
    reduces: bool = False,
    weight: Tensor | None = None,
) -> Plan | None:
    if not all(are_rows(rows[0], each, weight) for each in rows):
        return None
    n, layout = rows[0].shape[-1], describe(rows if weight is None else [*rows, weight], 1, True)
    fraction, exponent = math.frexp(radius**2)
    sizes = (n - 1, int(fraction * 2**53), exponent - 53, option)
    return plan(body, layout, rows[0].dtype, [() if reduces else (n,)], sizes, 100 + n)


@helper
def _ratio(h: float) -> Any:
    """θ / sinh θ and its derivative, from h = cosh θ - 1."""
    if h < _SMALL:
        ratio, slope = 1.0, 0.0
        for k in range(8, 0, -1):
            factor = -k / (2 * k + 1)
            ratio, slope = 1 + factor * h * ratio, factor * (ratio + h * slope)
        return ratio, slope
    sinh = _sinh(h)
    inverse = 1 / sinh
    ratio = math.log(1 + h + sinh) * inverse
    return ratio, (1 - ratio * (1 + h)) * inverse * inverse


@helper
def _sinh(h: float) -> float:
    return h if h > 1e100 else math.sqrt(h * (h + 2))


@helper
def _geodesic_ends(aas: Any, alongs: Any, ees: Any, count: int, r2: float) -> Any:
    """For a group: the multiple of a in the end, its time, cosh t, sinhc t and its slope in t²."""
    of_as, times = advance(aas, 4 * GROUP), advance(aas, 5 * GROUP)
    coshes, sinhcs = advance(aas, 6 * GROUP), advance(aas, 7 * GROUP)
    slopes, inverse = advance(aas, 8 * GROUP), 1 / r2
    for row in range(count):
        times[row] = math.sqrt(alongs[row] * alongs[row] + ees[row] * inverse)
    for row in range(count):
        coshes[row] = math.exp(times[row])
    for row in range(count):
        along, length, growth = alongs[row], times[row], coshes[row]
        decay, half, square = 1 / growth, 0.5 / length, length * length
        cosh, sinhc, slope = 0.5 * (growth + decay), 1.0, 0.0
        for k in range(6, 0, -1):
            factor = 1 / (2 * k * (2 * k + 1))
            sinhc, slope = 1 + factor * square * sinhc, factor * (sinhc + square * slope)
        sinhc = sinhc if square < _SMALL else (growth - decay) * half
        slope = slope if square < _SMALL else 2 * (cosh - sinhc) * half * half
        inward = decay + sinhc * ees[row] * inverse / (length - along)
        of_a = inward if along < -1 else cosh + along * sinhc
        time2 = r2 + of_a * (of_a * aas[row] + 2 * sinhc * along * r2) + sinhc * sinhc * ees[row]
        of_as[row], times[row] = of_a, math.sqrt(time2)
        coshes[row], sinhcs[row], slopes[row] = cosh, sinhc, slope
    return of_as, times, coshes, sinhcs, slopes


@helper
def _write(out: Any, time: float, a: Any, of_a: float, e: Any, of_e: float, n: int) -> None:
    out[0] = time
    for i in range(n):
        out[i + 1] = of_a * a[i] + of_e * e[i]


@helper
def _write_chord(out: Any, time: float, a: Any, of_a: float, b: Any, of_d: float, n: int) -> None:
    """Multiples of a and of b - a."""
    out[0] = time
    for i in range(n):
        out[i + 1] = of_a * a[i] + of_d * (np.float64(b[i]) - a[i])


@helper
def _write_gradient(
    out: Any, g: Any, of_g: float, a: Any, of_a: float, e: Any, of_e: float, n: int
) -> None:
    out[0] = 0
    for i in range(n):
        out[i + 1] = of_g * g[i] + of_a * a[i] + of_e * e[i]


def _inners(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = setup(block, like), output(block, 3, like)
    xs, us, vs = operand(block, 0, like), operand(block, 1, like), operand(block, 2, like)
    for index in range(start, stop):
        a, other = spatial(xs, index), advance(e, n)
        first = parts(a, spatial(us, index), n, r2, e)[1]
        second = parts(a, spatial(vs, index), n, r2, other)[1]
        out[index] = r2 * first * second + wide_dot(e, other, n)
    simd.keep_until_here(owner)


def _dists(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = setup(block, like), output(block, 2, like)
    xs, ys, radius = operand(block, 0, like), operand(block, 1, like), math.sqrt(r2)
    for first in range(start, stop, GROUP):
        count = min(GROUP, stop - first)
        sinhs, _, hs, _ = pairs(xs, ys, first, count, n, r2, e)
        for row in range(count):
            sinhs[row] = _sinh(hs[row])
        for row in range(count):
            h, sinh = hs[row], sinhs[row]
            out[first + row] = radius * (
                sinh * _ratio(h)[0] if h < _SMALL else math.log(1 + h + sinh)
            )
    simd.keep_until_here(owner)


def _dist_gradients(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = setup(block, like), output(block, 3, like)
    xs, ys, grads = operand(block, 0, like), operand(block, 1, like), operand(block, 2, like)
    for first in range(start, stop, GROUP):
        count, inverse = min(GROUP, stop - first), 1 / math.sqrt(r2)
        shares, alongs, factors, hard = pairs(xs, ys, first, count, n, r2, e)
        for row in range(count):
            shares[row] = factors[row] * r2 / shares[row]
        if size(block, 3):
            for row in range(count):
                factors[row] = -2 * _ratio(factors[row])[0]
        else:
            for row in range(count):
                factors[row] = 0.0 if factors[row] == 0 else -inverse / _sinh(factors[row])
        for row in range(count):
            a, b = spatial(xs, first + row), spatial(ys, first + row)
            factor = factors[row] * item(grads, first + row)[0]
            to = advance(out, (first + row) * (n + 1))
            if hard[row]:
                split(a, b, n, True, r2, e)
                _write(to, 0.0, a, -factor * shares[row], e, factor, n)
            else:
                _write_chord(to, 0.0, a, -factor * (shares[row] + alongs[row]), b, factor, n)
    simd.keep_until_here(owner)


def _logs(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = setup(block, like), output(block, 2, like)
    xs, ys = operand(block, 0, like), operand(block, 1, like)
    for first in range(start, stop, GROUP):
        count = min(GROUP, stop - first)
        time2s, times, hs, ratios = pairs(xs, ys, first, count, n, r2, e)
        for row in range(count):
            times[row] = (times[row] - hs[row] + hs[row] * r2 / time2s[row]) * math.sqrt(
                time2s[row]
            )
        for row in range(count):
            ratios[row] = _ratio(hs[row])[0]
        for row in range(count):
            a, b, ratio = spatial(xs, first + row), spatial(ys, first + row), ratios[row]
            to = advance(out, (first + row) * (n + 1))
            _write_chord(to, ratio * times[row], a, -ratio * hs[row], b, ratio, n)
    simd.keep_until_here(owner)


def _log_gradients(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = setup(block, like), output(block, 3, like)
    xs, ys, grads = operand(block, 0, like), operand(block, 1, like), operand(block, 2, like)
    for first in range(start, stop, GROUP):
        count = min(GROUP, stop - first)
        time2s, alongs, hs, hard = pairs(xs, ys, first, count, n, r2, e)
        for row in range(count):
            index, time2, along, h = first + row, time2s[row], alongs[row], hs[row]
            a, b, g = spatial(xs, index), spatial(ys, index), spatial(grads, index)
            (ratio, slope), of_time = _ratio(h), item(grads, index)[0] / math.sqrt(time2)
            ga, gd = products(g, a, b, n)
            on_a = ga + of_time * (time2 - r2)
            on_log = gd + of_time * along * time2 - h * on_a
            pull, to = (slope * on_log - ratio * on_a) / r2, advance(out, index * (n + 1))
            if size(block, 3):
                split(a, b, n, True, r2, e)
                of_g, of_e = -ratio * (1 + h), ratio * of_time - pull
                _write_gradient(to, g, of_g, a, of_g * of_time - of_e * h * r2 / time2, e, of_e, n)
                continue
            other2 = r2 + wide_dot(b, b, n)
            if not hard[row] and h > _SMALL:
                # There, the gradient of cosh θ in y is (b x₀ / y₀ - a) / R².
                of_b = pull * math.sqrt(time2 / other2)
                _write_gradient(to, g, ratio, a, ratio * of_time - pull, b, of_b, n)
                continue
            split(b, a, n, True, r2, e)
            share = h * r2 / other2
            for i in range(n):
                e[i] -= share * b[i]
            _write_gradient(to, g, ratio, a, ratio * of_time, e, -pull, n)
    simd.keep_until_here(owner)


def _exps(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = setup(block, like), output(block, 2, like)
    xs, vs = operand(block, 0, like), operand(block, 1, like)
    for first in range(start, stop, GROUP):
        count = min(GROUP, stop - first)
        aas, alongs, ees, hard = tangents(xs, vs, first, count, n, r2, e)
        of_as, times, _, sinhcs, _ = _geodesic_ends(aas, alongs, ees, count, r2)
        for row in range(count):
            a, w = spatial(xs, first + row), spatial(vs, first + row)
            to, sinhc = advance(out, (first + row) * (n + 1)), sinhcs[row]
            if hard[row]:
                parts(a, w, n, r2, e)
                _write(to, times[row], a, of_as[row], e, sinhc, n)
            else:
                _write(to, times[row], a, of_as[row] - sinhc * alongs[row], w, sinhc, n)
    simd.keep_until_here(owner)


def _exp_gradients(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = setup(block, like), output(block, 3, like)
    xs, vs, grads = operand(block, 0, like), operand(block, 1, like), operand(block, 2, like)
    for first in range(start, stop, GROUP):
        count, twice = min(GROUP, stop - first), 2 / r2
        aas, alongs, ees, hard = tangents(xs, vs, first, count, n, r2, e)
        of_as, times, coshes, sinhcs, slopes = _geodesic_ends(aas, alongs, ees, count, r2)
        for row in range(count):
            index, along, of_a, sinhc = first + row, alongs[row], of_as[row], sinhcs[row]
            a, w, g = spatial(xs, index), spatial(vs, index), spatial(grads, index)
            on_a, on_e = products(g, a, w, n)
            on_e += (1 - along) * on_a
            if hard[row]:
                parts(a, w, n, r2, e)
                on_e = wide_dot(g, e, n)
            of_time = item(grads, index)[0] / times[row]
            on_a += of_time * (of_a * aas[row] + sinhc * along * r2)
            on_e += of_time * (of_a * along * r2 + sinhc * ees[row])
            pull = twice * (on_a * (0.5 * sinhc + along * slopes[row]) + slopes[row] * on_e)
            of_g, pull = (coshes[row], -along * pull) if size(block, 3) else (sinhc, pull)
            of_a, of_e = of_g * of_time * of_a, of_g * of_time * sinhc + pull
            to = advance(out, index * (n + 1))
            if hard[row]:
                _write_gradient(to, g, of_g, a, of_a, e, of_e, n)
            else:
                _write_gradient(to, g, of_g, a, of_a - along * of_e, w, of_e, n)
    simd.keep_until_here(owner)
