"""The SVD of wide matrices from the eigenvectors of AᵀA, which is taken in double precision.

Squaring costs digits in proportion to the squared condition number. Where the dtype would show
that, Jacobi rotations of A V restore them, in one or two sweeps instead of about ten.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from manifoldnet._ops.cpu import jacobi_columns, tridiagonal
from manifoldnet._ops.layout import Plan, alike, is_square
from manifoldnet._ops.precision import full_precision
from manifoldnet.linalg.products import full_product

_TOLERATED = 8  # a condition number that costs no more digits than Jacobi's own rounding


def gains(a: Tensor, sides: int) -> bool:
    """Whether this is faster than both Jacobi alone and LAPACK."""
    seldom_refined = a.dtype == torch.float32 and sides < 2
    if not (is_square(a, 512 if seldom_refined else 200) and alike(a)):
        return False
    return a.shape[-1] >= 16 if seldom_refined else sides > 0 and a.shape[-1] >= 28


def decomposition(a: Tensor, sides: int) -> Plan:
    """s, then v and u as far as `sides` asks."""
    squared = tridiagonal.decomposition(a, True, sides > 0)
    # u = a v / s is rounded in the dtype itself, so it has no digits to spare.
    spare = 1 if sides > 1 else torch.finfo(a.dtype).eps / torch.finfo(torch.float64).eps

    def run(a: Tensor) -> Any:
        factors = squared(a) if sides else (squared(a),)
        s = factors[0]
        coarse = s[..., -1] * (_TOLERATED * spare**0.5) <= s[..., 0]
        if sides > 1:
            factors = (*factors, _product(a, factors[1]).div_(s.unsqueeze(-2)))
        if coarse.any():
            finer = _refined(a[coarse], factors[1][coarse] if sides else None, sides)
            for whole, part in zip(factors, finer, strict=True):
                whole[coarse] = part
        return factors if sides else s

    return run


def _refined(a: Tensor, v: Tensor | None, sides: int) -> list[Tensor]:
    if v is None:
        return [torch.linalg.svdvals(a.double()).to(a.dtype)]
    s, turn, *u = _jacobi(a.shape, a.dtype, sides)(_product(a, v))
    return [s, _product(v, turn), *u]


@functools.lru_cache(256)
def _jacobi(shape: torch.Size, dtype: torch.dtype, sides: int) -> Plan:
    return jacobi_columns.decomposition(torch.empty(shape, dtype=dtype, device="meta"), sides)


def _product(a: Tensor, b: Tensor) -> Tensor:
    with full_precision(a):
        return full_product(a, b).contiguous()
