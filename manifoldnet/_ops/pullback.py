"""Derivatives taken inside a computation."""

from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet._ops.rule import transformed

Map = Callable[[Tensor], Tensor]


def recording() -> bool:
    """Whether derivatives of any tensor may be taken later."""
    return torch.is_grad_enabled() or transformed()


def pullback(f: Map, x: Tensor) -> tuple[Tensor, Map]:
    """`torch.func.vjp` for one use. Outside transforms, autograd does it at a third of the cost."""
    if transformed():
        value, pull = torch.func.vjp(f, x)[:2]
        return value, lambda cotangent: pull(cotangent)[0]
    keep = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        if not (keep and x.requires_grad):
            x = (x.clone() if x.is_inference() else x.detach()).requires_grad_()
        value = f(x)

    def pulled(cotangent: Tensor) -> Tensor:
        if not value.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(value, x, cotangent, create_graph=keep, materialize_grads=True)[
            0
        ]

    return value if keep else value.detach(), pulled
