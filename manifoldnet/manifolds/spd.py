"""Symmetric positive definite matrices, under two metrics."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet.linalg import (
    Eigen,
    cholesky,
    dot,
    eigh,
    gram,
    matmul,
    matrix_function,
    scalar,
    svdvals,
    sym,
    trace_function,
    widen,
)
from manifoldnet.linalg.factor import identity, right_singular
from manifoldnet.linalg.rule import differentiating
from manifoldnet.linalg.spectral import matrix_differential
from manifoldnet.manifolds.arguments import size, spread_over
from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.euclidean import Euclidean
from manifoldnet.manifolds.tables import flat_table, zero_at_equal


class _Cone(Manifold):
    """What the metrics share: the set of points, and tangents that are symmetric matrices.

    Each metric is the Frobenius product after a linear map that depends on the point.
    """

    def __init__(self, n: int) -> None:
        self.n = size("n", n)
        self.shape = (self.n, self.n)
        self.dim = self.n * (self.n + 1) // 2

    def _whitening(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        """The map from a tangent at x to a symmetric matrix whose Frobenius norm is its length."""
        raise NotImplementedError

    def project(self, a: Tensor) -> Tensor:
        """sym(a) with its eigenvalues made positive.

        The cone is open, so no point is nearest. Negative eigenvalues change sign, which keeps
        their gradient alive; those lost in rounding are raised; zero becomes the identity.
        """
        point = sym(widen(a))
        values, vectors = eigh(point)
        largest = values.abs().amax(-1, keepdim=True)
        floor = self.n * max(torch.finfo(a.dtype).eps, 16 * torch.finfo(values.dtype).eps) * largest
        floor = floor + (largest == 0)
        # In units of the floor, where the correction is one fixed function.
        unit = floor.unsqueeze(-1)
        lift = matrix_function(_lift_above_one, point / unit, Eigen(values / floor, vectors))
        return (point + unit * sym(lift)).to(a.dtype)

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return sym(spread_over(x, a))

    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        whiten = self._whitening(x)
        flat = whiten(u)
        return dot(flat, flat if v is u else whiten(v), 2)

    def retract(self, x: Tensor, v: Tensor) -> Tensor:
        """The same as `exp`, which is closed and cannot leave the cone."""
        return self.exp(x, v)

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        rows, columns = torch.triu_indices(self.n, self.n, device=x.device)
        return (self._whitening(x)(v) * self._off_diagonal(x, math.sqrt(2)))[..., rows, columns]

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        index = torch.arange(self.n, device=x.device)
        row, column = torch.minimum(index, index[:, None]), torch.maximum(index, index[:, None])
        flat = c[..., row * (2 * self.n - row - 1) // 2 + column]
        return self.isotropic_tangent(x, flat * self._off_diagonal(x, math.sqrt(0.5)))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Whether x has a Cholesky factor, and is symmetric to within `atol` of its size."""
        symmetric = self.largest((x - x.mT).abs()) <= self.tolerance(x, atol) * self.largest(x)
        return symmetric & cholesky(x)[1][..., -1, -1].isfinite()

    def from_noise(self, noise: Tensor) -> Tensor:
        """Log-eigenvalues spread over about ±1, whatever n."""
        return _expm(sym(noise) / math.sqrt(2 * self.n))

    @staticmethod
    def _off_diagonal(like: Tensor, weight: float) -> Tensor:
        return weight + (1 - weight) * identity(like)


class SPD(_Cone):
    """Symmetric positive definite matrices (n, n) with the affine-invariant metric.

    ⟨U, V⟩ = tr(X⁻¹ U X⁻¹ V). With X = LLᵀ and Y = KKᵀ, all maps go through the singular values of
    L⁻¹K, whose condition number is the square root of that of X⁻¹Y. A matrix that is not positive
    definite gives NaN; `validate` names it.
    """

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """L exp(L⁻¹ V L⁻ᵀ) Lᵀ."""
        lower, inverse = cholesky(x)
        half = matrix_function(scalar.exp, 0.5 * _congruence(inverse, v))
        return gram(matmul(half, lower.mT))

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """L log(L⁻¹ Y L⁻ᵀ) Lᵀ."""
        lower, inverse = cholesky(x)
        return _congruence(lower, matrix_function(scalar.log, *_spectrum(_relative(inverse, y))))

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The sum of the squared logarithms of the eigenvalues of X⁻¹Y."""
        root = _relative(cholesky(x)[1], y)
        if differentiating(root):
            square = trace_function(scalar.log_squared, *_spectrum(root))
        else:
            square = 4 * scalar.log_squared(svdvals(root), 0).sum(-1)
        return _zero_at_equal(square, x, y)

    def geodesic(self, x: Tensor, y: Tensor, t: float | Tensor) -> Tensor:
        """L (L⁻¹ Y L⁻ᵀ)ᵗ Lᵀ."""
        lower, inverse = cholesky(x)
        logarithm, (values, vectors) = _log_point(*_spectrum(_relative(inverse, y)))
        half = 0.5 * self._per_point_time(t, x)
        eigen = Eigen((half * values.unsqueeze(-2)).squeeze(-2).detach(), vectors)
        root = matrix_function(scalar.exp, half * logarithm, eigen)
        return gram(matmul(root, lower.mT))

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """E V Eᵀ, with E = (Y X⁻¹)^½."""
        lower, inverse = cholesky(x)
        root = matrix_function(scalar.sqrt, *_spectrum(_relative(inverse, y)))
        return _congruence(matmul(lower, root), _congruence(inverse, v))

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return _congruence(cholesky(x)[0], a)

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return _congruence(x, gradient)

    def mean_log(self, x: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        lower, inverse = cholesky(x)
        logs = matrix_function(scalar.log, *_spectrum(_relative(inverse.unsqueeze(-3), points)))
        return _congruence(lower, (self.per_point(weights) * logs).sum(-3))

    def _whitening(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        return functools.partial(_congruence, cholesky(x)[1])


class LogEuclideanSPD(_Cone):
    """Symmetric positive definite matrices (n, n) with the flat metric of their logarithms.

    d(X, Y) = |log X - log Y|, and the mean is exp of the mean logarithm (Arsigny et al. 2007).
    """

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """exp(log X + Dlog_X V)."""
        point = _eigen(x)
        return _expm(
            matrix_function(scalar.log, *point) + matrix_differential(scalar.log, *point, sym(v))
        )

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """Dexp at log X of (log Y - log X)."""
        point = _log_point(*_eigen(x))
        return _exp_differential(point, _logm(y) - point[0])

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        difference = _logm(x) - _logm(y)
        return _zero_at_equal(dot(difference, difference, 2), x, y)

    def geodesic(self, x: Tensor, y: Tensor, t: float | Tensor) -> Tensor:
        """exp((1 - t) log X + t log Y)."""
        start = _logm(x)
        return _expm(start + (_logm(y) - start) * self._per_point_time(t, x))

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self.isotropic_tangent(y, self._whitening(x)(v))

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return _exp_differential(_log_point(*_eigen(x)), a)

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        point = _log_point(*_eigen(x))
        return _exp_differential(point, _exp_differential(point, gradient))

    def mean_log(self, x: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        point = _log_point(*_eigen(x))
        differences = _logm(points) - point[0].unsqueeze(-3)
        return _exp_differential(point, (self.per_point(weights) * differences).sum(-3))

    def isometric(self, points: Tensor) -> tuple[Manifold, Tensor]:
        return Euclidean(self.n, self.n), _logm(points)

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        out = flat_table(self.flat_entries(_logm(xs)), self.flat_entries(_logm(ys)))
        return zero_at_equal(self, out, xs, ys)

    @property
    def table_cost(self) -> int:
        return 1

    def _whitening(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        point = _eigen(x)
        return lambda v: sym(matrix_differential(scalar.log, *point, v))


def _zero_at_equal(square: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A squared distance that is exactly 0 at x = y, so that its root has gradient 0 there."""
    return torch.addcmul(square, square.detach(), (x == y).all((-2, -1)), value=-1)


def _congruence(m: Tensor, a: Tensor) -> Tensor:
    return sym(matmul(matmul(m, a), m.mT))


def _relative(inverse: Tensor, y: Tensor) -> Tensor:
    """A matrix R with RᵀR = L⁻¹ Y L⁻ᵀ."""
    return matmul(inverse, cholesky(y)[0]).mT


def _spectrum(root: Tensor) -> tuple[Tensor, Eigen]:
    """rootᵀ root and its eigendecomposition, whose small eigenvalues keep their digits."""
    values, vectors = right_singular(root)
    # The matrix itself only carries derivatives.
    return gram(root) if differentiating(root) else root, Eigen(values.square(), vectors)


def _eigen(x: Tensor) -> tuple[Tensor, Eigen]:
    eigen = _spectrum(cholesky(x.detach())[0].mT)[1]
    return sym(x) if differentiating(x) else x, eigen


def _log_point(a: Tensor, eigen: Eigen) -> tuple[Tensor, Eigen]:
    """log a and its eigendecomposition."""
    return matrix_function(scalar.log, a, eigen), Eigen(eigen.values.log(), eigen.vectors)


def _exp_differential(point: tuple[Tensor, Eigen], a: Tensor) -> Tensor:
    return sym(matrix_differential(scalar.exp, *point, a))


def _logm(x: Tensor) -> Tensor:
    return matrix_function(scalar.log, *_eigen(x))


def _expm(a: Tensor) -> Tensor:
    """As a Gram matrix, which rounding leaves symmetric."""
    return gram(matrix_function(scalar.exp, 0.5 * a))


def _lift_above_one(t: Tensor, order: int) -> Tensor:
    """max(|t|, 1) - t."""
    if order == 0:
        return t.abs().clamp_min(1) - t
    return -2.0 * (t < -1).to(t.dtype) if order == 1 else torch.zeros_like(t)
