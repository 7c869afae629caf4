"""The two ways to declare an op, which differ in where its derivatives come from.

A `primitive` has none until a `Rule` states them. An `accelerated` formula has autograd's.
"""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from manifoldnet._core.torch_private import conjugation
from manifoldnet._ops.guard import guarded, listening
from manifoldnet._ops.precision import full_precision
from manifoldnet._ops.rule import differentiating

Function = TypeVar("Function", bound=Callable[..., Any])

_library = torch.library.Library("manifoldnet", "FRAGMENT")
_MOST_PLANS = 4096
_UNPLANNED: Any = object()


def primitive(reference: Function) -> Function:
    """Register `reference` as an op without derivatives; a `Rule` supplies those.

    Its kernel is the planner of the same name in `_ops.cpu` or `_ops.cuda` (see
    `kernels.layout`). Tensor arguments have equally many trailing axes of their own, and their
    leading axes broadcast. Outputs are contiguous.
    """
    name = reference.__name__.lstrip("_")

    @functools.wraps(reference)
    def plain(*args: Any) -> Any:
        with full_precision(args[0]), conjugation():
            out = reference(*args)
        return out.contiguous() if isinstance(out, Tensor) else tuple(t.contiguous() for t in out)

    def on(device: str) -> Callable[..., Any]:
        plans: dict[tuple[Any, ...], Callable[..., Any] | None] = {}

        def run(*args: Any) -> Any:
            key, tensors = [], []
            for a in args:
                if isinstance(a, Tensor):
                    tensors.append(a)
                    a = (a.shape, a.stride(), a.dtype, a.get_device())
                key.append(a)
            plan = plans.get(tuple(key), _UNPLANNED)
            if plan is _UNPLANNED:
                if len(plans) >= _MOST_PLANS:
                    plans.clear()
                plan = plans[tuple(key)] = _plan(device, name, args)
            if plan is None:
                return None
            if tensors[0].is_complex():
                with conjugation():
                    return plan(*[t.resolve_conj() for t in tensors])
            return plan(*tensors)

        return guarded(device, run, plain)

    op, on_cpu = define_op(name, plain, plain), on("cpu")
    _library.impl(name, on_cpu, "CPU")
    _library.impl(name, on("cuda"), "CUDA")

    @functools.wraps(reference)
    def call(*args: Any) -> Any:
        if torch.compiler.is_exporting():  # the program must run without this package
            return _exported(name, reference)(*args)
        if torch.compiler.is_compiling() or listening.recorder is None:
            return op(*args)
        return on_cpu(*args)  # a recorder must see what the op does inside

    return cast(Function, call)


def accelerated(*devices: str) -> Callable[[Function], Function]:
    """Decorate a formula that has a kernel on the "cpu", and perhaps on "cuda".

    It runs as a primitive there. On other devices, and wherever derivatives are taken, the formula
    itself runs, so autograd differentiates it and a compiler can fuse it.
    """
    on_cuda = "cuda" in devices

    def decorate(formula: Function) -> Function:
        op = primitive(formula)

        @functools.wraps(formula)
        def call(*args: Any) -> Tensor:
            has_kernel = args[0].is_cpu or (on_cuda and args[0].is_cuda)
            if has_kernel and not differentiating(*[a for a in args if isinstance(a, Tensor)]):
                return op(*args)
            return formula(*args)

        return cast(Function, call)

    return decorate


def define_op(
    name: str, body: Callable[..., Any], shapes: Callable[..., Any], tags: Sequence[torch.Tag] = ()
) -> Callable[..., Any]:
    """An op without derivatives that maps over leading axes; `shapes` runs on fake tensors."""
    _library.define(name + torch.library.infer_schema(body, mutates_args=()), tags=tags)
    _library.impl(name, body, "CompositeExplicitAutograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    op = getattr(torch.ops.manifoldnet, name).default
    torch.library.register_fake(op, shapes, lib=_library)
    torch.library.register_vmap(op, functools.partial(_batched, op), lib=_library)
    return op


def _exported(name: str, reference: Callable[..., Any]) -> Callable[..., Any]:
    """ONNX has no factorisations, so there `elementary` stands in for `torch.linalg`."""
    if not torch.onnx.is_in_onnx_export():
        return reference
    return getattr(importlib.import_module("manifoldnet.linalg.elementary"), name, reference)


def _plan(device: str, name: str, args: tuple[Any, ...]) -> Callable[..., Any] | None:
    if device == "cuda" and importlib.util.find_spec("triton") is None:
        return None
    planner = getattr(importlib.import_module(f"manifoldnet._ops.{device}"), name, None)
    return planner(*args) if planner else None


def _batched(op: Callable[..., Any], _: Any, axes: tuple[int | None, ...], *args: Any) -> Any:
    """Under vmap, the mapped axis becomes one more leading axis."""
    pairs = list(zip(args, axes, strict=True))
    rank = max(a.ndim - (axis is not None) for a, axis in pairs if isinstance(a, Tensor))

    def in_front(a: Tensor, axis: int) -> Tensor:
        a = a.movedim(axis, 0)
        return a.unflatten(0, (len(a),) + (1,) * (rank + 1 - a.ndim))

    out = op(*(a if axis is None else in_front(a, axis) for a, axis in pairs))
    return out, 0 if isinstance(out, Tensor) else (0,) * len(out)
