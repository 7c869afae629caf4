"""Measures of how hard each input is, by which the radius of its prediction is scaled."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from manifoldnet.manifolds import Euclidean
from manifoldnet.nn import GaussianProcessHead
from manifoldnet.training.inference.calibration import log_errors

_MOST_INPUTS, _MOST_FEATURES = 64, 1024
_EFFORT = 0.2


class LearntDoubt(nn.Module):
    """A regression of the logarithm of a model's errors, centred, on what the model `reads`."""

    fewest_samples, most_samples = 200, 1500

    def __init__(self, reads: Literal["inputs", "features"], width: int, targets: int = 1) -> None:
        super().__init__()
        self.reads, self.width, self.targets = reads, width, targets
        self.regression = GaussianProcessHead(width, Euclidean(targets), space="tangent")

    @classmethod
    def fitted(cls, inputs: Tensor, features: Tensor, errors: Tensor) -> "LearntDoubt | None":
        """From scaled inputs and the head's features of training samples, if any are few enough.

        A few inputs serve best: features need not keep what only the noise depends on.
        """
        few = math.prod(inputs.shape[1:]) <= _MOST_INPUTS
        logs = log_errors(errors).reshape(len(errors), -1).float()
        if not (few or features.shape[1] <= _MOST_FEATURES) or not logs.isfinite().all():
            return None
        width = (inputs if few else features)[0].numel()
        doubt = cls("inputs" if few else "features", width, logs.shape[1])
        values = doubt._read(inputs, features).cpu()
        doubt.regression.solve(values, logs - logs.mean(0), effort=_EFFORT)
        return doubt.to(features.device)

    def forward(self, inputs: Tensor, features: Tensor) -> Tensor:
        """The logarithms (N,), or (N, K) for several targets."""
        return self.regression(self._read(inputs, features)).squeeze(1)

    def _read(self, inputs: Tensor, features: Tensor) -> Tensor:
        return (inputs if self.reads == "inputs" else features).flatten(1).to(torch.float32)
