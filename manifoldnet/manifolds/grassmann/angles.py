"""Logarithms and squared distances between two frames, from the SVD of their overlap."""

import math

import torch
from torch import Tensor

from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import (
    SVD,
    Eigen,
    matmul,
    matrix_function,
    polar,
    scalar,
)
from manifoldnet.linalg.factor import identity, svd
from manifoldnet.linalg.frames import coefficients, squared_gaps


def log_coefficients(
    x: Tensor, y: Tensor, weight: Tensor | None, *factors: Tensor
) -> tuple[Tensor, Tensor]:
    """The p x p matrices A and B with weight log(X, Y) = Y A + X B; `factors` are svd(XᴴY).

    Under a mass matrix, x is MX.
    """
    if differentiating(x, y):  # through functions of the whole overlap, which are smooth at ties
        overlap = matmul(x.mH, y)
        u, cosines, v = factors or svd(overlap)
        turn, eigen = polar(overlap, SVD(u, cosines, v)).mH, Eigen(cosines.clamp_max(1), u)
        ratios = matrix_function(scalar.angle_over_sine, matmul(overlap, turn), eigen)
        of_y = matmul(turn, ratios if weight is None else weight * ratios)
        return of_y, -matmul(overlap, of_y)
    u, cosines, v = factors or svd(matmul(x.mH, y))
    return coefficients(u, cosines.unsqueeze(-2), v, weight, True)


def weighted_log(x: Tensor, y: Tensor, weight: Tensor | None, *factors: Tensor) -> Tensor:
    of_y, of_x = log_coefficients(x, y, weight, *factors)
    return matmul(y, of_y, x, of_x)


def sum_of_squared_angles(x: Tensor, y: Tensor, u: Tensor, cosines: Tensor, v: Tensor) -> Tensor:
    """Each angle is 2 atan2(|a - b|, |a + b|) for its pair of principal vectors a, b."""
    return snap(squared_gaps(x, u, y, -v, cosines.unsqueeze(-2)), x.shape[-1])


def sum_of_squared_sines(x: Tensor, y: Tensor, overlap: Tensor, _: Tensor) -> Tensor:
    return snap(squared_gaps(x, -overlap, y, identity(y), None), x.shape[-1])


def weighted_sines(
    x: Tensor, y: Tensor, weight: Tensor | None, overlap: Tensor, _: Tensor
) -> Tensor:
    """(Y - XC) Cᴴ: what `weighted_log` is to the geodesic distance, for the chordal one."""
    if differentiating(x, y):
        overlap = matmul(x.mH, y)
    of_y = overlap.mH if weight is None else weight * overlap.mH
    return matmul(y, of_y, x, -matmul(overlap, of_y))


def snap(square: Tensor, angles: float) -> Tensor:
    """Zero for what two frames of one subspace differ by, so that d has gradient 0 there."""
    return torch.threshold(square, angles * (8 * torch.finfo(square.dtype).eps) ** 2, 0)


def above_rounding(square: Tensor, angles: float) -> Tensor:
    """`snap`, with the derivatives of `square`."""
    return square + (snap(square, angles) - square).detach()


def log_one_minus(t: Tensor, order: int) -> Tensor:
    t = t.clamp_max(1 - torch.finfo(t.dtype).eps)
    return torch.log1p(-t) if order == 0 else -math.factorial(order - 1) / (1 - t) ** order
