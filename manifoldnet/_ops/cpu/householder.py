"""The QR factorisation of thin matrices, with each column laid along the SIMD lanes."""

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
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.layout import NEGLIGIBLE, Plan, alike, describe

_WIDEST = 64
_RUN = 32  # vectors per partial sum, which keeps rounding small in long columns


def qr(a: Tensor) -> Plan | None:
    if not (a.ndim > 1 and 0 < a.shape[-1] <= min(_WIDEST, a.shape[-2]) and alike(a)):
        return None
    n, p = a.shape[-2:]
    cycles = n * p * (3 + p // 4) + 30 * p * p
    return plan(_factor, describe([a]), a.dtype, [(n, p), (p, p)], (n, p), cycles)


@helper
def _dot(a: Any, b: Any, length: int, zero: Any) -> Any:
    total = zero
    for start in range(0, length, _RUN):
        run = zero
        for i in range(start, min(length, start + _RUN)):
            run += a[i] * b[i]
        total += run
    return simd.total(total)


@helper
def _reflect(normal: Any, columns: Any, count: int, length: int, zero: Any) -> None:
    factor = 2 / _dot(normal, normal, length, zero)
    for c in range(count):
        column = advance(columns, c * length)
        along = zero + factor * _dot(normal, column, length, zero)
        for i in range(length):
            column[i] = column[i] - along * normal[i]


@helper
def _normalize(w: Any, vectors: int, zero: Any) -> float:
    """Scale by a power of two so that squares neither overflow nor vanish; return its inverse."""
    largest = zero
    for i in range(vectors):
        largest = simd.where(simd.absolute(w[i]) > largest, simd.absolute(w[i]), largest)
    unit = simd.power_of_two(zero + simd.total(largest * (1 / simd.width(zero))))
    unit = simd.where(unit > 0, unit, 1)
    inverse = 1 / unit
    for i in range(vectors):
        w[i] = w[i] * inverse
    return simd.total(unit * (1 / simd.width(zero)))


def _factor(block: Any, start: int, stop: int, like: Any) -> None:
    n, p = size(block, 0), size(block, 1)
    zero = simd.wide_zeros(like)
    length = -(-n // simd.width(zero))
    padded = length * simd.width(zero)
    normals, owner = scratch(2 * p * length, like)
    frame = advance(normals, p * padded)
    w, q = simd.as_lanes(normals, zero), simd.as_lanes(frame, zero)
    row_step, column_step = strides(block, 0)
    for index in range(start, stop):
        a = item(operand(block, 0, like), index)
        q_out = advance(output(block, 1, like), index * n * p)
        r_out = advance(output(block, 2, like), index * p * p)
        for j in range(p):
            w[(j + 1) * length - 1] = zero
            for i in range(n):
                normals[j * padded + i] = a[i * row_step + j * column_step]
            # Each column has its own unit, which waits on the diagonal of r.
            r_out[j * p + j] = _normalize(advance(w, j * length), length, zero)
        for i in range(p * length):
            q[i] = zero
        for j in range(p):
            # With its finished rows moved out to r, a column's loops need no lower bound.
            column, normal = advance(normals, j * padded), advance(w, j * length)
            unit = r_out[j * p + j]
            for i in range(j):
                r_out[i * p + j], r_out[j * p + i], column[i] = column[i] * unit, 0, 0
            norm = math.copysign(math.sqrt(_dot(normal, normal, length, zero)), column[j])
            r_out[j * p + j] = -norm * unit
            column[j] += norm + math.copysign(NEGLIGIBLE**0.5, norm)
            _reflect(normal, advance(normal, length), p - j - 1, length, zero)
            frame[j * padded + j] = 1
        for j in range(p - 1, -1, -1):
            _reflect(advance(w, j * length), advance(q, j * length), p - j, length, zero)
        for j in range(p):
            for i in range(n):
                q_out[i * p + j] = frame[j * padded + i]
    simd.keep_until_here(owner)
