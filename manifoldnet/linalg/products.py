"""Products of thin and of small matrices, untouched by autocast and by TF32."""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifoldnet._core.torch_private import is_autocasting
from manifoldnet._ops.precision import rounds_products, widen
from manifoldnet._ops.primitive import accelerated, primitive
from manifoldnet._ops.rule import Gradients, Rule

_FEW = 2048  # numbers, or multiplications, that torch is done with before a kernel is reached


def matmul(a: Tensor, b: Tensor, c: Tensor | None = None, d: Tensor | None = None) -> Tensor:
    """A product of small or thin matrices, which neither autocast nor TF32 changes.

    Args:
        a: Matrices `(..., n, k)`.
        b: Matrices `(..., k, m)`.
        c: Optional matrices `(..., n, k)` of a second product.
        d: Optional matrices `(..., k, m)` of a second product.

    Returns:
        a @ b, or a @ b + c @ d in one pass, `(..., n, m)`.
    """
    if c is None or d is None:
        return _Matmul.apply(None, a, b)
    return _Matmul.apply(None, a, b, c, d)


def gram(a: Tensor) -> Tensor:
    """The Gram matrix of the columns.

    Args:
        a: Matrices `(..., n, p)`.

    Returns:
        aᴴa, `(..., p, p)`.
    """
    return _Gram.apply(None, a)


def einsum(equation: str, a: Tensor, b: Tensor) -> Tensor:
    """`torch.einsum` without TF32. Unlike `matmul`, it never copies a matrix along a batch."""
    if rounds_products(a):
        return torch.einsum(equation, widen(a), widen(b)).to(a.dtype)
    return torch.einsum(equation, a, b)


def dot(a: Tensor, b: Tensor, axes: int) -> Tensor:
    """The real Frobenius inner product.

    Args:
        a: A real or complex tensor.
        b: A tensor that broadcasts with a.
        axes: The number of trailing axes to sum over.

    Returns:
        The real part of Σ conj(a) b, without those axes.
    """
    if axes and _many(a, b) and a.shape[-axes:] == b.shape[-axes:]:
        return _dots(a.flatten(-axes), b.flatten(-axes))
    product = (a.conj() * b).real if a.is_complex() else a * b
    return product.sum(tuple(range(-axes, 0))) if axes else product


def sym(a: Tensor) -> Tensor:
    """The symmetric or Hermitian part.

    Args:
        a: Matrices `(..., n, n)`.

    Returns:
        (a + aᴴ) / 2, `(..., n, n)`.
    """
    return _with_transpose(a, 1) if _many(a, a) else (a + a.mH) * 0.5


def skew(a: Tensor) -> Tensor:
    """The skew-symmetric or skew-Hermitian part.

    Args:
        a: Matrices `(..., n, n)`.

    Returns:
        (a - aᴴ) / 2, `(..., n, n)`.
    """
    return _with_transpose(a, -1) if _many(a, a) else (a - a.mH) * 0.5


def _many(a: Tensor, b: Tensor) -> bool:
    """Whether a kernel is worth reaching. A compiler is not asked, since it would fix the sizes."""
    if torch.compiler.is_compiling() or not a.is_cpu or a.is_complex():
        return False
    return a.numel() > _FEW or b.numel() > _FEW


@accelerated("cpu")
def _dots(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1)


@accelerated("cpu")
def _with_transpose(a: Tensor, sign: int) -> Tensor:
    return torch.add(a, a.mT, alpha=sign) * 0.5


@primitive
def _matmul(a: Tensor, b: Tensor, c: Tensor | None, d: Tensor | None) -> Tensor:
    if c is not None and d is not None:
        return full_product(a, b) + full_product(c, d)
    return full_product(a, b)


def full_product(a: Tensor, b: Tensor) -> Tensor:
    if not torch.compiler.is_exporting() and rounds_products(a):
        return (widen(a) @ widen(b)).to(a.dtype)
    return a @ b


def _product(a: Tensor, b: Tensor, c: Tensor | None, d: Tensor | None) -> Tensor:
    single = a.ndim == 2 == b.ndim and a.is_cpu and c is None and not torch.compiler.is_compiling()
    if single and a.numel() * b.shape[1] <= _FEW and not is_autocasting():
        return full_product(a, b) if rounds_products(a) else torch.mm(a, b)
    return _matmul(a, b, c, d)


class _Matmul(Rule):
    @staticmethod
    def value(
        _: None, a: Tensor, b: Tensor, c: Tensor | None = None, d: Tensor | None = None
    ) -> Tensor:
        return _product(a, b, c, d)

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, *factors: Tensor) -> Gradients:
        grads: list[Tensor | None] = []
        for i in range(0, len(factors), 2):
            grads.append(matmul(grad, factors[i + 1].mH) if needed[i] else None)
            grads.append(matmul(factors[i].mH, grad) if needed[i + 1] else None)
        return grads

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], *factors: Tensor) -> Tensor:
        first = matmul(tangents[0], factors[1], factors[0], tangents[1])
        if len(factors) == 2:
            return first
        return torch.add(first, matmul(tangents[2], factors[3], factors[2], tangents[3]))


class _Gram(Rule):
    @staticmethod
    def value(_: None, a: Tensor) -> Tensor:
        return _product(a.mH, a, None, None)

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, a: Tensor) -> Gradients:
        return [matmul(a, grad + grad.mH)]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], a: Tensor) -> Tensor:
        half = matmul(a.mH, tangents[0])
        return half + half.mH
