"""The polar factor. Its derivatives divide by sums of singular values, so ties are harmless."""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifoldnet._ops.rule import Gradients, Rule, differentiating
from manifoldnet.linalg.arcs import unit
from manifoldnet.linalg.factor import SVD, Eigen, identity, svd
from manifoldnet.linalg.products import matmul
from manifoldnet.linalg.spectral import weigh_in_basis


def polar(a: Tensor, factors: SVD | None = None) -> Tensor:
    """The polar factor u vᴴ: the nearest matrix with orthonormal columns.

    Its derivatives of every order are right at tied singular values. A rank-deficient matrix has
    many nearest frames; the result is one of them, with finite derivatives.

    Args:
        a: Matrices `(..., n, p)` with n >= p.
        factors: `svd(a)`, if it is already known.

    Returns:
        Matrices `(..., n, p)` with orthonormal columns.

    Examples:
        >>> mn.linalg.polar(torch.tensor([[3.0], [4.0]])).flatten()
        tensor([0.6000, 0.8000])
    """
    if factors is None and a.shape[-1] == 1 and not a.is_complex():
        return unit(a.squeeze(-1)).unsqueeze(-1)
    return _Polar.apply(None, a, *(svd(a) if factors is None else factors))


def nearest_rotation(a: Tensor) -> Tensor:
    """The nearest orthogonal matrix of determinant +1, in the Frobenius norm.

    Args:
        a: Real matrices `(..., n, n)`.

    Returns:
        Rotation matrices `(..., n, n)`.
    """
    return polar(a, svd(a, proper=True))


def sylvester(a: Tensor, eigen: Eigen, b: Tensor) -> Tensor:
    """Solve a x + x a = b. A sum of two eigenvalues that vanishes is replaced by 1.

    Args:
        a: Symmetric or Hermitian matrices `(..., n, n)`.
        eigen: `eigh(a)`.
        b: The right-hand sides `(..., n, n)`.

    Returns:
        The solutions x `(..., n, n)`.
    """
    return _Sylvester.apply(None, a, b, *eigen)


class _Sylvester(Rule):
    keeps_output = True

    @staticmethod
    def value(_: None, a: Tensor, b: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
        sums = values.unsqueeze(-1) + values.unsqueeze(-2)
        vanishes = sums.abs() <= torch.finfo(sums.dtype).eps * values[..., :1, None]
        return weigh_in_basis(vectors, sums.masked_fill(vanishes, 1).reciprocal(), b)

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, *saved: Tensor) -> Gradients:
        a, _b, values, vectors, x = saved
        grad_b = sylvester(a, Eigen(values, vectors), grad)
        return [-matmul(grad_b, x.mH, x.mH, grad_b) if needed[0] else None, grad_b]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], *saved: Tensor) -> Tensor:
        a, _b, values, vectors, x = saved
        change = tangents[1] - matmul(tangents[0], x, x, tangents[0])
        return sylvester(a, Eigen(values, vectors), change)


class _Polar(Rule):
    """For A = Q S: dQ = Q Ω + (dA - Q Qᴴ dA) S⁻¹, where S Ω + Ω S = Qᴴ dA - dAᴴ Q."""

    keeps_output = True

    @staticmethod
    def value(_: None, a: Tensor, u: Tensor, s: Tensor, v: Tensor) -> Tensor:
        return matmul(u, v.mH)

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, *saved: Tensor) -> Gradients:
        return [_Polar.jvp(None, [grad], *saved)]  # the differential is self-adjoint

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], *saved: Tensor) -> Tensor:
        (a, _u, s, v, q), change = saved, tangents[0]
        # Only higher derivatives read the matrix itself: the solver works from its eigenvalues.
        stretch, eigen = matmul(q.mH, a) if differentiating(q, a) else v, Eigen(s, v)
        within = matmul(q.mH, change)
        half = sylvester(stretch, eigen, within)
        spin = half - half.mH
        if a.shape[-2] == a.shape[-1]:
            return matmul(q, spin)
        inverse = sylvester(stretch, eigen, 2 * identity(v))
        return matmul(q, spin - matmul(within, inverse), change, inverse)
