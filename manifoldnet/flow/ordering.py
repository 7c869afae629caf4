"""The order of views around a loop."""

import numpy as np
import torch
from torch import Tensor


def loop_order(distances: Tensor) -> Tensor:
    """Put shuffled views of a turntable in order, by a short closed tour through their distances.

    Unlike an angle in an embedding, a tour survives a few false neighbors, such as the front and
    the back of a box. It is built by cheapest insertion and improved by 2-opt.

    Args:
        distances: A table (N, N), such as `FlowGraph.distances()`. Entries may be infinite.

    Returns:
        The indices (N,) along the tour. It starts at 0, and may run in either direction.
    """
    table = torch.as_tensor(distances).cpu().double().numpy(force=True)
    if table.ndim != 2 or len(table) != table.shape[1] or not (table >= 0).all():
        raise ValueError("distances must be a square table without NaN, such as graph.distances()")
    if not len(table):
        return torch.empty(0, dtype=torch.long)
    table = np.minimum(table, table.T)
    # Along a curve, distances add up and many tours tie; under a root, short steps win.
    table.clip(max=2 * table.max(where=np.isfinite(table), initial=0) + 1, out=table)
    np.sqrt(table, out=table)
    return torch.from_numpy(_untangled(_grown(table), table))


def _grown(table: np.ndarray) -> np.ndarray:
    """A tour that takes in the nearest outsider, where the detour is least, until it has all."""
    tour, reach = np.array([0]), np.where(np.arange(len(table)) == 0, np.inf, table[0])
    while len(tour) < len(table):
        new, following = reach.argmin(), np.roll(tour, -1)
        detours = table[new, tour] + table[new, following] - table[tour, following]
        tour = np.insert(tour, detours.argmin() + 1, new)
        reach = np.minimum(reach, table[new])
        reach[tour] = np.inf
    return tour


def _untangled(tour: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The tour, once no reversal of a stretch shortens it (2-opt)."""
    closed = np.append(tour, tour[0])
    steps = table[closed[:-1], closed[1:]]
    least, shortened = 1e-9 * steps.sum(), True
    while shortened:
        shortened = False
        for i in range(len(tour) - 2):
            swapped = table[closed[i], closed[i + 2 : -1]] + table[closed[i + 1], closed[i + 3 :]]
            gains = steps[i] + steps[i + 2 :] - swapped
            if gains.max() > least:
                j = i + 2 + gains.argmax()
                closed[i + 1 : j + 1] = closed[j:i:-1]
                steps, shortened = table[closed[:-1], closed[1:]], True
    return closed[:-1]
