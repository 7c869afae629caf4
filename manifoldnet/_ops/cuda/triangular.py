"""The Cholesky factor and its inverse, by one elimination in double precision."""

import triton.language as tl
from torch import Tensor

from manifoldnet._ops.cuda import tiles
from manifoldnet._ops.cuda.launch import Value, kernel, plan
from manifoldnet._ops.cuda.tiles import over_columns, over_rows
from manifoldnet._ops.layout import Plan, alike, describe, is_square


def cholesky(a: Tensor) -> Plan | None:
    if not (is_square(a, 64) and alike(a)):
        return None
    p, layout = a.shape[-1], describe([a])
    (width, together, _, _), programs, warps = tiles.tiling(a, layout.items)
    return plan(
        _factor, layout, [((2, p, p), a.dtype)], programs, p, together, width, num_warps=warps
    )


@kernel
def _factor(
    a: Value, out: Value, items: Value, inner: Value, strides: Value, p: Value,
    together: tl.constexpr, width: tl.constexpr,
) -> None:  # fmt: skip
    row, index, column = tiles.axes(width, together, width)
    inside = (row < p) & (index < items) & (column < p)
    rest = tiles.load(a, inner, strides[0], (row, index, column), inside, 1)[0].to(tl.float64)
    rest = 0.5 * (rest + tiles.load(a, inner, strides[0], (column, index, row), inside, 1)[0])
    inverse = tl.broadcast_to((row == column).to(tl.float64), rest.shape)
    poison = over_columns(over_rows(0 * rest))
    for j in range(p):
        across = over_rows(tl.where(row == j, rest, 0))
        scale = 1 / tl.sqrt(over_columns(tl.where(column == j, across, 0)))
        poison += 0 * scale
        down = over_columns(tl.where((column == j) & (row >= j), rest, 0)) * scale
        rest = tl.where(column == j, down, tl.where(column > j, rest - down * across * scale, rest))
        solved = over_rows(tl.where(row == j, inverse, 0)) * scale
        inverse = tl.where(row == j, solved, inverse - down * solved)
    tiles.store(out, (rest, rest), poison, p, p, (row, 2 * index, column), inside, 1)
    tiles.store(out, (inverse, inverse), poison, p, p, (row, 2 * index + 1, column), inside, 1)
