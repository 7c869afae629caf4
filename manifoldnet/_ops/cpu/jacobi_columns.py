"""One-sided Jacobi on one matrix at a time, with its columns laid along the SIMD lanes.

It serves what one matrix per lane does not: wide matrices, a few matrices, and complex ones. A
column of the work space holds one of W = AV, then one of V, each as real and imaginary parts.
"""

import math
from typing import Any

import torch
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
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.cpu.turns import is_coarse, is_skewed, rotate, turn_between
from manifoldnet._ops.layout import HEADROOM, MAX_SWEEPS, Plan, describe

# A column under this squared length may not have been turned quite square to the others.
_SHORT = 1e3


def decomposition(a: Tensor, sides: int) -> Plan:
    """s, then v and u as far as `sides` asks."""
    p = a.shape[-1]
    if not a.is_complex():
        outputs = [(p,), *[(p, p)] * sides]
        return plan(_decompose, describe([a]), a.dtype, outputs, (p, sides, 1), 8 * p**3 + 500)

    def as_reals(t: Tensor) -> Tensor:
        return torch.view_as_real(t.contiguous()).flatten(-2)

    layout = describe([as_reals(torch.empty_like(a, device="meta"))])
    outputs = [(p,), *[(p, p, 2)] * sides]
    run = plan(_decompose, layout, a.real.dtype, outputs, (p, sides, 2), 24 * p**3 + 500)

    def run_complex(t: Tensor) -> Any:
        out = run(as_reals(t))
        return (out[0], *map(torch.view_as_complex, out[1:])) if sides else out

    return run_complex


@helper
def _inner(a: Any, b: Any, length: int, parts: int, zero: Any) -> Any:
    """The real and the imaginary part of aᴴb."""
    real = imaginary = zero
    for k in range(parts * length):
        real += a[k] * b[k]
    for k in range((parts - 1) * length):
        imaginary += a[k] * b[length + k] - a[length + k] * b[k]
    return simd.total(real), simd.total(imaginary)


@helper
def _measure(a: Any, b: Any, vectors: int, zero: Any) -> Any:
    aa = bb = ab = zero
    for _ in range(vectors):
        aa, bb, ab = aa + a[0] * a[0], bb + b[0] * b[0], ab + a[0] * b[0]
        a, b = simd.step(a, 1), simd.step(b, 1)
    return simd.total(aa), simd.total(bb), simd.total(ab)


@helper
def _rephase(a: Any, length: int, real: Any, imaginary: Any) -> None:
    for k in range(length):
        x, y = a[k], a[length + k]
        a[k], a[length + k] = x * real - y * imaginary, x * imaginary + y * real


@helper
def _pair(seat: int, turn: int, last: int) -> tuple[int, int]:
    """A round-robin tournament of the columns up to `last`, which is odd and stays in place."""
    i, j = turn + seat, turn - seat
    return i - last if i >= last else i, last if seat == 0 else j + last if j < 0 else j


@helper
def _orthogonalize(w: Any, form: Any, numbers: Any, zero: Any) -> None:
    """Each round measures disjoint pairs, finds all their turns at once, and makes them."""
    p, parts, length, step = form
    lanes, last, eps = simd.width(zero), p - 1 + p % 2, zero + simd.epsilon(numbers)
    seats = (last + 1) // 2
    groups = -(-seats // lanes)
    room, table = groups * lanes, simd.as_lanes(numbers, zero)
    for _ in range(MAX_SWEEPS):
        coarse = False
        for turn in range(last):
            for k in range(3 * groups):
                table[k] = zero
            for seat in range(p % 2, seats):  # of an odd count, one column sits out
                i, j = _pair(seat, turn, last)
                a, b = advance(w, i * step), advance(w, j * step)
                aa, bb, ab = _measure(a, b, parts * length, zero)
                if parts == 2:
                    real, imaginary = _inner(a, b, length, 2, zero)
                    if imaginary * imaginary > 0.25 * (simd.epsilon(numbers) * real) ** 2 + 1e-36:
                        ab = math.hypot(real, imaginary)
                        if ab * ab > 0.25 * simd.epsilon(numbers) ** 2 * aa * bb:
                            for at in range(0, step, 2 * length):
                                _rephase(advance(b, at), length, real / ab, -imaginary / ab)
                numbers[seat], numbers[room + seat], numbers[2 * room + seat] = aa, bb, ab
            for k in range(groups):
                aas, bbs, abs_ = table[k], table[groups + k], table[2 * groups + k]
                active = is_skewed(aas, bbs, abs_, eps, p)
                tangent, table[k], table[groups + k] = turn_between(aas, bbs, abs_, active)
                coarse |= simd.any_lane(active & is_coarse(aas, bbs, abs_, tangent, eps))
            for seat in range(p % 2, seats):
                if numbers[seat] != 0:
                    i, j = _pair(seat, turn, last)
                    sine, half_tangent = zero + numbers[seat], zero + numbers[room + seat]
                    rotate(advance(w, i * step), advance(w, j * step), step, sine, half_tangent)
        if not coarse:
            break


@helper
def _normalize(a: Any, vectors: int, zero: Any) -> Any:
    """Returns the squared length that it had."""
    square = _measure(a, a, vectors, zero)[0]
    if square > 1e-30:
        for k in range(vectors):
            a[k] = a[k] * (1 / math.sqrt(square))
    return square


@helper
def _complete(w: Any, order: Any, rank: int, form: Any, like: Any, zero: Any) -> None:
    """Make the column of this rank orthonormal to those before, from an axis if it is lost."""
    p, parts, length, step = form
    a, axis, passes = advance(w, int(order[rank]) * step), 0, 0
    while passes < 2:
        for earlier in range(rank):
            q = advance(w, int(order[earlier]) * step)
            real, imaginary = _inner(q, a, length, parts, zero)
            for k in range(parts * length):
                a[k] -= q[k] * real
            for k in range((parts - 1) * length):
                a[k] += q[length + k] * imaginary
                a[length + k] -= q[k] * imaginary
        passes += 1
        # Some axis keeps 1 / p of its squared length.
        if _normalize(a, parts * length, zero) < 0.25 / p and axis < p:
            for k in range(parts * length):
                a[k] = zero
            simd.as_numbers(a, like)[axis], axis, passes = 1, axis + 1, 0


@helper
def _load(a: Any, steps: Any, w: Any, form: Any, zero: Any) -> float:
    """Fill W with a scaled, and V with I; return the scale, or NaN with W = 0 if not finite."""
    p, parts, length, step = form
    padded, largest, poison = length * simd.width(zero), 0.0, 0.0
    for i in range(p):
        for j in range(p * parts):
            entry = a[i * steps[0] + j * steps[1]]
            largest, poison = max(largest, abs(entry)), poison + 0 * entry
    unit = math.ldexp(1.0, max(math.frexp(largest)[1] - 1, -1022))  # whose reciprocal is finite
    for k in range(p * step):
        w[k] = zero
    for j in range(p if poison == 0 else 0):
        column = simd.as_numbers(advance(w, j * step), a)
        for part in range(parts):
            for i in range(p):
                entry = a[i * steps[0] + (j * parts + part) * steps[1]]
                column[part * padded + i] = entry * (1 / unit) * HEADROOM
        if step > parts * length:
            column[parts * padded + j] = 1
    return unit + poison


def _decompose(block: Any, start: int, stop: int, like: Any) -> None:
    p, sides, parts = size(block, 0), size(block, 1), size(block, 2)
    zero = simd.narrow_zeros(like)
    length = -(-p // simd.width(zero))
    step = parts * length * (2 if sides else 1)
    form, padded = (p, parts, length, step), length * simd.width(zero)
    room, owner = scratch((p * step + 1) // 2, like)
    numbers, numbers_owner = scratch(2 * length, like)
    squares, squares_owner = scratch(p // 4 + 1, simd.as_doubles(like))
    w, order = simd.as_lanes(room, zero), advance(squares, p)
    for index in range(start, stop):
        unit = _load(item(operand(block, 0, like), index), strides(block, 0), w, form, zero)
        _orthogonalize(w, form, numbers, zero)
        for j in range(p):
            square, rank = _normalize(advance(w, j * step), parts * length, zero), j
            while rank > 0 and squares[rank - 1] < square:
                squares[rank], order[rank], rank = squares[rank - 1], order[rank - 1], rank - 1
            squares[rank], order[rank] = square, j
        for j in range(p):
            output(block, 1, like)[index * p + j] = math.sqrt(squares[j]) / HEADROOM * unit
            if sides > 1 and squares[j] < _SHORT:
                _complete(w, order, j, form, like, zero)
            column = simd.as_numbers(advance(w, int(order[j]) * step), like)
            for side in range(sides):
                source = advance(column, (1 - side) * parts * padded)
                to = advance(output(block, 2 + side, like), (index * p * p + j) * parts)
                for part in range(parts):
                    for i in range(p):
                        to[i * p * parts + part] = source[part * padded + i] + 0 * unit
    simd.keep_until_here(owner)
    simd.keep_until_here(numbers_owner)
    simd.keep_until_here(squares_owner)
