"""Keeps a loop of data-dependent length inside one node of a `torch.compile` graph."""

import functools
import inspect
import itertools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from manifoldnet._core.torch_private import conjugation
from manifoldnet.linalg import full_precision

Routine = TypeVar("Routine", bound=Callable[..., list[Tensor]])

# An op takes only tensors, numbers and text, so each manifold has a name under this attribute.
TOKEN = "_token"
_serial = itertools.count()
_alive: "weakref.WeakValueDictionary[str, object]" = weakref.WeakValueDictionary()
_compiled: dict[str, object] = {}  # a backward graph can outlive its manifold


def register(manifold: object) -> None:
    if not torch.compiler.is_compiling():
        token = vars(manifold)[TOKEN] = f"{type(manifold).__name__}#{next(_serial)}"
        _alive[token] = manifold


def registering(init: Callable[..., None]) -> Callable[..., None]:
    """Decorate a constructor, which then need not call that of its base."""

    @functools.wraps(init)
    def construct(self: object, *args: Any, **kwargs: Any) -> None:
        register(self)
        init(self, *args, **kwargs)

    return construct


def _named(token: str) -> object:
    return _compiled.setdefault(token, _alive[token])


def one_op_when_compiled(shapes: Callable[..., list[Tensor]]) -> Callable[[Routine], Routine]:
    """Decorate `routine(manifold, tensor, ...)`; `shapes` gives empty outputs for the same call."""

    def decorate(routine: Routine) -> Routine:
        def run(token: str, *args: Any) -> list[Tensor]:
            with full_precision(args[0]), conjugation():
                return [t.clone() for t in routine(_named(token), *args)]

        signature = inspect.signature(routine)
        first, *others = signature.parameters.values()
        parameters = [first.replace(annotation=str), *others]
        run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        op = torch.library.custom_op(
            f"manifoldnet::{routine.__name__.lstrip('_')}",
            run,
            mutates_args=(),
            tags=[torch.Tag.cudagraph_unsafe],
        )
        op.register_fake(lambda token, *args: shapes(_named(token), *args))

        @functools.wraps(routine)
        def call(manifold: object, *args: Any) -> list[Tensor]:
            if not torch.compiler.is_compiling():
                with full_precision(args[0]):
                    return routine(manifold, *args)
            if not hasattr(manifold, TOKEN):
                raise RuntimeError("create the manifold outside the compiled function")
            return op(getattr(manifold, TOKEN), *args)

        return cast(Routine, call)

    return decorate
