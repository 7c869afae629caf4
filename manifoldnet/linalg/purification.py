"""The projector on a leading eigenspace by products alone, as ONNX has no eigensolver."""

import torch
from torch import Tensor

_STEPS = 80  # these resolve gaps down to 1e-8 of the matrix's norm


def purified(symmetric: Tensor, rank: int | Tensor, semidefinite: bool = False) -> Tensor:
    """The projector (..., n, n) on the `rank` leading eigenvectors; a tensor of ranks broadcasts.

    With eigenvalues in [0, 1], P² lowers them and 2P - P² raises them. Each step takes the one that
    brings the trace nearer to the rank (Niklasson, 2002).
    """
    identity = torch.eye(symmetric.shape[-1], dtype=symmetric.dtype, device=symmetric.device)
    size = (symmetric * symmetric).sum((-2, -1), keepdim=True).sqrt() + 1e-30
    # A gap near 0 doubles with each step; one in the middle takes over three times as many.
    x = symmetric / size if semidefinite else (symmetric / size + identity) / 2
    for _ in range(_STEPS):
        step = x @ x - x
        trace, change = ((a * identity).sum((-2, -1), keepdim=True) for a in (x, step))
        x = x + step * (2 * ((trace - rank) * change < 0).to(x.dtype) - 1)
    return x
