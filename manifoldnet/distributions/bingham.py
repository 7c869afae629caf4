"""The Bingham distribution of axes: directions whose sign means nothing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet._core.convergence import warn_unconverged
from manifoldnet._core.seeding import noise, normal
from manifoldnet._ops.rule import Gradients, Rule, differentiating
from manifoldnet.distributions.contour import Contour, saddle
from manifoldnet.distributions.law import (
    Law,
    fitting_sample,
    last_size,
    refuse,
    until_accepted,
)
from manifoldnet.linalg import Eigen, dot, matmul, sym, widen
from manifoldnet.linalg.factor import eigh
from manifoldnet.linalg.spectral import compose
from manifoldnet.manifolds import Euclidean, Sphere
from manifoldnet.manifolds.arguments import prepare
from manifoldnet.stats.sample import Points, as_tensor

_SCRATCH = 256  # about how many numbers a contour holds for each eigenvalue


class Bingham(Law):
    """The Bingham distribution of axes: a density ∝ exp(xᵀAx) on `Sphere(n)`.

    The normalising constant and the moments come from an inverse Laplace transform, on a contour
    through the saddle point. They agree with mpmath to 1e-10 (1e-6 in float32) for n up to 300 and
    eigenvalue gaps up to 10⁷. `log_prob` has first and second derivatives.

    Samples are exact, by rejection from an angular Gaussian (Kent, Ganeiber and Mardia 2018). At
    high concentration, each takes about √n proposals.

    Args:
        matrix: Any real matrix A (..., n, n). Only its symmetric part counts, and adding a multiple
            of the identity changes nothing.
        validate_args: Whether to check values, as described in `Law`.

    Examples:
        >>> axes = mn.distributions.Bingham(torch.diag(torch.tensor([0.0, 0.0, 5.0])))
        >>> axes.mode.abs()
        tensor([0., 0., 1.])
        >>> axes.log_prob(axes.mode) - axes.log_prob(torch.tensor([1.0, 0.0, 0.0]))
        tensor(5.)
    """

    matrix: Tensor

    def __init__(self, matrix: Points, validate_args: bool | None = None) -> None:
        matrix = square_matrix(matrix)
        super().__init__(Sphere(matrix.shape[-1]), validate_args, matrix=(matrix, 2))

    @classmethod
    def fit(cls, points: Points, weights: Points | None = None) -> "Bingham":
        """The maximum-likelihood distribution of `points` (..., N, n) with `weights` (..., N).

        The largest eigenvalue of its matrix is 0.
        """
        points = as_tensor(points)
        points, weights = fitting_sample(Sphere(last_size("points", points, 1)), points, weights)
        return cls(fit_matrix(scatter_axes(points.unsqueeze(-1), weights)).to(points.dtype))

    @property
    def mode(self) -> Tensor:
        """One of the two opposite modes."""
        return eigh(sym(widen(self.matrix))).vectors[..., 0].to(self.matrix.dtype)

    @property
    def scatter(self) -> Tensor:
        """The mean of xxᵀ."""
        return scatter(sym(widen(self.matrix)), self.matrix.dtype).to(self.matrix.dtype)

    def entropy(self) -> Tensor:
        """Minus the mean of `log_prob`, for each item of the batch."""
        return entropy(sym(widen(self.matrix))).to(self.matrix.dtype)

    def _log_prob(self, value: Tensor) -> Tensor:
        return log_density(
            sym(widen(self.matrix)), value, torch.promote_types(self.matrix.dtype, value.dtype)
        )

    def _draw(self, batch: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
        return draw(sym(widen(self.matrix)), batch, self.matrix.dtype, generator)


def square_matrix(matrix: Points) -> Tensor:
    """A real parameter (..., n, n) in its working precision."""
    matrix = as_tensor(matrix)
    n = last_size("matrix", matrix, 2)
    if matrix.is_complex():
        raise TypeError("matrix is complex, but this distribution is real: use TangentNormal")
    return prepare(Euclidean(n, n), ["matrix"], [matrix])[0]


# MatrixFisher uses these too. Each takes or gives a symmetric matrix in float64, in which
# the exponent and the constant, both as large as A, can be subtracted.


def log_density(matrix: Tensor, x: Tensor, dtype: torch.dtype) -> Tensor:
    x = widen(x).unsqueeze(-1)
    exponent = matmul(x.mT, matmul(matrix, x)) / matmul(x.mT, x)
    return (exponent[..., 0, 0] - log_normalizer(matrix, dtype)).to(dtype)


def log_normalizer(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """log ∫ exp(xᵀAx) over the sphere, to the precision of `dtype`."""
    top, gaps, vectors = _spectrum(matrix)
    if not differentiating(matrix):
        return top + _integrals(gaps, dtype, lambda contour: [contour.log_integral])[0]
    value, squares = _integrals(gaps, dtype, lambda c: [c.log_integral, _squares(c)])
    return _LogNormalizer.apply(None, matrix, gaps, vectors, squares, top + value)


def scatter(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    _, gaps, vectors = _spectrum(matrix)
    (squares,) = _integrals(gaps, dtype, lambda contour: [_squares(contour)])
    return _Scatter.apply(None, matrix, gaps, vectors, squares)


def entropy(matrix: Tensor) -> Tensor:
    return log_normalizer(matrix, matrix.dtype) - dot(matrix, scatter(matrix, matrix.dtype), 2)


def draw(
    matrix: Tensor, batch: tuple[int, ...], dtype: torch.dtype, generator: torch.Generator | None
) -> Tensor:
    """Exact, by rejection from an angular Gaussian (Kent, Ganeiber and Mardia 2018)."""
    n = matrix.shape[-1]
    _, gaps, vectors = _spectrum(matrix)
    z = saddle(gaps)

    def propose(spreads: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        white = normal(spreads.shape, spreads, generator)
        x = white * spreads
        length2 = dot(x, x, 1)
        # (z + Σ aᵢ xᵢ²) / (n / 2) for the unit vector; the ratio of the densities peaks at 1.
        level = dot(white, white, 1) / length2 * z * (2 / n)
        score = n / 2 * (level.log() + 1 - level)
        rejected = noise(torch.rand, z.shape, z, generator).log_() > score
        return x * length2.rsqrt().unsqueeze(-1), rejected

    spreads = (z / (z + gaps)).sqrt().to(dtype).expand(*batch, n).reshape(-1, n)
    x = until_accepted(propose, spreads, z[..., 0].to(dtype).expand(batch).reshape(-1))
    return matmul(vectors.to(dtype), x.reshape(*batch, n, 1)).squeeze(-1)


def scatter_axes(frames: Tensor, weights: Tensor) -> Eigen:
    """The spectrum of the mean of UUᵀ over frames (..., N, n, p), if a fit to it exists."""
    n, p = frames.shape[-2:]
    rows = (widen(frames) * widen(weights).sqrt()[..., None, None]).mT.flatten(-3, -2)
    moments = rows.mT @ rows
    squares, vectors = eigh(moments * (p / moments.diagonal(0, -2, -1).sum(-1))[..., None, None])
    require_spread(squares[..., -1], frames.dtype, math.ceil(n / min(p, n - p)))
    return Eigen(squares, vectors)


def require_spread(least: Tensor, dtype: torch.dtype, count: int) -> None:
    """Refuse samples whose `least` variance is rounding. `count` others would be enough."""
    refuse(
        least < max((4 * torch.finfo(dtype).eps) ** 2, 1e-14),
        "points",
        f"do not spread in every direction, so a concentration is infinite: give "
        f"{count} or more in general position",
    )


def fit_matrix(axes: Eigen) -> Tensor:
    """The A whose scatter matrix has this spectrum, by Newton's method on its eigenvalues."""
    squares, vectors = axes
    gaps = 0.5 / squares - 0.5 / squares[..., :1]  # the saddle-point approximation
    for _ in range(50):
        contour = Contour(gaps - gaps.amin(-1, keepdim=True))
        # In relative terms, since the squares may differ by many orders of magnitude.
        error = (contour.squares() / squares - 1)[..., 1:]
        residual = error.abs().amax(-1)
        if (residual < 1e-9).all():
            break
        hessian = contour.covariance() / (squares.unsqueeze(-1) * squares.unsqueeze(-2))
        step = torch.linalg.solve(hessian[..., 1:, 1:], error.unsqueeze(-1)).squeeze(-1)
        gaps[..., 1:] += step / squares[..., 1:] / (2 * residual).clamp_min(1).unsqueeze(-1)
    warn_unconverged("the fit", residual < 1e-9, residual, "look for nearly degenerate samples")
    return compose(-gaps, vectors)


def _spectrum(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The top eigenvalue, how far each lies below it, and the eigenvectors."""
    values, vectors = eigh(matrix)
    return values[..., 0], values[..., :1] - values, vectors


def _integrals(
    gaps: Tensor, dtype: torch.dtype, read: Callable[[Contour], list[Tensor]]
) -> list[Tensor]:
    """What `read` takes from the contour of gaps (..., n), a block of items at a time."""
    batch, n = gaps.shape[:-1], gaps.shape[-1]
    rows = gaps.reshape(-1, n)
    parts = in_blocks(lambda block: read(Contour(block, dtype)), _SCRATCH * n, rows)
    return [part.reshape((*batch, *part.shape[1:])) for part in parts]


def _squares(contour: Contour) -> Tensor:
    """Summing to exactly 1, so that the largest is as accurate as the small ones that it leaves."""
    squares = contour.squares()
    return squares / squares.sum(-1, keepdim=True)


class _LogNormalizer(Rule):
    """Its gradient is the scatter matrix, so no eigenvector is differentiated and ties are safe."""

    @staticmethod
    def value(_: None, *inputs: Tensor) -> Tensor:
        return inputs[-1].clone()

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, *inputs: Tensor) -> Gradients:
        return [grad[..., None, None] * _Scatter.apply(None, *inputs[:-1])]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        return dot(_Scatter.apply(None, *inputs[:-1]), tangents[0], 2)


class _Scatter(Rule):
    @staticmethod
    def value(_: None, matrix: Tensor, gaps: Tensor, vectors: Tensor, squares: Tensor) -> Tensor:
        return compose(squares, vectors)

    @staticmethod
    def vjp(_: None, needed: Sequence[bool], grad: Tensor, *inputs: Tensor) -> Gradients:
        return [_Covariance.apply(None, grad, *inputs[:3])]

    @staticmethod
    def jvp(_: None, tangents: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        return _Covariance.apply(None, tangents[0], *inputs[:3])


class _Covariance(Rule):
    """The covariance of xxᵀ with xᵀEx."""

    @staticmethod
    def value(_: None, change: Tensor, matrix: Tensor, gaps: Tensor, vectors: Tensor) -> Tensor:
        squares, products = _integrals(
            gaps, gaps.dtype, lambda contour: [_squares(contour).unsqueeze(-1), contour.products()]
        )
        change = matmul(vectors.mT, matmul(sym(change), vectors))
        along = matmul(products - squares * squares.mT, change.diagonal(0, -2, -1).unsqueeze(-1))
        inner = 2 * products * change + torch.diag_embed(along[..., 0])
        return matmul(vectors, matmul(inner, vectors.mT))

    @staticmethod
    def vjp(*_: Any) -> Any:
        raise RuntimeError(
            "the constant of a Bingham or matrix Fisher distribution has two derivatives only"
        )

    jvp = vjp
