"""The leading eigenpairs of AᴴA for one large matrix A, from whichever side of it is shorter."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.seeding import host_noise
from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import polar, widen
from manifoldnet.linalg.differentiable import moving_eigen
from manifoldnet.linalg.factor import lapack_eigh

_SPARE_VECTORS = 8


class Leading(NamedTuple):
    """Eigenvalues (..., k), their vectors (..., columns, k), and the gap to the next eigenvalue."""

    values: Tensor
    vectors: Tensor
    gap: Tensor


def leading_eigen(rows: Tensor, k: int) -> Leading:
    """The k largest eigenpairs of rowsᴴ rows.

    They are computed in double precision, and are differentiable. The vectors are orthonormal
    whatever the rank. A batch item that is not finite gives NaN.
    """
    dtype, rows = rows.dtype, widen(rows)
    wide = rows.shape[-2] < rows.shape[-1]
    tall = rows.mH if wide else rows
    found = None if differentiating(rows) else _iterated(tall, k, torch.finfo(dtype).eps)
    values, vectors, gap = found or _from_gram(tall.mH @ tall, k)
    if wide:
        vectors = polar(rows.mH @ vectors)
    return Leading(values.clamp_min(0).to(dtype.to_real()), vectors.to(dtype), gap)


def _from_gram(gram: Tensor, k: int) -> Leading:
    values, vectors = moving_eigen(gram, lapack_eigh(gram))
    gap = values[..., k - 1] - values[..., k : k + 1].sum(-1)  # past the last come zeros
    return Leading(values[..., :k], vectors[..., :k], gap)


def _iterated(tall: Tensor, k: int, eps: float) -> Leading | None:
    """Subspace iteration, given up once it promises to cost more than the whole Gram matrix."""
    side, width = tall.shape[-1], k + _SPARE_VECTORS
    rounds = side // (2 * width)
    if rounds < 6 or tall.numel() == 0:
        return None
    goal, previous = max(eps, 1e-13), math.inf
    image = host_noise((side, width), tall)
    for left in reversed(range(rounds)):
        basis = torch.linalg.qr(image).Q
        image = tall.mH @ (tall @ basis)
        values, turn, gap = _from_gram(basis.mH @ image, k)
        vectors = basis @ turn
        misfit = torch.linalg.vector_norm(image @ turn - vectors * values.unsqueeze(-2), dim=-2)
        error = float((misfit / values.abs()).max())
        if error <= goal:
            return Leading(values, vectors, gap)
        if not (left >= rounds - 2 or error * min(1, error / previous) ** left <= goal):
            break
        previous = error
    return None
