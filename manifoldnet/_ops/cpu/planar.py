"""Kendall's shapes: pre-shapes, and in the plane the best turn and the distance after it.

Sums run along each row, and the roots and angles across a group of rows.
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
from manifoldnet._ops.cpu.simd import advance, load, load_masked, where
from manifoldnet._ops.cpu.trig import angle_from_chords
from manifoldnet._ops.layout import Plan, are_rows, describe


def squared_planar_arc(x: Tensor, y: Tensor) -> Plan | None:
    if not are_rows(x, y):
        return None
    n = x.shape[-1]
    return plan(_arcs, describe([x, y], 1, dense=True), x.dtype, [()], [n], 30 + n, 16)


def turned_onto(x: Tensor, y: Tensor) -> Plan | None:
    if not are_rows(x, y):
        return None
    n = x.shape[-1]
    return plan(_turns, describe([x, y], 1, dense=True), x.dtype, [(n,)], [n], 20 + n, 16)


def preshape(a: Tensor) -> Plan | None:
    if a.dtype not in (torch.float32, torch.float64):
        return None
    k, m = a.shape[-2:]
    return plan(_preshapes, describe([a]), a.dtype, [(k, m)], [k, m], 4 * k * m)


def _preshapes(block: Any, start: int, stop: int, like: Any) -> None:
    k, m, landmarks = size(block, 0), size(block, 1), operand(block, 0, like)
    down, across = strides(block, 0)
    for index in range(start, stop):
        a, out = item(landmarks, index), advance(output(block, 1, like), index * k * m)
        extent = square = 0.0
        for axis in range(m):
            total, column = 0.0, advance(a, axis * across)
            for j in range(k):
                offset = column[j * down] - column[0]
                total, extent = total + offset, extent + abs(offset)
            for j in range(k):
                out[j * m + axis] = column[j * down] - column[0] - total / k
        if extent == 0:
            extent = 1.0
            for j in range(k * m):
                out[j] = (j // m == j % m) - 1 / k
        for j in range(k * m):
            square += (out[j] * (1 / extent)) ** 2
        for j in range(k * m):
            out[j] *= 1 / (extent * math.sqrt(square))


@helper
def _entries(x: Any, y: Any, at: int, n: int, signs: Any) -> Any:
    """A vector of x, of y, and of y after a quarter turn; zeros beyond the row's end."""
    zero, x, y = 0 * signs, advance(x, at), advance(y, at)
    if 0 < at < n - simd.width(zero):
        swapped = where(signs < 0, load(advance(y, 1), zero), load(advance(y, -1), zero))
        return load(x, zero), load(y, zero), swapped * signs
    inside = simd.first_lanes(n - at, zero)
    swapped = load_masked(advance(y, -1), inside & (signs > 0), zero)
    swapped = load_masked(advance(y, 1), inside & (signs < 0), swapped)
    return load_masked(x, inside, zero), load_masked(y, inside, zero), swapped * signs


@helper
def _signs(numbers: Any) -> Any:
    """-1 for each x and 1 for each y, by way of this scratch."""
    for i in range(simd.width(simd.narrow_zeros(numbers))):
        numbers[i] = 2 * (i % 2) - 1
    return load(numbers, simd.narrow_zeros(numbers))


@helper
def _best_turns(xs: Any, ys: Any, first: int, count: int, n: int, signs: Any, numbers: Any) -> None:
    """Fill two wide vectors with the cosines and the sines for a group of rows."""
    group = simd.wide_zeros(numbers)
    rows, sums = simd.width(group), simd.as_lanes(numbers, group)
    sums[0] = sums[1] = group
    for row in range(count):
        x, y, cosine, sine = item(xs, first + row), item(ys, first + row), 0 * signs, 0 * signs
        for at in range(0, n, simd.width(signs)):
            a, b, turned = _entries(x, y, at, n, signs)
            cosine, sine = cosine + a * b, sine + a * turned
        numbers[row], numbers[rows + row] = simd.total(cosine), simd.total(sine)
    length = simd.sqrt(sums[0] * sums[0] + sums[1] * sums[1])
    level = length < simd.epsilon(numbers)  # every turn is as good
    sums[0], sums[1] = where(level, 1, sums[0] / length), where(level, 0, sums[1] / length)


def _turns(block: Any, start: int, stop: int, like: Any) -> None:
    n, xs, ys = size(block, 0), operand(block, 0, like), operand(block, 1, like)
    numbers, owner = scratch(2, like)
    signs, rows = _signs(numbers), simd.width(simd.wide_zeros(like))
    for first in range(start, stop, rows):
        count = min(rows, stop - first)
        _best_turns(xs, ys, first, count, n, signs, numbers)
        for row in range(count):
            y, out = item(ys, first + row), advance(output(block, 2, like), (first + row) * n)
            for at in range(0, n, simd.width(signs)):
                _, b, turned = _entries(y, y, at, n, signs)
                near = b * numbers[row] + turned * numbers[rows + row]
                if at + simd.width(signs) <= n:
                    simd.store(advance(out, at), near)
                else:
                    simd.store_masked(advance(out, at), simd.first_lanes(n - at, signs), near)
    simd.keep_until_here(owner)


def _arcs(block: Any, start: int, stop: int, like: Any) -> None:
    n, xs, ys = size(block, 0), operand(block, 0, like), operand(block, 1, like)
    zero, group = simd.narrow_zeros(like), simd.wide_zeros(like)
    lanes, rows = simd.width(zero), simd.width(group)
    numbers, owner = scratch(2, like)
    signs, sums = _signs(numbers), simd.as_lanes(numbers, group)
    for first in range(start, stop, rows):
        count = min(rows, stop - first)
        _best_turns(xs, ys, first, count, n, signs, numbers)
        for row in range(count):
            x, y, chord2 = item(xs, first + row), item(ys, first + row), zero
            for at in range(0, n, lanes):
                a, b, turned = _entries(x, y, at, n, signs)
                chord = b * numbers[row] - a + turned * numbers[rows + row]
                chord2 += chord * chord
            numbers[row] = simd.total(chord2)
        angle = angle_from_chords(sums[0], 4 - sums[0])
        sums[0] = angle * angle
        for row in range(count):
            output(block, 2, like)[first + row] = numbers[row]
    simd.keep_until_here(owner)
