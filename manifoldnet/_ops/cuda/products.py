"""Products with few columns, in full precision whatever torch's TF32 setting."""

import triton
import triton.language as tl
from torch import Tensor

from manifoldnet._ops.cuda.launch import Value, kernel, plan, start
from manifoldnet._ops.layout import Plan, describe, fits_together

WIDEST = 24  # beyond this many columns, cuBLAS is faster
_SHORT = 32


def matmul(a: Tensor, b: Tensor, c: Tensor | None, d: Tensor | None) -> Plan | None:
    factors = (a, b) if c is None or d is None else (a, b, c, d)
    if not fits_together(factors):
        return None
    rows, depth, columns = a.shape[-2], a.shape[-1], b.shape[-1]
    layout, outputs = describe(factors), [((rows, columns), a.dtype)]
    entries = layout.items * rows * columns
    if columns > WIDEST:
        return None
    if depth <= _SHORT:
        sizes = (rows, depth, columns, len(factors) == 4, 256)
        return plan(_short_sums, layout, outputs, triton.cdiv(entries, 256), *sizes)
    if rows > WIDEST or len(factors) == 4:
        return None
    # A few items are spread over the GPU by giving each row a program of its own.
    height = min(8, triton.next_power_of_2(rows)) if layout.items >= 64 else 1
    width = triton.next_power_of_2(columns)
    run = min(4096 // (height * width), triton.next_power_of_2(depth))
    programs = layout.items * triton.cdiv(rows, height)
    return plan(_long_sums, layout, outputs, programs, rows, depth, columns, height, width, run)


@triton.jit
def entry(
    a: Value, b: Value, a_strides: Value, b_strides: Value, place: Value, inner: Value, depth: Value
) -> Value:
    index, i, j = place
    a += start(index, inner, a_strides) + i.to(tl.int64) * a_strides[2]
    b += start(index, inner, b_strides) + j.to(tl.int64) * b_strides[3]
    total = tl.load(a) * tl.load(b)
    for _ in range(1, depth):
        a += a_strides[3]
        b += b_strides[2]
        total += tl.load(a) * tl.load(b)
    return total


@kernel
def _short_sums(
    a: Value, b: Value, c: Value, d: Value, out: Value, items: Value, inner: Value, strides: Value,
    rows: Value, depth: Value, columns: Value, paired: tl.constexpr, block: tl.constexpr,
) -> None:  # fmt: skip
    """One output entry per thread: neighbours read the same inputs, which the cache serves."""
    wanted = tl.program_id(0) * block + tl.arange(0, block)
    flat = tl.minimum(wanted, items * rows * columns - 1)
    row = flat // columns
    place = row // rows, row % rows, flat % columns
    total = entry(a, b, strides[0], strides[1], place, inner, depth)
    if paired:
        total += entry(c, d, strides[2], strides[3], place, inner, depth)
    tl.store(out + flat, total, mask=flat == wanted)


@kernel
def _long_sums(
    a: Value, b: Value, out: Value, items: Value, inner: Value, strides: Value,
    rows: Value, depth: Value, columns: Value,
    height: tl.constexpr, width: tl.constexpr, run: tl.constexpr,
) -> None:  # fmt: skip
    tiles = (rows + height - 1) // height
    index = tl.program_id(0) // tiles
    i = (tl.program_id(0) % tiles * height + tl.arange(0, height)).to(tl.int64)[:, None, None]
    j = tl.arange(0, width).to(tl.int64)[None, :, None]
    a += start(index, inner, strides[0]) + i * strides[0][2]
    b += start(index, inner, strides[1]) + j * strides[1][3]
    total = tl.zeros((height, width, run), out.dtype.element_ty)
    for first in range(0, depth, run):
        k = (first + tl.arange(0, run)).to(tl.int64)[None, None, :]
        left = tl.load(a + k * strides[0][3], mask=(i < rows) & (k < depth), other=0)
        total += left * tl.load(b + k * strides[1][2], mask=(j < columns) & (k < depth), other=0)
    out += (index.to(tl.int64) * rows + i) * columns + j
    tl.store(out, tl.sum(total, 2, keep_dims=True), mask=(i < rows) & (j < columns))
