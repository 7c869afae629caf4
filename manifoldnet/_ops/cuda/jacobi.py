"""The SVD of many small matrices by one-sided Jacobi rotations, all columns at once.

In round r of a sweep, column j turns against column j xor r, which meets every pair once.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from manifoldnet._ops import layout as shared
from manifoldnet._ops.cuda import tiles
from manifoldnet._ops.cuda.householder import orthonormal_columns
from manifoldnet._ops.cuda.launch import Value, kernel, plan
from manifoldnet._ops.cuda.tiles import dots, over_columns, scale, squares, times, where
from manifoldnet._ops.layout import Plan, alike, describe, is_square

_HEADROOM, _NEGLIGIBLE = tl.constexpr(shared.HEADROOM), tl.constexpr(shared.NEGLIGIBLE)
_MAX_SWEEPS = tl.constexpr(shared.MAX_SWEEPS)


def svd(a: Tensor, proper: bool) -> Plan | None:
    return _plan(a, 2, proper)


def right_singular(a: Tensor) -> Plan | None:
    return _plan(a, 1, False)


def svdvals(a: Tensor) -> Plan | None:
    return _plan(a, 0, False)


def _plan(a: Tensor, sides: int, proper: bool) -> Plan | None:
    """s, then v and u as far as `sides` asks."""
    if not (is_square(a, 64) and alike(a.real)):
        return None
    p, layout = a.shape[-1], describe([a])
    outputs = [((p,), a.real.dtype), *[((p, p), a.dtype)] * sides]
    shape, programs, warps = tiles.tiling(a, layout.items)
    options = (sides, proper, torch.finfo(a.dtype).eps)
    # Threads that share a sum must round it alike, which fused multiply-adds would not.
    return plan(
        _decompose,
        layout,
        outputs,
        programs,
        p,
        *shape,
        *options,
        num_warps=warps,
        enable_fp_fusion=False,
    )


@triton.jit
def _of(tile: Value, partner: Value) -> Value:
    return tl.gather(tile, tl.broadcast_to(partner, tile.shape), 2)


@triton.jit
def _rotate(own: Value, other: Value, turn: Value, parts: tl.constexpr) -> Value:
    """Written as a correction, since a rounded cosine would stretch the columns a little."""
    sine, half_tangent, phase = turn
    if parts == 2:
        other = times(other, phase, parts)
    real = tl.fma(-sine, tl.fma(half_tangent, own[0], other[0]), own[0])
    return real, tl.fma(-sine, tl.fma(half_tangent, own[1], other[1]), own[1])


@triton.jit
def _sweep(
    w: Value, v: Value, unsettled: Value, column: Value, p: Value,
    parts: tl.constexpr, with_v: tl.constexpr, eps: tl.constexpr,
) -> Value:  # fmt: skip
    coarse = tl.zeros(unsettled.shape, tl.int32)
    for distance in range(1, unsettled.shape[2]):
        partner = column ^ distance
        other = _of(w[0], partner), _of(w[1], partner)
        aa, phase = squares(w, parts), dots(other, w, parts)
        # Over several warps, gathering one row would have Triton copy the whole tile to each.
        bb = squares(other, parts) if w[0].shape[0] * parts > 16 else _of(aa, partner)
        ab = phase[0]
        if parts == 2:
            ab = tl.sqrt(phase[0] * phase[0] + phase[1] * phase[1])
            phase = scale(phase, 1 / tl.where(ab > 0, ab, 1))
        active = (unsettled > 0) & (ab * ab > aa * bb * (eps * eps) * (1 + p / 4) + _NEGLIGIBLE)
        half_gap = 0.5 * (bb - aa)
        root = tl.sqrt(half_gap * half_gap + ab * ab)
        backward = (half_gap < 0) | ((half_gap == 0) & (partner < column))
        tangent = tl.where(active, ab / (half_gap + tl.where(backward, -root, root)), 0)
        secant = tl.sqrt(1 + tangent * tangent)
        turn = tangent / secant, tangent / (1 + secant), phase
        w = _rotate(w, other, turn, parts)
        if with_v:
            v = _rotate(v, (_of(v[0], partner), _of(v[1], partner)), turn, parts)
        # A sweep of tiny turns between nearly orthogonal columns leaves only rounding.
        large = (ab * ab > aa * bb * (0.1 * eps)) | (tangent * tangent > 0.1 * eps)
        coarse |= (active & large).to(tl.int32)
    return w, v, tl.broadcast_to(tl.max(coarse, 2, keep_dims=True), coarse.shape)


@triton.jit
def _ranks(s: Value, column: Value) -> Value:
    """Each column's place in descending order, and whether that permutation is odd."""
    rank = tl.zeros(s.shape, tl.int32)
    inversions = tl.zeros(s.shape, tl.int32)
    for distance in range(1, s.shape[2]):
        partner = column ^ distance
        other = _of(s, partner)
        rank += ((other > s) | ((other == s) & (partner < column))).to(tl.int32)
        inversions += ((other > s) & (partner > column)).to(tl.int32)
    return rank, over_columns(inversions) % 2 == 1


@kernel
def _decompose(
    a: Value, first: Value, second: Value, third: Value,
    items: Value, inner: Value, strides: Value, p: Value,
    height: tl.constexpr, together: tl.constexpr, width: tl.constexpr, parts: tl.constexpr,
    sides: tl.constexpr, proper: tl.constexpr, eps: tl.constexpr,
) -> None:  # fmt: skip
    # Outputs fill the last places: s, v, u; or s, v; or s alone.
    s_out, v_out, u_out = first, second, third
    if sides == 1:
        s_out, v_out = second, third
    if sides == 0:
        s_out = third
    row, index, column = tiles.axes(height, together, width)
    inside = (row < p) & (index < items) & (column < p)
    w, unit = tiles.normalize(tiles.load(a, inner, strides[0], (row, index, column), inside, parts))
    w = scale(w, _HEADROOM)
    v = tl.zeros_like(w[0]) + (row == column), tl.zeros_like(w[0])
    unsettled = tl.full((1, together, width), 1, tl.int32)
    sweeps = 0
    while (sweeps < _MAX_SWEEPS) & (tl.max(unsettled) > 0):
        w, v, unsettled = _sweep(w, v, unsettled, column, p, parts, sides > 0, eps)
        sweeps += 1

    s = tl.sqrt(squares(w, parts)) * (1 / _HEADROOM)
    rank, odd = _ranks(s, column)
    if sides > 0:
        tiles.store(v_out, v, unit, p, p, (row, index, rank), inside, parts)
    if sides > 1:
        u, determinant = orthonormal_columns(w, rank, row, p, parts)
        if proper:
            flip = (rank == p - 1) & ((determinant < 0) != odd)
            u, s = where(flip, scale(u, -1), u), tl.where(flip, -s, s)
        tiles.store(u_out, u, unit, p, p, (row, index, rank), inside, parts)
    tl.store(s_out + index.to(tl.int64) * p + rank, s * unit, mask=(index < items) & (column < p))
