"""Symmetric or Hermitian positive definite matrices, under two metrics."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet._ops.precision import free_to_read
from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import (
    Eigen,
    cholesky,
    dot,
    gram,
    matmul,
    matrix_function,
    scalar,
    sym,
    trace_function,
    widen,
)
from manifoldnet.linalg.factor import eigh, identity, right_singular, svdvals
from manifoldnet.linalg.hermitian_coords import hermitian_coords
from manifoldnet.linalg.spectral import matrix_differential
from manifoldnet.manifolds.arguments import member, size, spread_over
from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.euclidean import Euclidean
from manifoldnet.manifolds.pairwise.tables import flat_table, zero_at_equal
from manifoldnet.manifolds.spd.bounds import (
    bounded_root,
    is_definite,
    lift_above_one,
    past_rounding,
)
from manifoldnet.manifolds.targets import (
    Faults,
    TargetForm,
    Targets,
    narrowed,
)
from manifoldnet.manifolds.volume import eigenvalues

_COARSE = 2e-4  # a residual in single precision that is worth finishing in double


class _Cone(Manifold):
    """What the metrics share: the set of points, and tangents that are symmetric matrices.

    Each metric is the Frobenius product after a linear map that depends on the point.
    """

    injectivity_radius = math.inf
    drawn_as = "ellipsoid"

    def __init__(self, n: int, complex: bool = False) -> None:
        self.n = size("n", n)
        self.complex = self.is_complex = bool(complex)
        self.shape = (self.n, self.n)
        self.dim = self.n * self.n if complex else self.n * (self.n + 1) // 2

    def _whitening(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        """The map from a tangent at x to a symmetric matrix whose Frobenius norm is its length."""
        raise NotImplementedError

    def project(self, a: Tensor) -> Tensor:
        """sym(a) with its eigenvalues made positive. A point stays, however ill-conditioned.

        The cone is open, so no point is nearest. A singular matrix has its diagonal raised by
        rounding, each entry in its own units. Negative eigenvalues change sign, which keeps their
        gradient alive; zero becomes the identity.
        """
        kept = past_rounding(sym(a))
        definite = is_definite(kept)
        if free_to_read(a) and definite.all():
            return kept
        point = sym(widen(a))
        values, vectors = eigh(point)
        largest = values.abs().amax(-1, keepdim=True)
        floor = self.n * max(torch.finfo(a.dtype).eps, 16 * torch.finfo(values.dtype).eps) * largest
        floor = floor + (largest == 0)
        # In units of the floor, where the correction is one fixed function.
        unit = floor.unsqueeze(-1)
        lift = matrix_function(lift_above_one, point / unit, Eigen(values / floor, vectors))
        return torch.where(definite, kept, (point + unit * sym(lift)).to(a.dtype))

    def bounded_exp(self, x: Tensor, v: Tensor) -> Tensor:
        """`exp`, except that the geodesic ends where the dtype could no longer hold its points.

        In float32 that is where the size has changed 1e15-fold, or the condition 1e6-fold.
        """
        raise NotImplementedError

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
        """The upper triangle of the whitened v; if complex, its imaginary part fills the lower."""
        return hermitian_coords(self._whitening(x)(v))

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        if self.is_complex:
            c = c.unflatten(-1, self.shape) * self._off_diagonal(x.real, math.sqrt(2))
            return self.isotropic_tangent(x, sym(torch.complex(c.triu(), c.tril(-1))))
        index = torch.arange(self.n, device=x.device)
        row, column = torch.minimum(index, index[:, None]), torch.maximum(index, index[:, None])
        flat = c[..., row * (2 * self.n - row - 1) // 2 + column]
        return self.isotropic_tangent(x, flat * self._off_diagonal(x, math.sqrt(0.5)))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Whether x has a Cholesky factor, and its correlations are symmetric to within `atol`."""
        units = x.diagonal(dim1=-2, dim2=-1).real.sqrt()
        skew = (x - x.mH).abs() / units.unsqueeze(-1) / units.unsqueeze(-2)
        return (self.largest(skew) <= self.tolerance(x, atol)) & is_definite(x)[..., 0, 0]

    def from_noise(self, noise: Tensor) -> Tensor:
        """Log-eigenvalues spread over about ±1, whatever n."""
        return _expm(sym(noise) / math.sqrt(2 * self.n))

    def needs_double(self, x: Tensor, residual: Tensor) -> bool:
        """Matrices may lose more in their factors than they do in being stored."""
        return not bool((residual <= _COARSE).all())

    @classmethod
    def from_targets(cls, targets: Targets) -> TargetForm:
        """Whole matrices, which are Hermitian if they are complex."""
        n = targets.square_side("an SPD matrix is square: give both of its triangles")
        cone, mirrored = (
            cls(n, targets.is_complex),
            "Hermitian" if targets.is_complex else "symmetric",
        )

        def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
            # As correlations, so that the units of the channels do not count.
            roots = y.diagonal(0, 1, 2).abs().sqrt().clamp_min(1e-150)
            unit = y / roots[:, None] / roots[..., None]
            skewed = (unit - unit.mH).abs().amax((1, 2)) > 1e-3 * unit.abs().amax((1, 2))
            indefinite = ~skewed & ~cone.contains(sym(unit).to(narrowed(y.dtype)))
            return sym(y), {
                f"is not SPD, as it is not {mirrored}: repair it": skewed,
                "is not SPD, as it is not positive definite in single precision: add a small "
                "multiple of the identity": indefinite,
            }

        return TargetForm(cone, cone.shape, convert)

    @staticmethod
    def _off_diagonal(like: Tensor, weight: float) -> Tensor:
        return weight + (1 - weight) * identity(like)


class SPD(_Cone):
    """Symmetric positive definite matrices (n, n) with the affine-invariant metric.

    ⟨U, V⟩ = tr(X⁻¹ U X⁻¹ V). With X = LLᵀ and Y = KKᵀ, all maps go through the singular values of
    L⁻¹K, whose condition number is the square root of that of X⁻¹Y. A matrix that is not positive
    definite gives NaN; `validate` names it. With `complex`, the matrices are Hermitian, as
    cross-spectra are.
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
        return gram(matmul(root, lower.mH))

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


class LogEuclideanSPD(_Cone):
    """Symmetric positive definite matrices (n, n) with the flat metric of their logarithms.

    d(X, Y) = |log X - log Y|, and the mean is exp of the mean logarithm (Arsigny et al. 2007).
    With `complex`, the matrices are Hermitian.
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
        start, (values, _) = _log_point(*point)
        end = start + _log_differential(point, sym(v))
        return past_rounding(gram(bounded_root(end, x, values)))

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
        least, most = x.diagonal(0, -2, -1).real.aminmax(dim=-1)  # residuals miss small channels
        return super().needs_double(x, residual) or bool((least < _COARSE * most).any())

    def _whitening(self, x: Tensor) -> Callable[[Tensor], Tensor]:
        point = _eigen(x)
        return lambda v: sym(_log_differential(point, v))


def _zero_at_equal(square: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A squared distance that is exactly 0 at x = y, so that its root has gradient 0 there."""
    return torch.addcmul(square, square.detach(), (x == y).all((-2, -1)), value=-1)


def _congruence(m: Tensor, a: Tensor) -> Tensor:
    return sym(matmul(matmul(m, a), m.mH))


def _relative(inverse: Tensor, y: Tensor) -> Tensor:
    """A matrix R with RᵀR = L⁻¹ Y L⁻ᵀ."""
    return matmul(inverse, cholesky(y)[0]).mH


def _spectrum(root: Tensor) -> tuple[Tensor, Eigen]:
    """rootᵀ root and its eigendecomposition, whose small eigenvalues keep their digits."""
    values, vectors = right_singular(root)
    # The matrix itself only carries derivatives.
    return gram(root) if differentiating(root) else root, Eigen(values.square(), vectors)


def _eigen(x: Tensor) -> tuple[Tensor, Eigen]:
    eigen = _spectrum(cholesky(x.detach())[0].mH)[1]
    return sym(x) if differentiating(x) else x, eigen


def _log_point(a: Tensor, eigen: Eigen) -> tuple[Tensor, Eigen]:
    """log a and its eigendecomposition."""
    return matrix_function(scalar.log, a, eigen), Eigen(eigen.values.log(), eigen.vectors)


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
    return gram(matrix_function(scalar.exp, 0.5 * a))
