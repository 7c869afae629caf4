"""All distances between two sets of short vectors, from their differences: no digits are lost."""

import torch
from torch import Tensor

from manifoldnet._ops.guard import kernels_enabled
from manifoldnet._ops.primitive import primitive

# The distance between vectors, the angle between unit vectors, and that between their lines.
STRAIGHT, ARCS, LINES = range(3)
_LONGEST = 32  # beyond this, a product of matrices is faster


def suits_chords(vectors: Tensor) -> bool:
    return vectors.is_cpu and vectors.shape[-1] <= _LONGEST and kernels_enabled()


def chord_table(a: Tensor, b: Tensor, kind: int) -> Tensor:
    """The distances (..., N, M) between the rows of a (..., N, n) and of b (..., M, n)."""
    return _chord_table(a.unsqueeze(-2), b.mT.contiguous().unsqueeze(-3), kind)


@primitive
def _chord_table(row: Tensor, columns: Tensor, kind: int) -> Tensor:
    near = torch.linalg.vector_norm(columns - row.mT, dim=-2)
    if kind == STRAIGHT:
        return near
    far = torch.linalg.vector_norm(columns + row.mT, dim=-2)
    if kind == LINES:
        near, far = near.minimum(far), near.maximum(far)
    return 2 * torch.atan2(near, far)
