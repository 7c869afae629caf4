"""Factorisations of many small or thin matrices.

Singular vectors and eigenvectors have no derivative at ties, so geometry takes them from here as
constants, and the functions built on them (`polar`, `matrix_function`) carry the derivatives.
The public `svd`, `svdvals`, `eigh` and `qr` are those of `differentiable`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._ops.precision import widen
from manifoldnet._ops.primitive import primitive
from manifoldnet._ops.rule import Gradients, Rule
from manifoldnet.linalg.products import matmul, sym

_NARROW = 8  # up to this size, Jacobi rotations of many matrices at once are the fastest


class SVD(NamedTuple):
    """A thin singular value decomposition, a = u diag(s) vᴴ. For a `(..., n, p)`, k is min(n, p).

    Attributes:
        u: The left singular vectors, as columns `(..., n, k)`.
        s: The singular values `(..., k)`, descending.
        v: The right singular vectors, as columns `(..., p, k)`. torch returns vᴴ instead.
    """

    u: Tensor
    s: Tensor
    v: Tensor


class Eigen(NamedTuple):
    """An eigendecomposition, a = vectors diag(values) vectorsᴴ.

    Attributes:
        values: The eigenvalues `(..., n)`, descending. torch returns them ascending.
        vectors: The eigenvectors, as columns `(..., n, n)`.
    """

    values: Tensor
    vectors: Tensor


def svd(a: Tensor, proper: bool = False) -> SVD:
    """The thin SVD of (..., n, p) with n >= p; u and v are orthonormal whatever the rank.

    With `proper`, for real square matrices, u vᵀ is a rotation and the last value may be negative.
    """
    if a.shape[-2] == a.shape[-1]:
        s, v, u = _svd(a.detach(), proper)
        return SVD(u, s, v)
    q, r = qr(a)
    s, v, u = _svd(r, False)
    return SVD(matmul(q, u), s, v)


def svdvals(a: Tensor) -> Tensor:
    """The singular values of square matrices, descending."""
    return _svdvals(a.detach())


def right_singular(a: Tensor) -> Eigen:
    """Singular values and right vectors of square matrices: `eigh`, if they are semidefinite."""
    return Eigen(*_right_singular(a.detach()))


def eigh(a: Tensor) -> Eigen:
    """The eigendecomposition of Hermitian matrices, to within rounding of their norm."""
    if a.shape[-1] > _NARROW and not _has_only_jacobi(a):
        return Eigen(*_eigh(a.detach()))
    return _shifted_eigh(a.detach())


def precise_eigh(a: Tensor) -> Eigen:
    """`eigh` of the Hermitian part, to within double rounding of its norm whatever the dtype."""
    a = a.detach()
    if not _has_only_jacobi(a):
        return Eigen(*_eigh(a))
    values, vectors = _shifted_eigh(sym(widen(a) if a.is_cuda else a))
    return Eigen(values.to(a.real.dtype), vectors.to(a.dtype))


def _has_only_jacobi(a: Tensor) -> bool:
    """ONNX has no other eigensolver, and cuSOLVER's waits for the device."""
    if torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export():
        return True
    return not a.is_cpu and (a.shape[-1] <= 64 or not a.is_cuda)


def _shifted_eigh(a: Tensor) -> Eigen:
    shift = a.abs().sum(-1, keepdim=True).amax(-2, keepdim=True)  # a norm that squares nothing
    values, vectors = _right_singular(torch.addcmul(a, shift, identity(a)))
    return Eigen(values - shift[..., 0], vectors)


def qr(a: Tensor) -> tuple[Tensor, Tensor]:
    """The thin Householder QR of (..., n, p) with n >= p; q is orthonormal whatever the rank."""
    return _qr(a.detach())


def cholesky(a: Tensor) -> tuple[Tensor, Tensor]:
    """The Cholesky factor and its inverse, both differentiable.

    Args:
        a: Positive definite matrices `(..., n, n)`, of which the Hermitian part is used.

    Returns:
        The lower triangles L and L⁻¹, each `(..., n, n)`, with LLᴴ = a. They are NaN for an item
            that is not positive definite.
    """
    lower, inverse = _Cholesky.apply(None, a).unbind(-3)
    return lower, inverse


def is_above(a: Tensor, floor: float) -> Tensor:
    """Whether all eigenvalues of sym(a) exceed `floor`, at a tenth of the cost of finding them."""
    return _is_above(a.detach(), a.real.new_full((1, 1), floor)) > 0


def identity(like: Tensor) -> Tensor:
    """The identity matrix that multiplies `like` from the right."""
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def orientation(a: Tensor) -> Tensor:
    """The sign of the determinant, which itself underflows on the way for large rotations."""
    return torch.linalg.slogdet(a).sign


def _finite(a: Tensor) -> tuple[Tensor, Tensor]:
    """LAPACK fails a whole batch for one NaN: give it zeros, and return a NaN to add back."""
    poison = (a * 0).sum((-2, -1), keepdim=True).real
    return torch.where(poison == 0, a, 0), poison


def lapack_eigh(a: Tensor) -> Eigen:
    """`torch.linalg.eigh`, but descending, and with NaN only for the items that are not finite."""
    a, poison = _finite(a.detach())
    values, vectors = torch.linalg.eigh(a)
    return Eigen(values.flip(-1) + poison[..., 0], vectors.flip(-1) + poison)


@primitive
def _eigh(a: Tensor) -> tuple[Tensor, Tensor]:
    wide = widen(a)
    values, vectors = lapack_eigh(0.5 * wide + 0.5 * wide.mH)
    return values.to(a.real.dtype), vectors.to(a.dtype)


@primitive
def _svd(a: Tensor, proper: bool) -> tuple[Tensor, Tensor, Tensor]:
    a, poison = _finite(a)
    u, s, vh = torch.linalg.svd(a)
    if proper:
        sign = orientation(u @ vh).unsqueeze(-1)
        flip = torch.cat([torch.ones_like(s[..., 1:]), sign], -1)
        u, s = u * flip.unsqueeze(-2), s * flip
    return s + poison[..., 0], vh.mH + poison, u + poison


@primitive
def _right_singular(a: Tensor) -> tuple[Tensor, Tensor]:
    a, poison = _finite(a)
    _, s, vh = torch.linalg.svd(a)
    return s + poison[..., 0], vh.mH + poison


@primitive
def _svdvals(a: Tensor) -> Tensor:
    a, poison = _finite(a)
    return torch.linalg.svdvals(a) + poison[..., 0]


@primitive
def _qr(a: Tensor) -> tuple[Tensor, Tensor]:
    # cuSOLVER's squares overflow where LAPACK's do not.
    scale = a.abs().amax(-2, keepdim=True).clamp_min(torch.finfo(a.dtype).tiny)
    q, r = torch.linalg.qr(a / scale)
    return q, r * scale


@primitive
def _cholesky(a: Tensor) -> Tensor:
    lower, failed = torch.linalg.cholesky_ex(sym(a))
    inverse = torch.linalg.solve_triangular(lower, identity(a), upper=False)
    both = torch.stack([lower, inverse], -3)
    broken = (failed > 0) | ~lower.isfinite().flatten(-2).all(-1)
    return both.masked_fill(broken[..., None, None, None], torch.nan)


@primitive
def _is_above(a: Tensor, floor: Tensor) -> Tensor:
    lower, failed = torch.linalg.cholesky_ex(sym(widen(a)) - floor * identity(a))
    return ((failed == 0) & lower.diagonal(0, -2, -1).sum(-1).isfinite()).to(floor.dtype)


def lower_half(a: Tensor) -> Tensor:
    """The lower triangle, with the diagonal halved."""
    return a * (a.new_ones(a.shape[-2:]).tril() - 0.5 * identity(a))


class _Cholesky(Rule):
    """With W = L⁻¹ and F = lower_half(W dA Wᴴ): dL = L F and dW = -F W."""

    keeps_output = True

    @staticmethod
    def value(_: None, a: Tensor) -> Tensor:
        return _cholesky(a)

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, a: Tensor, out: Tensor) -> Gradients:
        (lower, inverse), (grad_lower, grad_inverse) = out.unbind(-3), grad.unbind(-3)
        inner = lower_half(matmul(lower.mH, grad_lower, -grad_inverse, inverse.mH))
        return [sym(matmul(inverse.mH, matmul(inner, inverse)))]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], a: Tensor, out: Tensor) -> Tensor:
        lower, inverse = out.unbind(-3)
        inner = lower_half(matmul(inverse, matmul(sym(tangents[0]), inverse.mH)))
        return torch.stack([matmul(lower, inner), -matmul(inner, inverse)], -3)
