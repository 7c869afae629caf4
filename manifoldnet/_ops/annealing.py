"""Annealed clustering. A run keeps every point's sum to every cluster.

It is one loop over flat arrays, which the kernel compiles and the reference runs as it stands.
"""

import math
from typing import Any

import numpy as np
from torch import Tensor

_COOLING = 300  # the first temperature over the last


def anneal(squares: Tensor, starts: Tensor, k: int, sweeps: int) -> tuple[Tensor, Tensor]:
    """The labels (runs, N) and the cost of each run, uncompiled.

    `squares` are (N, N), and `starts` (runs, 1, N + 1) are labels and a seed. Both are contiguous,
    in float64 and on the CPU.
    """
    n, flat, labels, costs = len(squares), squares.flatten().numpy(force=True).data, [], []
    for start in starts[:, 0].tolist():
        # Single entries come faster from a memoryview than from an array.
        state = [0] * n, np.zeros(k * n).data, [0.0] * k, [0.0] * k
        costs.append(run(flat, start, state, [0.0], n, k, sweeps))
        labels.append(state[0])
    return squares.new_tensor(labels), squares.new_tensor(costs)


def _uniform(seed: Any) -> float:
    """Lehmer's generator, in (0, 1)."""
    seed[0] = int(seed[0]) * 48271 % 2147483647
    return seed[0] / 2147483647


def _joining(state: Any, n: int, i: int, c: int) -> float:
    """What point i would add to the cost of cluster c, which it is not in."""
    _, sums, pairs, sizes = state
    return 2 * (sums[c * n + i] - pairs[c] / max(sizes[c], 1)) / (sizes[c] + 1)


def add_row(sums: Any, to: int, squares: Any, start: int, n: int, sign: float) -> None:
    np.asarray(sums)[to : to + n] += sign * np.asarray(squares)[start : start + n]


def _enter(state: Any, squares: Any, n: int, i: int, c: int, sign: float) -> None:
    """Add point i to cluster c, or with a negative sign take it out."""
    labels, sums, pairs, sizes = state
    labels[i], pairs[c], sizes[c] = c, pairs[c] + sign * sums[c * n + i], sizes[c] + sign
    add_row(sums, c * n, squares, i * n, n, sign)


def _destination(state: Any, n: int, k: int, i: int, heat: float, seed: Any) -> int:
    """A cluster for point i, drawn by its Gibbs weight; without heat, the best."""
    labels, sums, pairs, sizes = state
    home = chosen = int(labels[i])
    if sizes[home] < 2:
        return home
    staying = 2 * (sums[home * n + i] - pairs[home] / sizes[home]) / (sizes[home] - 1)
    least = staying - 1e-9 * abs(staying)
    if heat:
        least += heat * math.log(-math.log(_uniform(seed)))  # Gumbel's trick
    for c in range(k):
        cost = _joining(state, n, i, c)
        if c != home and cost < least + 12 * heat:
            cost += heat * math.log(-math.log(_uniform(seed)))
            if cost < least:
                least, chosen = cost, c
    return chosen


def run(squares: Any, start: Any, state: Any, seed: Any, n: int, k: int, sweeps: int) -> float:
    """Returns the cost. `state` is labels (n), sums (k n), pairs (k) and sizes (k), at first 0."""
    labels, sums, pairs, sizes = state
    seed[0], hottest = start[n] % 2147483645 + 1, 0.0
    for i in range(n):
        _enter(state, squares, n, i, int(start[i]), 1.0)
    for c in range(k):
        hottest += pairs[c] / sizes[c] / max(n - k, 1)

    for sweep in range(sweeps + 1000):
        heat, moved = hottest * _COOLING ** (-sweep / sweeps) * (sweep < sweeps), False
        for i in range(n):
            home = target = int(labels[i])
            j = int(_uniform(seed) * n)
            if heat and _uniform(seed) < 0.5:
                other, gap = int(labels[j]), squares[i * n + j]
                change = (sums[home * n + j] - gap - sums[home * n + i]) / sizes[home]
                change += (sums[other * n + i] - gap - sums[other * n + j]) / sizes[other]
                odds = math.exp(min(2 * change / heat, 700.0))
                if other != home and _uniform(seed) * (1 + odds) < 1:
                    target = other
            else:
                j, target = -1, _destination(state, n, k, i, heat, seed)
            if target != home:
                moved = True
                for point, old, new in ((i, home, target), (j, target, home)):
                    if point >= 0:
                        _enter(state, squares, n, point, old, -1.0)
                        _enter(state, squares, n, point, new, 1.0)
        if not (heat or moved):
            break

    cost = 0.0
    for c in range(k):
        cost += 2 * pairs[c] / sizes[c]
    return max(cost, 0.0)


COMPILABLE = _uniform, _joining, _enter, _destination, run
