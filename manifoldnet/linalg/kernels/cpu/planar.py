"""Kendall's distance in the plane: one pass for the best turn, and one for the chord.

Sums run along each row, and the roots and angles across a group of rows.
"""

from typing import Any

from torch import Tensor

from manifoldnet.linalg.kernels.cpu import simd
from manifoldnet.linalg.kernels.cpu.launch import helper, item, operand, output, plan, scratch, size
from manifoldnet.linalg.kernels.cpu.simd import advance, load, load_masked, where
from manifoldnet.linalg.kernels.cpu.trig import angle_from_chords
from manifoldnet.linalg.kernels.layout import Plan, are_rows, describe


def squared_planar_arc(x: Tensor, y: Tensor) -> Plan | None:
    if not are_rows(x, y):
        return None
    n = x.shape[-1]
    return plan(_arcs, describe([x, y], 1, dense=True), x.dtype, [()], [n], 30 + n, 16)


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


def _arcs(block: Any, start: int, stop: int, like: Any) -> None:
    n, xs, ys = size(block, 0), operand(block, 0, like), operand(block, 1, like)
    zero, group = simd.narrow_zeros(like), simd.wide_zeros(like)
    lanes, rows = simd.width(zero), simd.width(group)
    numbers, owner = scratch(2, like)
    for i in range(2 * rows):
        numbers[i] = 2 * (i % 2) - 1
    signs, sums = load(numbers, zero), simd.as_lanes(numbers, group)
    for first in range(start, stop, rows):
        count = min(rows, stop - first)
        for row in range(count):
            x, y, cosine, sine = item(xs, first + row), item(ys, first + row), zero, zero
            for at in range(0, n, lanes):
                a, b, turned = _entries(x, y, at, n, signs)
                cosine, sine = cosine + a * b, sine + a * turned
            numbers[row], numbers[rows + row] = simd.total(cosine), simd.total(sine)
        length = simd.sqrt(sums[0] * sums[0] + sums[1] * sums[1])
        level = length < 1e-15  # every turn is as good
        sums[0], sums[1] = where(level, 1, sums[0] / length), where(level, 0, sums[1] / length)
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
