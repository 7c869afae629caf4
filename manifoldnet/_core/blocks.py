"""Work in blocks, so that temporaries stay within the cache on a CPU and still fill a GPU."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

_CPU_NUMBERS, _GPU_NUMBERS = 1 << 22, 1 << 25


def block_length(like: Tensor, *sizes: int) -> int:
    """How many items to handle at once, if each holds the product of `sizes` numbers."""
    return max(1, (_CPU_NUMBERS if like.is_cpu else _GPU_NUMBERS) // max(1, math.prod(sizes)))


def block_slices(count: int, like: Tensor, *sizes: int) -> Iterator[slice]:
    """Slices that cover `count` items, `block_length` at a time."""
    length = block_length(like, *sizes)
    return (slice(first, min(first + length, count)) for first in range(0, count, length))


def in_blocks(routine: Callable[..., Any], cost: int, *rows: Tensor) -> Any:
    """`routine(*rows)`, a tensor or a tuple of them, if it holds `cost` numbers for each row."""
    length = block_length(rows[0], cost)
    # In a compiled graph, counting blocks would fix the size of the batch.
    if torch.compiler.is_compiling() or len(rows[0]) <= length:
        return routine(*rows)
    parts = list(map(routine, *(t.split(length) for t in rows)))
    if isinstance(parts[0], Tensor):
        return torch.cat(parts)
    return tuple(map(torch.cat, zip(*parts, strict=True)))
