"""Functions of Hermitian matrices, with derivatives of every order that are right at ties.

In the eigenbasis, the k-th derivative of f(A) contracts its k directions with the k-th divided
differences of f (Daleckii and Krein). No eigenvector is ever differentiated.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from manifoldnet._ops.precision import widen
from manifoldnet._ops.primitive import accelerated, primitive
from manifoldnet._ops.rule import Gradients, Rule
from manifoldnet.linalg import scalar
from manifoldnet.linalg.factor import Eigen, eigh
from manifoldnet.linalg.products import dot, matmul, sym
from manifoldnet.linalg.scalar import Scalar

# These vary on the scale of their argument; all others on the scale of 1.
_SCALE_FREE = (scalar.log, scalar.log_squared, scalar.reciprocal, scalar.sqrt)
_TRAINED = (scalar.exp, scalar.log, scalar.cos_sqrt, scalar.sinc_sqrt)
_NARROW = 8  # up to this size, the kernels for wide matrices do not repay their compilation

# f, and which of its derivatives is the function applied to the matrix.
_Function = tuple[Scalar, int]


@dataclass(frozen=True)
class RealPower:
    """t to this exponent, as a `Scalar`."""

    exponent: float

    def __call__(self, t: Tensor, order: int) -> Tensor:
        factor = math.prod([self.exponent - k for k in range(order)])
        if factor == 0:
            return torch.zeros_like(t)
        value = t.pow(self.exponent - order) * factor if order else t.pow(self.exponent)
        # As in `safe_sqrt`, a root has no slope at 0, in place of an infinite one.
        return value.masked_fill(t == 0, 0) if 0 < self.exponent < order else value


@dataclass(frozen=True)
class Floored:
    """f(max(t, floor)), as a `Scalar`."""

    f: Scalar
    floor: float

    def __call__(self, t: Tensor, order: int) -> Tensor:
        value = self.f(t.clamp_min(self.floor), order)
        return value.masked_fill(t < self.floor, 0) if order else value


def matrix_function(f: Scalar, a: Tensor, eigen: Eigen | None = None) -> Tensor:
    """Apply a scalar function to the eigenvalues of symmetric or Hermitian matrices.

    Derivatives of every order come from divided differences of f (the Daleckii-Krein formula), so
    they are right at repeated eigenvalues.

    Args:
        f: A function `f(t, k)` that returns its k-th derivative at each entry of t, for k >= 0.
        a: Symmetric or Hermitian matrices `(..., n, n)`.
        eigen: `eigh(a)`, if it is already known.

    Returns:
        V diag(f(λ)) Vᴴ, `(..., n, n)`.

    Examples:
        >>> cosine = lambda t, k: torch.cos(t + k * torch.pi / 2)
        >>> mn.linalg.matrix_function(cosine, torch.pi * torch.eye(2)).diagonal()
        tensor([-1., -1.])
    """
    return _Derivative.apply((f, 0), a, *(eigh(a) if eigen is None else eigen))


def matrix_differential(f: Scalar, a: Tensor, eigen: Eigen, direction: Tensor) -> Tensor:
    """The derivative of f at a along `direction`, differentiable in both."""
    return _Derivative.apply((f, 0), a, *eigen, direction)


def trace_function(f: Scalar, a: Tensor, eigen: Eigen) -> Tensor:
    """The trace of `matrix_function`, without forming the matrix.

    Args:
        f: A function `f(t, k)`, as in `matrix_function`.
        a: Symmetric or Hermitian matrices `(..., n, n)`.
        eigen: `eigh(a)`.

    Returns:
        Σ f(λ) over the eigenvalues, `(...)`.
    """
    return _Trace.apply(f, a, *eigen)


def compose(values: Tensor, vectors: Tensor) -> Tensor:
    """vectors diag(values) vectorsᴴ."""
    row = values.unsqueeze(-2)
    return _compose(row, vectors) if _is_wide(vectors) else matmul(vectors * row, vectors.mH)


def weigh_in_basis(vectors: Tensor, weights: Tensor, a: Tensor, hermitian: bool = False) -> Tensor:
    """V (weights ∘ Vᴴ a V) Vᴴ; with `hermitian`, for symmetric weights, its Hermitian part."""
    weigh = _weigh_at_once if _is_wide(vectors) else _weigh_in_basis
    return weigh(vectors, weights, a, hermitian)


def first_differences(function: _Function, values: Tensor) -> Tensor:
    """f[λ_i, λ_j], as two trailing axes."""
    f, base = function
    if base == 0 and f in _TRAINED:
        return slopes(values.detach(), f.__name__)
    return _divided_differences(function, values, 1)


def _is_wide(vectors: Tensor) -> bool:
    return vectors.shape[-1] > _NARROW and not vectors.is_complex()


@accelerated("cpu")
def _compose(values: Tensor, vectors: Tensor) -> Tensor:
    return matmul(vectors * values, vectors.mH)


def _weigh_in_basis(vectors: Tensor, weights: Tensor, a: Tensor, hermitian: bool) -> Tensor:
    weighed = _rotate(vectors, weights * _rotate(vectors.mH, a))
    return sym(weighed) if hermitian else weighed


_weigh_at_once = accelerated("cpu")(_weigh_in_basis)


def _rotate(basis: Tensor, a: Tensor) -> Tensor:
    return matmul(matmul(basis, a), basis.mH)


def _divided_differences(function: _Function, values: Tensor, order: int) -> Tensor:
    """f[λ_i0, ..., λ_ik] for all index tuples, as `order + 1` trailing axes."""
    f, base = function
    points = widen(values)
    scale_free = isinstance(f, RealPower | Floored) or f in _SCALE_FREE
    derivatives = [f(points, base + k) for k in range(order + 1)]
    if order == 1 and values.shape[-1] > _NARROW:
        return _quotients(values, derivatives[0], derivatives[1], scale_free)
    return _table(values, derivatives, scale_free)


@accelerated("cpu")
def _quotients(points: Tensor, at: Tensor, slope: Tensor, scale_free: bool) -> Tensor:
    return _table(points, [at, slope], scale_free)


def _table(values: Tensor, derivatives: list[Tensor], scale_free: bool) -> Tensor:
    points, table = widen(values), derivatives[0]
    eps, size = torch.finfo(points.dtype).eps, points.shape[-1]
    for k in range(1, len(derivatives)):

        def along(t: Tensor, axis: int, k: int = k) -> Tensor:
            return t.unflatten(-1, (1,) * axis + (size,) + (1,) * (k - axis))

        first = along(points, 0)
        gap = first - along(points, k)
        # Below this gap the quotient loses more to rounding than its limit is off by.
        tie = eps ** (1 / (k + 2)) * (first.abs() if scale_free else 1)
        slope = derivatives[k] / math.factorial(k + 1)
        limit = sum([along(slope, axis) for axis in range(1, k + 1)], along(slope, 0))
        quotient = (table.unsqueeze(-1) - table.unsqueeze(-k - 1)) / gap
        table = torch.where(gap.abs() <= tie, limit, quotient)
        if k > 1:
            # The table is symmetric, and the entries with sorted indices divide by the widest gap.
            index = torch.cartesian_prod(*[torch.arange(size, device=values.device)] * (k + 1))
            table = table[(..., *index.sort().values.mT)].unflatten(-1, (size,) * (k + 1))
    return table.to(values.dtype)


@primitive
def slopes(values: Tensor, name: str) -> Tensor:
    """The first divided differences of one of the functions that training differentiates."""
    return _divided_differences((getattr(scalar, name), 0), values, 1)


class _Derivative(Rule):
    """The derivative of f at a along any number of directions; f(a) itself for none."""

    @staticmethod
    def value(
        function: _Function, a: Tensor, values: Tensor, vectors: Tensor, *directions: Tensor
    ) -> Tensor:
        if not directions:
            return compose(function[0](values, function[1]), vectors)
        order = len(directions)
        if order == 1:
            return weigh_in_basis(vectors, first_differences(function, values), directions[0])
        table, terms = _divided_differences(function, values, order), []
        for ordered in itertools.permutations([_rotate(vectors.mH, e) for e in directions]):
            term = table
            for k, e in enumerate(ordered):
                term = (
                    term
                    * e[(..., *[None] * k, slice(None), slice(None), *[None] * (order - k - 1))]
                )
            terms.append(term.sum(tuple(range(-order, -1))))
        return _rotate(vectors, sum(terms[1:], terms[0]))

    @staticmethod
    def vjp(
        function: _Function, needed: Sequence[bool], grad: Tensor, *inputs: Tensor
    ) -> Gradients:
        point, adjoints = inputs[:3], [e.mH for e in inputs[3:]]
        grads = [_Derivative.apply(function, *point, *adjoints, grad) if needed[0] else None]
        grads += [None, None]
        for k in range(len(adjoints)):
            others = adjoints[:k] + adjoints[k + 1 :]
            grads += [_Derivative.apply(function, *point, *others, grad) if needed[3 + k] else None]
        return grads

    @staticmethod
    def jvp(function: _Function, tangents: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        total = _Derivative.apply(function, *inputs, tangents[0])
        for k in range(3, len(inputs)):
            total = total + _Derivative.apply(function, *inputs[:k], tangents[k], *inputs[k + 1 :])
        return total


class _Trace(Rule):
    @staticmethod
    def value(f: Scalar, a: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
        return f(values, 0).sum(-1)

    @staticmethod
    def vjp(f: Scalar, needed: Sequence[bool], grad: Tensor, *point: Tensor) -> Gradients:
        return [grad[..., None, None] * _Derivative.apply((f, 1), *point)]

    @staticmethod
    def jvp(f: Scalar, tangents: Sequence[Tensor], *point: Tensor) -> Tensor:
        return dot(_Derivative.apply((f, 1), *point), tangents[0], 2)
