"""What a Gaussian process on a manifold knows once it is fitted, and how it predicts."""

from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.regression.gaussian_process.kernel import Process
from manifoldnet.stats.regression.gaussian_process.spaces import Chart

_LARGEST_LOG_FACTOR = 4.0


class Posterior(NamedTuple):
    """A fit, as tensors alone.

    Attributes:
        process: Gives the values of the space.
        chart: Turns those into points.
        whitener: The inverse Cholesky factor (M, M) of the covariance of the centres.
        noise: The variance of a new sample's noise, in the units of the kernel.
        unit: The geodesic distance for which a deviation of 1 in the kernel stands.
        difficulty: Gives the logarithm of a factor on that, if errors vary with the input.
    """

    process: Process
    chart: Chart
    whitener: Tensor
    noise: Tensor
    unit: Tensor
    difficulty: Process

    def predict(self, inner: Manifold, space: str, inputs: Tensor, real: torch.dtype) -> Tensor:
        """The points at inputs (Q, F), in the precision `real`."""

        def points(block: Tensor) -> Tensor:
            return self.chart.decode(inner, space, self.process.mean(block), real)

        cost = inputs.shape[1] + 8 * len(self.whitener) + 4 * self.process.offset.numel()
        return self.chart.lift(in_blocks(points, cost, inputs))

    def deviation(self, inputs: Tensor, noisy: bool) -> Tensor:
        """The root mean square distance from each prediction to the truth, or to a noisy sample."""

        def deviations(block: Tensor) -> Tensor:
            kernel = self.process.kernel
            places = kernel.place(block)
            known = kernel.table(places, self.process.centers) @ self.whitener.mT
            variances = (kernel.variance(places) - (known * known).sum(-1)).clamp_min(0)
            factors = difficulty_factors(self.difficulty, block)
            return (variances + self.noise * noisy).sqrt() * self.unit * factors

        return in_blocks(deviations, inputs.shape[1] + 8 * len(self.whitener), inputs)


def difficulty_factors(difficulty: Process, inputs: Tensor) -> Tensor:
    """How many times larger than usual errors are at inputs (Q, F)."""
    if not difficulty.centers.numel():
        return torch.ones_like(inputs[:, 0], dtype=difficulty.centers.dtype)
    return difficulty.mean(inputs).clamp(-_LARGEST_LOG_FACTOR, _LARGEST_LOG_FACTOR).exp()
