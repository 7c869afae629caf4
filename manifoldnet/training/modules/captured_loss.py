"""A training step's forward and backward passes as two CUDA graphs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Loss = Callable[[Tensor, Tensor], Tensor]


class CapturedLoss:
    """`loss(inputs, targets)`, which trains `model`, captured at the first batch on a GPU.

    Batches of another shape, such as the last of an epoch, and those on the CPU run as they are.
    """

    def __init__(self, model: nn.Module, loss: Loss) -> None:
        self.model, self.loss = model, loss
        self._shape: torch.Size | None = None
        self._replay = loss

    def __call__(self, inputs: Tensor, targets: Tensor) -> Tensor:
        if self._shape is None and inputs.is_cuda:
            self.capture(inputs, targets)
        return (self._replay if inputs.shape == self._shape else self.loss)(inputs, targets)

    def capture(self, inputs: Tensor, targets: Tensor) -> None:
        """The passes that warm it up leave no trace in running statistics."""
        step = _Step(self.model, self.loss)
        buffers = [each.clone() for each in step.buffers()]
        try:
            batch = inputs.clone(), targets.clone()  # they become the graph's own memory
            graphed: Any = torch.cuda.make_graphed_callables(step, batch, allow_unused_input=True)
        except RuntimeError as error:
            raise ValueError(
                f"this model's step cannot be captured in a CUDA graph ({error}): give "
                "--cuda_graph false"
            ) from error
        with torch.no_grad():
            for now, before in zip(step.buffers(), buffers, strict=True):
                now.copy_(before)
        self._replay, self._shape = graphed, inputs.shape


class _Step(nn.Module):
    """torch finds the parameters that a graph trains among those of a module."""

    def __init__(self, model: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.model, self.forward = model, loss
