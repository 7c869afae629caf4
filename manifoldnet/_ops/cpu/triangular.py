"""The Cholesky factor and its inverse, one matrix per SIMD lane, in double precision."""

import math
from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import simd, wide_cholesky
from manifoldnet._ops.cpu.launch import (
    gather,
    operand,
    output,
    plan,
    scatter,
    scratch,
    size,
    strides,
)
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.layout import Plan, alike, describe, is_square

_WIDEST = 16  # for one matrix per lane


def cholesky(a: Tensor) -> Plan | None:
    if not (is_square(a, wide_cholesky.LARGEST) and alike(a)):
        return None
    if (p := a.shape[-1]) > _WIDEST:
        return wide_cholesky.factors(a)
    return plan(_factor, describe([a]), a.dtype, [(2, p, p)], (p,), p**3 // 4 + 4 * p * p, 8)


def _factor(block: Any, start: int, stop: int, like: Any) -> None:
    p = size(block, 0)
    entries = p * p
    numbers, owner = scratch(2 * entries, simd.as_doubles(like))
    zero = simd.wide_zeros(numbers)
    lanes = simd.width(zero)
    lower = simd.as_lanes(numbers, zero)
    inverse = advance(lower, entries)
    for first in range(start, stop, lanes):
        count = min(lanes, stop - first)
        gather(operand(block, 0, like), strides(block, 0), first, count, p, lanes, numbers)
        poison = zero
        for j in range(p):
            scale = zero
            for i in range(j, p):
                entry = 0.5 * (lower[j * p + i] + lower[i * p + j])
                for k in range(j):
                    entry -= lower[k * p + i] * lower[k * p + j]
                if i == j:
                    poison += simd.where(entry > 0, entry * 0, math.nan)
                    scale = 1 / simd.sqrt(entry)
                lower[j * p + i] = entry * scale
            inverse[j * p + j] = scale
        for j in range(p):
            for i in range(j + 1, p):
                entry = zero
                for k in range(j, i):
                    entry -= lower[k * p + i] * inverse[j * p + k]
                inverse[j * p + i] = entry * inverse[i * p + i]
                lower[i * p + j] = inverse[i * p + j] = zero
        for i in range(2 * entries):
            lower[i] = lower[i] + poison
        for half in range(2):
            to = advance(output(block, 1, like), (2 * first + half) * entries)
            scatter(advance(numbers, half * entries * lanes), count, p, p, lanes, to, 2 * entries)
    simd.keep_until_here(owner)
