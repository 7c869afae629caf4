"""Products with few columns, from one register tile: eight rows by one vector of columns."""

from collections.abc import Sequence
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
from manifoldnet._ops.cpu.rows import mix, row_dot, scale
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.layout import Plan, describe, fits_together

WIDEST = 24  # beyond this many columns, BLAS is as fast
_TINY = 12  # multiplications
_RUN = 128  # long sums are taken in runs of this length, which keeps their rounding small


def matmul(a: Tensor, b: Tensor, c: Tensor | None, d: Tensor | None) -> Plan | None:
    factors = (a, b) if c is None or d is None else (a, b, c, d)
    if not fits_together(factors):
        return None
    rows, depth, columns = a.shape[-2], a.shape[-1], b.shape[-1]
    if columns > WIDEST or min(rows, depth) > WIDEST:
        return None
    cycles = 10 + rows * depth * len(factors) * (columns + 7) // 32
    sizes = (rows, depth, columns, len(factors))
    layout = describe(factors)
    body = _slim_products if _is_slim(rows, depth, columns, layout.strides) else _products
    body = _three_by_three if sizes == (3, 3, 3, 2) else body
    return plan(body, layout, a.dtype, [(rows, columns)], sizes, cycles)


def _is_slim(rows: int, depth: int, columns: int, strides: Sequence[int]) -> bool:
    """Whether most of a tile would be empty: tiny matrices, and products of contiguous vectors."""
    if rows * depth * columns <= _TINY:
        return True
    down, across = strides[2::4], strides[3::4]
    if depth == columns == 1:
        return set(down[::2]) == {1}
    return rows == columns == 1 and {*across[::2], *down[1::2]} == {1}


@helper
def _add_product(
    tile: Any, left: Any, right: Any, last: int, depth: int, mask: Any, zero: Any
) -> Any:
    """tile + a @ b; rows of a past `last` repeat that one."""
    (a, down, across), (b, b_down) = left, right
    t0, t1, t2, t3, t4, t5, t6, t7 = tile
    r1, r2, r3, r4 = (
        min(1, last) * down,
        min(2, last) * down,
        min(3, last) * down,
        min(4, last) * down,
    )
    r5, r6, r7 = min(5, last) * down, min(6, last) * down, min(7, last) * down
    for _ in range(depth):
        row = simd.load_masked(b, mask, zero)
        t0, t1, t2, t3 = t0 + row * a[0], t1 + row * a[r1], t2 + row * a[r2], t3 + row * a[r3]
        t4, t5, t6, t7 = t4 + row * a[r4], t5 + row * a[r5], t6 + row * a[r6], t7 + row * a[r7]
        a, b = simd.step(a, across), simd.step(b, b_down)
    return t0, t1, t2, t3, t4, t5, t6, t7


@helper
def _left_at(a: Any, i: int, k: int) -> Any:
    return advance(a[0], i * a[1] + k * a[2]), a[1], a[2]


@helper
def _right_at(b: Any, k: int, j: int) -> Any:
    return advance(b[0], k * b[1] + j), b[1]


@helper
def _add_tiles(s: Any, t: Any) -> Any:
    low = s[0] + t[0], s[1] + t[1], s[2] + t[2], s[3] + t[3]
    return (*low, s[4] + t[4], s[5] + t[5], s[6] + t[6], s[7] + t[7])


@helper
def tile_of(
    factors: Any, i: int, j: int, k: int, last: int, depth: int, mask: Any, zero: Any
) -> Any:
    """Rows i to i + last and the columns from j, summed over `depth` terms from the k-th."""
    a, b, c, d, paired = factors
    tile = (zero, zero, zero, zero, zero, zero, zero, zero)
    tile = _add_product(tile, _left_at(a, i, k), _right_at(b, k, j), last, depth, mask, zero)
    if paired:
        tile = _add_product(tile, _left_at(c, i, k), _right_at(d, k, j), last, depth, mask, zero)
    return tile


@helper
def _store_rows(to: Any, down: int, tile: Any, last: int) -> None:
    """Whole vectors are much the cheaper store; what they overrun, a later store puts right."""
    for i in range(8):
        if i <= last:
            simd.store(advance(to, i * down), tile[i])


@helper
def _row_major(b: Any, steps: Any, depth: int, columns: int, spare: Any) -> Any:
    """b with contiguous rows, copied to `spare` if need be, and its row stride."""
    if steps[1] == 1 or columns == 1:
        return b, steps[0]
    for j in range(columns):
        for k in range(depth):
            spare[k * columns + j] = b[k * steps[0] + j * steps[1]]
    return spare, columns


@helper
def spare_rows(block: Any, like: Any) -> Any:
    """Room for `factors_of` to copy the right factors to, if their rows are not contiguous."""
    strided = strides(block, 1)[1] != 1 or strides(block, size(block, 3) - 1)[1] != 1
    return scratch(size(block, 1) * size(block, 2) // 4 + 1 if strided else 0, like)


@helper
def factors_of(block: Any, index: int, depth: int, columns: int, spare: Any) -> Any:
    a = (item(operand(block, 0, spare), index), *strides(block, 0))
    b = _row_major(item(operand(block, 1, spare), index), strides(block, 1), depth, columns, spare)
    if size(block, 3) == 2:
        return a, b, a, b, False
    c = (item(operand(block, 2, spare), index), *strides(block, 2))
    d, spare = item(operand(block, 3, spare), index), advance(spare, depth * columns)
    return a, b, c, _row_major(d, strides(block, 3), depth, columns, spare), True


@helper
def _row_of_three(a: Any, step: int) -> Any:
    return a[0], a[step], a[2 * step]


def _three_by_three(block: Any, start: int, stop: int, like: Any) -> None:
    """Rotations and tensors come by the million, and would leave most of a tile empty."""
    all_a, all_b, out = operand(block, 0, like), operand(block, 1, like), output(block, 2, like)
    (a_down, a_across), (b_down, b_across) = strides(block, 0), strides(block, 1)
    for index in range(start, stop):
        a, b = item(all_a, index), item(all_b, index)
        b0, b1 = _row_of_three(b, b_across), _row_of_three(advance(b, b_down), b_across)
        b2 = _row_of_three(advance(b, 2 * b_down), b_across)
        for i in range(3):
            row = _row_of_three(advance(a, i * a_down), a_across)
            for j in range(3):
                out[9 * index + 3 * i + j] = row[0] * b0[j] + row[1] * b1[j] + row[2] * b2[j]


@helper
def _add_entries(a: Any, b: Any, block: Any, slot: int, out: Any) -> None:
    """out = a @ b for the factors in the first two slots, and out += a @ b for the next two."""
    rows, depth, columns = size(block, 0), size(block, 1), size(block, 2)
    (a_down, a_across), (b_down, b_across) = strides(block, slot), strides(block, slot + 1)
    for i in range(rows):
        for j in range(columns):
            left, right = advance(a, i * a_down), advance(b, j * b_across)
            if depth > _TINY:
                total = row_dot(left, right, depth)
            else:
                total = left[0] * right[0]
                for _ in range(depth - 1):
                    left, right = simd.step(left, a_across), simd.step(right, b_down)
                    total += left[0] * right[0]
            out[0] = out[0] + total if slot else total
            out = simd.step(out, 1)


def _slim_products(block: Any, start: int, stop: int, like: Any) -> None:
    rows, factors = size(block, 0), size(block, 3)
    all_a, all_b = operand(block, 0, like), operand(block, 1, like)
    all_c, all_d = operand(block, factors - 2, like), operand(block, factors - 1, like)
    out, entries = output(block, factors, like), rows * size(block, 2)
    for index in range(start, stop):
        a, b, to = item(all_a, index), item(all_b, index), advance(out, index * entries)
        c, d = item(all_c, index), item(all_d, index)
        if rows <= _TINY:
            _add_entries(a, b, block, 0, to)
            if factors == 4:
                _add_entries(c, d, block, 2, to)
        elif factors == 4:
            mix(a, b[0], c, d[0], rows, to)
        else:
            scale(a, b[0], rows, to)


def _products(block: Any, start: int, stop: int, like: Any) -> None:
    rows, depth, columns = size(block, 0), size(block, 1), size(block, 2)
    zero = simd.narrow_zeros(like)
    lanes = simd.width(zero)
    out = output(block, size(block, 3), like)
    spare, owner = spare_rows(block, like)
    for index in range(start, stop):
        factors = factors_of(block, index, depth, columns, spare)
        # Rows that may overrun: all but those at the very end of this thread's share.
        roomy = (stop - index) * rows - lanes
        for j in range((columns - 1) // lanes * lanes, -1, -lanes):  # leftmost last, over overruns
            mask, to = simd.first_lanes(columns - j, zero), advance(out, index * rows * columns + j)
            whole = max(0, min(rows, roomy)) // 8 * 8 if depth <= _RUN else 0
            for i in range(0, whole, 8):
                tile = tile_of(factors, i, j, 0, 7, depth, mask, zero)
                _store_rows(advance(to, i * columns), columns, tile, 7)
            for i in range(whole, rows, 8):
                last = min(7, rows - 1 - i)
                tile = (zero, zero, zero, zero, zero, zero, zero, zero)
                for k in range(0, depth, _RUN):
                    run = tile_of(factors, i, j, k, last, min(_RUN, depth - k), mask, zero)
                    tile = _add_tiles(tile, run)
                if i + last < roomy:
                    _store_rows(advance(to, i * columns), columns, tile, last)
                else:
                    for row in range(last + 1):
                        simd.store_masked(advance(to, (i + row) * columns), mask, tile[row])
    simd.keep_until_here(owner)
