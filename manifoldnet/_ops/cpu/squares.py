"""Square matrices in a kernel's work space, with rows padded so that every tile is whole."""

from typing import Any

from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper, scratch
from manifoldnet._ops.cpu.simd import advance


@helper
def work_space(n: int, matrices: int, like: Any) -> Any:
    """The first of these matrices of zeros, their row stride and size, and their owner."""
    zero = simd.wide_zeros(like)
    lines = -(-n // simd.width(zero)) | 1  # an odd count spreads a column over the cache's sets
    numbers, owner = scratch(matrices * (n + 3) * lines, like)
    for i in range(matrices * (n + 3) * lines):
        simd.as_lanes(numbers, zero)[i] = zero
    step = lines * simd.width(zero)
    return numbers, step, (n + 3) * step, owner


@helper
def copy(source: Any, steps: tuple[int, int], n: int, to: Any, step: int) -> None:
    down, across = steps
    for i in range(n):
        row, place = advance(source, i * down), advance(to, i * step)
        for j in range(n):
            place[j] = row[j * across]


@helper
def mirror(a: Any, n: int, step: int) -> None:
    for i in range(n):
        for j in range(i + 1, n):
            a[i * step + j] = a[j * step + i]


@helper
def multiply(a: Any, b: Any, n: int, step: int, lower: bool, to: Any) -> None:
    """a @ b, or only the tiles that cover its `lower` half, by four rows and one vector."""
    zero = simd.wide_zeros(a)
    for j in range(0, n, simd.width(zero)):
        for i in range(j if lower else 0, n, 4):
            left, right = advance(a, i * step), advance(b, j)
            t0 = t1 = t2 = t3 = zero
            for k in range(n):
                row = simd.load(advance(right, k * step), zero)
                t0, t1 = t0 + row * left[k], t1 + row * left[step + k]
                t2, t3 = t2 + row * left[2 * step + k], t3 + row * left[3 * step + k]
            place = advance(to, i * step + j)
            simd.store(place, t0)
            simd.store(advance(place, step), t1)
            simd.store(advance(place, 2 * step), t2)
            simd.store(advance(place, 3 * step), t3)
