"""Inner products and mixtures of vectors, in one pass where torch takes several.

Torch is also slow along a short last axis, as that of directions in space.
"""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper, item, operand, output, plan, scratch, size
from manifoldnet._ops.cpu.simd import advance, load
from manifoldnet._ops.cpu.trig import half_angle
from manifoldnet._ops.layout import Plan, are_rows, describe

_RUN = 64  # vectors per partial sum, which keeps rounding small in long rows


def dots(a: Tensor, b: Tensor) -> Plan | None:
    return _plan(_dots, a, b, reduces=True)


def unit(a: Tensor) -> Plan | None:
    return _plan(_units, a)


def rejection(x: Tensor, a: Tensor, unscaled: Tensor | None) -> Plan | None:
    return _plan(_rejections, x, a, unscaled)


def arc_end(x: Tensor, v: Tensor) -> Plan | None:
    return _plan(_arc_ends, x, v)


def arc_end_gradient(x: Tensor, v: Tensor, grad: Tensor) -> Plan | None:
    return _plan(_arc_ends, x, v, grad)


def _plan(
    body: Callable[..., None], first: Tensor, *others: Tensor | None, reduces: bool = False
) -> Plan | None:
    rows = [first, *[t for t in others if t is not None]]
    if not all(are_rows(first, t) for t in rows):
        return None
    n, layout = first.shape[-1], describe(rows, 1, dense=True)
    return plan(body, layout, first.dtype, [() if reduces else (n,)], (n, len(rows)), 20 + n // 3)


@helper
def row_dot(a: Any, b: Any, n: int) -> Any:
    zero = simd.wide_zeros(a)
    lanes, total = simd.width(zero), simd.one(a) - simd.one(a)
    vectors = n // lanes
    for first in range(0, vectors, _RUN):
        run = zero
        for k in range(first, min(vectors, first + _RUN)):
            run += load(advance(a, k * lanes), zero) * load(advance(b, k * lanes), zero)
        total += simd.total(run)
    a, b = advance(a, vectors * lanes), advance(b, vectors * lanes)
    for _ in range(n - vectors * lanes):
        total += a[0] * b[0]
        a, b = simd.step(a, 1), simd.step(b, 1)
    return total


@helper
def scale(a: Any, factor: Any, n: int, out: Any) -> None:
    zero = simd.narrow_zeros(out)
    lanes = simd.width(zero)
    for k in range(n // lanes):
        simd.store(advance(out, k * lanes), load(advance(a, k * lanes), zero) * factor)
    for i in range(n - n % lanes, n):
        simd.step(out, i)[0] = a[i] * factor


@helper
def mix(a: Any, of_a: Any, b: Any, of_b: Any, n: int, out: Any) -> None:
    zero = simd.narrow_zeros(out)
    lanes = simd.width(zero)
    for k in range(n // lanes):
        at = k * lanes
        mixed = load(advance(a, at), zero) * of_a + load(advance(b, at), zero) * of_b
        simd.store(advance(out, at), mixed)
    for i in range(n - n % lanes, n):
        simd.step(out, i)[0] = a[i] * of_a + b[i] * of_b


def _dots(block: Any, start: int, stop: int, like: Any) -> None:
    n, all_a, all_b = size(block, 0), operand(block, 0, like), operand(block, 1, like)
    out = output(block, 2, like)
    for index in range(start, stop):
        out[index] = row_dot(item(all_a, index), item(all_b, index), n)


def _units(block: Any, start: int, stop: int, like: Any) -> None:
    n, rows = size(block, 0), operand(block, 0, like)
    for index in range(start, stop):
        a, out = item(rows, index), advance(output(block, 1, like), index * n)
        square = row_dot(a, a, n)
        if square < 1e-25 or square > 1e35:  # the squares may have vanished or overflowed
            largest = 0.0
            for i in range(n):
                largest = max(largest, abs(a[i]))
            for i in range(n):
                out[i] = a[i] / largest if largest else i == 0
            a, square = out, row_dot(out, out, n)
        scale(a, simd.one(like) / math.sqrt(square), n, out)


def _rejections(block: Any, start: int, stop: int, like: Any) -> None:
    n, operands, one = size(block, 0), size(block, 1), simd.one(like)
    xs, rows, out = operand(block, 0, like), operand(block, 1, like), output(block, operands, like)
    for index in range(start, stop):
        x, a, factor = item(xs, index), item(rows, index), one
        if operands == 3:
            length = row_dot(x, item(operand(block, 2, like), index), n)
            factor = one / length if length else one
        mix(a, factor, x, -factor * row_dot(x, a, n), n, advance(out, index * n))


def _arc_ends(block: Any, start: int, stop: int, like: Any) -> None:
    """The end of each arc or, given the gradient in it, the gradient in v."""
    n, operands = size(block, 0), size(block, 1)
    xs, vs = operand(block, 0, like), operand(block, 1, like)
    grads, out = operand(block, operands - 1, like), output(block, operands, like)
    numbers, owner = scratch(3, like)
    group = simd.wide_zeros(like)
    rows, factors = simd.width(group), simd.as_lanes(numbers, group)
    for first in range(start, stop, rows):
        count, factors[0] = min(rows, stop - first), group
        for row in range(count):
            numbers[row] = row_dot(item(vs, first + row), item(vs, first + row), n)
        half, half_cosine, half_sinc = half_angle(factors[0])
        cosine, sinc = 1 - 2 * (half * half_sinc) * (half * half_sinc), half_cosine * half_sinc
        # The last cancels near 0, but its term only to within rounding of the gradient.
        factors[0], factors[1], factors[2] = cosine, sinc, (cosine - sinc) / (4 * half * half)
        for index in range(first, first + count):
            x, v, own = item(xs, index), item(vs, index), advance(numbers, index - first)
            if operands == 2:
                mix(x, own[0], v, own[rows], n, advance(out, index * n))
            else:
                grad = item(grads, index)
                of_v = own[2 * rows] * row_dot(grad, v, n) - own[rows] * row_dot(grad, x, n)
                mix(grad, own[rows], v, of_v, n, advance(out, index * n))
    simd.keep_until_here(owner)
