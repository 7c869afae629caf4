"""The maps of `manifolds.hyperbolic`, whose notation this keeps, in double precision.

Three sums over a row give λ and |e|². Only where those cancel is e found by exact products.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from torch import Tensor

from manifoldnet.linalg.kernels.cpu import simd
from manifoldnet.linalg.kernels.cpu.launch import helper, item, operand, output, plan, scratch, size
from manifoldnet.linalg.kernels.cpu.simd import advance
from manifoldnet.linalg.kernels.layout import Plan, are_rows, describe

# Sums may be reordered, which lets LLVM vectorise them.
_summing = numba.njit(  # type: ignore[call-overload]
    fastmath={"reassoc", "contract"},
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)
_SMALL = 0.01
_GROUP = 32  # rows whose roots and quotients are taken side by side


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
def _setup(block: Any, like: Any) -> Any:
    """The number of spatial coordinates, R², room for two rows and a group, and its owner."""
    n = size(block, 0)
    room, owner = scratch((2 * n + 4 * _GROUP) // 8 + 1, like)
    return n, math.ldexp(float(size(block, 1)), size(block, 2)), simd.as_doubles(room), owner


@helper
def _spatial(rows: Any, index: int) -> Any:
    return advance(item(rows, index), 1)


@_summing
def _sums(a: Any, w: Any, n: int, shift: bool) -> Any:
    aa = ad = dd = 0.0
    for i in range(n):
        first = np.float64(a[i])
        d = _minus(np.float64(w[i]), first) if shift else np.float64(w[i])
        aa, ad, dd = aa + first * first, ad + first * d, dd + d * d
    return aa, ad, dd


@numba.njit(fastmath=False, forceinline=True)  # type: ignore[call-overload]
def _minus(a: float, b: float) -> float:
    """A difference that no reordering may open."""
    return a - b


@_summing
def _dot(a: Any, b: Any, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += np.float64(a[i]) * np.float64(b[i])
    return total


@_summing
def _products(g: Any, a: Any, b: Any, n: int) -> Any:
    """⟨g, a⟩ and ⟨g, b - a⟩."""
    ga = gd = 0.0
    for i in range(n):
        first = np.float64(a[i])
        ga, gd = ga + g[i] * first, gd + g[i] * _minus(np.float64(b[i]), first)
    return ga, gd


@helper
def _short(t: float) -> float:
    spread = t * (2.0**29 + 1)
    return spread - (spread - t)


@helper
def _cancels(ee: float, dd: float, like: Any) -> bool:
    """Whether too little of a sum is left for results of this type."""
    return ee < dd * (1e-6 if simd.epsilon(like) > 1e-10 else 0.05)


@helper
def _split(a: Any, w: Any, n: int, shift: bool, r2: float, e: Any) -> Any:
    """|a|², λ and |e|² of w, less a if `shift`. e is written."""
    aa, ad, dd = _sums(a, w, n, shift)
    inverse = 1 / (r2 + aa)
    along = ad * inverse
    ee = dd - along * (ad + r2 * along)
    if not _cancels(ee, dd, a):
        for i in range(n):
            e[i] = (np.float64(w[i]) - a[i] if shift else np.float64(w[i])) - along * a[i]
        return aa, along, ee
    multiple = _short(along + shift)
    for i in range(n):
        high = _short(np.float64(a[i]))
        e[i] = (w[i] - multiple * high) - multiple * (a[i] - high)
    along = multiple - shift
    for _ in range(2):
        left = (_dot(a, e, n) - r2 * along) * inverse
        along += left
        for i in range(n):
            e[i] -= left * a[i]
    return aa, along, _dot(e, e, n)


@helper
def _parts(a: Any, w: Any, n: int, r2: float, e: Any) -> Any:
    """|a|², λ and |e|² of a tangent, whose e is written."""
    aa, along, ee = _split(a, w, n, False, r2, e)
    noise2 = 16.0 * simd.epsilon(a) * simd.epsilon(a) * (r2 + aa)
    if noise2 > r2 / 256 and ee < noise2 * along * along:
        share = along * r2 / (r2 + aa)
        for i in range(n):
            e[i] = share * a[i]
        ee = share * share * aa
    return aa, along, ee


@helper
def _excess(time2: float, along: float, ee: float, product: float, bb: float, r2: float) -> float:
    """cosh θ - 1, from x₀², λ and |e|² of b - a, ⟨a, b⟩ and |b|²."""
    times, is_near = math.sqrt(time2) * math.sqrt(r2 + bb), product > -r2
    near = (r2 * along * along + ee) * (time2 / (r2 + times + product))
    return (near if is_near else times - product - r2) * (1 / r2)


@helper
def _pairs(xs: Any, ys: Any, first: int, count: int, n: int, r2: float, e: Any) -> Any:
    """For each row of a group: x₀², λ of b - a, cosh θ - 1, and whether e needs exact products."""
    time2s = advance(e, 2 * n)
    alongs, hs = advance(time2s, _GROUP), advance(time2s, 2 * _GROUP)
    hard = advance(time2s, 3 * _GROUP)
    for row in range(count):
        a, b = _spatial(xs, first + row), _spatial(ys, first + row)
        time2s[row], alongs[row], hs[row] = _sums(a, b, n, True)
    for row in range(count):
        aa, ad, dd = time2s[row], alongs[row], hs[row]
        along = ad / (r2 + aa)
        ee = dd - along * (ad + r2 * along)
        time2s[row], alongs[row], hard[row] = r2 + aa, along, _cancels(ee, dd, xs[0])
        hs[row] = _excess(r2 + aa, along, ee, aa + ad, aa + 2 * ad + dd, r2)
    for row in range(count):
        if hard[row]:
            a, b = _spatial(xs, first + row), _spatial(ys, first + row)
            _, alongs[row], ee = _split(a, b, n, True, r2, e)
            hs[row] = _excess(time2s[row], alongs[row], ee, _dot(a, b, n), _dot(b, b, n), r2)
    return time2s, alongs, hs, hard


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
def _geodesic_end(aa: float, along: float, ee: float, r2: float) -> Any:
    """The multiple of a in the end, its time, cosh t, sinhc t and the slope of that in t²."""
    across2 = ee / r2
    square = along * along + across2
    if square < _SMALL:
        sinhc, slope = 1.0, 0.0
        for k in range(6, 0, -1):
            factor = 1 / (2 * k * (2 * k + 1))
            sinhc, slope = 1 + factor * square * sinhc, factor * (sinhc + square * slope)
        cosh = sinhc + 2 * square * slope
        of_a = cosh + along * sinhc
    else:
        length = math.sqrt(square)
        growth = math.exp(length)
        decay, half = 1 / growth, 0.5 / length
        cosh, sinhc = 0.5 * (growth + decay), (growth - decay) * half
        slope = 2 * (cosh - sinhc) * half * half
        of_a = decay + sinhc * across2 / (length - along) if along < -1 else cosh + along * sinhc
    time2 = r2 + of_a * (of_a * aa + 2 * sinhc * along * r2) + sinhc * sinhc * ee
    return of_a, math.sqrt(time2), cosh, sinhc, slope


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
    (n, r2, e, owner), out = _setup(block, like), output(block, 3, like)
    xs, us, vs = operand(block, 0, like), operand(block, 1, like), operand(block, 2, like)
    for index in range(start, stop):
        a, other = _spatial(xs, index), advance(e, n)
        first = _parts(a, _spatial(us, index), n, r2, e)[1]
        second = _parts(a, _spatial(vs, index), n, r2, other)[1]
        out[index] = r2 * first * second + _dot(e, other, n)
    simd.keep_until_here(owner)


def _dists(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = _setup(block, like), output(block, 2, like)
    xs, ys, radius = operand(block, 0, like), operand(block, 1, like), math.sqrt(r2)
    for first in range(start, stop, _GROUP):
        count = min(_GROUP, stop - first)
        sinhs, _, hs, _ = _pairs(xs, ys, first, count, n, r2, e)
        for row in range(count):
            sinhs[row] = _sinh(hs[row])
        for row in range(count):
            h, sinh = hs[row], sinhs[row]
            out[first + row] = radius * (
                sinh * _ratio(h)[0] if h < _SMALL else math.log(1 + h + sinh)
            )
    simd.keep_until_here(owner)


def _dist_gradients(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = _setup(block, like), output(block, 3, like)
    xs, ys, grads = operand(block, 0, like), operand(block, 1, like), operand(block, 2, like)
    for first in range(start, stop, _GROUP):
        count, inverse = min(_GROUP, stop - first), 1 / math.sqrt(r2)
        shares, alongs, factors, hard = _pairs(xs, ys, first, count, n, r2, e)
        for row in range(count):
            shares[row] = factors[row] * r2 / shares[row]
        if size(block, 3):
            for row in range(count):
                factors[row] = -2 * _ratio(factors[row])[0]
        else:
            for row in range(count):
                factors[row] = 0.0 if factors[row] == 0 else -inverse / _sinh(factors[row])
        for row in range(count):
            a, b = _spatial(xs, first + row), _spatial(ys, first + row)
            factor = factors[row] * item(grads, first + row)[0]
            to = advance(out, (first + row) * (n + 1))
            if hard[row]:
                _split(a, b, n, True, r2, e)
                _write(to, 0.0, a, -factor * shares[row], e, factor, n)
            else:
                _write_chord(to, 0.0, a, -factor * (shares[row] + alongs[row]), b, factor, n)
    simd.keep_until_here(owner)


def _logs(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = _setup(block, like), output(block, 2, like)
    xs, ys = operand(block, 0, like), operand(block, 1, like)
    for first in range(start, stop, _GROUP):
        count = min(_GROUP, stop - first)
        time2s, times, hs, ratios = _pairs(xs, ys, first, count, n, r2, e)
        for row in range(count):
            times[row] = (times[row] - hs[row] + hs[row] * r2 / time2s[row]) * math.sqrt(
                time2s[row]
            )
        for row in range(count):
            ratios[row] = _ratio(hs[row])[0]
        for row in range(count):
            a, b, ratio = _spatial(xs, first + row), _spatial(ys, first + row), ratios[row]
            to = advance(out, (first + row) * (n + 1))
            _write_chord(to, ratio * times[row], a, -ratio * hs[row], b, ratio, n)
    simd.keep_until_here(owner)


def _log_gradients(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = _setup(block, like), output(block, 3, like)
    xs, ys, grads = operand(block, 0, like), operand(block, 1, like), operand(block, 2, like)
    for first in range(start, stop, _GROUP):
        count = min(_GROUP, stop - first)
        time2s, alongs, hs, _ = _pairs(xs, ys, first, count, n, r2, e)
        for row in range(count):
            index, time2, along, h = first + row, time2s[row], alongs[row], hs[row]
            a, b, g = _spatial(xs, index), _spatial(ys, index), _spatial(grads, index)
            (ratio, slope), of_time = _ratio(h), item(grads, index)[0] / math.sqrt(time2)
            ga, gd = _products(g, a, b, n)
            on_a = ga + of_time * (time2 - r2)
            on_log = gd + of_time * along * time2 - h * on_a
            pull, to = (slope * on_log - ratio * on_a) / r2, advance(out, index * (n + 1))
            if size(block, 3):
                _split(a, b, n, True, r2, e)
                of_g, of_e = -ratio * (1 + h), ratio * of_time - pull
                _write_gradient(to, g, of_g, a, of_g * of_time - of_e * h * r2 / time2, e, of_e, n)
                continue
            share = h * r2 / (r2 + _split(b, a, n, True, r2, e)[0])
            for i in range(n):
                e[i] -= share * b[i]
            _write_gradient(to, g, ratio, a, ratio * of_time, e, -pull, n)
    simd.keep_until_here(owner)


def _exps(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = _setup(block, like), output(block, 2, like)
    xs, vs = operand(block, 0, like), operand(block, 1, like)
    for index in range(start, stop):
        a = _spatial(xs, index)
        aa, along, ee = _parts(a, _spatial(vs, index), n, r2, e)
        of_a, time, _, sinhc, _ = _geodesic_end(aa, along, ee, r2)
        _write(advance(out, index * (n + 1)), time, a, of_a, e, sinhc, n)
    simd.keep_until_here(owner)


def _exp_gradients(block: Any, start: int, stop: int, like: Any) -> None:
    (n, r2, e, owner), out = _setup(block, like), output(block, 3, like)
    xs, vs, grads = operand(block, 0, like), operand(block, 1, like), operand(block, 2, like)
    for index in range(start, stop):
        a, g = _spatial(xs, index), _spatial(grads, index)
        aa, along, ee = _parts(a, _spatial(vs, index), n, r2, e)
        of_a, time, cosh, sinhc, slope = _geodesic_end(aa, along, ee, r2)
        of_time = item(grads, index)[0] / time
        on_a = _dot(g, a, n) + of_time * (of_a * aa + sinhc * along * r2)
        on_e = _dot(g, e, n) + of_time * (of_a * along * r2 + sinhc * ee)
        pull = 2 * (on_a * (0.5 * sinhc + along * slope) + slope * on_e) / r2
        of_g, pull = (cosh, -along * pull) if size(block, 3) else (sinhc, pull)
        row, of_end = advance(out, index * (n + 1)), of_g * of_time
        _write_gradient(row, g, of_g, a, of_end * of_a, e, of_end * sinhc + pull, n)
    simd.keep_until_here(owner)
