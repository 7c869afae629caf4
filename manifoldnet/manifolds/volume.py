"""Terms of `log_volume`, which on a symmetric space is a sum over the roots of the curvature."""

import torch
from torch import Tensor

from manifoldnet.linalg import elementwise, matmul, safe_sqrt
from manifoldnet.linalg.factor import eigh
from manifoldnet.linalg.scalar import sinc_sqrt


def log_sinc(angle2: Tensor) -> Tensor:
    """log(sin θ / θ) from θ². It is finite where rounding puts an angle at or past π."""
    return elementwise(sinc_sqrt, angle2).clamp_min(torch.finfo(angle2.dtype).eps).log()


def eigenvalues(a: Tensor) -> Tensor:
    """Descending, with a first derivative that is right for symmetric functions of them."""
    vectors = eigh(a).vectors
    return (vectors.conj() * matmul(a, vectors)).real.sum(-2)


def over_pairs(angles2: Tensor) -> Tensor:
    """Σ over i < j of log sinc(θᵢ - θⱼ) + log sinc(θᵢ + θⱼ)."""
    angles = safe_sqrt(angles2.clamp_min(0))
    a, b = angles.unsqueeze(-1), angles.unsqueeze(-2)
    return (log_sinc((a - b).square()) + log_sinc((a + b).square())).triu(1).sum((-2, -1))
