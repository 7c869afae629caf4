"""The matrix exponential with no more squarings than its norm needs, one matrix per SIMD lane."""

import math
from typing import Any

import torch
from torch import Tensor

from manifoldnet._ops.cpu import simd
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
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.layout import Plan, alike, describe, is_square
from manifoldnet._ops.precision import full_precision
from manifoldnet.linalg.exponential import MOST_SQUARINGS, TAYLOR, scale_and_square


def exponential(a: Tensor, direction: Tensor | None) -> Plan | None:
    operands = [a] if direction is None else [a, direction]
    if not (alike(*operands) and all(t.shape[-2:] == a.shape[-2:] for t in operands)):
        return None
    n, layout = a.shape[-1], describe(operands)
    if not is_square(a, 20 if layout.items > 4 else 16):
        return _by_blas if a.numel() else None
    degree, halvings = TAYLOR[a.dtype]
    sizes = (n, len(operands), degree, halvings, MOST_SQUARINGS)
    return plan(_exponentials, layout, a.dtype, [(n, n)], sizes, n**3 + 50, 16)


def _by_blas(a: Tensor, direction: Tensor | None = None) -> Tensor:
    norm = float(a.abs().sum(-1).nan_to_num_(0, 0).max())
    squarings = min(max(math.frexp(norm)[1] + TAYLOR[a.dtype][1], 0), MOST_SQUARINGS)
    with full_precision(a), torch.no_grad():
        return scale_and_square(a, direction, squarings).contiguous()


@helper
def _add_product(out: Any, scale: Any, a: Any, b: Any, n: int, zero: Any) -> None:
    """out += scale a b, by columns, and two rows by two columns at a time."""
    for j in range(0, n, 2):
        b0, b1 = advance(b, j * n), advance(b, min(j + 1, n - 1) * n)
        for i in range(0, n, 2):
            below = min(i + 1, n - 1)
            t00 = t01 = t10 = t11 = zero
            for k in range(n):
                a0, a1 = a[k * n + i], a[k * n + below]
                t00, t01 = t00 + a0 * b0[k], t01 + a0 * b1[k]
                t10, t11 = t10 + a1 * b0[k], t11 + a1 * b1[k]
            at = j * n + i
            out[at] += scale * t00
            if i + 1 < n:
                out[at + 1] += scale * t10
            if j + 1 < n:
                out[at + n] += scale * t01
                if i + 1 < n:
                    out[at + n + 1] += scale * t11


@helper
def _squarings(a: Any, n: int, halvings: int, most: int, zero: Any) -> int:
    """Enough for the 1-norm of every finite lane."""
    count, reach = 0, 0.5**halvings
    for j in range(n):
        norm = zero
        for i in range(n):
            norm += simd.absolute(a[j * n + i])
        while count < most and simd.any_lane(norm + 0 * norm > reach):
            count, reach = count + 1, 2 * reach
    return count


def _exponentials(block: Any, start: int, stop: int, like: Any) -> None:
    """Each of the three pairs holds a matrix, then its derivative if there is a direction."""
    n, parts, degree = size(block, 0), size(block, 1), size(block, 2)
    zero = simd.wide_zeros(like)
    lanes, entries = simd.width(zero), n * n
    pair = parts * entries
    numbers, owner = scratch(3 * pair, like)
    a = simd.as_lanes(numbers, zero)
    for first in range(start, stop, lanes):
        count = min(lanes, stop - first)
        for part in range(parts):
            to = advance(numbers, part * entries * lanes)
            gather(operand(block, part, like), strides(block, part), first, count, n, lanes, to)
        squarings = _squarings(a, n, size(block, 3), size(block, 4), zero)
        shrink, now = 0.5**squarings, pair
        for i in range(pair):
            a[i] = a[i] * shrink
            a[now + i] = a[i] * (1 / degree)
        # Horner's steps are E = (a + a E) / k, and the squarings E = 2 E + E E.
        for k in range(degree - 1, -squarings, -1):
            value, new = advance(a, now), advance(a, 3 * pair - now)
            left, own, scale = (a, 1 / k, 1 / k) if k > 0 else (value, 2.0, 1.0)
            for i in range(pair):
                new[i] = left[i] * own
            for term in range(2 * parts - 1):
                factors = advance(left, term // 2 * entries), advance(value, term % 2 * entries)
                target = advance(new, min(term, 1) * entries)
                _add_product(target, zero + scale, factors[0], factors[1], n, zero)
            now = 3 * pair - now
        for i in range(n if parts == 1 else 0):
            a[now + i * (n + 1)] += 1
        result = advance(numbers, (now + pair - entries) * lanes)
        to = advance(output(block, parts, like), first * entries)
        scatter(result, count, n, n, lanes, to, entries)
    simd.keep_until_here(owner)
