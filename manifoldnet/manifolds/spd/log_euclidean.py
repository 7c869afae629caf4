"""Symmetric or Hermitian positive definite matrices, under the log-Euclidean metric."""

import math
from collections.abc import Callable

from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet._ops.precision import free_to_read
from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import (
    Eigen,
    cholesky,
    dot,
    gram,
    matrix_function,
    scalar,
    sym,
    widen,
)
from manifoldnet.linalg.factor import eigh
from manifoldnet.linalg.spectral import matrix_differential
from manifoldnet.manifolds.arguments import member
from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.euclidean import Euclidean
from manifoldnet.manifolds.pairwise.tables import flat_table, zero_at_equal
from manifoldnet.manifolds.spd.bounds import (
    bounded_root,
    past_rounding,
)
from manifoldnet.manifolds.spd.cone import COARSE, Cone, gram_spectrum, log_point, zero_if_equal

_EVEN = 1e4  # up to this ratio of variances, single precision keeps five digits of each channel
_WIDEST = 1e22  # and up to this one, double precision keeps four


class LogEuclideanSPD(Cone):
    """Symmetric positive definite matrices `(n, n)`, with the flat metric of their logarithms.

    The distance is |log X - log Y|, the geodesic is exp((1 - t) log X + t log Y), and the mean is
    the exponential of the mean logarithm (Arsigny et al., 2007).

    Unlike `SPD`, this geometry depends on the units of the channels. If their variances differ
    r-fold, rounding changes correlations by roughly 1e-15 √r, beyond the dtype's own error.
    For r over 1e22, maps give NaN and `validate` raises an error, unless the matrix is diagonal.

    Args:
        n: The size of the matrices.
        complex: Whether they are Hermitian. `dim` is then n².

    Examples:
        >>> mn.LogEuclideanSPD(2).dist(torch.eye(2), torch.tensor([1.0, torch.e]).diag())
        tensor(1.)
    """

    names = ("log_euclidean_spd",)
    replays = True

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """exp(log X + Dlog_X V)."""
        point = _eigen(x)
        return _expm(matrix_function(scalar.log, *point) + _log_differential(point, sym(v)))

    @member(2)
    def bounded_exp(self, x: Tensor, v: Tensor) -> Tensor:
        point = _eigen(x)
        start, (values, _) = log_point(*point)
        end = start + _log_differential(point, sym(v))
        return past_rounding(gram(bounded_root(end, x, values, _root_eigen(end))))

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """Dexp at log X of (log Y - log X)."""
        point = log_point(*_eigen(x))
        return _exp_differential(point, _logm(y) - point[0])

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        difference = _logm(x) - _logm(y)
        return zero_if_equal(dot(difference, difference, 2), x, y)

    def geodesic(self, x: Tensor, y: Tensor, t: float | Tensor) -> Tensor:
        """exp((1 - t) log X + t log Y)."""
        start = _logm(x)
        return _expm(start + (_logm(y) - start) * self._per_point_time(t, x))

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self.isotropic_tangent(y, self._whitening(x)(v))

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return _exp_differential(log_point(*_eigen(x)), a)

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        point = log_point(*_eigen(x))
        return _exp_differential(point, _exp_differential(point, gradient))

    def mean_log(self, x: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        point = log_point(*_eigen(x))
        differences = _logm(points) - point[0].unsqueeze(-3)
        return _exp_differential(point, (self.per_point(weights) * differences).sum(-3))

    def validate(self, x: Tensor, name: str = "x", *, allow_nan: bool = False) -> None:
        """Also raises an error if the variances of correlated channels differ over 1e22-fold."""
        super().validate(x, name, allow_nan=allow_nan)
        if (lost := _is_beyond_reach(x)).any():
            raise ValueError(
                f"{name}{first_item(lost)} has variances that differ more than {_WIDEST:g}-fold, "
                f"so {self} would lose its small channels to rounding: rescale the channels to "
                "similar sizes, or use SPD, whose results do not depend on their units"
            )

    def isometric(self, points: Tensor) -> tuple[Manifold, Tensor]:
        logs = _real_logm(points)
        return Euclidean(logs.shape[-1]), logs

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        out = flat_table(_real_logm(xs), _real_logm(ys))
        return zero_at_equal(self, out, xs, ys)

    @property
    def table_cost(self) -> int:
        return 1

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        return self.zero_for_each(x, v)

    def needs_double(self, x: Tensor, residual: Tensor) -> bool:
        least, most = _diagonal_range(x)  # residuals miss small channels
        return super().needs_double(x, residual) or bool((least < COARSE * most).any())

    def _whitening(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        point = _eigen(x)
        return lambda v: sym(_log_differential(point, v))


def _diagonal_range(a: Tensor) -> tuple[Tensor, Tensor]:
    diagonal = a.detach().diagonal(0, -2, -1).real
    return diagonal.amin(-1), diagonal.amax(-1)


def _is_beyond_reach(x: Tensor) -> Tensor:
    """Whether small channels would be lost in the rounding of the large ones that they mix with."""
    least, most = _diagonal_range(x)
    return (most > _WIDEST * least) & (least > 0) & (x.detach().tril(-1) != 0).flatten(-2).any(-1)


def _narrowed(eigen: Eigen, like: Tensor) -> Eigen:
    """Rounding keeps the tiny entries of eigenvectors, which couple channels of unlike size."""
    return Eigen(eigen.values.to(like.real.dtype), eigen.vectors.to(like.dtype))


def _eigen(x: Tensor) -> tuple[Tensor, Eigen]:
    """x and its eigendecomposition, in double precision unless its channels are seen to be even."""
    known, (least, most) = x.detach(), _diagonal_range(x)
    if not (free_to_read(x) and (most <= _EVEN * least).all()):
        known = widen(known).masked_fill(_is_beyond_reach(x)[..., None, None], math.nan)
    eigen = _narrowed(gram_spectrum(cholesky(known)[0].mH)[1], x)
    return sym(x) if differentiating(x) else x, eigen


def _root_eigen(a: Tensor) -> Eigen:
    """The eigendecomposition of a / 2 for a logarithm a, in the precision that `_eigen` uses."""
    least, most = _diagonal_range(a)
    is_even = free_to_read(a) and (most - least <= math.log(_EVEN)).all()
    return _narrowed(eigh(0.5 * (a.detach() if is_even else widen(a.detach()))), a)


def _log_differential(point: tuple[Tensor, Eigen], v: Tensor) -> Tensor:
    """In units of a middle eigenvalue, since the gradient holds their inverse squares."""
    a, (values, vectors) = point
    middle = values[..., :1].sqrt() * values[..., -1:].sqrt()
    unit = middle.unsqueeze(-1)
    return matrix_differential(scalar.log, a / unit, Eigen(values / middle, vectors), v / unit)


def _exp_differential(point: tuple[Tensor, Eigen], a: Tensor) -> Tensor:
    return sym(matrix_differential(scalar.exp, *point, a))


def _logm(x: Tensor) -> Tensor:
    return matrix_function(scalar.log, *_eigen(x))


def _real_logm(x: Tensor) -> Tensor:
    """As a real vector. The symmetric real part and the skew imaginary one are orthogonal."""
    logs = _logm(x)
    return (logs.real + logs.imag if logs.is_complex() else logs).flatten(-2)


def _expm(a: Tensor) -> Tensor:
    """As a Gram matrix, which rounding leaves symmetric."""
    return gram(matrix_function(scalar.exp, 0.5 * a, _root_eigen(a)))
