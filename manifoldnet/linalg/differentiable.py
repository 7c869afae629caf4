"""The factorisations of `factor`, with derivatives of every order.

Vectors of tied values have no derivative among themselves, and here they do not turn. That is right
for the gradient of their span, of a symmetric function of the values, and of u vᴴ. For anything
else at a tie, use `matrix_function`, `trace_function` or `polar`.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from manifoldnet._ops.rule import Gradients, Rule, differentiating
from manifoldnet.linalg import factor
from manifoldnet.linalg.factor import SVD, Eigen, lower_half
from manifoldnet.linalg.products import matmul, skew, sym


def svd(a: Tensor, proper: bool = False) -> SVD:
    """The thin singular value decomposition, with derivatives of every order.

    Singular vectors of tied values have no derivative. The gradient is still right for their span,
    for u vᴴ, and for symmetric functions of the values.

    Args:
        a: Matrices `(..., n, p)`.
        proper: For real square matrices, whether u vᵀ must be a rotation. The last value may then
            be negative.

    Returns:
        The factors `u`, `s` and `v`. Both u and v have orthonormal columns, whatever the rank.

    Examples:
        >>> u, s, v = mn.linalg.svd(torch.tensor([[0.0, 2.0], [3.0, 0.0]]))
        >>> s
        tensor([3., 2.])
    """
    if a.shape[-2] < a.shape[-1]:
        v, s, u = svd(a.mH)
        return SVD(u, s, v)
    u, s, v = factors = factor.svd(a, proper)
    if not differentiating(a):
        return factors
    u, s, v = _svd_parts(_Singular.apply(None, a, torch.cat([u, s.unsqueeze(-2), v], -2)))
    return SVD(u, s.squeeze(-2), v)


def svdvals(a: Tensor) -> Tensor:
    """The singular values, with derivatives of every order.

    Args:
        a: Matrices `(..., n, p)`.

    Returns:
        The values `(..., min(n, p))`, descending.
    """
    return svd(a).s if differentiating(a) else factor.svdvals(a)


def eigh(a: Tensor) -> Eigen:
    """The eigendecomposition of symmetric or Hermitian matrices, with derivatives of every order.

    Its error is the rounding of the matrix's norm. Eigenvectors of tied values have no derivative.
    The gradient is still right for their span, and for symmetric functions of the values.

    Args:
        a: Matrices `(..., n, n)`, of which the Hermitian part is used.

    Returns:
        The `values`, descending, and the `vectors`.

    Examples:
        >>> mn.linalg.eigh(torch.tensor([[2.0, 1.0], [1.0, 2.0]])).values.round(decimals=4)
        tensor([3., 1.])
    """
    a = sym(a)
    return moving_eigen(a, factor.eigh(a))


def moving_eigen(a: Tensor, eigen: Eigen) -> Eigen:
    """The known eigendecomposition of Hermitian a, as a function of a."""
    if not differentiating(a):
        return eigen
    packed = torch.cat([eigen.values.unsqueeze(-2), eigen.vectors], -2)
    values, vectors = _eigen_parts(_Spectrum.apply(None, a, packed))
    return Eigen(values.squeeze(-2), vectors)


def qr(a: Tensor) -> tuple[Tensor, Tensor]:
    """The thin Householder QR factorisation.

    Args:
        a: Matrices `(..., n, p)`. Derivatives need the first k = min(n, p) columns independent.

    Returns:
        q `(..., n, k)`, orthonormal whatever the rank, and the upper triangle r `(..., k, p)`.
    """
    if a.shape[-2] < a.shape[-1]:
        q = qr(a[..., : a.shape[-2]])[0]
        return q, matmul(q.mH, a).triu()
    factors = factor.qr(a)
    if not differentiating(a):
        return factors
    return _qr_parts(_Triangular.apply(None, a, torch.cat(factors, -2)))


# A rule has one output, so the factors travel one above the other, with the values as a row.


def _eigen_parts(packed: Tensor) -> tuple[Tensor, Tensor]:
    return packed[..., :1, :].real, packed[..., 1:, :]


def _qr_parts(packed: Tensor) -> tuple[Tensor, Tensor]:
    p = packed.shape[-1]
    return packed[..., :-p, :], packed[..., -p:, :]


def _svd_parts(packed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    p = packed.shape[-1]
    return packed[..., : -p - 1, :], *_eigen_parts(packed[..., -p - 1 :, :])


def _over(a: Tensor, divisor: Tensor, values: Tensor) -> Tensor:
    """a / divisor, or 0 where the divisor is lost in the rounding of `values`."""
    noise = 16 * torch.finfo(values.dtype).eps * values.detach().abs().amax(-1, keepdim=True)
    lost = divisor.abs() <= noise
    return a.masked_fill(lost, 0) / divisor.masked_fill(lost, 1)


def _diagonal_row(a: Tensor) -> Tensor:
    return a.diagonal(0, -2, -1).real.unsqueeze(-2)


class _Known(Rule):
    """A function of a whose value has been computed."""

    keeps_output = True
    vjp: ClassVar[Any] = None
    jvp: ClassVar[Any] = None

    @staticmethod
    def value(_: None, a: Tensor, known: Tensor) -> Tensor:
        return known.clone()


class _Spectrum(_Known):
    """With P = Vᴴ dA V: dλ = diag P, and dV = V (Pᵢⱼ / (λⱼ - λᵢ))."""

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, *saved: Tensor) -> Gradients:
        (w, v), (grad_w, grad_v) = _eigen_parts(saved[-1]), _eigen_parts(grad)
        inner = _over(matmul(v.mH, grad_v), w - w.mT, w) + grad_w * factor.identity(w)
        return [sym(matmul(matmul(v, inner), v.mH))]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], *saved: Tensor) -> Tensor:
        w, v = _eigen_parts(saved[-1])
        inner = sym(matmul(v.mH, matmul(tangents[0], v)))
        return torch.cat([_diagonal_row(inner), matmul(v, _over(inner, w - w.mT, w))], -2)


class _Singular(_Known):
    """With P = Uᴴ dA V, both bases turn by sym P / (sⱼ - sᵢ), and apart by skew P / (sⱼ + sᵢ)."""

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, *saved: Tensor) -> Gradients:
        (u, s, v), (grad_u, grad_s, grad_v) = _svd_parts(saved[-1]), _svd_parts(grad)
        left, right = matmul(u.mH, grad_u), matmul(v.mH, grad_v)
        inner = sym(_over(left + right, s - s.mT, s)) + skew(_over(left - right, s + s.mT, s))
        pulled = matmul(u, inner + grad_s * factor.identity(s))
        if u.shape[-2] > u.shape[-1]:
            pulled = pulled + _over(grad_u - matmul(u, left), s, s)
        return [matmul(pulled, v.mH)]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], *saved: Tensor) -> Tensor:
        u, s, v = _svd_parts(saved[-1])
        pushed = matmul(tangents[0], v)
        inner = matmul(u.mH, pushed)
        both, apart = _over(sym(inner), s - s.mT, s), _over(skew(inner), s + s.mT, s)
        du = matmul(u, both + apart)
        if u.shape[-2] > u.shape[-1]:
            du = du + _over(pushed - matmul(u, inner), s, s)
        return torch.cat([du, _diagonal_row(inner), matmul(v, both - apart)], -2)


class _Triangular(_Known):
    """With W = dA R⁻¹, and T upper triangular with sym T = sym QᴴW: dR = T R and dQ = W - Q T."""

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, *saved: Tensor) -> Gradients:
        (q, r), (grad_q, grad_r) = _qr_parts(saved[-1]), _qr_parts(grad)
        inner = 2 * sym(lower_half(matmul(r, grad_r.mH) - matmul(grad_q.mH, q)))
        pulled = grad_q + matmul(q, inner)
        return [torch.linalg.solve_triangular(r.mH, pulled, upper=False, left=False)]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], *saved: Tensor) -> Tensor:
        q, r = _qr_parts(saved[-1])
        pushed = torch.linalg.solve_triangular(r, tangents[0], upper=True, left=False)
        inner = 2 * lower_half(sym(matmul(q.mH, pushed))).mH
        return torch.cat([pushed - matmul(q, inner), matmul(inner, r)], -2)
