"""The leading eigenspace of Hermitian matrices, for autograd and for ONNX."""

import torch
from torch import Tensor

from manifoldnet._ops.precision import widen
from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import matmul
from manifoldnet.linalg.factor import eigh
from manifoldnet.linalg.purification import purified


def leading_space(matrices: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Columns (..., r, rank) that span the leading eigenspace, and the gap (...) under it.

    The columns have the first two derivatives of that space, which need only the gaps between
    it and the rest: ties on either side do no harm. The gap has no derivative, and is 1 if there
    is no rest.
    """
    if rank == matrices.shape[-1]:
        columns = torch.eye(rank, device=matrices.device) + 0 * matrices
        return columns, torch.ones_like(matrices[..., 0, 0].real)
    if torch.onnx.is_in_onnx_export():
        return _by_products(matrices, rank)
    # The spectrum can be 10,000 times as wide as the gap: training bears that rounding, but an
    # answer would show it.
    training = differentiating(matrices)
    values, vectors = eigh(matrices if training else widen(matrices))
    top, rest = vectors[..., :rank], vectors[..., rank:]
    gaps = values[..., None, :rank] - values[..., rank:, None]
    columns = top
    if training:
        rounding = 16 * torch.finfo(gaps.dtype).eps * values.abs().amax(-1)[..., None, None]
        inverses = 1 / gaps.masked_fill(gaps <= rounding, torch.inf)
        change = matrices - matrices.detach()
        for _ in range(2):  # each round of the Riccati equation adds one order
            image = matmul(change, columns)
            image = image - matmul(columns, matmul(top.mH, image))
            columns = top + matmul(rest, matmul(rest.mH, image) * inverses)
    return columns.to(matrices.dtype), gaps[..., 0, -1].to(matrices.real.dtype)


def _by_products(matrices: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """ONNX has no eigensolver, and Jacobi's method would take tens of thousands of nodes."""
    size, wide = matrices.shape[-1], matrices.double().unsqueeze(-3)
    eye = torch.eye(size, dtype=wide.dtype, device=wide.device)
    ranks = torch.arange(rank - 1, rank + 2, device=wide.device).to(wide.dtype)[:, None, None]
    projectors = purified(wide, ranks)
    fewer, exact, more = (projectors * wide).sum((-2, -1)).unbind(-1)
    # The pivoted Cholesky factor of a projector is a frame of its range.
    left, columns = projectors[..., 1, :, :], []
    for _ in range(rank):
        height, place = (left * eye).sum(-1, keepdim=True).max(-2, keepdim=True)
        pivot = (torch.arange(size, device=wide.device)[:, None] == place).to(wide.dtype)
        columns.append(left @ pivot / height.sqrt())
        left = left - columns[-1] * columns[-1].mT
    gap = (2 * exact - fewer - more).clamp_min(0)
    return torch.cat(columns, -1).to(matrices.dtype), gap.to(matrices.dtype)
