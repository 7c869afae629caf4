"""The coefficients of the subspace maps, and the chords between principal vectors."""

import math
from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import (
    helper,
    item,
    operand,
    output,
    plan,
    scratch,
    size,
    strides,
)
from manifoldnet._ops.cpu.products import WIDEST, factors_of, spare_rows, tile_of
from manifoldnet._ops.cpu.rows import mix, row_dot
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.layout import Plan, alike, describe, fits_together, is_square


def coefficients(
    u: Tensor, values: Tensor, v: Tensor, weight: Tensor | None, of_log: bool
) -> Plan | None:
    operands = [u, values, v] if weight is None else [u, values, v, weight]
    if not (is_square(u, 8) and alike(*operands)):  # wider ones want vector products
        return None
    p = u.shape[-1]
    sizes = (p, of_log, len(operands))
    return plan(_coefficients, describe(operands), u.dtype, [(p, p)] * 2, sizes, 2 * p**3 + 60 * p)


def squared_gaps(x: Tensor, a: Tensor, y: Tensor, b: Tensor, cosines: Tensor | None) -> Plan | None:
    operands = [x, a, y, b] if cosines is None else [x, a, y, b, cosines]
    if not (fits_together(operands[:4]) and is_square(a, WIDEST) and alike(*operands)):
        return None
    n, p = x.shape[-2:]
    sizes = (n, p, p, 4, len(operands))
    body = _squared_line_gaps if p == 1 == x.stride(-2) == y.stride(-2) else _squared_gaps
    return plan(body, describe(operands), x.dtype, [()], sizes, p * (60 + n * (p + 7) // 8))


@helper
def _functions(value: float, of_log: bool) -> tuple[float, float]:
    if of_log:
        ratio = 1.0 if value >= 1 else math.acos(value) / math.sqrt((1 - value) * (1 + value))
        return ratio, -ratio * value
    angle = math.sqrt(value)
    return math.cos(angle), 1.0 if angle == 0 else math.sin(angle) / angle


def _coefficients(block: Any, start: int, stop: int, like: Any) -> None:
    p, of_log, operands = size(block, 0), size(block, 1), size(block, 2)
    (u_down, u_across), (v_down, v_across) = strides(block, 0), strides(block, 2)
    f, owner = scratch(2, simd.as_doubles(like))
    g = advance(f, 8)
    for index in range(start, stop):
        u, v = item(operand(block, 0, like), index), item(operand(block, 2, like), index)
        values = item(operand(block, 1, like), index)
        weight = item(operand(block, 3, like), index)[0] if operands == 4 else 1.0
        for k in range(p):
            f[k], g[k] = _functions(1.0 * values[k * strides(block, 1)[1]], of_log)
        first, second = output(block, operands, like), output(block, operands + 1, like)
        for i in range(p):
            for j in range(p):
                one = other = 0.0
                for k in range(p):
                    right = u[j * u_down + k * u_across]
                    one += v[i * v_down + k * v_across] * (f[k] * right)
                    other += u[i * u_down + k * u_across] * (g[k] * right)
                at = (index * p + i) * p + j
                first[at], second[at] = weight * one, weight * other
    simd.keep_until_here(owner)


@helper
def _add_squares(total: Any, tile: Any, last: int) -> Any:
    for row in range(8):
        if row <= last:
            total += tile[row] * tile[row]
    return total


@helper
def _term(block: Any, index: int, column: int, square: float, like: Any) -> float:
    """A column's squared length, or its squared angle if there are cosines."""
    if size(block, 4) == 4:
        return 1.0 * square
    cosine = item(operand(block, 4, like), index)[column * strides(block, 4)[1]]
    return 4 * math.atan(math.sqrt(square / (square + 4.0 * cosine))) ** 2


def _squared_line_gaps(block: Any, start: int, stop: int, like: Any) -> None:
    n = size(block, 0)
    gap, owner = scratch(n // 8 + 1, like)
    for index in range(start, stop):
        x, a = item(operand(block, 0, like), index), item(operand(block, 1, like), index)
        y, b = item(operand(block, 2, like), index), item(operand(block, 3, like), index)
        mix(x, a[0], y, b[0], n, gap)
        square = row_dot(gap, gap, n)
        output(block, size(block, 4), like)[index] = _term(block, index, 0, square, like)
    simd.keep_until_here(owner)


def _squared_gaps(block: Any, start: int, stop: int, like: Any) -> None:
    n, p, operands = size(block, 0), size(block, 1), size(block, 4)
    zero = simd.narrow_zeros(like)
    lanes, whole = simd.width(zero), n // 8 * 8
    (spare, owner), (squares, squares_owner) = spare_rows(block, like), scratch(1, like)
    for index in range(start, stop):
        factors, total = factors_of(block, index, p, p, spare), 0.0
        for j in range(0, p, lanes):
            mask, columns = simd.first_lanes(p - j, zero), zero
            for first in range(0, whole, 256):  # in runs, which keeps rounding small
                run = zero
                for i in range(first, min(whole, first + 256), 8):
                    run = _add_squares(run, tile_of(factors, i, j, 0, 7, p, mask, zero), 7)
                columns += run
            if whole < n:
                last = n - 1 - whole
                columns = _add_squares(
                    columns, tile_of(factors, whole, j, 0, last, p, mask, zero), last
                )
            simd.store(squares, columns)
            for k in range(min(lanes, p - j)):
                total += _term(block, index, j + k, squares[k], like)
        output(block, operands, like)[index] = total
    simd.keep_until_here(owner)
    simd.keep_until_here(squares_owner)
