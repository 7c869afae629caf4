"""Coordinates in the orthogonal complement of a frame, without forming the complement.

With W a diagonal of signs, Z = X + [W; 0] and T = (Zᴴ [W; 0])⁻¹, the block reflector I - Z T Zᴴ
is unitary and takes the first p axes to the span of X. Its other columns are the basis used.
"""

import torch
from torch import Tensor

from manifoldnet.linalg.factor import identity
from manifoldnet.linalg.products import matmul


def to_complement(x: Tensor, v: Tensor) -> Tensor:
    """Coordinates in an orthonormal basis of the orthogonal complement of a frame.

    Args:
        x: Frames `(..., n, p)` with orthonormal columns.
        v: Vectors, as columns `(..., n, q)`.

    Returns:
        The coordinates `(..., n - p, q)` of the part of v that is orthogonal to x.
    """
    p = x.shape[-1]
    z, t = _reflector(x)
    return v[..., p:, :] - matmul(x[..., p:, :], matmul(t.mH, matmul(z.mH, v)))


def from_complement(x: Tensor, c: Tensor) -> Tensor:
    """Vectors orthogonal to a frame, from the coordinates that `to_complement` gives.

    Args:
        x: Frames `(..., n, p)` with orthonormal columns.
        c: Coordinates `(..., n - p, q)`.

    Returns:
        The vectors, as columns `(..., n, q)`.
    """
    p = x.shape[-1]
    z, t = _reflector(x)
    padded = torch.nn.functional.pad(c, (0, 0, p, 0))
    return padded - matmul(z, matmul(t, matmul(x[..., p:, :].mH, c)))


def _reflector(x: Tensor) -> tuple[Tensor, Tensor]:
    """Z and T, by Gauss-Jordan steps that pick each sign so that its pivot is at least 1."""
    p = x.shape[-1]
    top, eye = x[..., :p, :], identity(x)
    inverse, chosen = top, []
    for k in range(p):
        row, column = inverse[..., k : k + 1, :], inverse[..., :, k : k + 1]
        entry = row[..., k : k + 1]
        sign = 1 - 2 * (entry.real < 0).to(x.dtype)
        axis = eye[k : k + 1]
        pivot = entry + sign
        outer = (column + (sign - 1) * axis.mT) * (row + (sign + 1) * axis)
        inverse = inverse + sign * axis.mT * axis - outer / pivot
        chosen.append(sign)
    signs = torch.cat(chosen, -2)
    return torch.cat([top + signs * eye, x[..., p:, :]], -2), signs * inverse.mH
