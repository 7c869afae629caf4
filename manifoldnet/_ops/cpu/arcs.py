"""Arcs between vectors, from the Gram matrix of d = y - x and s = y + x.

Nothing cancels in it at either end: d is exact near x, and s near -x. Sums run along each row,
and the trigonometry across a group of rows.
"""

import math
from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper, item, operand, output, plan, scratch, size
from manifoldnet._ops.cpu.rows import mix, row_dot
from manifoldnet._ops.cpu.simd import advance, sqrt, where
from manifoldnet._ops.cpu.trig import angle_from_chords
from manifoldnet._ops.layout import Plan, are_rows, describe


def squared_arc(x: Tensor, y: Tensor) -> Plan | None:
    if not are_rows(x, y):
        return None
    n, layout = x.shape[-1], describe([x, y], 1, dense=True)
    return plan(_squared_arcs, layout, x.dtype, [()], (n,), 20 + n // 4, 16)


def arc_tangent(x: Tensor, y: Tensor, weight: Tensor | None) -> Plan | None:
    if not are_rows(x, y, weight):
        return None
    n, operands = x.shape[-1], [x, y] if weight is None else [x, y, weight]
    layout = describe(operands, 1, dense=True)
    return plan(_tangents, layout, x.dtype, [(n,)], (n, len(operands)), 30 + n // 2, 16)


def arc_transport(x: Tensor, y: Tensor, v: Tensor) -> Plan | None:
    if not (are_rows(x, y) and are_rows(x, v)):
        return None
    n, layout = x.shape[-1], describe([x, y, v], 1, dense=True)
    return plan(_transports, layout, x.dtype, [(n,)], (n,), 40 + n, 16)


@helper
def _chords(xs: Any, ys: Any, first: int, count: int, n: int, numbers: Any, mixed: bool) -> Any:
    """⟨d, d⟩, ⟨s, s⟩ and, if `mixed`, ⟨d, s⟩, with one row in each lane."""
    zero, group = simd.narrow_zeros(numbers), simd.wide_zeros(numbers)
    lanes, rows, sums = simd.width(zero), simd.width(group), simd.as_lanes(numbers, group)
    sums[0] = sums[1] = sums[2] = group
    for row in range(count):
        x, y = item(xs, first + row), item(ys, first + row)
        dd = ss = ds = numbers[row]
        for i in range(n - n % lanes, n):
            d, s = y[i] - x[i], y[i] + x[i]
            dd, ss, ds = dd + d * d, ss + s * s, ds + d * s
        if n >= lanes:
            dds = sss = dss = zero
            for k in range(n // lanes):
                a, b = (
                    simd.load(advance(x, k * lanes), zero),
                    simd.load(advance(y, k * lanes), zero),
                )
                dds, sss, dss = (
                    dds + (b - a) * (b - a),
                    sss + (b + a) * (b + a),
                    dss + (b - a) * (b + a),
                )
            dd, ss, ds = dd + simd.total(dds), ss + simd.total(sss), ds + simd.total(dss)
        numbers[row], numbers[rows + row] = dd, ss
        if mixed:
            numbers[2 * rows + row] = ds
    return sums[0], sums[1], sums[2]


def _squared_arcs(block: Any, start: int, stop: int, like: Any) -> None:
    n, out = size(block, 0), output(block, 2, like)
    xs, ys = operand(block, 0, like), operand(block, 1, like)
    numbers, owner = scratch(3, like)
    rows = simd.width(simd.wide_zeros(like))
    for first in range(start, stop, rows):
        count = min(rows, stop - first)
        dd, ss, _ = _chords(xs, ys, first, count, n, numbers, False)
        angle = angle_from_chords(dd, ss)
        simd.store(numbers, angle * angle)
        for row in range(count):
            out[first + row] = numbers[row]
    simd.keep_until_here(owner)


@helper
def _mix_chords(x: Any, y: Any, of_d: Any, of_s: Any, n: int, out: Any) -> None:
    zero = simd.narrow_zeros(out)
    lanes = simd.width(zero)
    for k in range(n // lanes):
        a, b = simd.load(advance(x, k * lanes), zero), simd.load(advance(y, k * lanes), zero)
        simd.store(advance(out, k * lanes), (b - a) * of_d + (b + a) * of_s)
    for i in range(n - n % lanes, n):
        out[i] = (y[i] - x[i]) * of_d + (y[i] + x[i]) * of_s


@helper
def _any_way(x: Any, weight: Any, n: int, out: Any) -> None:
    """Half a turn toward whichever of the first two axes is further from x."""
    axis = 0 if abs(x[0]) < abs(x[1]) else 1
    length = weight * math.pi / math.sqrt(1 - x[axis] ** 2)
    for i in range(n):
        out[i] = length * ((i == axis) - x[axis] * x[i])


@helper
def _log_factors(dd: Any, ss: Any, ds: Any, eps: float) -> Any:
    """The multiples of d and of s that make the log, and 1 at the antipode, where none do."""
    # (ss - ds) d + (dd - ds) s is orthogonal to x, and 2 |x| √area2 long.
    area2 = dd * ss - ds * ds  # 4 sin²θ
    antipodal = (ss < dd) & (area2 < 4 * eps * (eps + 4 * dd * ss))
    # Near x, rounding along x enters the angle and dd alike, and cancels in their ratio.
    length = angle_from_chords(dd, ss) / sqrt(where(ss > dd, dd * ss, area2))
    length = where(dd * ss < eps * eps, 2 / ss, length) / sqrt(dd + ss - 2 * ds)
    return length * (ss - ds), length * (dd - ds), where(antipodal, 1, 0 * dd)


@helper
def _write_log(x: Any, y: Any, factors: Any, weight: Any, n: int, out: Any) -> None:
    """`factors` points to this row's lane of the three `_log_factors`."""
    rows = simd.width(simd.wide_zeros(out))
    if factors[2 * rows] > 0:
        _any_way(x, weight, n, out)
    else:
        _mix_chords(x, y, factors[0] * weight, factors[rows] * weight, n, out)


def _tangents(block: Any, start: int, stop: int, like: Any) -> None:
    n, operands = size(block, 0), size(block, 1)
    xs, ys = operand(block, 0, like), operand(block, 1, like)
    weights = operand(block, operands - 1, like)
    numbers, owner = scratch(3, like)
    group = simd.wide_zeros(like)
    rows, factors = simd.width(group), simd.as_lanes(numbers, group)
    for first in range(start, stop, rows):
        count = min(rows, stop - first)
        dd, ss, ds = _chords(xs, ys, first, count, n, numbers, True)
        factors[0], factors[1], factors[2] = _log_factors(dd, ss, ds, simd.epsilon(like))
        for index in range(first, first + count):
            x, y, own = item(xs, index), item(ys, index), advance(numbers, index - first)
            weight = item(weights, index)[0] if operands == 3 else simd.one(like)
            _write_log(x, y, own, weight, n, advance(output(block, operands, like), index * n))
    simd.keep_until_here(owner)


def _transports(block: Any, start: int, stop: int, like: Any) -> None:
    n, xs, ys = size(block, 0), operand(block, 0, like), operand(block, 1, like)
    numbers, owner = scratch(5, like)
    group, one = simd.wide_zeros(like), simd.one(like)
    rows, factors = simd.width(group), simd.as_lanes(numbers, group)
    for first in range(start, stop, rows):
        count = min(rows, stop - first)
        dd, ss, ds = _chords(xs, ys, first, count, n, numbers, True)
        factors[0], factors[1], factors[2] = _log_factors(dd, ss, ds, simd.epsilon(like))
        angle = angle_from_chords(dd, ss)
        scale = -2 / (dd + ss)
        factors[3] = where(dd < 1e-30, -1, scale * sqrt(dd * ss) / angle)  # -sin θ / θ
        factors[4] = where(dd < 1e-30, -0.5, scale * dd / (angle * angle))  # (cos θ - 1) / θ²
        for index in range(first, first + count):
            x, v = item(xs, index), item(operand(block, 2, like), index)
            own, out = advance(numbers, index - first), advance(output(block, 3, like), index * n)
            _write_log(x, item(ys, index), own, one, n, out)
            along = row_dot(out, v, n)
            mix(x, along * own[3 * rows], out, along * own[4 * rows], n, out)
            mix(v, one, out, one, n, out)
    simd.keep_until_here(owner)
