"""Launches Triton kernels without repeating Triton's analysis of their arguments."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from manifoldnet._core.torch_private import cuda_device, cuda_stream
from manifoldnet._ops.layout import Layout, Plan

Value: TypeAlias = (
    tl.tensor
)  # a tensor, a number or a tuple inside a kernel, which Triton types by itself

# Kernels count in 32 bits, and their last program counts a little past the end.
_MOST_ENTRIES = 2**31 - 2**14


def kernel(body: Callable[..., None]) -> Any:
    """`triton.jit` for body(*pointers, items, inner, strides, ...), valid at any alignment."""
    pointers = list(range(list(inspect.signature(body).parameters).index("items")))
    return triton.jit(
        body, do_not_specialize=["items", "inner"], do_not_specialize_on_alignment=pointers
    )


def plan(
    body: Any,
    layout: Layout,
    outputs: Sequence[tuple[tuple[int, ...], torch.dtype]],
    programs: int,
    *arguments: Any,
    **options: Any,
) -> Plan | None:
    """Run `body(*operands, *outputs, items, inner, strides, *arguments)` in `programs` programs.

    Outputs are contiguous, with these item shapes and dtypes. Complex tensors arrive as pairs of
    reals, and the body's optional operands, its last, get a stand-in where they are missing.
    `options` are Triton's. Declines what is too large to count.
    """
    prepare, grid = layout.prepare, (programs, 1, 1)
    shapes = [((*layout.batch, *shape), dtype) for shape, dtype in outputs]
    if max(layout.span, *[math.prod(shape) for shape, _ in shapes]) > _MOST_ENTRIES:
        return None
    strides = tuple(layout.strides[i : i + 4] for i in range(0, len(layout.strides), 4))
    numbers = (layout.items, layout.inner, strides, *arguments)
    slots = len(body.arg_names) - len(numbers)
    launch = None

    def run(*operands: Tensor) -> Any:
        nonlocal launch
        device = operands[0].get_device()
        if device >= 0 and device != cuda_device():
            with torch.cuda.device(device):
                return run(*operands)
        tensors = prepare(operands) if prepare else operands
        out = [tensors[0].new_empty(shape, dtype=dtype) for shape, dtype in shapes]
        every = (*tensors, *[tensors[0]] * (slots - len(tensors) - len(out)), *out)
        if launch:
            stream = cuda_stream(device)
            launch(stream, *[t.data_ptr() for t in every])
        elif layout.items:
            pointers = [torch.view_as_real(t) if t.is_complex() else t for t in every]
            compiled = body[grid](*pointers, *numbers, **options)
            launch = compiled and _launcher(compiled, grid, numbers)  # None in the interpreter
        return out[0] if len(out) == 1 else tuple(out)

    return run


def _launcher(
    compiled: Any, grid: tuple[int, ...], numbers: tuple[Any, ...]
) -> Callable[..., None]:
    """The call that Triton itself ends in, without its profiling hooks."""
    run, fixed = compiled.run, (compiled.function, compiled.packed_metadata, None, None, None)
    return lambda stream, *addresses: run(*grid, stream, *fixed, *addresses, *numbers)


@triton.jit
def start(index: Value, inner: Value, strides: Value) -> Value:
    """The offset of item `index` in an operand."""
    outer = index // inner
    return outer.to(tl.int64) * strides[0] + (index - outer * inner).to(tl.int64) * strides[1]
