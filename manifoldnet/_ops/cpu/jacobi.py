"""The SVD of many small matrices by one-sided Jacobi rotations, one matrix per SIMD lane.

Rotating the columns of A until they are orthogonal gives A V = W. The lengths of the columns of W
are the singular values, and its Householder QR gives a U that is orthonormal at any rank.
"""

from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import jacobi_columns, simd, wide_svd
from manifoldnet._ops.cpu.launch import (
    gather,
    helper,
    operand,
    output,
    plan,
    scatter,
    scratch,
    size,
    strides,
)
from manifoldnet._ops.cpu.simd import absolute, advance, any_lane, sqrt, where
from manifoldnet._ops.cpu.turns import is_coarse, is_skewed, rotate, turn_between
from manifoldnet._ops.layout import (
    HEADROOM,
    MAX_SWEEPS,
    NEGLIGIBLE,
    Plan,
    alike,
    describe,
    is_square,
)

_MANY = 24  # matrices: fewer leave lanes or threads empty


def svd(a: Tensor, proper: bool) -> Plan | None:
    return _plan(a, 2, proper)


def right_singular(a: Tensor) -> Plan | None:
    return _plan(a, 1, False)


def svdvals(a: Tensor) -> Plan | None:
    return _plan(a, 0, False)


def _plan(a: Tensor, sides: int, proper: bool) -> Plan | None:
    """s, then v and u as far as `sides` asks. The limits are where each method stops gaining."""
    if not proper and wide_svd.gains(a, sides):
        return wide_svd.decomposition(a, sides)
    if not (is_square(a, 48) and alike(a.real)):
        return None
    p, layout = a.shape[-1], describe([a])
    if a.is_complex() or (p > 12 and layout.items < _MANY):
        gains = sides or p <= 32 // (1 + a.is_complex())
        return jacobi_columns.decomposition(a, sides) if gains and not proper else None
    outputs = [(p,), *[(p, p)] * sides]
    return plan(_decompose, layout, a.dtype, outputs, (p, sides, proper), 4 * p**3 + 50, 16)


@helper
def _dot(a: Any, b: Any, start: int, stop: int, zero: Any) -> Any:
    total = zero
    for i in range(start, stop):
        total += a[i] * b[i]
    return total


@helper
def _normalize(w: Any, entries: int, zero: Any) -> Any:
    """Scale so that squares neither overflow nor vanish; return the inverse, NaN if not finite."""
    largest, poison = zero, zero
    for i in range(entries):
        largest = where(absolute(w[i]) > largest, absolute(w[i]), largest)
        poison += w[i] * 0
    unit = simd.power_of_two(largest)
    unit = where(unit > 0, unit, 1)
    inverse = 1 / unit
    for i in range(entries):
        w[i] = where(poison < 1, w[i] * inverse * HEADROOM, 0)
    return unit + poison


@helper
def _orthogonalize(w: Any, v: Any, p: int, with_v: bool, eps: Any, zero: Any) -> None:
    unsettled = zero < 1
    for _ in range(MAX_SWEEPS):
        coarse = zero > 1
        for i in range(p - 1):
            for j in range(i + 1, p):
                a, b = advance(w, i * p), advance(w, j * p)
                aa, bb, ab = zero, zero, zero
                for k in range(p):
                    aa, bb, ab = aa + a[k] * a[k], bb + b[k] * b[k], ab + a[k] * b[k]
                active = unsettled & is_skewed(aa, bb, ab, eps, p)
                if any_lane(active):
                    tangent, sine, half_tangent = turn_between(aa, bb, ab, active)
                    rotate(a, b, p, sine, half_tangent)
                    if with_v:
                        rotate(advance(v, i * p), advance(v, j * p), p, sine, half_tangent)
                    coarse = coarse | (active & is_coarse(aa, bb, ab, tangent, eps))
        unsettled = coarse
        if not any_lane(unsettled):
            break


@helper
def _sort(s: Any, w: Any, v: Any, p: int, with_columns: bool) -> None:
    """Descending. An exchange is a quarter turn, so that det V stays 1."""
    for i in range(p - 1):
        for j in range(i + 1, p):
            swap = s[j] > s[i]
            s[i], s[j] = where(swap, s[j], s[i]), where(swap, s[i], s[j])
            if with_columns and any_lane(swap):
                for k in range(p):
                    a, b = i * p + k, j * p + k
                    w[a], w[b] = where(swap, w[b], w[a]), where(swap, 0 - w[a], w[b])
                    v[a], v[b] = where(swap, v[b], v[a]), where(swap, 0 - v[a], v[b])


@helper
def _reflect(normal: Any, j: int, columns: Any, first: int, p: int, zero: Any) -> None:
    """Reflect rows j and up of the columns from `first` on."""
    factor = 2 / _dot(normal, normal, j, p, zero)
    for c in range(first, p):
        column = advance(columns, c * p)
        along = factor * _dot(normal, column, j, p, zero)
        for k in range(j, p):
            column[k] = column[k] - along * normal[k]


@helper
def _left_vectors(w: Any, u: Any, p: int, zero: Any) -> Any:
    """Fill u with the Q of w = QR for a non-negative diagonal of R; return its determinant."""
    determinant = zero + 1
    for i in range(p * p):
        u[i] = zero
    for j in range(p):
        normal = advance(w, j * p)
        sign = where(normal[j] < 0, zero - 1, 1)
        normal[j] = normal[j] + sign * (sqrt(_dot(normal, normal, j, p, zero)) + NEGLIGIBLE**0.5)
        _reflect(normal, j, w, j + 1, p, zero)
        u[j * p + j] = 0 - sign
        determinant *= sign
    for j in range(p - 1, -1, -1):
        _reflect(advance(w, j * p), j, u, j, p, zero)
    return determinant


def _decompose(block: Any, start: int, stop: int, like: Any) -> None:
    p, sides, proper = size(block, 0), size(block, 1), size(block, 2)
    zero = simd.wide_zeros(like)
    lanes, entries = simd.width(zero), p * p
    numbers, owner = scratch(3 * entries + p, like)
    w = simd.as_lanes(numbers, zero)
    v, u, s = advance(w, entries), advance(w, 2 * entries), advance(w, 3 * entries)
    for first in range(start, stop, lanes):
        count = min(lanes, stop - first)
        gather(operand(block, 0, like), strides(block, 0), first, count, p, lanes, numbers)
        unit = _normalize(w, entries, zero)
        if sides > 0:
            # NaN from here reaches u and v of an item that is not finite.
            for i in range(entries):
                v[i] = unit * 0
            for i in range(p):
                v[i * p + i] = unit * 0 + 1
        _orthogonalize(w, v, p, sides > 0, zero + simd.epsilon(like), zero)
        for j in range(p):
            s[j] = sqrt(_dot(w, w, j * p, j * p + p, zero)) * (1 / HEADROOM) * unit
        _sort(s, w, v, p, sides > 0)
        if sides > 1:
            w[0] = w[0] + unit * 0
            determinant = _left_vectors(w, u, p, zero)
            if proper:
                s[p - 1] = s[p - 1] * determinant
                for i in range(entries - p, entries):
                    u[i] = u[i] * determinant
        scatter(
            advance(numbers, 3 * entries * lanes),
            count,
            p,
            1,
            lanes,
            advance(output(block, 1, like), first * p),
            p,
        )
        for side in range(1, sides + 1):
            to = advance(output(block, 1 + side, like), first * entries)
            scatter(advance(numbers, side * entries * lanes), count, p, p, lanes, to, entries)
    simd.keep_until_here(owner)
