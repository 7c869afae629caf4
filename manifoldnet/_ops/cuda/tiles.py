"""Several small matrices as one tile (row, item, column), padded with zeros to powers of two.

Tiles and their scalars are pairs (real, imaginary). With `parts` = 1 the second is never read.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from manifoldnet._ops.cuda.launch import Value, start


class Tiling(NamedTuple):
    """`shape` is (height, items, width, parts), where parts is 2 for complex matrices."""

    shape: tuple[int, int, int, int]
    programs: int
    warps: int


def tiling(a: Tensor, items: int) -> Tiling:
    """Where it fits, a thread holds a column, so that sums over rows need no communication."""
    parts = 2 if a.is_complex() else 1
    height, width = triton.next_power_of_2(a.shape[-2]), triton.next_power_of_2(a.shape[-1])
    together = max(1, 32 // width) if height <= 32 else 1
    warps = min(16, max(1, parts * height * together * width // 512))
    return Tiling((height, together, width, parts), triton.cdiv(items, together), warps)


@triton.jit
def axes(height: tl.constexpr, together: tl.constexpr, width: tl.constexpr) -> Value:
    index = tl.program_id(0) * together + tl.arange(0, together)
    return (
        tl.arange(0, height)[:, None, None],
        index[None, :, None],
        tl.arange(0, width)[None, None, :],
    )


@triton.jit
def load(
    a: Value, inner: Value, strides: Value, place: Value, mask: Value, parts: tl.constexpr
) -> Value:
    row, index, column = place
    # Triton lays a tile out along an axis that it knows to be contiguous, so hide that from it.
    down = strides[2] + (inner < 0).to(tl.int64)
    a += (start(index, inner, strides) + row * down + column.to(tl.int64) * strides[3]) * parts
    return tl.load(a, mask=mask, other=0), tl.load(a + parts - 1, mask=mask, other=0)


@triton.jit
def store(
    out: Value,
    tile: Value,
    poison: Value,
    n: Value,
    p: Value,
    place: Value,
    mask: Value,
    parts: tl.constexpr,
) -> None:
    """Write the tile, as NaN where `poison` is."""
    row, index, column = place
    out += ((index.to(tl.int64) * n + row) * p + column) * parts
    tl.store(out, tile[0] + 0 * poison, mask=mask)
    if parts == 2:
        tl.store(out + 1, tile[1] + 0 * poison, mask=mask)


@triton.jit
def over_rows(tile: Value) -> Value:
    return tl.sum(tile, 0, keep_dims=True)


@triton.jit
def over_columns(tile: Value) -> Value:
    return tl.sum(tile, 2, keep_dims=True)


@triton.jit
def where(mask: Value, a: Value, b: Value) -> Value:
    return tl.where(mask, a[0], b[0]), tl.where(mask, a[1], b[1])


@triton.jit
def scale(a: Value, real: Value) -> Value:
    return a[0] * real, a[1] * real


@triton.jit
def times(a: Value, b: Value, parts: tl.constexpr) -> Value:
    if parts == 2:
        return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]
    else:
        return a[0] * b[0], a[0] * b[0]


@triton.jit
def dots(a: Value, b: Value, parts: tl.constexpr) -> Value:
    """aᴴ b, column by column."""
    product = times((a[0], -a[1]), b, parts)
    return over_rows(product[0]), over_rows(product[1])


@triton.jit
def squares(a: Value, parts: tl.constexpr) -> Value:
    """The squared length of each column."""
    return over_rows(times((a[0], -a[1]), a, parts)[0])


@triton.jit
def normalize(tile: Value) -> Value:
    """The tile over a power of two near its largest entry, and that power: NaN if not finite."""
    poison = over_columns(over_rows(tile[0] * 0 + tile[1] * 0))
    largest = tl.where(poison == 0, tl.maximum(tl.abs(tile[0]), tl.abs(tile[1])), 0)
    largest = tl.max(tl.max(largest, 0, keep_dims=True), 2, keep_dims=True)
    if largest.dtype == tl.float32:
        unit = (largest.to(tl.int32, bitcast=True) & (0xFF << 23)).to(tl.float32, bitcast=True)
    else:
        unit = (largest.to(tl.int64, bitcast=True) & (0x7FF << 52)).to(tl.float64, bitcast=True)
    unit = tl.where(unit > 0, unit, 1)
    zero = tl.zeros_like(unit)
    return where(poison == 0, scale(tile, 1 / unit), (zero, zero)), unit + poison
