"""Shapes of landmarks."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from manifoldnet._ops.primitive import accelerated
from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import elementwise, gram, matmul, nearest_rotation, polar, sylvester, widen
from manifoldnet.linalg.arcs import arc_tangent, squared_arc, squared_planar_arc, unit
from manifoldnet.linalg.factor import Eigen, eigh, identity, qr, svd
from manifoldnet.linalg.scalar import sinc_sqrt
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.level_set.equations import Equations, generic
from manifoldnet.manifolds.pairwise.tables import angles_from_cosines, refined_table
from manifoldnet.manifolds.shapes.shape_space import ShapeSpace, Undo, carried, exact_if_same
from manifoldnet.manifolds.sphere import Sphere
from manifoldnet.manifolds.targets import (
    Faults,
    TargetForm,
    Targets,
)
from manifoldnet.manifolds.volume import log_sinc

_THIN = 1e-5  # landmarks this near to a line count as on it


class Kendall(ShapeSpace):
    """Kendall's shape space: landmarks modulo translation, scale and rotation.

    A point `(k, m)` is a centred configuration of norm 1, which `project` makes of raw landmarks.
    `dist` is Kendall's angle ρ ≤ π / 2. `chordal_dist` is the full Procrustes distance sin ρ,
    so `stats.extrinsic_mean` is the full Procrustes mean. All maps have closed forms, except that
    `transport` is integrated numerically for m > 2.

    Collinear landmarks in 3-D are singular. A tangent there is defined only up to a rotation
    about their line, and `transport` and `to_coords` drop that one direction.

    `check_manifold` passes at `radius=0.7` in the plane, and at 0.3 in 3-D or with `mirror`.

    Args:
        k: The number of landmarks, at least 3 and at least m.
        m: The number of coordinates of each.
        mirror: Count a reflection as the same shape.

    Examples:
        >>> space = mn.Kendall(3)
        >>> x = space.project(torch.tensor([[0.0, 0], [2, 0], [1, 3**0.5]]))  # equilateral
        >>> round(space.dist(x, x.flip(-1)).item(), 3)  # its mirror image is farthest, at π / 2
        1.571
    """

    names = ("kendall",)
    stored_as = "landmarks"
    drawn_as = "landmarks"
    distance_is_angle = True
    injectivity_radius = math.pi / 2

    def __init__(self, k: int, m: int = 2, mirror: bool = False) -> None:
        self.m = size("m, the number of coordinates,", m, least=2)
        self.k = size("k, the number of landmarks,", k, least=max(3, self.m))
        self.mirror = mirror
        self.shape = (self.k, self.m)
        self.dim = (self.k - 1) * self.m - 1 - math.comb(self.m, 2)
        self.horizontal = _Similarities(self.m)
        self._sphere = Sphere(self.k * self.m)

    def outline(self, x: Tensor) -> Tensor:
        return x

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """The great circle of the sphere of pre-shapes."""
        return self._shaped(self._sphere.exp(self.flat_entries(x), self.flat_entries(v)))

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        if self.m == 2 and not self.mirror and not differentiating(x, y):
            return squared_planar_arc(self.flat_entries(x), self.flat_entries(y))
        near = self._aligned(x, y)[0]
        if differentiating(x, y):
            return self._sphere.dist2(
                self.flat_entries(x), self.flat_entries(exact_if_same(near, x, y, 2))
            )
        x, y, near = map(self.flat_entries, (x, y, near))
        return squared_arc(x, near).minimum(squared_arc(x, y))  # so that d(x, x) is exactly 0

    def project(self, a: Tensor) -> Tensor:
        """Centre, and scale to norm 1. Landmarks that all coincide give a fixed shape."""
        return preshape(a)

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        """Remove translation, scaling, and the spin x A with A xᵀx + xᵀx A = xᵀa - aᵀx."""
        a = _centered(a)
        a = a - x * (x * a).sum((-2, -1), keepdim=True)
        torque = matmul(x.mT, a)
        spin = torque - torque.mT
        if self.m > 2:
            inertia = gram(x)
            spin = sylvester(inertia, eigh(inertia), spin)
        return a - matmul(x, spin)

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        centered = x.mean(-2).abs().amax(-1) <= self.tolerance(x, atol)
        return centered & self._sphere.contains(self.flat_entries(x), atol)

    def chordal_dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """sin²ρ, the squared full Procrustes distance."""
        angle2 = self.dist2(x, y)
        return angle2 * elementwise(sinc_sqrt, angle2).square()

    def chordal_norm2(self, x: Tensor) -> Tensor:
        return super().chordal_norm2(x) / 2

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        return refined_table(self, self._angles_from_products, xs, ys)

    @property
    def table_cost(self) -> int:
        return 4 if self.m == 2 else 3 * self.m**2

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        if self.m > 2:
            return super().log_volume(x, v)
        angle2 = self.inner(x, v, v)  # in the plane, shapes are complex lines
        return (self.dim - 2) * log_sinc(angle2) + log_sinc(4 * angle2)

    @classmethod
    def from_targets(cls, targets: Targets) -> TargetForm:
        """Raw landmarks, one in each row."""
        if len(targets.shape) != 2 or targets.shape[0] <= targets.shape[1]:
            raise targets.refuse(
                "a shape has a row for each landmark: transpose it, or set --data.shape"
            )
        shapes = cls(targets.shape[0], targets.shape[1])

        def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
            coincide = (y == y[:, :1]).flatten(1).all(1)
            return shapes.project(y), {"has all its landmarks in one place: repair it": coincide}

        return TargetForm(shapes, shapes.shape, convert)

    def _angles_from_products(self, xs: Tensor, ys: Tensor) -> tuple[Tensor, Tensor]:
        xs, ys = (t / torch.linalg.matrix_norm(t, keepdim=True) for t in (xs, ys))
        if self.m == 2:
            rows, columns = self.flat_entries(xs), [ys, _quarter_turn(ys)]
            if self.mirror:
                columns += [ys.flip(-1), _quarter_turn(ys.flip(-1))]
            products = [rows @ self.flat_entries(each).mT for each in columns]
            cosines = torch.hypot(*products[:2])
            if self.mirror:
                cosines = cosines.maximum(torch.hypot(*products[2:]))
        else:
            stretches = svd(torch.einsum("...ika,...jkb->...ijab", xs, ys), not self.mirror).s
            cosines = stretches.sum(-1)
        return angles_from_cosines(cosines, self.k * self.m)

    def _aligned(self, x: Tensor, y: Tensor) -> tuple[Tensor, Undo]:
        if self.m == 2 and not self.mirror:
            near = self._shaped(turned_onto(self.flat_entries(x), self.flat_entries(y)))
            return near, lambda v: matmul(v, _planar_turn(x, y).mT)
        rotation = (polar if self.mirror else nearest_rotation)(matmul(y.mT, x))
        return matmul(y, rotation), lambda v: matmul(v, rotation.mT)

    def _log_aligned(self, x: Tensor, y: Tensor) -> Tensor:
        return self._shaped(self._sphere.log(self.flat_entries(x), self.flat_entries(y)))

    def _normal_frame(self, x: Tensor) -> Tensor:
        if self.m == 2:
            return super()._normal_frame(x)
        # A spin about their own line leaves landmarks in place and has no row, so bend them.
        wide = widen(x)
        collinear = self.per_point(_thickness2(eigh(gram(wide))) < _THIN**2)
        bend = _THIN * self._shaped(generic(self.flat_entries(wide)))
        return super()._normal_frame(wide + collinear * bend).to(x.dtype)

    def _carried(self, x: Tensor, velocity: Tensor, v: Tensor, tol: float) -> Tensor:
        if self.m > 2:
            return self._carried_in_space(x, velocity, v, tol).to(x.dtype)
        # The complex line of the velocity turns as one: along the geodesic, and along i times it.
        y = self.exp(x, velocity)
        for a, b in [(x, y), (_quarter_turn(x), _quarter_turn(y))]:
            v = self._shaped(
                self._sphere.transport(
                    self.flat_entries(a), self.flat_entries(b), self.flat_entries(v)
                )
            )
        return v

    def _carried_in_space(self, x: Tensor, velocity: Tensor, v: Tensor, tol: float) -> Tensor:
        """Integrated in double precision, and made regular at collinear landmarks."""
        speck = 1e-6 if x.dtype == torch.float64 else 3e-4
        x, velocity, v = torch.broadcast_tensors(widen(x), widen(velocity), widen(v))
        y = self.exp(x, velocity)
        ends = eigh(gram(torch.stack([x, y])))
        thickness2 = self.per_point(_thickness2(ends))
        # In the principal axes of the thinner end, its small coordinates keep their digits.
        axes = ends.vectors[0].where(thickness2[0] < thickness2[1], ends.vectors[1])
        # Extra landmarks, a speck along each axis, give every spin some inertia.
        specks = speck * identity(x) * (thickness2.amin(0) < speck**2)
        parts = [matmul(a, axes) for a in (x, y, v)]
        # v changes only within the span of the columns of x and y, so 2m rows can stand for all k.
        reduced = self.k > 2 * self.m and not differentiating(x, y)
        if reduced:
            basis = qr(torch.cat(parts[:2], -1))[0]
            parts = [matmul(basis.mT, a) for a in parts]
        start, end, w = (
            torch.cat(rows, -2).flatten(-2)
            for rows in zip(parts, [specks, specks, 0 * specks], strict=True)
        )
        start, motions = unit(start), _Similarities(self.m, shifting=False)
        w = carried(motions, tol, start, arc_tangent(start, unit(end)), w)
        change = matmul(w.unflatten(-1, (-1, self.m))[..., : -self.m, :] - parts[2], axes.mT)
        return v + (matmul(basis, change) if reduced else change)


def _thickness2(inertia: Eigen) -> Tensor:
    """The least inertia of a spin, which is 0 for collinear landmarks in three dimensions."""
    return inertia.values[..., -2:].sum(-1)


@accelerated("cpu")
def preshape(a: Tensor) -> Tensor:
    """Landmarks (..., k, m), centred and of norm 1; if all coincide, the identity's pre-shape."""
    offsets = a - a[..., :1, :]  # exact where landmarks are close but far from the origin
    coincide = offsets.detach().abs().amax((-2, -1), keepdim=True) == 0
    offsets = offsets + coincide * torch.eye(*a.shape[-2:], dtype=a.dtype, device=a.device)
    return unit(_centered(offsets).flatten(-2)).unflatten(-1, a.shape[-2:])


@accelerated("cpu")
def turned_onto(x: Tensor, y: Tensor) -> Tensor:
    """y turned nearest to x; each row holds x and y of planar points."""
    x, y = x.unflatten(-1, (-1, 2)), y.unflatten(-1, (-1, 2))
    return matmul(y, _planar_turn(x, y)).flatten(-2)


def _planar_turn(x: Tensor, y: Tensor) -> Tensor:
    """The phase of the complex number ⟨y, x⟩ as a matrix; at 0, every rotation is as good."""
    products = matmul(y.mT, x)
    rotation = products + _quarter_turn(_quarter_turn(products).mT).mT
    length2 = rotation[..., :1, :].square().sum(-1, keepdim=True)
    level = length2 < torch.finfo(x.dtype).eps ** 2
    return torch.where(level, identity(x), rotation * (length2 + level).rsqrt())


def _centered(a: Tensor) -> Tensor:
    return a - a.mean(-2, keepdim=True)


def _quarter_turn(a: Tensor) -> Tensor:
    return torch.stack([-a[..., 1], a[..., 0]], -1)


@dataclass(frozen=True)
class _Similarities(Equations):
    """Of norm 1 and, with `shifting`, centred; then a row for each plane of rotation."""

    m: int
    shifting: bool = True

    def linearized(self, x: Tensor) -> tuple[Tensor, Tensor]:
        value = (x.square().sum(-1, keepdim=True) - 1) / 2
        if self.shifting:
            value = torch.cat([x.unflatten(-1, (-1, self.m)).sum(-2), value], -1)
        return torch.nn.functional.pad(value, (0, math.comb(self.m, 2))), self._rows(x, 1)

    def bending(self, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        return self._rows(x, 1), self._rows(u, 0)

    def _rows(self, x: Tensor, translation: float) -> Tensor:
        x, motions = x.unflatten(-1, (-1, self.m)), x.new_tensor(_motions(self.m))
        rows = matmul(x, motions).unflatten(-1, (-1, self.m)).transpose(-2, -3)
        if self.shifting:
            shifts = translation * identity(x).unsqueeze(1)
            rows = torch.cat([shifts.expand(*x.shape[:-2], -1, x.shape[-2], -1), rows], -3)
        return rows.flatten(-2)


@functools.cache
def _motions(m: int) -> np.ndarray:
    """Side by side, the matrices that scale landmarks and that spin them in each plane."""
    axes = np.eye(m)
    turns = [np.outer(a, b) for a, b in itertools.combinations(axes, 2)]
    return np.hstack([axes, *(turn - turn.T for turn in turns)])
