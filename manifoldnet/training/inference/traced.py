"""A user's network as plain data, so that a checkpoint holds it and runs none of their code."""

import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from manifoldnet.manifolds import Manifold
from manifoldnet.nn import Head

OWNERS: dict[str, Any] = {"operator": operator, "torch": torch, "functional": F, "method": Tensor}
# These read their arguments and nothing else: no file, no module and no attribute.
FUNCTIONS = frozenset(
    """
    add sub mul div truediv floordiv neg pow matmul getitem abs square sqrt rsqrt exp log log1p sin
    cos atan2 clamp clamp_min clamp_max sum mean std var amax amin norm einsum cat concat stack
    chunk split unbind flatten unflatten reshape view permute transpose movedim squeeze unsqueeze
    expand repeat flip roll contiguous size float double relu relu6 leaky_relu elu selu gelu silu
    mish softplus sigmoid tanh glu softmax log_softmax normalize layer_norm group_norm linear
    dropout pad interpolate max_pool1d max_pool2d avg_pool1d avg_pool2d adaptive_avg_pool1d
    adaptive_avg_pool2d scaled_dot_product_attention
    """.split()  # noqa: SIM905
)
ATTRIBUTES = frozenset({"shape", "T", "mT", "real", "imag"})


class Traced(nn.Module):
    """A network's `forward` from inputs to outputs, as the steps that `save_run` recorded.

    Args:
        layers: The modules that the steps call.
        tensors: The `shape` and `dtype` of each other tensor that they read, and whether it
            `learns`.
        steps: Each is `[kind, target, args, kwargs]`. An argument `{"step": k}` is the result of
            step k, where 0 is the input. The last result is the output.
    """

    def __init__(self, layers: list, tensors: list, steps: list) -> None:  # type: ignore[type-arg]
        super().__init__()
        self.layers, self.steps = nn.ModuleList(layers), steps
        for number, each in enumerate(tensors):
            tensor = torch.zeros(each["shape"], dtype=getattr(torch, each["dtype"]))
            if each["learns"]:
                self.register_parameter(f"tensor{number}", nn.Parameter(tensor))
            else:
                self.register_buffer(f"tensor{number}", tensor)
        for kind, target, *_ in steps:
            if not is_known(kind, target):
                raise ValueError(f"a saved network cannot call {target}")

    def forward(self, inputs: Tensor) -> Tensor:
        results = [inputs]
        for kind, target, args, kwargs in self.steps:
            values = _decoded(args, results)
            named = {name: _decoded(value, results) for name, value in kwargs.items()}
            if kind == "tensor":
                results.append(getattr(self, f"tensor{target}"))
            elif kind == "attribute":
                results.append(getattr(values[0], target))
            else:
                call = self.layers[target] if kind == "layer" else getattr(OWNERS[kind], target)
                results.append(call(*values, **named))
        return results[-1]


def is_known(kind: str, target: Any) -> bool:
    """Whether a step may do that."""
    if kind in ("layer", "tensor"):
        return isinstance(target, int)
    return target in ATTRIBUTES if kind == "attribute" else kind in OWNERS and target in FUNCTIONS


def _decoded(value: Any, results: list[Any]) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_decoded(item, results) for item in value)
    if not isinstance(value, dict):
        return value
    if "step" in value:
        return results[value["step"]]
    return slice(*_decoded(value["slice"], results)) if "slice" in value else ...


class PlainOutputs(Head):
    """The head that `save_run` adds to a network without one. It projects features to points.

    Args:
        in_features: The number of the network's outputs, which must be that of a point's entries.
        manifold: The manifold to project onto.
    """

    def __init__(self, in_features: int, manifold: Manifold) -> None:
        super().__init__()
        if in_features != torch.Size(manifold.shape).numel():
            raise ValueError(
                f"the model gives {in_features} numbers for each input, but a point of {manifold} "
                f"has shape {manifold.shape}: end it in a head of manifoldnet.nn"
            )
        self.manifold = manifold
        self.register_buffer("like", torch.empty(0))  # by which its precision and device are known

    def forward(self, features: Tensor) -> Tensor:
        return self.manifold.project(features.unflatten(-1, self.manifold.shape))
