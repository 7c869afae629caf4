"""Distances between all pairs of short vectors, a row of the table at a time."""

from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import item, operand, output, plan, size, strides
from manifoldnet._ops.cpu.simd import advance, where
from manifoldnet._ops.cpu.trig import angle_from_chords
from manifoldnet._ops.layout import Plan, describe, fits_together
from manifoldnet.linalg.chords import LINES, STRAIGHT


def chord_table(row: Tensor, columns: Tensor, kind: int) -> Plan | None:
    if not (fits_together([row, columns]) and row.shape[-2] == 1 and columns.stride(-1) == 1):
        return None
    n, count = columns.shape[-2:]
    cycles = 20 + count * (n + 8) // 8
    return plan(_rows, describe([row, columns]), row.dtype, [(count,)], (n, count, kind), cycles)


def _rows(block: Any, start: int, stop: int, like: Any) -> None:
    n, count, kind = size(block, 0), size(block, 1), size(block, 2)
    across, down, zero = strides(block, 0)[1], strides(block, 1)[0], simd.wide_zeros(like)
    lanes = simd.width(zero)
    for index in range(start, stop):
        x, ys = item(operand(block, 0, like), index), item(operand(block, 1, like), index)
        out = advance(output(block, 2, like), index * count)
        for j in range(0, count, lanes):
            mask, dd, ss = simd.first_lanes(count - j, zero), zero, zero
            for k in range(n):
                y, entry = simd.load_masked(advance(ys, k * down + j), mask, zero), x[k * across]
                dd += (y - entry) * (y - entry)
                if kind != STRAIGHT:
                    ss += (y + entry) * (y + entry)
            if kind == LINES:
                dd, ss = where(ss < dd, ss, dd), where(ss < dd, dd, ss)
            distances = simd.sqrt(dd) if kind == STRAIGHT else angle_from_chords(dd, ss)
            if j + lanes <= count:
                simd.store(advance(out, j), distances)
            else:
                simd.store_masked(advance(out, j), mask, distances)
