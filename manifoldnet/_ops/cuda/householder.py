"""Householder QR in registers. A matrix too tall for them is factorised in slices."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from manifoldnet._ops import layout as shared
from manifoldnet._ops.cuda import tiles
from manifoldnet._ops.cuda.launch import Value, kernel, plan
from manifoldnet._ops.cuda.tiles import (
    dots,
    over_columns,
    over_rows,
    scale,
    squares,
    times,
    where,
)
from manifoldnet._ops.layout import Plan, describe

_TILE = 8192
_TINY = tl.constexpr(shared.NEGLIGIBLE**0.5)


def qr(a: Tensor) -> Plan | None:
    if not (a.ndim > 1 and 0 < a.shape[-1] <= min(64, a.shape[-2]) and shared.alike(a.real)):
        return None
    if not (basis := _basis(a)):
        return None

    def run(a: Tensor) -> tuple[Tensor, Tensor]:
        q = basis(a)
        return q, _product(q.mH, a).triu()

    return run


def _product(a: Tensor, b: Tensor) -> Tensor:
    return torch.ops.manifoldnet.matmul.default(a, b, None, None)


def _basis(a: Tensor) -> Plan | None:
    """The Q factor alone."""
    *batch, n, p = a.shape
    height = max(2, _TILE // triton.next_power_of_2(p) ** 2 // (1 + a.is_complex()))
    height *= triton.next_power_of_2(p)
    if n <= height:
        layout = describe([a])
        shape, programs, warps = tiles.tiling(a, layout.items)
        return plan(
            _orthonormalize, layout, [((n, p), a.dtype)], programs, n, p, *shape, num_warps=warps
        )

    count = triton.cdiv(n, height)
    of_slices = _basis(a.new_empty((*batch, count, height, p), device="meta"))
    of_stack = _basis(a.new_empty((*batch, count * p, p), device="meta"))
    if not (of_slices and of_stack):
        return None

    def run(a: Tensor) -> Tensor:
        # Rows of zeros at the bottom are never pivots, so they stay zero in Q.
        slices = torch.nn.functional.pad(a, (0, 0, 0, count * height - n))
        slices = slices.contiguous().unflatten(-2, (count, height))
        q = of_slices(slices)
        mix = of_stack(_product(q.mH, slices).flatten(-3, -2)).unflatten(-2, (count, p))
        return _product(q, mix).flatten(-3, -2)[..., :n, :].contiguous()

    return run


@triton.jit
def _reflect(tile: Value, normal: Value, parts: tl.constexpr) -> Value:
    along = times(normal, scale(dots(normal, tile, parts), 2 / squares(normal, parts)), parts)
    return tile[0] - along[0], tile[1] - along[1]


@triton.jit
def _column(tile: Value, mask: Value) -> Value:
    return over_columns(tl.where(mask, tile[0], 0)), over_columns(tl.where(mask, tile[1], 0))


@triton.jit
def orthonormal_columns(w: Value, order: Value, row: Value, p: Value, parts: tl.constexpr) -> Value:
    """The Q of w = QR, for columns in `order` and a diagonal of R >= 0; and det Q, if real."""
    zero = over_columns(over_rows(tl.zeros_like(w[0])))
    q, determinant = (tl.zeros_like(w[0]), tl.zeros_like(w[0])), zero + 1
    for j in range(p):
        normal = _column(w, (order == j) & (row >= j))
        pivot = where(row == j, normal, (zero, zero))
        size = tl.sqrt(squares(pivot, parts))
        phase = where(size > _TINY, scale(pivot, 1 / size), (zero + (row == j), zero))
        length = tl.sqrt(squares(normal, parts)) + 4 * _TINY
        normal = normal[0] + phase[0] * length, normal[1] + phase[1] * length
        w = where(order > j, _reflect(w, normal, parts), where(order == j, normal, w))
        q = where(order == j, scale(phase, -1), q)
        determinant = tl.where(over_rows(phase[0]) < 0, -determinant, determinant)
    for back in range(p):
        q = _reflect(q, _column(w, order == p - 1 - back), parts)
    return q, determinant


@kernel
def _orthonormalize(
    a: Value, out: Value, items: Value, inner: Value, strides: Value, n: Value, p: Value,
    height: tl.constexpr, together: tl.constexpr, width: tl.constexpr, parts: tl.constexpr,
) -> None:  # fmt: skip
    row, index, column = tiles.axes(height, together, width)
    inside = (row < n) & (index < items) & (column < p)
    w, unit = tiles.normalize(tiles.load(a, inner, strides[0], (row, index, column), inside, parts))
    # Q does not depend on the units of the columns, but the squares of a small one would vanish.
    largest = tl.max(tl.maximum(tl.abs(w[0]), tl.abs(w[1])), 0, keep_dims=True)
    w = scale(w, 1 / tl.where(largest > 1e-37, largest, 1))
    q, _ = orthonormal_columns(w, column, row, p, parts)
    tiles.store(out, q, unit, n, p, (row, index, column), inside, parts)
