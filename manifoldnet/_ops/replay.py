"""Runs a function of small CPU tensors as one op, and its backward pass as another.

On a small batch, nearly all the time of a map goes to Python, the dispatcher and autograd. So the
first call with each set of shapes records the kernels that run, much as a CUDA graph does, and
every call, the first too, gets its result by replaying them from compiled code. Where the function
branches on a value, the replay checks that value, and each way gets a recording of its own.
"""

import copy
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from manifoldnet._core.torch_private import (
    dispatch_modes,
    in_tracing_mode,
    is_jit_tracing,
    is_plain_memory,
    without_dispatch_modes,
)
from manifoldnet._ops.guard import guarded, kernels_enabled, listening
from manifoldnet._ops.rule import transformed

_MOST_ENTRIES = 1 << 20  # of an input; beyond it, the kernels take nearly all the time anyway
_MOST_KEYS, _MOST_WAYS = 512, 4
_REAL = (torch.float32, torch.float64)
_CONSTANTS = (type(None), str, types.FunctionType)

# For each key, the function and its recordings. None ends a list to which no more are added.
_known: dict[tuple[Any, ...], tuple[Callable[..., Tensor], list[Any]]] = {}


def replayed(function: Callable[..., Tensor], *args: Any) -> Tensor:
    """`function(*args)`, with the same derivatives, from a recording if one can be made.

    The function may depend on nothing but its arguments. Those that are not tensors are None, text,
    functions, or objects with a `replay_key` that stands for all that they hold. It is called as it
    is if such a key is None, on other devices, and under torch's compilers and transforms.
    """
    if torch.compiler.is_compiling():
        return function(*args)
    with_grad = torch.is_grad_enabled()
    key: list[Any] = [function]
    inputs = []
    for a in args:
        if is_plain_memory(a):
            inputs.append(a.contiguous())
            a = a.shape, a.dtype, with_grad and a.requires_grad
        elif type(a) not in _CONSTANTS and (a := getattr(a, "replay_key", None)) is None:
            return function(*args)
        key.append(a)
    if not _may_replay():
        return function(*args)
    if (known := _known.get(tuple(key))) is None:
        if len(_known) >= _MOST_KEYS:
            _known.clear()
        suits = all(t.dtype in _REAL and 0 < t.numel() <= _MOST_ENTRIES for t in inputs)
        known = _known[tuple(key)] = _of_tensors(function, args), [] if suits else [None]
    of_tensors, ways = known
    for way in range(_MOST_WAYS):
        if way == len(ways):
            ways.append(_record(of_tensors, inputs))
        if (recording := ways[way]) is None:
            break
        if results := _run(recording.forward, inputs):
            if recording.backward is None:
                return results[0]
            return _Replayed.apply((of_tensors, recording.backward, results), *inputs)
    return function(*args)


def _of_tensors(function: Callable[..., Tensor], args: Sequence[Any]) -> Callable[..., Tensor]:
    """`function` with a copy of its other arguments, which might change while the key does not."""
    others = [Tensor if isinstance(a, Tensor) else copy.deepcopy(a) for a in args]

    def call(*tensors: Tensor) -> Tensor:
        each = iter(tensors)
        return function(*[next(each) if a is Tensor else a for a in others])

    return call


def _may_replay() -> bool:
    if not kernels_enabled() or transformed() or is_jit_tracing():
        return False
    if dispatch_modes() and (listening.recorder or in_tracing_mode()):
        return False
    return not torch.is_anomaly_enabled()


def _record(function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Any:
    needed = [t.requires_grad and torch.is_grad_enabled() for t in inputs]

    def recording() -> Any:
        from manifoldnet._ops.cpu.recording import record

        return record(function, inputs, needed)

    def check_arguments() -> None:
        function(*[t.detach() for t in inputs])

    # Whatever surrounds this call, such as activation checkpointing, must not see the recording.
    own_graph = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda t: t)
    with without_dispatch_modes(), torch.inference_mode(False), torch.enable_grad(), own_graph:
        return guarded("cpu", recording, check_arguments)()


def _run(program: Any, given: Sequence[Tensor]) -> list[Tensor]:
    """Through the dispatcher only where a mode is there to see the op."""
    if not dispatch_modes():
        return program(given)
    _programs[id(program)] = program
    return _replay(list(given), id(program))


_programs: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_library = torch.library.Library("manifoldnet", "FRAGMENT")
_library.define("replay(Tensor[] given, int program) -> Tensor[]")
_library.impl(
    "replay", lambda given, program: _programs[program](given), "CompositeExplicitAutograd"
)
_library.impl("replay", torch.library.fallthrough_kernel, "Autograd")
_replay = torch.ops.manifoldnet.replay.default


class _Replayed(torch.autograd.Function):
    """Gives an output that is already computed its backward pass."""

    @staticmethod
    def forward(ctx: Any, found: tuple[Any, ...], *inputs: Tensor) -> Tensor:
        ctx.function, ctx.program, (*kept, out) = found
        ctx.save_for_backward(*inputs, *kept)
        return out

    @staticmethod
    def backward(ctx: Any, *grad: Tensor) -> Any:
        given, needed = (*ctx.saved_tensors, *grad), ctx.needs_input_grad
        gradients: Sequence[Tensor] = ()
        higher = torch.is_grad_enabled()
        if not (higher or torch.compiler.is_compiling()) and all(map(is_plain_memory, given)):
            gradients = _run(ctx.program, [t.contiguous() for t in given]) if _may_replay() else ()
        if not gradients:  # the function itself has derivatives of every order
            with torch.enable_grad():
                inputs = [t.view_as(t) for t in given[: len(needed) - 1]]  # one may come twice
                out = ctx.function(*inputs)
            wanted = [t for t, need in zip(inputs, needed[1:], strict=True) if need]
            gradients = torch.autograd.grad(out, wanted, grad, create_graph=higher)
        each = iter(gradients)
        return tuple([next(each) if need else None for need in needed])
