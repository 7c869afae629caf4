"""Annealed clustering, one run an item: the loop of the reference, on pointers."""

from typing import Any

from numba.extending import overload
from torch import Tensor

from manifoldnet._ops.annealing import COMPILABLE, add_row, run
from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.launch import helper, item, operand, output, plan, scratch, size
from manifoldnet._ops.cpu.simd import advance
from manifoldnet._ops.layout import Plan, describe

for _function in COMPILABLE:
    helper(_function)


def anneal(squares: Tensor, starts: Tensor, k: int, sweeps: int) -> Plan:
    n = len(squares)
    layout = describe([squares, starts], dense=True)
    return plan(_runs, layout, squares.dtype, [(n,), ()], [n, k, sweeps], 100 * n * sweeps)


@overload(add_row, jit_options={"forceinline": True})
def _add_row(sums: Any, to: Any, squares: Any, start: Any, n: Any, sign: Any) -> Any:
    def add(sums: Any, to: Any, squares: Any, start: Any, n: Any, sign: Any) -> None:
        for j in range(n):
            sums[to + j] += sign * squares[start + j]

    return add


def _runs(block: Any, start: int, stop: int, like: Any) -> None:
    n, k, sweeps = size(block, 0), size(block, 1), size(block, 2)
    squares, starts = output(block, 0, like), operand(block, 1, like)
    seed, owner = scratch((k * (n + 2) + 1) // 8 + 1, like)
    pairs, sizes, sums = advance(seed, 1), advance(seed, 1 + k), advance(seed, 1 + 2 * k)
    for index in range(start, stop):
        state = advance(output(block, 2, like), index * n), sums, pairs, sizes
        for at in range(k * (n + 2)):
            pairs[at] = 0
        output(block, 3, like)[index] = run(squares, item(starts, index), state, seed, n, k, sweeps)
    simd.keep_until_here(owner)
