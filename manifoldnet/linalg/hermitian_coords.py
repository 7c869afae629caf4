"""Hermitian matrices as real vectors of the same length."""

import math

import torch
from torch import Tensor


def hermitian_coords(a: Tensor) -> Tensor:
    """The upper triangle, times √2 off the diagonal; if complex, imaginary parts fill the lower."""
    n = a.shape[-1]
    eye = torch.eye(n, dtype=a.real.dtype, device=a.device)
    weights = eye + math.sqrt(2) * (1 - eye)
    if a.is_complex():
        return ((a.real.triu() + a.imag.tril(-1)) * weights).flatten(-2)
    rows, columns = torch.triu_indices(n, n, device=a.device)
    return a.flatten(-2).index_select(-1, rows * n + columns) * weights[rows, columns]
