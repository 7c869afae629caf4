"""What the metrics on positive definite matrices share."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet._ops.precision import free_to_read
from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import (
    Eigen,
    dot,
    gram,
    matrix_function,
    scalar,
    sym,
    widen,
)
from manifoldnet.linalg.factor import eigh, identity, right_singular
from manifoldnet.linalg.hermitian_coords import hermitian_coords
from manifoldnet.manifolds.arguments import size, spread_over
from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.spd.bounds import (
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

COARSE = 2e-4  # a residual in single precision that is worth finishing in double


class Cone(Manifold):
    """What the metrics share: the set of points, and tangents that are symmetric matrices.

    Each metric is the Frobenius product after a linear map that depends on the point.
    """

    names: tuple[str, ...] = ()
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
        return gram(matrix_function(scalar.exp, 0.5 * (sym(noise) / math.sqrt(2 * self.n))))

    def needs_double(self, x: Tensor, residual: Tensor) -> bool:
        """Matrices may lose more in their factors than they do in being stored."""
        return not bool((residual <= COARSE).all())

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


def zero_if_equal(square: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A squared distance that is exactly 0 at x = y, so that its root has gradient 0 there."""
    return torch.addcmul(square, square.detach(), (x == y).all((-2, -1)), value=-1)


def gram_spectrum(root: Tensor) -> tuple[Tensor, Eigen]:
    """rootᵀ root and its eigendecomposition, whose small eigenvalues keep their digits."""
    values, vectors = right_singular(root)
    # The matrix itself only carries derivatives.
    return gram(root) if differentiating(root) else root, Eigen(values.square(), vectors)


def log_point(a: Tensor, eigen: Eigen) -> tuple[Tensor, Eigen]:
    """log a and its eigendecomposition."""
    return matrix_function(scalar.log, a, eigen), Eigen(eigen.values.log(), eigen.vectors)
