"""Arcs between vectors, from the Gram matrix of d = y - x and s = y + x, as on the CPU."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from manifoldnet._ops.cuda.launch import Value, kernel, plan, start
from manifoldnet._ops.layout import Plan, are_rows, describe

_PI = tl.constexpr(math.pi)


def squared_arc(x: Tensor, y: Tensor) -> Plan | None:
    return _plan([x, y], ()) if are_rows(x, y) else None


def arc_tangent(x: Tensor, y: Tensor, weight: Tensor | None) -> Plan | None:
    if not are_rows(x, y, weight):
        return None
    return _plan([x, y] if weight is None else [x, y, weight], x.shape[-1:])


def _plan(operands: list[Tensor], shape: tuple[int, ...]) -> Plan | None:
    x, layout = operands[0], describe(operands, 1, dense=True)
    together, run = _rows_per_program(x)
    options = (bool(shape), len(operands) == 3, torch.finfo(x.dtype).eps, together, run)
    return plan(
        _arcs,
        layout,
        [(shape, x.dtype)],
        triton.cdiv(layout.items, together),
        x.shape[-1],
        *options,
    )


def unit(a: Tensor) -> Plan | None:
    if not are_rows(a, a):
        return None
    n, layout, (together, run) = a.shape[-1], describe([a], 1, dense=True), _rows_per_program(a)
    return plan(
        _units, layout, [((n,), a.dtype)], triton.cdiv(layout.items, together), n, together, run
    )


def _rows_per_program(a: Tensor) -> tuple[int, int]:
    """How many rows a program takes, and how many entries of each at a time."""
    run = min(1024, triton.next_power_of_2(a.shape[-1]))
    return 1024 // run, run


@kernel
def _units(
    a: Value, out: Value, items: Value, inner: Value, strides: Value, n: Value,
    together: tl.constexpr, run: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.minimum(tl.program_id(0) * together + tl.arange(0, together), items - 1)[:, None]
    a += start(index, inner, strides[0])
    k = tl.arange(0, run)[None, :]
    largest = tl.zeros((together, 1), out.dtype.element_ty)
    square = largest
    for first in range(0, n, run):
        entries = tl.abs(tl.load(a + first + k, mask=first + k < n, other=0))
        largest = tl.maximum(largest, tl.max(entries, 1, keep_dims=True))
    scale = tl.where(largest == 0, 1, largest)
    for first in range(0, n, run):
        entries = tl.load(a + first + k, mask=first + k < n, other=0) / scale
        square += tl.sum(entries * entries, 1, keep_dims=True)
    for first in range(0, n, run):
        entries = tl.load(a + first + k, mask=first + k < n, other=0) / scale / tl.sqrt(square)
        entries = tl.where(square == 0, (first + k == 0).to(entries.dtype), entries)
        tl.store(out + index.to(tl.int64) * n + first + k, entries, mask=first + k < n)


@triton.jit
def angle_from_chords(dd: Value, ss: Value) -> Value:
    """2 atan √(dd / ss): reduced to a tangent under 0.42, then by the series."""
    obtuse = dd > ss
    tangent = tl.sqrt(tl.where(obtuse, ss / dd, dd / ss))
    shifted = tangent > 0.41421356
    tangent = tl.where(shifted, (tangent - 1) / (tangent + 1), tangent)
    series = 0 * dd
    for k in tl.static_range(8 if dd.dtype == tl.float32 else 19, -1, -1):
        series = 2 / (2 * k + 1) - series * (tangent * tangent)
    angle = tl.where(shifted, series * tangent + _PI / 2, series * tangent)
    return tl.where(obtuse, _PI - angle, angle)


@kernel
def _arcs(
    x: Value, y: Value, weights: Value, out: Value,
    items: Value, inner: Value, strides: Value, n: Value, tangent: tl.constexpr,
    weighted: tl.constexpr, eps: tl.constexpr, together: tl.constexpr, run: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.minimum(tl.program_id(0) * together + tl.arange(0, together), items - 1)[:, None]
    x += start(index, inner, strides[0])
    y += start(index, inner, strides[1])
    dd = tl.zeros((together, 1), out.dtype.element_ty)
    ss, ds = dd, dd
    for first in range(0, n, run):
        k = first + tl.arange(0, run)[None, :]
        a, b = tl.load(x + k, mask=k < n, other=0), tl.load(y + k, mask=k < n, other=0)
        dd += tl.sum((b - a) * (b - a), 1, keep_dims=True)
        ss += tl.sum((b + a) * (b + a), 1, keep_dims=True)
        ds += tl.sum((b - a) * (b + a), 1, keep_dims=True)
    angle = angle_from_chords(dd, ss)
    if not tangent:
        tl.store(out + index, angle * angle)
    else:
        # (ss - ds) d + (dd - ds) s is orthogonal to x, and 2 |x| √area2 long.
        area2 = dd * ss - ds * ds
        antipodal = (ss < dd) & (area2 < 4 * eps * (eps + 4 * dd * ss))
        length = angle / tl.sqrt(tl.where(ss > dd, dd * ss, area2))
        length = tl.where(dd * ss < eps * eps, 2 / ss, length) / tl.sqrt(dd + ss - 2 * ds)
        axis = (tl.abs(tl.load(x)) >= tl.abs(tl.load(x + 1))).to(tl.int32)
        along = tl.load(x + axis)
        length = tl.where(antipodal, _PI / tl.sqrt(1 - along * along), length)
        if weighted:
            length *= tl.load(weights + start(index, inner, strides[2]))
        for first in range(0, n, run):
            k = first + tl.arange(0, run)[None, :]
            a, b = tl.load(x + k, mask=k < n, other=0), tl.load(y + k, mask=k < n, other=0)
            way = tl.where(
                antipodal,
                (k == axis).to(a.dtype) - along * a,
                (ss - ds) * (b - a) + (dd - ds) * (b + a),
            )
            tl.store(out + index.to(tl.int64) * n + k, length * way, mask=k < n)
