"""Products with a square basis and its transpose, which make a matrix function and its derivative.

An item goes through all its products while it is in the cache, and of a symmetric result only one
half is computed.
"""

from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import (
    item,
    operand,
    output,
    plan,
    size,
    strides,
)
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.cpu.squares import copy, mirror, multiply, work_space
from manifoldnet._ops.layout import Plan, alike, describe, is_square

_LARGEST = 320  # beyond this, BLAS makes better use of the caches


def compose(values: Tensor, vectors: Tensor) -> Plan | None:
    n = vectors.shape[-1]
    if not (
        is_square(vectors, _LARGEST) and values.shape[-2:] == (1, n) and alike(vectors, values)
    ):
        return None
    return plan(_compose, describe([values, vectors]), values.dtype, [(n, n)], (n,), n**3 // 16)


def weigh_in_basis(vectors: Tensor, weights: Tensor, a: Tensor, hermitian: bool) -> Plan | None:
    n, operands = a.shape[-1], [vectors, weights, a]
    if not (n <= _LARGEST and all(t.shape[-2:] == (n, n) for t in operands) and alike(*operands)):
        return None
    return plan(_weigh, describe(operands), a.dtype, [(n, n)], (n, hermitian), n**3 // 3)


def _compose(block: Any, start: int, stop: int, like: Any) -> None:
    n, across = size(block, 0), strides(block, 0)[1]
    v, step, entries, owner = work_space(n, 3, like)
    scaled, product = advance(v, entries), advance(v, 2 * entries)
    for index in range(start, stop):
        values = item(operand(block, 0, like), index)
        copy(item(operand(block, 1, like), index), strides(block, 1), n, v, step)
        for i in range(n):
            value = values[i * across]
            for j in range(n):
                scaled[i * step + j] = v[j * step + i] * value
        multiply(v, scaled, n, step, True, product)
        mirror(product, n, step)
        copy(product, (step, 1), n, advance(output(block, 2, like), index * n * n), n)
    simd.keep_until_here(owner)


def _weigh(block: Any, start: int, stop: int, like: Any) -> None:
    n, hermitian, (down, across) = size(block, 0), size(block, 1) > 0, strides(block, 1)
    v, step, entries, owner = work_space(n, 4, like)
    transposed, a, product = advance(v, entries), advance(v, 2 * entries), advance(v, 3 * entries)
    half = simd.one(like) / (simd.one(like) + simd.one(like))
    for index in range(start, stop):
        weights = item(operand(block, 1, like), index)
        copy(item(operand(block, 0, like), index), strides(block, 0), n, v, step)
        copy(v, (1, step), n, transposed, step)
        copy(item(operand(block, 2, like), index), strides(block, 2), n, a, step)
        for i in range(n if hermitian else 0):
            for j in range(i):
                a[i * step + j] = a[j * step + i] = half * a[i * step + j] + half * a[j * step + i]
        for back in range(2):
            left, right = (v, transposed) if back else (transposed, v)
            multiply(a, right, n, step, False, product)
            multiply(left, product, n, step, hermitian, a)
            for i in range(0 if back else n):
                for j in range(i + 1 if hermitian else n):
                    a[i * step + j] *= weights[i * down + j * across]
            if hermitian:
                mirror(a, n, step)
        copy(a, (step, 1), n, advance(output(block, 3, like), index * n * n), n)
    simd.keep_until_here(owner)
