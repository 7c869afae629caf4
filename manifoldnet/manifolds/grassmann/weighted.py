"""Subspaces under a mass matrix: the members in which M is more than a weight in an overlap."""

import math
from typing import Any

import torch
from torch import Tensor

from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import cholesky, dot, matmul, polar, sym
from manifoldnet.linalg.factor import qr, svd
from manifoldnet.manifolds.arguments import spread_over
from manifoldnet.manifolds.base import steady
from manifoldnet.manifolds.distance_rule import SquaredDistance
from manifoldnet.manifolds.grassmann.angles import log_coefficients, snap
from manifoldnet.manifolds.grassmann.grassmann import Grassmann
from manifoldnet.manifolds.grassmann.mass import Mass
from manifoldnet.manifolds.targets import ROUNDING, Faults, TargetForm, Targets


class WeightedGrassmann(Grassmann):
    """Subspaces under the inner product aᴴMb. `Grassmann(n, p, mass=M)` returns this class.

    Frames `(n, p)` have XᴴMX = I, tangents have XᴴMH = 0, and the metric is Re tr(UᴴMV). The
    formulas are those of `Grassmann`, with M in every inner product. M follows the points to their
    device and precision, and is stored in checkpoints.

    Most methods cost a few products with M, so time and memory are linear in its non-zeros. Only
    tangent coordinates, `riemannian_gradient`, `whitened`, `unwhitened` and flag means need a root
    R with M = RᵀR. It is found once, on first use. It is the Cholesky factor, whose sparse solves
    run on the CPU. Where that would fill in, as for a large 3-D mesh, it is a polynomial in M that
    is exact to rounding. An ill-conditioned M, as of an energy norm, is always factorised.

    Args:
        n: The length of the columns.
        p: The dimension of the subspaces.
        complex: Whether frames are complex.
        mass: The matrix M, as in `Grassmann`.

    Examples:
        >>> W = mn.Grassmann(2, 1, mass=torch.tensor([4.0, 1.0]))
        >>> W.project(torch.tensor([[3.0], [0.0]])).flatten()
        tensor([0.5000, 0.0000])
    """

    names = ()  # type: ignore[assignment]

    def __init__(self, n: int, p: int, complex: bool = False, mass: Any = None) -> None:
        super().__init__(n, p, complex)
        self._mass = mass if isinstance(mass, Mass) and mass.n == n else Mass(mass, self.n)

    @property
    def mass(self) -> Tensor:
        return self._mass.tensor()

    def with_dimension(self, p: int) -> Grassmann:
        return WeightedGrassmann(self.n, p, self.complex, self._mass)

    def weighted(self, a: Tensor) -> Tensor:
        return self._mass.times(self._columns("a", a))

    def whitened(self, a: Tensor) -> Tensor:
        return self._mass.root_times(self._columns("a", a))

    def unwhitened(self, a: Tensor) -> Tensor:
        return self._mass.root_solve(self._columns("a", a))

    def gram(self, a: Tensor) -> Tensor:
        return sym(self.overlap(a, a))

    @steady
    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return dot(spread_over(x, self.weighted(u)), v, 2)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        factors = svd(self.overlap(x.detach(), y.detach()))
        return SquaredDistance.apply((self._squared_angles, self._lowered_log, 2), x, y, *factors)

    def chordal_dist2(self, x: Tensor, y: Tensor) -> Tensor:
        overlap = self.overlap(x.detach(), y.detach())
        geometry = (self._squared_sines, self._lowered_sines, 2)
        return SquaredDistance.apply(geometry, x, y, overlap, overlap.mH)

    def project(self, a: Tensor) -> Tensor:
        """a (aᴴMa)^-½, through a well-conditioned basis, so that no condition is squared."""
        lengths = self._mass.lengths(a)
        basis = polar(a * lengths) / lengths
        weighted = self.weighted(basis)
        inverse = cholesky(sym(matmul(weighted.mH, basis)))[1]
        return matmul(basis, matmul(inverse.mH, polar(matmul(inverse, matmul(weighted.mH, a)))))

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        return super().to_coords(self.whitened(x), self.whitened(v))

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        return self.unwhitened(super().from_coords(self.whitened(x), c))

    def embed(self, x: Tensor) -> Tensor:
        """The frame with entries of the size that they would have without a mass."""
        return x * self._mass.lengths(x)

    def unembed(self, a: Tensor) -> Tensor:
        return self.project(a / self._mass.lengths(a))

    def from_noise(self, noise: Tensor) -> Tensor:
        """Uniform for a diagonal mass; otherwise nearly so, which spares the factorisation."""
        return self.unembed(noise)

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return self.to_tangent(x, a / self._mass.lengths(a))

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return self.to_tangent(x, self._mass.solve(gradient))

    def column_factors(self, a: Tensor) -> tuple[Tensor, Tensor]:
        lengths = self._mass.lengths(a)
        basis, triangle = qr(a.detach() * lengths)
        basis = basis / lengths
        lower, inverse = cholesky(self.gram(basis))
        return matmul(basis, inverse.mH), matmul(lower.mH, triangle)

    def read_targets(self, targets: Targets) -> TargetForm:
        """Rounding is judged under M, as the entries of a frame can be of any size."""
        form = super().read_targets(targets)

        def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
            off = ~self.contains(y, ROUNDING * math.sqrt(self.p))
            return self.project(y), {f"is not a point of {self}: repair it": off}

        return TargetForm(self, form.shape, convert)

    def __repr__(self) -> str:
        return f"Grassmann({self.n}, {self.p}{', complex=True' * self.complex}, mass={self._mass})"

    def _squared_lengths(self, a: Tensor) -> Tensor:
        return (a.conj() * self.weighted(a)).real.sum(-2).clamp_min(0)

    def _squared_angles(
        self, x: Tensor, y: Tensor, u: Tensor, cosines: Tensor, v: Tensor
    ) -> Tensor:
        chords2 = self._squared_lengths(matmul(x, u, y, -v))
        angles = 2 * torch.atan2(chords2.sqrt(), (chords2 + 4 * cosines).sqrt())
        return snap(angles.square().sum(-1), self.p)

    def _lowered_log(self, x: Tensor, y: Tensor, weight: Tensor | None, *factors: Tensor) -> Tensor:
        """M log(x, y), which is -1/2 of the ambient gradient of `dist2`."""
        weighted = self.weighted(x)
        of_y, of_x = log_coefficients(weighted, y, weight, *factors)
        return matmul(self.weighted(y), of_y, weighted, of_x)

    def _squared_sines(self, x: Tensor, y: Tensor, overlap: Tensor, _: Tensor) -> Tensor:
        return snap(self._squared_lengths(y - matmul(x, overlap)).sum(-1), self.p)

    def _lowered_sines(
        self, x: Tensor, y: Tensor, weight: Tensor | None, overlap: Tensor, _: Tensor
    ) -> Tensor:
        if differentiating(x, y):
            overlap = self.overlap(x, y)
        of_y = overlap.mH if weight is None else weight * overlap.mH
        return self.weighted(matmul(y, of_y, x, -matmul(overlap, of_y)))


Grassmann.class_with_mass = WeightedGrassmann
