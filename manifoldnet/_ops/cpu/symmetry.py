"""The symmetric and the skew part of small matrices, whose transposes torch reads slowly."""

from typing import Any

from torch import Tensor

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import item, operand, output, plan, size, strides
from manifoldnet._ops.layout import Plan, alike, describe, is_square


def with_transpose(a: Tensor, sign: int) -> Plan | None:
    if not (is_square(a, 64) and alike(a)):
        return None
    p = a.shape[-1]
    return plan(_means, describe([a]), a.dtype, [(p, p)], (p, sign), 10 + 2 * p * p)


def _means(block: Any, start: int, stop: int, like: Any) -> None:
    p, (down, across), one = size(block, 0), strides(block, 0), simd.one(like)
    half = one / (one + one)
    of_transpose = half if size(block, 1) > 0 else -half
    matrices, out = operand(block, 0, like), simd.advance(output(block, 1, like), start * p * p)
    for index in range(start, stop):
        a = item(matrices, index)
        for i in range(p):
            for j in range(p):
                out[0] = half * a[i * down + j * across] + of_transpose * a[j * down + i * across]
                out = simd.step(out, 1)
