"""Subspaces. Every map is a few thin products around one p x p factorisation."""

import math
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import (
    Eigen,
    from_complement,
    gram,
    matmul,
    matrix_function,
    polar,
    safe_sqrt,
    scalar,
    to_complement,
    trace_function,
)
from manifoldnet.linalg.differentiable import moving_eigen
from manifoldnet.linalg.factor import identity, qr, right_singular, svd, svdvals
from manifoldnet.linalg.frames import minus_product
from manifoldnet.manifolds.arguments import member, size
from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.circle import mean_direction
from manifoldnet.manifolds.distance_rule import SquaredDistance
from manifoldnet.manifolds.grassmann.angles import (
    above_rounding,
    log_coefficients,
    log_one_minus,
    snap,
    sum_of_squared_angles,
    sum_of_squared_sines,
    weighted_log,
    weighted_sines,
)
from manifoldnet.manifolds.grassmann.exp import Exp
from manifoldnet.manifolds.pairwise.tables import refined_table
from manifoldnet.manifolds.targets import NARROW_GAP, Faults, TargetForm, Targets
from manifoldnet.manifolds.volume import eigenvalues, log_sinc, over_pairs


class Grassmann(Manifold):
    """The p-dimensional subspaces of Rⁿ or Cⁿ. A point is any orthonormal basis `(n, p)`.

    A tangent at the frame X is a matrix H `(n, p)` with XᴴH = 0. It belongs to that frame: for the
    frame XQ of the same subspace it is HQ. The metric is Re tr(UᴴV), so the distance is the 2-norm
    of the principal angles. With G = HᴴH, exp(X, H) = X cos √G + H sinc √G. The formulas are those
    of Edelman, Arias and Smith (1998), rearranged so that no n x n matrix is formed.

    Rounding leaves up to 8 √p ε between two frames of one subspace. A smaller distance is returned
    as 0, with gradient 0.

    Args:
        n: The length of the columns.
        p: The dimension of the subspaces.
        complex: Whether frames are complex.
        mass: A real symmetric positive definite matrix M `(n, n)`, dense or sparse (torch, NumPy or
            SciPy), or its diagonal `(n,)`. Frames then have XᴴMX = I: see `WeightedGrassmann`.

    Examples:
        >>> G, axes = mn.Grassmann(4, 2), torch.eye(4)
        >>> G.principal_angles(axes[:, :2], axes[:, 1:3])
        tensor([0.0000, 1.5708])
    """

    names = ("grassmann",)
    drawn_as = "frame"
    distance_is_angle = True
    injectivity_radius = math.pi / 2
    replays = True
    class_with_mass: ClassVar[type[Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # A class of its own, so that what looks at overridden members sees another metric.
        has_mass = (args[3] if len(args) > 3 else kwargs.get("mass")) is not None
        return super().__new__(cls.class_with_mass if has_mass and cls is Grassmann else cls)

    def __init__(self, n: int, p: int, complex: bool = False, mass: Any = None) -> None:
        if mass is not None:
            raise TypeError(f"to take a mass, derive {type(self).__name__} from WeightedGrassmann")
        self.n = size("n", n)
        self.p = size("p, the dimension of the subspaces,", p, most=n)
        self.complex = self.is_complex = bool(complex)
        self.shape = (self.n, self.p)
        self.dim = self.p * (self.n - self.p) * (2 if complex else 1)

    @property
    def mass(self) -> Tensor | None:
        """M in double precision, as a vector, a dense matrix or a sparse one; or None."""
        return None

    def with_dimension(self, p: int) -> "Grassmann":
        """The subspaces of dimension p of the same space, with the same mass."""
        return Grassmann(self.n, p, self.complex)

    def weighted(self, a: Tensor) -> Tensor:
        """The product Ma, for columns a `(..., n, q)`. Without a mass it is a."""
        return a

    def whitened(self, a: Tensor) -> Tensor:
        """The product Ra, where M = RᵀR. It maps frames a isometrically to those without a mass."""
        return a

    def unwhitened(self, a: Tensor) -> Tensor:
        """R⁻¹a for columns a `(..., n, q)`: the inverse of `whitened`."""
        return a

    def overlap(self, a: Tensor, b: Tensor) -> Tensor:
        """aᴴMb: the inner products `(..., q, r)` of columns a `(..., n, q)` and b `(..., n, r)`."""
        return matmul(self.weighted(a).mH, b)

    def gram(self, a: Tensor) -> Tensor:
        """aᴴMa: the inner products `(..., q, q)` among the columns a `(..., n, q)`."""
        return gram(a)

    def column_factors(self, a: Tensor) -> tuple[Tensor, Tensor]:
        """A frame Q and a triangle R with QR = a, for tall a (..., n, q); without derivatives."""
        return qr(a)

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """X cos √G + H sinc √G, with G = HᴴH."""
        return Exp.apply(self, x, v, *right_singular(self.gram(v.detach())))

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """(Y - XC) V (Θ / sin Θ) Uᴴ, with C = XᴴY = U cos Θ Vᴴ."""
        of_y, of_x = log_coefficients(self.weighted(x), y, None)
        return matmul(y, of_y, x, of_x)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The sum of the squared principal angles."""
        factors = svd(matmul(x.detach().mH, y.detach()))
        return SquaredDistance.apply((sum_of_squared_angles, weighted_log, 2), x, y, *factors)

    def project(self, a: Tensor) -> Tensor:
        """The orthonormal frame of span(a) that is nearest to a."""
        return polar(a)

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return minus_product(a, x, self.overlap(x, a))

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """(H - (X + Y') (I + XᴴY')⁻¹ Y'ᴴH) Q, where Y' = YQᴴ is the frame of y aligned to x."""
        overlap = self.overlap(x, y)
        factors = svd(overlap)
        turn = polar(overlap, factors)
        shifted = matmul(overlap, turn.mH) + identity(x)
        inverse = matrix_function(scalar.reciprocal, shifted, Eigen(1 + factors.s, factors.u))
        along = matmul(matmul(inverse, matmul(turn, self.overlap(y, v))), turn)
        return matmul(v, turn) - matmul(x, along, y, matmul(turn.mH, along))

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        c = to_complement(x, v).flatten(-2)
        return torch.cat([c.real, c.imag], -1) if self.complex else c

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        if self.complex:
            c = torch.complex(c[..., : self.dim // 2], c[..., self.dim // 2 :])
        return from_complement(x, c.unflatten(-1, (self.n - self.p, self.p)))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        return self.largest((self.gram(x) - identity(x)).abs()) <= self.tolerance(x, atol)

    @member(2)
    def align(self, x: Tensor, y: Tensor) -> Tensor:
        """The frame of the subspace y that is nearest to the frame x."""
        return matmul(y, polar(self.overlap(y, x)))

    def principal_angles(self, x: Tensor, y: Tensor) -> Tensor:
        """The principal angles `(..., p)` between the frames x and y, ascending.

        One of the frames may have another width q. There are then min(p, q) angles, which are all
        0 if one subspace contains the other. An angle has no derivative where it ties with another.
        """
        x, y = self._columns("x", x), self._columns("y", y)
        if self.p not in (x.shape[-1], y.shape[-1]) or max(x.shape[-1], y.shape[-1]) > self.n:
            raise ValueError(
                f"x has shape {tuple(x.shape)} and y {tuple(y.shape)}, but {self} needs {self.p} "
                f"columns in one, and at most {self.n} in the other"
            )
        dtype = torch.promote_types(x.dtype, y.dtype)
        x, y = (x, y) if x.shape[-1] <= y.shape[-1] else (y, x)
        chords = self._chords(x.to(dtype), y.to(dtype))
        if differentiating(chords):
            chords = matmul(chords, self._pairing(chords))
            lengths2 = self.gram(chords).diagonal(0, -2, -1).real.sort().values
            lengths = safe_sqrt(above_rounding(lengths2, 1))
        else:
            lengths = snap(svdvals(self.column_factors(chords)[1]).square(), 1).sqrt().flip(-1)
        return 2 * torch.asin(0.5 * lengths)  # of at most √½, where asin keeps its digits

    @member(2)
    def principal_vectors(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Frames of x and of y whose i-th columns meet at the i-th principal angle."""
        chords = self._chords(x, y)
        basis = self._pairing(chords)
        return matmul(x, basis), matmul(x, basis, chords, basis)

    def smallest_angle(self, x: Tensor, y: Tensor) -> Tensor:
        """The first principal angle between x and y. It is 0 if they share a direction."""
        return self.principal_angles(x, y)[..., 0]

    @member(2)
    def fubini_study_dist(self, x: Tensor, y: Tensor) -> Tensor:
        """The Fubini-Study distance acos Π cos θ, over the principal angles θ between x and y."""
        versines = 0.5 * self.gram(self._chords(x, y))
        log_cosine = trace_function(log_one_minus, versines, right_singular(versines))
        sine2 = above_rounding(-torch.expm1(2 * log_cosine), self.p)
        return torch.atan2(safe_sqrt(sine2), log_cosine.exp())

    def chordal_dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """Σ sin²θ over the principal angles between x and y, which is |XXᴴ - YYᴴ|² / 2."""
        overlap = matmul(x.detach().mH, y.detach())
        geometry = (sum_of_squared_sines, weighted_sines, 2)
        return SquaredDistance.apply(geometry, x, y, overlap, overlap.mH)

    def chordal_norm2(self, x: Tensor) -> Tensor:
        return x.real.new_full(x.shape[:-2], self.p / 2)

    def mean_log(self, x: Tensor, points: Tensor, weights: Tensor) -> Tensor:
        base = self.weighted(x).unsqueeze(-3)
        of_y, of_x = log_coefficients(base, points, self.per_point(weights))
        return matmul(points, of_y).sum(-3) + matmul(x, of_x.sum(-3))

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        return refined_table(self, self._distances_from_cosines, xs, ys)

    def chordal_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        return refined_table(self, self._chords_from_cosines, xs, ys, self.chordal_dist)

    @property
    def table_cost(self) -> int:
        return self.p * self.p

    def cut_locus_share(self, x: Tensor, y: Tensor) -> Tensor:
        """The largest principal angle, in right angles."""
        return svdvals(self.overlap(x, y))[..., -1].clamp_max(1).acos() / (math.pi / 2)

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        angles2 = eigenvalues(self.gram(v))[..., : min(self.p, self.n - self.p)]
        real = over_pairs(angles2) + abs(self.n - 2 * self.p) * log_sinc(angles2).sum(-1)
        return 2 * real + log_sinc(4 * angles2).sum(-1) if self.complex else real

    def exact_mean(self, points: Tensor, weights: Tensor) -> Tensor | None:
        if self.dim != 1:
            return None
        mean = mean_direction(self.whitened(points)[..., 0], weights, axial=True)
        return self.unwhitened(mean.unsqueeze(-1))

    @classmethod
    def from_targets(cls, targets: Targets) -> TargetForm:
        """Any basis in columns; or snapshots or a covariance, with `rank`."""
        if len(targets.shape) not in (1, 2):
            raise targets.refuse("a subspace is given by the columns of a matrix: set --data.shape")
        n, columns = (*targets.shape, 1)[:2]
        rank = columns if targets.rank is None else targets.rank
        if targets.rank is None and columns >= n:
            raise targets.refuse(
                "a basis has fewer columns than rows: transpose it or, for snapshots and "
                "covariances, give --data.rank"
            )
        if not 0 < rank <= min(columns, n - 1):
            raise targets.refuse(f"--data.rank is {rank}: give 1 to {min(columns, n - 1)}")
        subspaces = cls(n, rank, targets.is_complex, targets.mass)
        options = {"rank": targets.rank, "mass": targets.mass}
        return TargetForm(subspaces, (n, columns), partial(_span, subspaces), options)

    def _distances_from_cosines(self, xs: Tensor, ys: Tensor) -> tuple[Tensor, Tensor]:
        overlaps = self._overlaps(xs, ys).transpose(-3, -2)
        cosines = overlaps[..., 0].abs() if self.p == 1 else svdvals(overlaps)
        return self._with_doubts(torch.linalg.vector_norm(cosines.clamp_max_(1).acos_(), dim=-1))

    def _chords_from_cosines(self, xs: Tensor, ys: Tensor) -> tuple[Tensor, Tensor]:
        overlaps = self._overlaps(xs, ys)
        cosines2 = (overlaps.abs() if self.complex else overlaps).square_().sum(-3).sum(-1)
        return self._with_doubts((self.p - cosines2).clamp_min_(0).sqrt_())

    def _overlaps(self, xs: Tensor, ys: Tensor) -> Tensor:
        """XᴴY for all pairs, from one product, as (..., N, p, M, p)."""
        products = _stacked_columns(self.weighted(xs)).conj() @ _stacked_columns(ys).mT
        return products.unflatten(-1, (-1, self.p)).unflatten(-3, (-1, self.p))

    def _with_doubts(self, distances: Tensor) -> tuple[Tensor, Tensor]:
        """A rounded cosine moves a distance d by about p eps / d."""
        close = 0.12 * self.p**0.75 * (1 + math.sqrt(self.n) / 150)
        return distances, distances < (close if distances.dtype == torch.float32 else close / 10)

    def _chords(self, x: Tensor, y: Tensor) -> Tensor:
        """`align(x, y) - x`, whose singular values are 2 sin(θ / 2)."""
        turn = polar(self.overlap(y, x))
        if x.shape[-1] != y.shape[-1]:
            return matmul(y, turn) - x
        return matmul(y, turn, x, -identity(x))

    def _pairing(self, chords: Tensor) -> Tensor:
        """The basis of principal vectors, nearest pair first. Cosines confuse small angles."""
        lengths, basis = right_singular(self.column_factors(chords)[1])
        if differentiating(chords):
            basis = moving_eigen(self.gram(chords), Eigen(lengths.square(), basis)).vectors
        return basis.flip(-1)

    def _columns(self, name: str, a: Tensor) -> Tensor:
        """What `prepare` does for a point, for any number of columns."""
        if not isinstance(a, Tensor):
            raise TypeError(f"{self} needs a tensor for {name}: convert it with torch.as_tensor")
        if a.ndim < 2 or a.shape[-2] != self.n or not a.shape[-1]:
            raise ValueError(
                f"{name} has shape {tuple(a.shape)}, but {self} needs columns (..., {self.n}, q)"
            )
        if a.is_complex() and not self.complex:
            raise TypeError(f"{self} is real but got complex input: use a complex manifold")
        single = torch.complex64 if self.complex else torch.float32
        return a.to(torch.promote_types(a.dtype, single))


def _span(manifold: Grassmann, y: Tensor, eps: float) -> tuple[Tensor, Faults]:
    """The leading left singular vectors under M. Without one, a covariance gives its own axes."""
    rank, is_basis = manifold.p, y.shape[-1] == manifold.p
    if is_basis:  # the lengths of a basis's columns mean nothing
        y = y / torch.linalg.vector_norm(y, dim=-2, keepdim=True).clamp_min(1e-300)
    if not isinstance(manifold, Grassmann.class_with_mass):
        u, s, vh = torch.linalg.svd(y, full_matrices=False)
    else:
        if y.shape[-1] > manifold.n:  # fewer snapshots with the same singular vectors
            y = torch.linalg.qr(y.mH).R.mH
        basis, triangle = manifold.column_factors(y)
        u, s, vh = torch.linalg.svd(triangle)
        u = basis @ u[..., :rank]
    lost = s[:, rank - 1] <= max(8 * eps, 1e-13) * s[:, 0]
    faults = {
        f"has lost rank, and spans fewer than {rank} dimensions: give a lower --data.rank": lost
    }
    if is_basis:
        return u @ vh, faults
    gap = 1 - s[:, rank] / s[:, rank - 1]
    tied = ~lost & (gap < 1e-5)
    tie = f"has no spectral gap at rank {rank}, so no one subspace leads: change --data.rank"
    return u[..., :rank], faults | {tie: tied, NARROW_GAP: ~lost & ~tied & (gap < 0.02)}


def _stacked_columns(frames: Tensor) -> Tensor:
    return frames.mT.flatten(-3, -2)
