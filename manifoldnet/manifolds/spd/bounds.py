"""Keeps positive definite matrices within what their dtype can hold."""

import math

import torch
from torch import Tensor

from manifoldnet._ops.precision import free_to_read
from manifoldnet.linalg import Eigen, cholesky, matmul, matrix_function, scalar
from manifoldnet.linalg.factor import eigh, identity

_SLACK = 0.05  # how far past its bound a geodesic creeps, so that its length keeps a gradient


def is_definite(a: Tensor) -> Tensor:
    """Whether a has a Cholesky factor, as (..., 1, 1). The units of its rows do not matter."""
    return cholesky(a.detach())[1][..., -1:, -1:].isfinite()


def past_rounding(a: Tensor) -> Tensor:
    """a if it is definite; or else with its diagonal raised by what rounding may have cost."""
    margin = (2 * a.shape[-1] + 8) * torch.finfo(a.dtype).eps
    definite = is_definite(a)
    if free_to_read(a) and definite.all():
        return a
    return torch.where(definite, a, a * (1 + margin * identity(a)))


def bounded_root(a: Tensor, x: Tensor, start: Tensor, known: Eigen | None = None) -> Tensor:
    """exp(a / 2), with `a` shrunk if its spectrum is too far from `start`, which stands for x.

    `known` is the eigendecomposition of a / 2, if the caller has it.
    """
    half = 0.5 * a
    values, vectors = eigh(half) if known is None else known
    highest, lowest = start[..., None, :1], start[..., None, -1:]
    middle, info = (highest + lowest) / 2, torch.finfo(a.dtype)
    free = -math.log(8 * info.eps) / 2  # so far may every eigenvalue move, whatever the others do
    if free_to_read(a) and ((2 * values - middle[..., 0]).abs() <= free).all():
        return matrix_function(scalar.exp, half, Eigen(values, vectors))

    ends = torch.cat([vectors[..., :1], vectors[..., -1:]], -1)
    # Rayleigh quotients, which carry the derivatives of the two outer eigenvalues.
    outer = (ends.conj() * matmul(a, ends)).real.sum(-2, keepdim=True)
    rise, fall = outer[..., :1] - highest, lowest - outer[..., 1:]
    span, sizes = math.log(info.max), (x.detach() * identity(x)).real.sum(-2, keepdim=True).log()
    # Squares of the result must fit the dtype too, and so must gradients, which hold its inverse.
    above = (0.85 * span - sizes.amax(-1, keepdim=True)).clamp(free, 0.4 * span)
    below = (0.85 * span + sizes.amin(-1, keepdim=True)).clamp(free, 0.4 * span)
    stretch = (rise + fall) / (2 * free)
    within = 1 / stretch.maximum(rise / above).maximum(fall / below).clamp_min(1)
    share = within * (1 + _SLACK * (1 - within))
    shift = (1 - share) * middle / 2
    eigen = Eigen((share * values.unsqueeze(-2) + shift).squeeze(-2).detach(), vectors)
    return matrix_function(scalar.exp, share * half + shift * identity(a), eigen)


def lift_above_one(t: Tensor, order: int) -> Tensor:
    """max(|t|, 1) - t."""
    if order == 0:
        return t.abs().clamp_min(1) - t
    return -2.0 * (t < -1).to(t.dtype) if order == 1 else torch.zeros_like(t)
