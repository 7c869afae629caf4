"""Torch's entrywise ops, reductions and copies as calls of one kernel, for recordings.

The kernel takes one entry at a time, in double precision, at any strides. So it starts in tens of
nanoseconds, but only contiguous sums and multiples in single precision run at torch's rate.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet._ops.cpu import launch, simd
from manifoldnet._ops.cpu.launch import Block, helper, size
from manifoldnet._ops.cpu.rows import mix, scale
from manifoldnet._ops.layout import Layout

DTYPES = (torch.float32, torch.float64, torch.bool)
_COPY, _ADD, _MUL, _DIV, _WHERE, _LESS, _AT_MOST, _EQUAL, _UNEQUAL, _MAX, _MIN, _ABS = range(12)
_THRESHOLD, _SQRT, _RSQRT, _POW, _EXP, _LOG, _SIN, _COS, _ATAN2, _ROUND, CHECK = range(12, 23)
# The loops that take whole vectors, by the operation and the strides of a, b, c and out.
_SUMS, _MULTIPLES = 1, 2
_LOOPS: dict[tuple[int, ...], int] = {
    (_ADD, 1, 1, 0, 1): _SUMS,
    (_MUL, 1, 0, 0, 1): _MULTIPLES,
    (_COPY, 1, 0, 0, 1): _MULTIPLES,  # whose b is 1
}
_MOST_AXES = 8


class Assignment(NamedTuple):
    """out = operation(a, b, c), broadcast. `_ADD` is a + factor b c, and `_MUL` is a b."""

    out: Tensor
    operation: int
    a: Tensor | float
    b: Tensor | float = 1.0
    c: Tensor | float = 1.0
    factor: float = 1.0


def _reduce(operation: int, start: float, mean: bool = False) -> Callable[..., Any]:
    def assignments(
        out: Tensor, a: Tensor, dim: Any = None, keepdim: bool = False
    ) -> Iterator[Any]:
        axes = [dim] if isinstance(dim, int) else dim or range(a.ndim)
        reduced = {axis % max(a.ndim, 1) for axis in axes}
        kept = [1 if axis in reduced else length for axis, length in enumerate(a.shape)]
        total = torch.empty(kept, dtype=torch.float64, device="cpu")
        yield total, _COPY, start
        yield total.expand(a.shape), operation, total, a
        yield out, _DIV, total.view(out.shape), a.numel() // out.numel() if mean else 1

    return assignments


def _product(out: Tensor, a: Tensor, b: Tensor) -> list[Any]:
    terms = torch.empty(a.shape[1], *out.shape, dtype=torch.float64, device="cpu")
    products = terms, _MUL, a.T.unsqueeze(-1), b.unsqueeze(-2)
    return [products, *_reduce(_ADD, 0)(out, terms, 0)]


def _copies(places: Iterable[Tensor], parts: Iterable[Any]) -> list[Any]:
    return [(place, _COPY, part) for place, part in zip(places, parts, strict=True)]


def _pad(out: Tensor, a: Tensor, widths: Sequence[int], value: float = 0) -> list[Any]:
    inside = out
    for k, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True), 1):
        length = a.shape[-k] + min(before, 0) + min(after, 0)
        a, inside = a.narrow(-k, max(-before, 0), length), inside.narrow(-k, max(before, 0), length)
    return _copies([out, inside], [value, a])


def _clamp(out: Tensor, a: Tensor, least: Any = None, most: Any = None) -> list[Any]:
    bounds = -math.inf if least is None else least, math.inf if most is None else most
    return [(out, _MAX, a, bounds[0]), (out, _MIN, out, bounds[1])]


def _in_order(operation: int) -> Callable[..., Any]:
    return lambda out, *operands: [(out, operation, *operands)]


_IN_ORDER = {
    "mul": _MUL, "bitwise_and": _MIN, "bitwise_or": _MAX, "div": _DIV, "where": _WHERE,
    "lt": _LESS, "le": _AT_MOST, "eq": _EQUAL, "ne": _UNEQUAL, "threshold": _THRESHOLD,
    "maximum": _MAX, "clamp_min": _MAX, "minimum": _MIN, "clamp_max": _MIN, "abs": _ABS,
    "sqrt": _SQRT, "rsqrt": _RSQRT, "pow": _POW, "exp": _EXP, "log": _LOG, "sin": _SIN,
    "cos": _COS, "atan2": _ATAN2, "round": _ROUND,
}  # fmt: skip

# By the name of an op: from its result and its arguments, the assignments that compute it.
ASSIGNMENTS: dict[str, Callable[..., Iterable[Any]]] = {
    **{name: _in_order(operation) for name, operation in _IN_ORDER.items()},
    **dict.fromkeys(["clone", "_to_copy"], lambda out, a, **_: [(out, _COPY, a)]),
    "add": lambda out, a, b, alpha=1: [(out, _ADD, a, b, 1, alpha)],
    "sub": lambda out, a, b, alpha=1: [(out, _ADD, a, b, 1, -alpha)],
    "rsub": lambda out, a, b, alpha=1: [(out, _ADD, b, a, 1, -alpha)],
    "addcmul": lambda out, a, b, c, value=1: [(out, _ADD, a, b, c, value)],
    "neg": lambda out, a: [(out, _MUL, a, -1)],
    "reciprocal": lambda out, a: [(out, _DIV, 1, a)],
    "gt": lambda out, a, b: [(out, _LESS, b, a)],
    "ge": lambda out, a, b: [(out, _AT_MOST, b, a)],
    "bitwise_not": lambda out, a: [(out, _EQUAL, a, 0)],
    "masked_fill": lambda out, a, mask, value: [(out, _WHERE, mask, value, a)],
    "clamp": _clamp,
    "sum": _reduce(_ADD, 0),
    "mean": _reduce(_ADD, 0, mean=True),
    "amax": _reduce(_MAX, -math.inf),
    "amin": _reduce(_MIN, math.inf),
    "all": _reduce(_MUL, 1),
    "any": _reduce(_MAX, 0),
    "mm": _product,
    "stack": lambda out, parts, dim=0: _copies(out.unbind(dim), parts),
    "cat": lambda out, parts, dim=0: _copies(out.split([t.shape[dim] for t in parts], dim), parts),
    "constant_pad_nd": _pad,
    "select_backward": lambda out, a, _, *where: _copies([out, out.select(*where)], [0, a]),
    "slice_backward": lambda out, a, _, *where: _copies(
        [out, torch.ops.aten.slice(out, *where)], [0, a]
    ),
}


def describe(operation: int, factor: float, tensors: Sequence[Tensor]) -> tuple[Block, int] | None:
    """The block for a, b, c and out, and how many of its entries are taken one at a time."""
    shape = tensors[-1].shape
    strides = zip(*[t.expand(shape).stride() for t in tensors], strict=True)
    axes = [[1, 0, 0, 0, 0]]
    for length, steps in zip(shape, strides, strict=True):
        if length > 1:
            merges = axes[-1][0] == 1 or axes[-1][1:] == [step * length for step in steps]
            axes.append([length * axes.pop()[0] if merges else length, *steps])
    if len(axes) > _MOST_AXES or any(t.dtype not in DTYPES for t in tensors):
        return None
    axes.sort(reverse=True)  # the longest is the inner loop
    kinds, loop = [DTYPES.index(t.dtype) for t in tensors], 0
    if not any(kinds):
        loop = _LOOPS.get((operation, *axes[0][1:]), 0)
    widths = [1, *[t.element_size() for t in tensors]]
    in_bytes = tuple(n * width for axis in axes for n, width in zip(axis, widths, strict=True))
    bits = int(torch.tensor(factor, dtype=torch.float64, device="cpu").view(torch.int64))
    sizes = (bits, operation, loop, len(axes), sum(kind << 2 * i for i, kind in enumerate(kinds)))
    layout = Layout((), shape.numel() // axes[0][0], 1, in_bytes, 0)
    kernel = launch.entry(_assign, torch.float32)[0].address
    return launch.new_block(kernel, layout, sizes), 0 if loop else shape.numel()


@helper
def _read(address: int, kind: int, like: Any) -> float:
    at = simd.pointer_at(address, like)
    if kind == 0:
        return 1.0 * at[0]
    return simd.as_doubles(at)[0] if kind == 1 else 1.0 * simd.as_bytes(at)[0]


@helper
def _evaluate(operation: int, a: float, b: float, c: float, factor: float) -> float:
    if operation == _COPY:
        return a
    if operation == _ADD:
        return a + factor * b * c
    if operation == _MUL:
        return a * b
    if operation == _DIV:
        return a / b
    if operation == _WHERE:
        return b if a != 0 else c
    if operation == _LESS:
        return a < b
    if operation == _AT_MOST:
        return a <= b
    if operation == _EQUAL:
        return a == b
    if (operation == _UNEQUAL) | (operation == CHECK):
        return a != b
    if operation == _MAX:
        return a if (a > b) | (a != a) else b
    if operation == _MIN:
        return a if (a < b) | (a != a) else b
    if operation == _ABS:
        return abs(a)
    if operation == _THRESHOLD:
        return c if a <= b else a
    if operation == _SQRT:
        return math.sqrt(a)
    if operation == _RSQRT:
        return 1 / math.sqrt(a)
    if operation == _POW:
        return a * a if b == 2 else a**b
    if operation == _EXP:
        return math.exp(a)
    if operation == _LOG:
        return math.log(a)
    if operation == _SIN:
        return math.sin(a)
    if operation == _COS:
        return math.cos(a)
    return np.rint(a) if operation == _ROUND else math.atan2(a, b)


def _assign(block: Any, start: int, stop: int, like: Any) -> None:
    factor = simd.as_doubles(simd.advance(block, launch.SIZES))[0]
    operation, loop, kinds = size(block, 1), size(block, 2), size(block, 4)
    pointers, inner = simd.advance(block, launch.POINTERS), simd.advance(block, launch.STRIDES)
    for row in range(start, stop):
        a, b, c, out, rest = pointers[0], pointers[1], pointers[2], pointers[3], row
        for k in range(1, size(block, 3)):
            axis = simd.advance(inner, 5 * k)
            rest, i = rest // axis[0], rest % axis[0]
            a, b, c, out = a + i * axis[1], b + i * axis[2], c + i * axis[3], out + i * axis[4]
        if loop:
            first, second = simd.pointer_at(a, like), simd.pointer_at(b, like)
            to, weight = simd.pointer_at(out, like), factor * simd.pointer_at(c, like)[0]
            if loop == _SUMS:
                mix(first, simd.one(like), second, np.float32(weight), inner[0], to)
            else:
                scale(first, second[0], inner[0], to)
            continue
        for _ in range(inner[0]):
            x, y = _read(a, kinds & 3, like), _read(b, kinds >> 2 & 3, like)
            value = _evaluate(operation, x, y, _read(c, kinds >> 4 & 3, like), factor)
            to = simd.pointer_at(out, like)
            if operation == CHECK:
                block[launch.UNMET] = value
            elif kinds >> 6 == 0:
                to[0] = value
            elif kinds >> 6 == 1:
                simd.as_doubles(to)[0] = value
            else:
                simd.as_bytes(to)[0] = value != 0
            a, b, c, out = a + inner[1], b + inner[2], c + inner[3], out + inner[4]
