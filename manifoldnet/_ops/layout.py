"""What the kernels of all devices share: plans, and the description of strided operands.

A kernel is a planner. It sees the arguments of its primitive once per combination of shapes,
strides and dtypes, and returns a function that runs on all such arguments, or None to decline.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Takes the tensor arguments of a primitive, and returns what it does.
Plan = Callable[..., Any]

# Jacobi scales each matrix to entries near HEADROOM, and ignores squared products under NEGLIGIBLE.
HEADROOM, NEGLIGIBLE, MAX_SWEEPS = 2.0**20, 1e-30, 40

# A step of a warp pairs a samples of one curve with b of the other.
_STRETCHES = [(1, 2), (1, 3), (1, 5), (1, 8), (2, 3), (3, 4)]
WARP_STEPS, WARP_REACH = [(1, 1), *_STRETCHES, *[(b, a) for a, b in _STRETCHES]], 8


class Layout(NamedTuple):
    """Item i of an operand starts at (i // inner) * strides[0] + (i % inner) * strides[1].

    `strides` holds four numbers per operand: those two, then the row and the column stride.
    `span` bounds the lengths of an item, and the offsets within it.
    All describe the operands after `prepare`, which copies them where that cannot be avoided.
    """

    batch: tuple[int, ...]
    items: int
    inner: int
    strides: tuple[int, ...]
    span: int
    prepare: Callable[[Sequence[Tensor]], Sequence[Tensor]] | None = None


def describe(operands: Sequence[Tensor], axes: int = 2, dense: bool = False) -> Layout:
    """The layout of matrices or, with one axis, of rows; `dense` asks for a last stride of 1."""
    # Through meta tensors, because torch.broadcast_shapes imports sympy.
    views = torch.broadcast_tensors(
        *[torch.empty_strided(t.shape[:-axes], t.stride()[:-axes], device="meta") for t in operands]
    )
    batch = tuple(views[0].shape)
    items = math.prod(batch)
    merged: list[tuple[int, list[int]]] = []
    for axis, length in enumerate(batch):
        if length > 1 and items:
            steps = [view.stride(axis) for view in views]
            if merged and merged[-1][1] == [step * length for step in steps]:
                length *= merged.pop()[0]
            merged.append((length, steps))

    if len(merged) > 2 or (
        dense and items and any(t.shape[-1] > 1 != t.stride(-1) for t in operands)
    ):

        def copies(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
            return [t.expand(*batch, *t.shape[-axes:]).contiguous() for t in tensors]

        return describe(copies([t.to("meta") for t in operands]), axes)._replace(prepare=copies)

    (_, outer), (inner, steps) = ([(1, [0] * len(views))] * 2 + merged)[-2:]
    strides = [(outer[i], steps[i], *(0, *t.stride()[-axes:])[-2:]) for i, t in enumerate(operands)]
    span = max(
        sum(n * max(step, 1) for n, step in zip(t.shape[-axes:], t.stride()[-axes:], strict=True))
        for t in operands
    )
    return Layout(batch, items, inner, sum(strides, ()), span)


def alike(first: Tensor, *others: Tensor) -> bool:
    """Whether kernels can read these tensors as one real type on one device."""
    for other in others:
        if other.dtype != first.dtype or other.get_device() != first.get_device():
            return False
    return first.dtype in (torch.float32, torch.float64)


def fits_together(factors: Sequence[Tensor]) -> bool:
    """Whether a @ b, or a @ b + c @ d, is well formed and not empty. Kernels check no bounds."""
    a, b = factors[0].shape[-2:], factors[1].shape[-2:]
    if len(factors) == 4 and (factors[2].shape[-2:] != a or factors[3].shape[-2:] != b):
        return False
    return len(a) == len(b) == 2 and a[1] == b[0] and a[0] * a[1] * b[1] > 0 and alike(*factors)


def is_square(a: Tensor, largest: int) -> bool:
    return a.ndim > 1 and 0 < a.shape[-1] == a.shape[-2] <= largest


def are_rows(x: Tensor, y: Tensor, weight: Tensor | None = None) -> bool:
    """Whether x and y are vectors of one length of at least 2, with one weight each."""
    if weight is not None and not (weight.shape[-1:] == (1,) and alike(x, weight)):
        return False
    return x.ndim > 0 and y.ndim > 0 and x.shape[-1] == y.shape[-1] > 1 and alike(x, y)


def are_curves(p: Tensor, q: Tensor, row: Tensor, width: int) -> bool:
    """Whether these are two planar curves of one length and a row, in single precision."""
    shapes = p.shape[-1:] == (2,) and q.shape[-2:] == p.shape[-2:] and row.shape[-2:] == (1, width)
    return shapes and p.shape[-2] >= WARP_REACH and p.dtype == torch.float32 and alike(p, q, row)
