"""Compiles kernels on first use, and runs them on torch's own threads.

A pool of our own would compete with torch's workers, which spin for milliseconds after every
op. Borrowing them follows `torch.set_num_threads`, and so is safe in forked DataLoader workers.
"""

import array
import ctypes
import functools
import math
import mmap
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numba
import torch
from numba import types
from torch import Tensor

from manifoldnet._core.torch_private import empty_on_cpu
from manifoldnet._ops.cache import compiled
from manifoldnet._ops.cpu import simd
from manifoldnet._ops.cpu.compiler import KernelCompiler
from manifoldnet._ops.cpu.compiler import helper as helper
from manifoldnet._ops.guard import listening
from manifoldnet._ops.layout import Layout, Plan

# A kernel's arguments are one block of integers: this header, six sizes, then the tensors.
NEXT, CHUNK, ITEMS, KERNEL, INNER, UNMET, SIZES, POINTERS, STRIDES = *range(7), 12, 20
Block: TypeAlias = "array.array[int]"
_BLOCK = types.CPointer(types.int64)
_PARALLEL_CYCLES = 40_000
_HUGE_BYTES = 1 << 24


def _find_openmp() -> Any:
    """GOMP_parallel of the OpenMP runtime that torch uses; where there is none, one thread runs."""
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if parallel:
        parallel.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    return parallel


parallel = _find_openmp()


@helper
def chunk(block: Any, threads: int) -> int:
    """How many items a thread takes at a time."""
    return -(-block[ITEMS] // (4 * threads * block[CHUNK])) * block[CHUNK]


def _take_chunks(block: Any) -> None:
    start = simd.fetch_and_add(block, block[CHUNK])
    while start < block[ITEMS]:
        simd.call_kernel(block[KERNEL], block, start, min(start + block[CHUNK], block[ITEMS]))
        start = simd.fetch_and_add(block, block[CHUNK])


@functools.cache
def worker() -> Any:
    return compiled(numba.cfunc, _take_chunks, types.void(_BLOCK), pipeline_class=KernelCompiler)


@functools.cache
def entry(body: Callable[..., None], dtype: torch.dtype) -> tuple[Any, Any]:
    real = {torch.float32: types.float32, torch.float64: types.float64}[dtype]
    signature = types.void(_BLOCK, types.int64, types.int64, types.CPointer(real))
    code = compiled(numba.cfunc, body, signature, pipeline_class=KernelCompiler)
    return code, ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(code.address)


def new_block(kernel: int, layout: Layout, sizes: Sequence[int], together: int = 0) -> Block:
    """All but the pointers. Threads share the items unless `together` is 0."""
    header = [0, together, layout.items, kernel, layout.inner, 0, *sizes]
    return array.array("q", [*header, *[0] * (STRIDES - len(header)), *layout.strides])


def plan(
    body: Callable[..., None],
    layout: Layout,
    dtype: torch.dtype,
    outputs: Sequence[tuple[int, ...]],
    sizes: Sequence[int],
    cycles: int,
    together: int = 1,
) -> Plan:
    """Run `body(block, start, stop, like)` over all items.

    `like` is the block again, as a pointer to the tensors' type.
    The tensors are the operands of `layout`, then contiguous outputs with these item shapes.
    `cycles` is the rough cost of an item, and threads take multiples of `together` items.
    """
    code, call = entry(body, dtype)
    items, prepare = layout.items, layout.prepare
    shapes = [(*layout.batch, *shape) for shape in outputs]
    forms = [(shape, dense_strides(shape), dtype) for shape in shapes]
    shared = parallel is not None and items * cycles > _PARALLEL_CYCLES and items > together
    huge = (
        hasattr(mmap, "MADV_HUGEPAGE")
        and max(map(math.prod, shapes)) * dtype.itemsize > _HUGE_BYTES
    )
    template = new_block(code.address, layout, sizes, together * shared)

    def run(*operands: Tensor) -> Any:
        tensors = prepare(operands) if prepare else operands
        out = [empty_on_cpu(*form) for form in forms]
        if huge:
            _ask_for_huge_pages(out)
        if listening.recorder:
            listening.recorder.note(template, tensors, out)
        block = template[:]
        for slot, tensor in enumerate((*tensors, *out), POINTERS):
            block[slot] = tensor.data_ptr()
        address = block.buffer_info()[0]
        if shared and (threads := torch.get_num_threads()) > 1:
            block[CHUNK] = chunk(block, threads)
            parallel(worker().address, address, threads, 0)
        else:
            call(address, 0, items, address)
        if block[UNMET]:
            raise MemoryError("out of memory for the workspace of a kernel")
        return out[0] if len(out) == 1 else tuple(out)

    return run


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(max(n, 1) for n in shape[axis + 1 :]) for axis in range(len(shape)))


def _ask_for_huge_pages(tensors: Sequence[Tensor]) -> None:
    """As NumPy does: faulting in fresh memory 4 kB at a time takes longer than most kernels."""
    for tensor in tensors:
        first = tensor.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(first), ctypes.c_size_t(tensor.nbytes), mmap.MADV_HUGEPAGE
        )


@helper
def size(block: Any, index: int) -> int:
    return block[SIZES + index]


@helper
def output(block: Any, slot: int, like: Any) -> Any:
    return simd.pointer_at(block[POINTERS + slot], like)


@helper
def operand(block: Any, slot: int, like: Any) -> Any:
    """What `item` needs to find the items of an operand."""
    at = STRIDES + 4 * slot
    return output(block, slot, like), block[INNER], block[at], block[at + 1]


@helper
def strides(block: Any, slot: int) -> tuple[int, int]:
    """The row and the column stride of an operand."""
    return block[STRIDES + 4 * slot + 2], block[STRIDES + 4 * slot + 3]


@helper
def item(items: Any, index: int) -> Any:
    start, inner, outer_stride, inner_stride = items
    if index < inner:
        return simd.advance(start, index * inner_stride)
    outer = index // inner
    return simd.advance(start, outer * outer_stride + (index - outer * inner) * inner_stride)


@helper
def scratch(vectors: int, like: Any) -> Any:
    """Room for `vectors` times 64 bytes, aligned, and what owns it."""
    # An exception ends a C callback without reaching its caller, so count the requests left open.
    unmet = simd.advance(simd.as_integers(like), UNMET)
    simd.fetch_and_add(unmet, 1)
    owner = simd.allocate(64 * (vectors + 1))
    simd.fetch_and_add(unmet, -1)
    return simd.memory_of(owner, like), owner


@helper
def gather(
    items: Any, steps: tuple[int, int], first: int, count: int, p: int, lanes: int, to: Any
) -> None:
    """Copy `count` p x p items into one lane each, column by column; spare lanes are zero."""
    if count < lanes:
        for i in range(p * p * lanes):
            to[i] = 0
    for lane in range(count):
        source = item(items, first + lane)
        for j in range(p):
            for i in range(p):
                to[(j * p + i) * lanes + lane] = source[i * steps[0] + j * steps[1]]


@helper
def scatter(
    source: Any, count: int, rows: int, columns: int, lanes: int, to: Any, step: int
) -> None:
    """The reverse of `gather`, into row-major items that lie `step` apart."""
    for i in range(rows):
        for j in range(columns):
            entry, place = (
                simd.advance(source, (j * rows + i) * lanes),
                simd.advance(to, i * columns + j),
            )
            for lane in range(count):
                place[lane * step] = entry[lane]
