"""The precision that geometry is computed in."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from manifoldnet._core.torch_private import FakeTensor, constant_when_compiled, is_autocasting
from manifoldnet._ops.rule import transformed

# Single precision holds squares within this factor of 1, with room for ratios and for rounding.
_ROOM = 1e20


def full_precision(like: Tensor) -> AbstractContextManager[object]:
    """Switch autocast off within a `with` block.

    Args:
        like: A tensor on the device in question.

    Returns:
        A context manager.
    """
    if is_autocasting() or (like.is_mps and torch.is_autocast_enabled("mps")):
        return torch.autocast(like.device.type, enabled=False)
    return nullcontext()


def widen(a: Tensor) -> Tensor:
    """Convert to double precision, on every device that has it.

    Args:
        a: A real or complex tensor.

    Returns:
        The tensor in float64 or complex128; on Apple's GPUs, the tensor unchanged.
    """
    return a if a.is_mps else a.to(torch.promote_types(a.dtype, torch.float64))


def has_room(squares: Tensor) -> bool:
    """Whether none of these is near overflow or underflow. Waits for the device."""
    if squares.dtype == torch.float64 or not squares.numel():
        return True
    squares = squares.detach()
    return bool((squares.clamp(1 / _ROOM, _ROOM) == squares).all())


def wide_enough(squares: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """`squares(*tensors)`, in double precision unless single precision is seen to have room."""
    if free_to_read(tensors[-1]) and has_room(found := squares(*tensors)):
        return found
    return squares(*[widen(t) for t in tensors])


def widen_if_extreme(*tensors: Tensor) -> list[Tensor]:
    """`tensors`, widened if the squares of their differences may need it. Waits for the device."""
    if all(has_room(t.abs().square_().masked_fill_(t == 0, 1)) for t in tensors):
        return list(tensors)
    return [widen(t) for t in tensors]


def free_to_read(like: Tensor) -> bool:
    """Whether a branch on the values of such a tensor neither waits nor breaks a trace."""
    if torch.compiler.is_compiling() or transformed():
        return False
    return like.is_cpu and not isinstance(like, FakeTensor)


def rounds_products(like: Tensor) -> bool:
    """Whether torch is set to multiply such matrices with fewer digits, as in TF32."""
    single = like.dtype in (torch.float32, torch.complex64) and not like.is_mps
    return single and _is_coarse(like.is_cuda)


@constant_when_compiled  # Dynamo cannot trace the setting
def _is_coarse(on_cuda: bool) -> bool:
    backend = torch.backends.cuda if on_cuda else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("tf32", "bf16")
