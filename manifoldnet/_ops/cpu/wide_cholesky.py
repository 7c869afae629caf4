"""The Cholesky factor of one matrix at a time, with its rows along the lanes, in double precision.

Eliminating in [A | I] leaves [Lᵀ | L⁻¹], so the inverse comes from the same loop.
"""

import math
from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper, item, operand, output, plan, scratch, size, strides
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.layout import Plan, alike, describe, is_square

LARGEST = 512


def factors(a: Tensor) -> Plan:
    n = a.shape[-1]
    return plan(_factor, describe([a]), a.dtype, [(2, n, n)], (n, True), n * n * (6 + n // 16))


def is_above(a: Tensor, floor: Tensor) -> Plan | None:
    if not (is_square(a, LARGEST) and alike(a, floor)):
        return None
    n = a.shape[-1]
    return plan(_factor, describe([a, floor]), a.dtype, [()], (n, False), n * n * (3 + n // 32))


@helper
def _subtract_earlier_rows(a: Any, step: int, i: int, j: int, first: int) -> None:
    """From the tile of four rows and one vector at (i, j), take away rows `first` to i."""
    zero = simd.wide_zeros(a)
    t0 = t1 = t2 = t3 = zero
    for k in range(first, i):
        row, left = simd.load(advance(a, k * step + j), zero), advance(a, k * step + i)
        t0, t1 = t0 + row * left[0], t1 + row * left[1]
        t2, t3 = t2 + row * left[2], t3 + row * left[3]
    for r, total in enumerate((t0, t1, t2, t3)):
        place = advance(a, (i + r) * step + j)
        simd.store(place, simd.load(place, zero) - total)


@helper
def _eliminate(a: Any, n: int, step: int, right: int, with_inverse: bool) -> bool:
    """Whether all pivots are positive and finite. The inverse starts in the column `right`."""
    zero = simd.wide_zeros(a)
    for i in range(n):
        top, end = i & -4, right + i + 1 if with_inverse else n
        if i == top:
            for j in range(i & -8, end, 8):
                _subtract_earlier_rows(a, step, i, j, max(j - right, 0))
        pivot = a[i * step + i]
        for k in range(top, i):
            pivot -= a[k * step + i] ** 2
        if not 0 < pivot < math.inf:
            return False
        scale = 1 / math.sqrt(pivot)
        for j in range(i & -8, end, 8):
            row = simd.load(advance(a, i * step + j), zero)
            for k in range(top, i):
                row -= simd.load(advance(a, k * step + j), zero) * a[k * step + i]
            simd.store(advance(a, i * step + j), row * scale)
    return True


def _factor(block: Any, start: int, stop: int, like: Any) -> None:
    n, with_inverse, (down, across) = size(block, 0), size(block, 1) > 0, strides(block, 0)
    right = -(-n // 8) * 8
    step = right * (1 + with_inverse) | 8  # an odd count of cache lines
    a, owner = scratch((n + 3) * step // 8, simd.as_doubles(like))
    zero = simd.wide_zeros(a)
    for index in range(start, stop):
        given = item(operand(block, 0, like), index)
        floor = 0 if with_inverse else item(operand(block, 1, like), index)[0]
        for i in range((n + 3) * step // 8):
            simd.as_lanes(a, zero)[i] = zero
        for i in range(n):
            row, column = advance(given, i * down), advance(given, i * across)
            for j in range(i, n):
                a[i * step + j] = 0.5 * row[j * across] + 0.5 * column[j * down]
            a[i * step + i] -= floor
            if with_inverse:
                a[i * step + right + i] = 1
        definite = _eliminate(a, n, step, right, with_inverse)
        if not with_inverse:
            output(block, 2, like)[index] = definite
            continue
        lower, poison = (
            advance(output(block, 1, like), 2 * index * n * n),
            0 if definite else math.nan,
        )
        for i in range(n):
            for j in range(i + 1):
                lower[i * n + j] = a[j * step + i] + poison
                lower[(n + i) * n + j] = a[i * step + right + j] + poison
            for j in range(i + 1, n):
                lower[i * n + j] = lower[(n + i) * n + j] = poison
    simd.keep_until_here(owner)
