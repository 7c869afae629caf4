"""A list of kernel calls, linked so that one call from Python runs them all."""

import array
import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.torch_private import empty_on_cpu
from manifoldnet._ops.cpu import launch, simd
from manifoldnet._ops.cpu.launch import CHUNK, ITEMS, KERNEL, POINTERS, UNMET, Block, size
from manifoldnet._ops.layout import Layout

_BLOCK_VECTORS = 8  # room for the block of the current step
# A pointer is an offset from a base: zero, the workspace, or one of the tensors of a call.
CONSTANT, WORKSPACE, FIRST_TENSOR = range(3)
Places = dict[int, tuple[int, int]]  # the base and the offset of each storage, by its address


class Step(NamedTuple):
    """A kernel's block, and the tensors whose pointers go into it."""

    block: Block
    reads: Sequence[Tensor]
    writes: Sequence[Tensor]


def storage(t: Tensor) -> int:
    return t.untyped_storage().data_ptr()


def lay_out(tensors: Sequence[Tensor], base: int, places: Places) -> int:
    """Give the storages that have no place one after another; return their bytes."""
    end = 0
    for t in tensors:
        if storage(t) not in places:
            places[storage(t)] = base, end
            end += -(-t.untyped_storage().nbytes() // 64) * 64
    return end


class Program:
    """Computes tensors like `results` from tensors like `given`, all of them contiguous.

    What the steps write goes to the workspace, unless it is a result or has one of `places`.
    Anything else that they read is a constant.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        given: Sequence[Tensor],
        results: Sequence[Tensor],
        places: Places,
    ) -> None:
        tensors = enumerate([*given, *results], FIRST_TENSOR)
        places = {storage(t): (base, 0) for base, t in tensors} | places
        self.workspace = lay_out([t for step in steps for t in step.writes], WORKSPACE, places)
        self._constants = [t for step in steps for t in step.reads if storage(t) not in places]
        self._sizes = [t.nbytes for t in given]
        self._results = [(tuple(t.shape), launch.dense_strides(t.shape), t.dtype) for t in results]
        self._code = array.array("q")
        for block, reads, writes in steps:
            block, bases = block[:], []
            for slot, t in enumerate([*reads, *writes], POINTERS):
                base, offset = places.get(storage(t), (CONSTANT, storage(t)))
                block[slot] = offset + t.data_ptr() - storage(t)
                bases.append(base)
            self._code.extend([len(block), len(bases), *bases, *block])
        self._shared = any(step.block[CHUNK] for step in steps)
        openmp = ctypes.cast(launch.parallel, ctypes.c_void_p).value or 0
        sizes = (self._code.buffer_info()[0], self.workspace // 64, openmp)
        self._header = launch.new_block(0, Layout((), 0, 0, (), 0), sizes)
        del self._header[POINTERS + FIRST_TENSOR :]
        self._steps, self._call = len(steps), launch.entry(_run, torch.float32)[1]
        self._worker = launch.worker().address if self._shared else 0

    def __call__(self, given: Sequence[Tensor]) -> list[Tensor]:
        """The results; none if a check fails or memory runs out."""
        call, results = self._header[:], []
        for t, nbytes in zip(given, self._sizes, strict=True):
            if t.nbytes != nbytes:  # kernels check no bounds
                return []
            call.append(t.data_ptr())
        for form in self._results:
            results.append(t := empty_on_cpu(*form))
            call.append(t.data_ptr())
        if self._shared:
            call[KERNEL], call[CHUNK] = self._worker, torch.get_num_threads()
        address = call.buffer_info()[0]
        self._call(address, 0, self._steps, address)
        return [] if call[UNMET] else results


def _run(call: Any, start: int, stop: int, like: Any) -> None:
    code, threads = simd.pointer_at(size(call, 0), call), call[CHUNK]
    room, owner = launch.scratch(_BLOCK_VECTORS + size(call, 1), like)
    block = simd.as_integers(room)
    call[POINTERS + WORKSPACE] = simd.address_of(room) + 64 * _BLOCK_VECTORS
    for _ in range(start, stop):
        length, pointers = code[0], code[1]
        for i in range(length):
            simd.step(block, i)[0] = code[2 + pointers + i]
        for i in range(pointers):
            simd.step(block, POINTERS + i)[0] += call[POINTERS + code[2 + i]]
        if block[CHUNK] > 0 and threads > 1:
            block[CHUNK] = launch.chunk(block, threads)
            simd.call_in_parallel(size(call, 2), call[KERNEL], block, threads)
        else:
            simd.call_kernel(block[KERNEL], block, 0, block[ITEMS])
        if block[UNMET]:
            call[UNMET] = 1
            break
        code = simd.advance(code, 2 + pointers + length)
    simd.keep_until_here(owner)
