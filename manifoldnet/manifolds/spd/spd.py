"""Symmetric or Hermitian positive definite matrices, under the affine-invariant metric."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import (
    Eigen,
    cholesky,
    gram,
    matmul,
    matrix_function,
    scalar,
    sym,
    trace_function,
)
from manifoldnet.linalg.factor import svdvals
from manifoldnet.manifolds.arguments import member
from manifoldnet.manifolds.spd.bounds import (
    bounded_root,
    past_rounding,
)
from manifoldnet.manifolds.spd.cone import Cone, gram_spectrum, log_point, zero_if_equal
from manifoldnet.manifolds.volume import eigenvalues


class SPD(Cone):
    """Symmetric positive definite matrices `(n, n)`, with the affine-invariant metric.

    Tangents are symmetric, and the metric is tr(X⁻¹ U X⁻¹ V) (Pennec, Fillard and Ayache, 2006).
    The distance |log(X^-½ Y X^-½)| does not depend on the units of the channels. With the Cholesky
    factor X = LLᵀ, exp(X, V) = L expm(L⁻¹ V L⁻ᵀ) Lᵀ and log(X, Y) = L logm(L⁻¹ Y L⁻ᵀ) Lᵀ.

    With Y = KKᵀ, the maps use the singular values of L⁻¹K, whose condition number is only the
    square root of that of X⁻¹Y. A matrix that is not positive definite gives NaN.

    Args:
        n: The size of the matrices.
        complex: Whether they are Hermitian, as cross-spectra are. `dim` is then n².

    Examples:
        >>> mn.SPD(2).geodesic(torch.eye(2), 9 * torch.eye(2), 0.5).round(decimals=4)
        tensor([[3., 0.],
                [0., 3.]])
    """

    names = ("spd",)
    replays = True
    average_is_central = True

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """L exp(L⁻¹ V L⁻ᵀ) Lᵀ."""
        lower, inverse = cholesky(x)
        half = matrix_function(scalar.exp, 0.5 * _congruence(inverse, v))
        return gram(matmul(half, lower.mH))

    @member(2)
    def bounded_exp(self, x: Tensor, v: Tensor) -> Tensor:
        lower, inverse = cholesky(x)
        half = bounded_root(_congruence(inverse, v), x, x.real.new_zeros(1))
        return past_rounding(gram(matmul(half, lower.mH)))

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """L log(L⁻¹ Y L⁻ᵀ) Lᵀ."""
        lower, inverse = cholesky(x)
        return _congruence(
            lower, matrix_function(scalar.log, *gram_spectrum(_relative(inverse, y)))
        )

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The sum of the squared logarithms of the eigenvalues of X⁻¹Y."""
        root = _relative(cholesky(x)[1], y)
        if differentiating(root):
            square = trace_function(scalar.log_squared, *gram_spectrum(root))
        else:
            square = 4 * scalar.log_squared(svdvals(root), 0).sum(-1)
        return zero_if_equal(square, x, y)

    def geodesic(self, x: Tensor, y: Tensor, t: float | Tensor) -> Tensor:
        """L (L⁻¹ Y L⁻ᵀ)ᵗ Lᵀ."""
        lower, inverse = cholesky(x)
        logarithm, (values, vectors) = log_point(*gram_spectrum(_relative(inverse, y)))
        half = 0.5 * self._per_point_time(t, x)
        eigen = Eigen((half * values.unsqueeze(-2)).squeeze(-2).detach(), vectors)
        root = matrix_function(scalar.exp, half * logarithm, eigen)
        return gram(matmul(root, lower.mH))

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """E V Eᵀ, with E = (Y X⁻¹)^½."""
        lower, inverse = cholesky(x)
        root = matrix_function(scalar.sqrt, *gram_spectrum(_relative(inverse, y)))
        return _congruence(matmul(lower, root), _congruence(inverse, v))

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return _congruence(cholesky(x)[0], a)

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return _congruence(x, gradient)

    def mean_log(self, x: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        lower, inverse = cholesky(x)
        logs = matrix_function(scalar.log, *gram_spectrum(_relative(inverse.unsqueeze(-3), points)))
        return _congruence(lower, (self.per_point(weights) * logs).sum(-3))

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        """Σ log(sinh h / h) over half the gaps h of the eigenvalues of X⁻¹V; twice if complex."""
        values = eigenvalues(self._whitening(x)(v))
        gaps = (values.unsqueeze(-1) - values.unsqueeze(-2)).abs()
        far = gaps.clamp_min(0.05)
        series = gaps**2 / 24 - gaps**4 / 2880 + gaps**6 / 181440
        terms = torch.where(gaps < 0.05, series, far / 2 + (-torch.expm1(-far) / far).log())
        return terms.sum((-2, -1)) / (1 if self.is_complex else 2)

    def _whitening(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        return functools.partial(_congruence, cholesky(x)[1])


def _congruence(m: Tensor, a: Tensor) -> Tensor:
    return sym(matmul(matmul(m, a), m.mH))


def _relative(inverse: Tensor, y: Tensor) -> Tensor:
    """A matrix R with RᵀR = L⁻¹ Y L⁻ᵀ."""
    return matmul(inverse, cholesky(y)[0]).mH
