"""Hand-written derivatives that work alike in autograd, `torch.func` and `torch.compile`."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from manifoldnet._core.torch_private import (
    forward_mode_enabled,
    in_forward_mode,
    in_func_transform,
    without_tangent,
)

Gradients = Sequence[Tensor | None]


def transformed() -> bool:
    """Whether forward mode or a `torch.func` transform is active."""
    return in_forward_mode() or in_func_transform()


def differentiating(*tensors: Tensor) -> bool:
    """Whether a derivative may be taken through an operation on these tensors."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    return transformed()


class Rule:
    """A function of one constant and some tensors, with its two differentials.

    Subclasses define three static methods. Where `vjp` and `jvp` are themselves written in
    differentiable operations, derivatives of every order follow.

        value(constant, *inputs) -> output
        vjp(constant, needed, grad, *inputs) -> gradients of the first inputs, None if unneeded
        jvp(constant, tangents, *inputs) -> tangent of the output

    With `keeps_output`, the output is appended to the inputs of `vjp` and `jvp`.
    """

    keeps_output: ClassVar[bool] = False
    value: ClassVar[Any]
    vjp: ClassVar[Any]
    jvp: ClassVar[Any]
    _compiled: ClassVar[Any]
    _general: ClassVar[Any]
    _eager: ClassVar[Any]

    @classmethod
    def apply(cls, constant: Any, *inputs: Tensor) -> Tensor:
        if not differentiating(*inputs):
            return cls.value(constant, *inputs)
        if torch.compiler.is_compiling():
            # Dynamo refuses a function that is given one tensor twice.
            return cls._compiled.apply(constant, *[t.view_as(t) for t in inputs])
        if transformed():
            return cls._general.apply(lambda: constant, *inputs)  # vmap would unpack a tuple
        return cls._eager.apply(constant, *inputs)

    def __init_subclass__(cls) -> None:
        value, vjp, jvp, keeps_output = cls.value, cls.vjp, cls.jvp, cls.keeps_output

        class Reverse(torch.autograd.Function):
            generate_vmap_rule = True

            @staticmethod
            def forward(*args: Any) -> Tensor:
                return value(*args)

            @staticmethod
            def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
                ctx.constant = inputs[0]
                ctx.save_for_backward(*inputs[1:], *([output] if keeps_output else []))

            @staticmethod
            def backward(ctx: Any, *grad: Tensor) -> Any:
                saved, needed = ctx.saved_tensors, ctx.needs_input_grad[1:]
                grads = vjp(ctx.constant, needed, grad[0], *saved)
                summed = [
                    g if g is None or g.shape == saved[i].shape else g.sum_to_size(saved[i].shape)
                    for i, g in enumerate(grads)
                ]
                return None, *summed, *[None] * (len(needed) - len(summed))

        class BothModes(Reverse):  # apart, because Dynamo refuses a function that has a jvp
            @staticmethod
            def forward(*args: Any) -> Tensor:
                return value(args[0](), *args[1:])

            @staticmethod
            def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
                Reverse.setup_context(ctx, (inputs[0](), *inputs[1:]), output)
                ctx.save_for_forward(*inputs[1:], *([output] if keeps_output else []))

            @staticmethod
            def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
                # torch switches forward mode off here, which makes a jvp of a jvp silently zero.
                with forward_mode_enabled(True):
                    saved = [without_tangent(t) for t in ctx.saved_tensors]
                    return jvp(ctx.constant, tangents[1:], *saved)

        class Eager(torch.autograd.Function):
            # Given a setup_context, torch inspects the signature on every call: 40 µs.
            @staticmethod
            def forward(ctx: Any, *args: Any) -> Tensor:
                output = value(*args)
                Reverse.setup_context(ctx, args, output)
                return output

            backward = staticmethod(Reverse.backward)

        for function in (Reverse, BothModes, Eager):
            function.__name__ = cls.__name__
        cls._compiled, cls._general, cls._eager = Reverse, BothModes, Eager
