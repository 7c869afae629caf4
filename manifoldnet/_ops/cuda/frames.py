"""The coefficients of the subspace maps, and the chords between principal vectors."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from manifoldnet._ops.cuda.arcs import angle_from_chords
from manifoldnet._ops.cuda.launch import Value, kernel, plan, start
from manifoldnet._ops.cuda.products import WIDEST, entry
from manifoldnet._ops.layout import Plan, alike, describe, fits_together, is_square


def coefficients(
    u: Tensor, values: Tensor, v: Tensor, weight: Tensor | None, of_log: bool
) -> Plan | None:
    operands = [u, values, v] if weight is None else [u, values, v, weight]
    p, layout = u.shape[-1], describe(operands)
    if not (is_square(u, WIDEST) and alike(*operands)):
        return None
    options = (of_log, weight is not None, torch.finfo(u.dtype).eps, 128)
    programs = triton.cdiv(layout.items * p * p, 128)
    return plan(_coefficients, layout, [((p, p), u.dtype)] * 2, programs, p, *options)


def squared_gaps(x: Tensor, a: Tensor, y: Tensor, b: Tensor, cosines: Tensor | None) -> Plan | None:
    operands = [x, a, y, b] if cosines is None else [x, a, y, b, cosines]
    if not (fits_together(operands[:4]) and is_square(a, WIDEST) and alike(*operands)):
        return None
    (n, p), layout = x.shape[-2:], describe(operands)
    width = triton.next_power_of_2(p)
    run = min(2048 // width, triton.next_power_of_2(n))
    together = max(1, 512 // (run * width))
    programs, options = (
        triton.cdiv(layout.items, together),
        (cosines is not None, together, run, width),
    )
    return plan(_squared_gaps, layout, [((), x.dtype)], programs, n, p, *options, num_warps=8)


@kernel
def _coefficients(
    u: Value, values: Value, v: Value, weights: Value, first: Value, second: Value,
    items: Value, inner: Value, strides: Value, p: Value,
    of_log: tl.constexpr, weighted: tl.constexpr, eps: tl.constexpr, block: tl.constexpr,
) -> None:  # fmt: skip
    wanted = tl.program_id(0) * block + tl.arange(0, block)
    flat = tl.minimum(wanted, items * p * p - 1)
    index, i, j = flat // (p * p), (flat // p % p).to(tl.int64), (flat % p).to(tl.int64)
    u += start(index, inner, strides[0])
    values += start(index, inner, strides[1])
    v += start(index, inner, strides[2])
    one = tl.zeros((block,), first.dtype.element_ty)
    other = one
    for k in range(p):
        value = tl.load(values + k * strides[1][3])
        if of_log:
            gap = tl.where(value >= 1, eps, 1 - value)
            f = angle_from_chords(gap, 1 + value) / tl.sqrt(gap * (1 + value))
            g = -f * value
        else:
            angle = tl.sqrt(value.to(tl.float64))
            f, g = (
                tl.cos(angle).to(one.dtype),
                tl.where(angle == 0, 1, tl.sin(angle) / angle).to(one.dtype),
            )
        right = tl.load(u + j * strides[0][2] + k * strides[0][3])
        one += tl.load(v + i * strides[2][2] + k * strides[2][3]) * f * right
        other += tl.load(u + i * strides[0][2] + k * strides[0][3]) * g * right
    if weighted:
        weight = tl.load(weights + start(index, inner, strides[3]))
        one, other = weight * one, weight * other
    tl.store(first + flat, one, mask=flat == wanted)
    tl.store(second + flat, other, mask=flat == wanted)


@kernel
def _squared_gaps(
    x: Value, a: Value, y: Value, b: Value, cosines: Value, out: Value,
    items: Value, inner: Value, strides: Value, n: Value, p: Value,
    angles: tl.constexpr, together: tl.constexpr, run: tl.constexpr, width: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.minimum(tl.program_id(0) * together + tl.arange(0, together), items - 1)[
        :, None, None
    ]
    column = tl.arange(0, width)[None, None, :]
    j = tl.minimum(column, p - 1)
    total = tl.zeros((together, run, width), out.dtype.element_ty)
    for first in range(0, n, run):
        row = first + tl.arange(0, run)[None, :, None]
        place = index, tl.minimum(row, n - 1), j
        gap = entry(x, a, strides[0], strides[1], place, inner, p)
        gap += entry(y, b, strides[2], strides[3], place, inner, p)
        total += tl.where(row < n, gap * gap, 0)
    squares = tl.sum(total, 1, keep_dims=True)
    if angles:
        cosine = tl.load(cosines + start(index, inner, strides[4]) + j * strides[4][3])
        angle = angle_from_chords(squares, squares + 4 * cosine)
        squares = angle * angle
    tl.store(out + index, tl.sum(tl.where(column < p, squares, 0), 2, keep_dims=True))
