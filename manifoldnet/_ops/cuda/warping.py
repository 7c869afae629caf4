"""The table of a warp, a row at a time. Each program reuses one table for item after item."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from manifoldnet._ops.cuda.launch import Value, kernel, plan, start
from manifoldnet._ops.layout import WARP_REACH, WARP_STEPS, Plan, are_curves, describe

_WIDEST = 4096  # a row of the table, over the most threads that a program can have
_ROOM = 1 << 26  # numbers in all tables together
_COUNT, _REACH = tl.constexpr(len(WARP_STEPS)), tl.constexpr(WARP_REACH)
# Step n pairs the n-th hexadecimal digits of these.
_DOWN, _ACROSS = (
    tl.constexpr(sum(step[axis] << 4 * n for n, step in enumerate(WARP_STEPS))) for axis in (0, 1)
)


def best_warp(p: Tensor, q: Tensor, guess: Tensor) -> Plan | None:
    if not are_curves(p, q, guess, 3) or p.shape[-2] >= _WIDEST:
        return None
    layout, m = describe([p, q, guess]), p.shape[-2]
    width = triton.next_power_of_2(m + 1)
    room = (4 * WARP_REACH + m + 1) * width
    programs, prepare = max(1, min(layout.items, _ROOM // room, 4096)), layout.prepare

    def with_tables(operands: Sequence[Tensor]) -> Sequence[Tensor]:
        operands = prepare(operands) if prepare else operands
        return [*operands, operands[0].new_empty(programs, room)]

    outputs = [((2,), torch.float32), ((m,), torch.float32)]
    layout = layout._replace(prepare=with_tables)
    return plan(_warps, layout, outputs, programs, m, width, num_warps=max(1, width // 128))


@triton.jit
def _windows(
    curve: Value, strides: Value, m: Value, first: Value, cosine: Value, sine: Value,
    to: Value, width: tl.constexpr,
) -> None:  # fmt: skip
    """Rows 2n and 2n + 1 get the turned sum of the n + 1 samples before a vertex, over √(n + 1)."""
    j = tl.arange(0, width)
    x = tl.zeros((width,), tl.float32)
    y = x
    for n in tl.static_range(_REACH):
        at = curve + (first + j + m - 1 - n) % m * strides[2]
        x += tl.load(at)
        y += tl.load(at + strides[3])
        tl.store(to + 2 * n * width + j, (cosine * x - sine * y) * (n + 1) ** -0.5)
        tl.store(to + (2 * n + 1) * width + j, (sine * x + cosine * y) * (n + 1) ** -0.5)


@triton.jit
def _step(
    left: Value, right: Value, table: Value, i: Value, j: Value, a: Value, b: Value,
    width: tl.constexpr,
) -> Value:  # fmt: skip
    """The score of reaching (i, j) by the step (a, b), and the step's own complex term."""
    x, y = tl.load(left + (2 * a - 2) * width + i), tl.load(left + (2 * a - 1) * width + i)
    u, v = tl.load(right + (2 * b - 2) * width + j), tl.load(right + (2 * b - 1) * width + j)
    before = tl.load(table + (i - a) * width + j - b, (i >= a) & (j >= b), -float("inf"))
    return before + x * u + y * v, x * u + y * v, x * v - y * u


@kernel
def _warps(
    ps: Value, qs: Value, guesses: Value, room: Value, totals: Value, places: Value,
    items: Value, inner: Value, strides: Value, m: Value, width: tl.constexpr,
) -> None:  # fmt: skip
    left = room + tl.program_id(0) * (4 * _REACH + m + 1) * width
    right, table = left + 2 * _REACH * width, left + 4 * _REACH * width
    row, lane = tl.arange(0, width), tl.arange(0, 16)
    digit = (4 * tl.minimum(lane, _COUNT - 1)).to(tl.int64)
    downs = (tl.full((16,), _DOWN, tl.int64) >> digit & 15).to(tl.int32)
    acrosses = (tl.full((16,), _ACROSS, tl.int64) >> digit & 15).to(tl.int32)
    for index in range(tl.program_id(0), items, tl.num_programs(0)):
        guess = guesses + start(index, inner, strides[2])
        first = tl.load(guess).to(tl.int32)
        cosine, sine = tl.load(guess + strides[2][3]), tl.load(guess + 2 * strides[2][3])
        p, q = ps + start(index, inner, strides[0]), qs + start(index, inner, strides[1])
        tl.debug_barrier()
        _windows(p, strides[0], m, 0, 1.0, 0.0, left, width)
        _windows(q, strides[1], m, first % m + m, cosine, sine, right, width)
        tl.store(table + row, tl.where(row == 0, 0.0, -float("inf")))
        tl.debug_barrier()
        for line in range(1, m + 1):
            best = tl.full((width,), -float("inf"), tl.float32)
            for n in tl.static_range(_COUNT):
                score = _step(
                    left, right, table, line, row, _DOWN >> 4 * n & 15, _ACROSS >> 4 * n & 15, width
                )[0]
                best = tl.where(score > best, score, best)
            tl.store(table + line * width + row, best)
            tl.debug_barrier()

        i, j, real, imaginary = m + 0 * first, m + 0 * first, 0.0, 0.0
        while (i > 0) & (j > 0):
            scores, reals, imaginaries = _step(left, right, table, i, j, downs, acrosses, width)
            chosen = lane == tl.argmax(tl.where(scores == scores, scores, -float("inf")), 0)
            real += tl.sum(tl.where(chosen, reals, 0.0), 0)
            imaginary += tl.sum(tl.where(chosen, imaginaries, 0.0), 0)
            down = tl.sum(tl.where(chosen, downs, 0), 0)
            across = tl.sum(tl.where(chosen, acrosses, 0), 0)
            i, j = i - down, j - across
            at = places + tl.cast(index, tl.int64) * m + i + lane
            tl.store(at, first + j + lane * across / down, (lane < down) & (i + lane >= 0))
        tl.store(totals + 2 * index, cosine * real + sine * imaginary)
        tl.store(totals + 2 * index + 1, cosine * imaginary - sine * real)
