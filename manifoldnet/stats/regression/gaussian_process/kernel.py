"""The covariance between two inputs, and the regression that follows from it."""

from typing import NamedTuple

import torch
from torch import Tensor

_CONSTANT = 10.0  # so large that the data alone decide the mean


class Kernel(NamedTuple):
    """Inputs are warped, scaled and mixed; then a smooth, two rough and a linear kernel are summed.

    Attributes:
        low: The least value of each input, (F,).
        width: The range of each input, (F,).
        warp: How much each input is bent, (F,), or empty for no warps.
        center: The mean of each warped input, (F,).
        scale: The factor of each warped input, (F,).
        mixing: A matrix (F, F) that combines the scaled inputs, or empty for none.
        parts: The inverse squared length, then the variances of the Matérn 5/2, the Matérn 1/2
            and the linear kernel, relative to that of the squared exponential.
    """

    low: Tensor
    width: Tensor
    warp: Tensor
    center: Tensor
    scale: Tensor
    mixing: Tensor
    parts: Tensor

    def place(self, inputs: Tensor) -> Tensor:
        """Inputs (..., F) as the coordinates between which the kernel measures distances."""
        shares = (inputs.to(self.low.dtype) - self.low) / self.width
        places = (warped(shares, self.warp) - self.center) * self.scale
        return places @ self.mixing if self.mixing.numel() else places

    def table(self, places: Tensor, others: Tensor) -> Tensor:
        """The covariances (..., M) of places (..., F) with others (M, F)."""
        products = places @ others.mT
        # The norm makes no copy of the centres, which would cost more than a small product.
        lengths = torch.linalg.vector_norm(others, dim=-1)
        lengths2 = (places * places).sum(-1, keepdim=True) + lengths * lengths
        return covariance(self.parts, lengths2 - 2 * products, products)

    def variance(self, places: Tensor) -> Tensor:
        """The variance (...) at each place before any sample is seen."""
        lengths2 = (places * places).sum(-1)
        return covariance(self.parts, torch.zeros_like(lengths2), lengths2)


def warped(shares: Tensor, warp: Tensor) -> Tensor:
    """log(1 + (eʷ - 1) u) / w on [0, 1], continued by straight lines.

    For w > 0 this is the logarithm of the input less any value below its range, so it does not
    matter where the input's zero was. For w < 0 it is the mirror image. w must not be 0.
    """
    if not warp.numel():
        return shares
    bend, inside = warp.exp() - 1, shares.clamp(0, 1)
    stretched = 1 + bend * inside
    return (stretched.log() + (shares - inside) * bend / stretched) / warp


def covariance(parts: Tensor, distances2: Tensor, products: Tensor) -> Tensor:
    """The kernel, from the squared distances and the inner products of places."""
    rate, rough, roughest, trend = parts.unbind()
    # Under the floor a distance is rounding; beyond the ceiling `exp` would be denormal and slow.
    squares = (rate * distances2).clamp(1e-12, 1e4)
    smooth = (-0.5 * squares.clamp_max(200)).exp()
    reach = (5 * squares).sqrt()
    matern = rough * (1 + reach + reach * reach / 3) * (-reach).exp()
    return smooth + matern + roughest * (-squares.sqrt()).exp() + trend * products + _CONSTANT


def own_table(parts: Tensor, products: Tensor) -> Tensor:
    """The covariances among places whose inner products are (N, N)."""
    lengths2 = products.diagonal()
    return covariance(parts, lengths2.unsqueeze(1) + lengths2 - 2 * products, products)


class Process(NamedTuple):
    """A fitted Gaussian process, all of whose outputs share one kernel.

    Attributes:
        kernel: The covariance.
        centers: The places (M, F) of the samples that it keeps.
        coefficients: The weight of each centre, (M, *output).
        offset: The mean of the outputs.
    """

    kernel: Kernel
    centers: Tensor
    coefficients: Tensor
    offset: Tensor

    def mean(self, inputs: Tensor) -> Tensor:
        """The expected outputs (Q, *output) at inputs (Q, F)."""
        table = self.kernel.table(self.kernel.place(inputs), self.centers)
        flat = self.coefficients.reshape(len(self.centers), -1)
        return (table.to(flat.dtype) @ flat).reshape(-1, *self.offset.shape) + self.offset
