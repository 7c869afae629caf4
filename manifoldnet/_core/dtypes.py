"""Conversions that treat real and complex tensors alike."""

import torch
from torch import Tensor


def at_least_single(a: Tensor) -> Tensor:
    """Integers and half precision become single precision, and all else stays as it is."""
    if a.dtype in (torch.float32, torch.float64):  # the usual case, without a call into torch
        return a
    return a.to(torch.promote_types(a.dtype, torch.float32))


def in_precision(a: Tensor, real: torch.dtype) -> Tensor:
    """`a` in the dtype `real` or, if it is complex, in the complex dtype of that precision."""
    return a.to(torch.promote_types(real, torch.complex64) if a.is_complex() else real)


def as_real(a: Tensor) -> Tensor:
    """A real tensor as it is, and a complex one with a last axis for its two parts."""
    return torch.view_as_real(a.resolve_conj()) if a.is_complex() else a
