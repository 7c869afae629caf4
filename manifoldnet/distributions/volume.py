"""How exp stretches volume. On symmetric spaces it is a product over the roots of the curvature."""

import math

import torch
from torch import Tensor

from manifoldnet.blocks import in_blocks
from manifoldnet.linalg import cholesky, elementwise, gram, matmul, safe_sqrt, sym, widen
from manifoldnet.linalg.factor import eigh
from manifoldnet.linalg.scalar import sinc_sqrt
from manifoldnet.manifolds import (
    SE3,
    SO,
    SPD,
    BoneLengths,
    Euclidean,
    Grassmann,
    Kendall,
    LevelSet,
    LogEuclideanSPD,
    Manifold,
    Power,
    Product,
    Sphere,
)

_MOST_DIFFERENCES = 256
_STEP = 1e-4


def log_stretch(manifold: Manifold, x: Tensor, v: Tensor) -> Tensor:
    """log |det| of the derivative of exp(x, ·) at v, whose batch axes include those of x."""
    if isinstance(manifold, (Euclidean, LogEuclideanSPD)):
        return v.new_zeros(v.shape[: v.ndim - len(manifold.shape)])
    if isinstance(manifold, Sphere):
        return (manifold.n - 2) * _log_sinc(manifold.inner(x, v, v))
    if isinstance(manifold, SO):
        return _rotations(v)
    if isinstance(manifold, SE3):
        return _rotations(v[..., :3, :3])
    if isinstance(manifold, Grassmann):
        return _subspaces(manifold, v)
    if isinstance(manifold, Kendall) and manifold.m == 2:  # a space of complex lines
        angle2 = manifold.inner(x, v, v)
        return (manifold.dim - 2) * _log_sinc(angle2) + _log_sinc(4 * angle2)
    if isinstance(manifold, BoneLengths):
        return _log_sinc(manifold.turn_rates(v).square().sum(-1)).sum(-1)
    if isinstance(manifold, SPD):
        return _definite(x, v)
    if isinstance(manifold, Power):
        return log_stretch(manifold.manifold, x, v).sum(-1)
    if isinstance(manifold, Product):
        parts = zip(manifold.factors, manifold.split(x), manifold.split(v), strict=True)
        return torch.stack([log_stretch(*part) for part in parts]).sum(0)
    return by_differences(manifold, x, v)


def by_differences(manifold: Manifold, x: Tensor, v: Tensor) -> Tensor:
    """The same for any manifold, at the cost of 2 dim maps there and back for each item."""
    if manifold.dim > _MOST_DIFFERENCES:
        raise ValueError(
            f"{manifold} has {manifold.dim} dimensions, and a density against its volume is found "
            f"numerically for at most {_MOST_DIFFERENCES}: pass measure='tangent'"
        )
    axes = widen(torch.eye(manifold.dim, dtype=v.real.dtype, device=v.device))

    def block(x: Tensor, v: Tensor) -> Tensor:
        x, v = widen(x).unsqueeze(1), widen(v).unsqueeze(1)
        unit = manifold.local_unit(x).unsqueeze(-1) if isinstance(manifold, LevelSet) else 1
        steps, y = manifold.from_coords(x, _STEP * unit * axes), manifold.exp(x, v)
        ahead, behind = (manifold.log(y, manifold.exp(x, w)) for w in (v + steps, v - steps))
        jacobian = manifold.to_coords(y, ahead - behind) / (2 * _STEP * unit)
        return torch.linalg.slogdet(jacobian).logabsdet

    batch = v.shape[: v.ndim - len(manifold.shape)]
    rows = (t.expand_as(v).reshape(batch.numel(), *manifold.shape) for t in (x, v))
    cost = 8 * manifold.dim * math.prod(manifold.shape)
    return in_blocks(block, cost, *rows).reshape(batch).to(v.real.dtype)


def _log_sinc(angle2: Tensor) -> Tensor:
    """Finite where rounding puts an angle at or past π."""
    return elementwise(sinc_sqrt, angle2).clamp_min(torch.finfo(angle2.dtype).eps).log()


def _eigenvalues(a: Tensor) -> Tensor:
    """Descending, with a first derivative that is right for symmetric functions of them."""
    vectors = eigh(a).vectors
    return (vectors.conj() * matmul(a, vectors)).real.sum(-2)


def _over_pairs(angles2: Tensor) -> Tensor:
    """Σ over i < j of log sinc(θᵢ - θⱼ) + log sinc(θᵢ + θⱼ)."""
    angles = safe_sqrt(angles2.clamp_min(0))
    a, b = angles.unsqueeze(-1), angles.unsqueeze(-2)
    return (_log_sinc((a - b).square()) + _log_sinc((a + b).square())).triu(1).sum((-2, -1))


def _rotations(v: Tensor) -> Tensor:
    n = v.shape[-1]
    if n <= 3:
        return 2 * (n - 2) * _log_sinc(v.square().sum((-2, -1)) / 8)
    halves2 = _eigenvalues(gram(v))[..., : n - n % 2].unflatten(-1, (n // 2, 2)).sum(-1) / 8
    return 2 * (_over_pairs(halves2) + n % 2 * _log_sinc(halves2).sum(-1))


def _subspaces(manifold: Grassmann, v: Tensor) -> Tensor:
    n, p = manifold.shape
    angles2 = _eigenvalues(gram(v))[..., : min(p, n - p)]
    real = _over_pairs(angles2) + abs(n - 2 * p) * _log_sinc(angles2).sum(-1)
    return 2 * real + _log_sinc(4 * angles2).sum(-1) if manifold.complex else real


def _definite(x: Tensor, v: Tensor) -> Tensor:
    """Σ over i < j of log(sinh h / h), with h half the gap of two eigenvalues of X⁻¹V."""
    inverse = cholesky(x)[1]
    values = _eigenvalues(sym(matmul(matmul(inverse, v), inverse.mT)))
    gaps = (values.unsqueeze(-1) - values.unsqueeze(-2)).abs()
    far = gaps.clamp_min(0.05)
    series = gaps**2 / 24 - gaps**4 / 2880 + gaps**6 / 181440
    terms = torch.where(gaps < 0.05, series, far / 2 + (-torch.expm1(-far) / far).log())
    return terms.sum((-2, -1)) / 2
