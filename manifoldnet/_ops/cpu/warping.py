"""The table of a warp, a row at a time: no step stays in its row, so a row is all vector work."""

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
from manifoldnet._ops.cpu.simd import advance, load, where
from manifoldnet._ops.layout import WARP_REACH, WARP_STEPS, Plan, are_curves, describe

_LANES = 16
_SHORTER = max(map(min, WARP_STEPS))
_STEP_BITS = sum(1 << (a * WARP_REACH + b) for a, b in WARP_STEPS if a <= b)


def best_warp(p: Tensor, q: Tensor, guess: Tensor) -> Plan | None:
    if not are_curves(p, q, guess, 3):
        return None
    m = p.shape[-2]
    return plan(_warps, describe([p, q, guess]), p.dtype, [(2,), (m,)], [m], 2 * m * m)


@helper
def _is_step(a: int, b: int) -> int:
    """Read off a constant, so that the loops over steps unroll."""
    return min(a, b) <= _SHORTER and _STEP_BITS >> (min(a, b) * WARP_REACH + max(a, b)) & 1


@helper
def _windows(
    curve: Any, steps: Any, m: int, first: int, cosine: Any, sine: Any, pitch: int, to: Any
) -> None:
    """Rows 2n and 2n + 1 get the turned sum of the n + 1 samples before a vertex, over √(n + 1)."""
    for j in range(m):
        at = (first + j if first + j < m else first + j - m) * steps[0]
        x, y = curve[at], curve[at + steps[1]]
        to[j + 1], to[pitch + j + 1] = cosine * x - sine * y, sine * x + cosine * y
    zero = simd.wide_zeros(to)
    for axis in range(2):
        for j in range(1, m + 1, _LANES):
            at = advance(to, axis * pitch + j)
            total = load(at, zero)
            for n in range(1, WARP_REACH):
                total = total + load(advance(at, -n), zero)
                simd.store(advance(at, 2 * n * pitch), total * (1 / math.sqrt(n + 1)))


@helper
def _fill(table: Any, left: Any, right: Any, m: int, pitch: int) -> None:
    zero = simd.wide_zeros(table)
    for i in range(1, m + 1):
        # The cells that lie on some path from corner to corner.
        low = max(-(-i // WARP_REACH), m - WARP_REACH * (m - i))
        high = min(WARP_REACH * i, m + (i - m) // WARP_REACH)
        for j in range(low, high + 1, _LANES):
            cell, best = advance(table, i * pitch + j), zero - math.inf
            for a in range(WARP_REACH, 0, -1):  # the row just stored comes last
                x, y = left[(2 * a - 2) * pitch + i], left[(2 * a - 1) * pitch + i]
                for b in range(1, WARP_REACH + 1):
                    if _is_step(a, b):
                        score = load(advance(cell, -a * pitch - b), zero)
                        score = score + x * load(advance(right, (2 * b - 2) * pitch + j), zero)
                        score = score + y * load(advance(right, (2 * b - 1) * pitch + j), zero)
                        best = where(score > best, score, best)
            simd.store(cell, best)


@helper
def _trace(table: Any, left: Any, right: Any, m: int, pitch: int, first: int, places: Any) -> Any:
    """Walk back along the best path, and return its complex total."""
    i = j = m
    real = imaginary = 0.0
    while i > 0 and j > 0:
        best, down, across = table[-1], 1, 1
        for a in range(1, WARP_REACH + 1):
            x, y = left[(2 * a - 2) * pitch + i], left[(2 * a - 1) * pitch + i]
            for b in range(1, WARP_REACH + 1):
                if _is_step(a, b):
                    score = table[(i - a) * pitch + j - b] + x * right[(2 * b - 2) * pitch + j]
                    score += y * right[(2 * b - 1) * pitch + j]
                    if score > best:
                        best, down, across = score, a, b
        x, y = left[(2 * down - 2) * pitch + i], left[(2 * down - 1) * pitch + i]
        u, v = right[(2 * across - 2) * pitch + j], right[(2 * across - 1) * pitch + j]
        real, imaginary = real + (x * u + y * v), imaginary + (x * v - y * u)
        i, j = i - down, j - across
        for n in range(max(0, -i), down):
            places[i + n] = first + j + n * across / down
    return real, imaginary


def _warps(block: Any, start: int, stop: int, like: Any) -> None:
    m = size(block, 0)
    ps, qs, guesses = operand(block, 0, like), operand(block, 1, like), operand(block, 2, like)
    totals, places = output(block, 3, like), output(block, 4, like)
    pitch = (m // _LANES + 3) * _LANES  # with a margin on either side of a row
    windows, cells = 2 * WARP_REACH * pitch, (WARP_REACH + m + 2) * pitch
    numbers, owner = scratch((2 * windows + cells) // _LANES + 1, like)
    for n in range(2 * windows):
        numbers[n] = 0
    for n in range(cells):
        numbers[2 * windows + n] = -math.inf
    left, right = advance(numbers, _LANES - 1), advance(numbers, windows + _LANES - 1)
    table = advance(numbers, 2 * windows + WARP_REACH * pitch + _LANES - 1)
    table[0] = 0

    for index in range(start, stop):
        guess, step = item(guesses, index), strides(block, 2)[1]
        first, cosine, sine = int(guess[0]), guess[step], guess[2 * step]
        _windows(item(ps, index), strides(block, 0), m, 0, 1, 0, pitch, left)
        _windows(item(qs, index), strides(block, 1), m, first % m, cosine, sine, pitch, right)
        _fill(table, left, right, m, pitch)
        real, imaginary = _trace(table, left, right, m, pitch, first, advance(places, index * m))
        totals[2 * index] = cosine * real + sine * imaginary
        totals[2 * index + 1] = cosine * imaginary - sine * real
    simd.keep_until_here(owner)
