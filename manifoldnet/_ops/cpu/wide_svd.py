"""The SVD of wide matrices from the eigenvectors of AᵀA, which is taken in double precision.

Squaring costs digits in proportion to the squared condition number. Where the dtype would show
that, the columns of A V are turned square to each other: all at once if the turns are tiny, and
else by Jacobi rotations, which then need one or two sweeps instead of about ten.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from manifoldnet._ops.cpu import jacobi_columns, simd, tridiagonal
from manifoldnet._ops.cpu.launch import helper, item, operand, output, plan, size, strides
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.cpu.squares import copy, mirror, multiply, work_space
from manifoldnet._ops.layout import Plan, alike, describe, is_square
from manifoldnet._ops.precision import full_precision
from manifoldnet.linalg.products import full_product

_UNSEEN = 1e5  # a condition number whose square, times double rounding, is lost in single rounding


def gains(a: Tensor, sides: int) -> bool:
    """Whether this is faster than both Jacobi alone and LAPACK."""
    wide = is_square(a, 384) and a.shape[-1] >= 16 and a.numel() >= 1024
    return wide and alike(a) and (sides > 0 or _is_single(a))


def decomposition(a: Tensor, sides: int) -> Plan:
    """s, then v and u as far as `sides` asks."""
    n, squared, polish = a.shape[-1], tridiagonal.decomposition(a, True, sides > 0), None
    if sides > 1 or not _is_single(a):
        vectors = torch.empty_like(a, device="meta", memory_format=torch.contiguous_format)
        layout = describe([a, vectors, vectors.new_empty(*a.shape[:-2], 1, n)])
        polish = plan(
            _polish, layout, a.dtype, [(), (n,), *[(n, n)] * sides], (n, sides), n**3 // 3
        )

    def run(a: Tensor) -> Any:
        s, v = squared(a) if sides else (squared(a), None)
        if polish:
            faults, *factors = polish(a, v, s.unsqueeze(-2))
            coarse = faults > 0
        else:
            factors, coarse = [s, v][: 1 + sides], s[..., -1] * _UNSEEN < s[..., 0]
        if coarse.any():
            finer = _refined(a[coarse], None if v is None else v[coarse], sides)
            for whole, part in zip(factors, finer, strict=True):
                whole[coarse] = part
        return tuple(factors) if sides else s

    return run


def _is_single(a: Tensor) -> bool:
    return a.dtype == torch.float32


def _refined(a: Tensor, v: Tensor | None, sides: int) -> list[Tensor]:
    if v is None:
        return [torch.linalg.svdvals(a.double()).to(a.dtype)]
    with full_precision(a):
        s, turn, *u = _jacobi(a.shape, a.dtype, sides)(full_product(a, v).contiguous())
        return [s, full_product(v, turn), *u]


@functools.lru_cache(256)
def _jacobi(shape: torch.Size, dtype: torch.dtype, sides: int) -> Plan:
    return jacobi_columns.decomposition(torch.empty(shape, dtype=dtype, device="meta"), sides)


@helper
def _tangents(gram: Any, n: int, step: int, squares: Any, reciprocals: Any) -> int:
    """Replace a Gram matrix by the turns that make it diagonal; count those that are not tiny."""
    eps = simd.epsilon(gram)
    tiny, noise, faults = 2 * math.sqrt(eps), 2 * math.sqrt(n) * eps, 0
    for j in range(n):
        squares[j], gram[j * step + j] = gram[j * step + j], 0
        reciprocals[j] = 1 / math.sqrt(squares[j])
        faults += not 1e-30 < squares[j] <= squares[max(j - 1, 0)] * (1 + 2 * noise)
    for i in range(n):
        for j in range(n):
            cosine = abs(gram[i * step + j]) * (reciprocals[i] * reciprocals[j])
            tangent = gram[i * step + j] / (squares[j] - squares[i])
            gram[i * step + j] = tangent if abs(tangent) < tiny else eps - eps
            faults += cosine > (tiny if abs(tangent) < tiny else noise)
    return faults


@helper
def _orthonormalize(v: Any, n: int, step: int, spare: Any, defect: Any) -> None:
    """One Newton step, as the rounding of all the QL sweeps has added up in the eigenvectors."""
    copy(v, (1, step), n, spare, step)
    multiply(spare, v, n, step, True, defect)
    mirror(defect, n, step)
    for j in range(n):
        defect[j * step + j] -= 1
    multiply(v, defect, n, step, False, spare)
    for i in range(n * step):
        v[i] -= spare[i] / 2


def _polish(block: Any, start: int, stop: int, like: Any) -> None:
    n, sides = size(block, 0), size(block, 1)
    v, step, entries, owner = work_space(n, 4, like)
    w, turns, spare = advance(v, entries), advance(v, 2 * entries), advance(v, 3 * entries)
    squares, reciprocals = advance(v, n * step), advance(v, (n + 1) * step)
    for index in range(start, stop):
        largest = item(operand(block, 2, like), index)[0]
        copy(item(operand(block, 0, like), index), strides(block, 0), n, spare, step)
        copy(item(operand(block, 1, like), index), strides(block, 1), n, v, step)
        _orthonormalize(v, n, step, w, turns)
        multiply(spare, v, n, step, False, w)
        for i in range(n * step):
            w[i] /= largest
        copy(w, (1, step), n, spare, step)
        multiply(spare, w, n, step, True, turns)
        mirror(turns, n, step)
        output(block, 3, like)[index] = _tangents(turns, n, step, squares, reciprocals)
        values = advance(output(block, 4, like), index * n)
        for j in range(n):
            largest_left = values[j - 1] if j else math.inf
            values[j] = min(math.sqrt(squares[j]) * largest, largest_left)
        for side in range(sides):
            vectors, to = w if side else v, advance(output(block, 5 + side, like), index * n * n)
            multiply(vectors, turns, n, step, False, spare)
            for i in range(n):
                for j in range(n):
                    turned = vectors[i * step + j] + spare[i * step + j]
                    to[i * n + j] = turned * reciprocals[j] if side else turned
    simd.keep_until_here(owner)
