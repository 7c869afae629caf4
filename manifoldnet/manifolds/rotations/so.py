"""Rotations."""

import math

import torch
from torch import Tensor

from manifoldnet.linalg import dot, gram, matmul, nearest_rotation, skew
from manifoldnet.linalg.arcs import squared_arc
from manifoldnet.linalg.chords import ARCS, LINES, chord_table, suits_chords
from manifoldnet.linalg.exponential import expm, logm
from manifoldnet.linalg.factor import identity, orientation, svd, svdvals
from manifoldnet.linalg.frames import frame_defect
from manifoldnet.linalg.skew_coords import hat, vee
from manifoldnet.manifolds.arguments import size, spread_over
from manifoldnet.manifolds.base import Manifold, steady
from manifoldnet.manifolds.circle import mean_direction
from manifoldnet.manifolds.distance_rule import SquaredDistance
from manifoldnet.manifolds.pairwise.tables import refined_table
from manifoldnet.manifolds.rotations import quaternions
from manifoldnet.manifolds.targets import (
    Faults,
    TargetForm,
    Targets,
    rounded_points,
)
from manifoldnet.manifolds.volume import eigenvalues, log_sinc, over_pairs

_KERNEL_SIZE = 48  # beyond it the SVD has no kernel, and elimination is far cheaper


class SO(Manifold):
    """The rotations of Rⁿ: orthogonal matrices `(n, n)` of determinant 1.

    A tangent at X is XΩ with Ω skew, and the metric is tr(UᵀV) / 2. exp(X, V) = X expm(XᵀV) and
    log(X, Y) = X logm(XᵀY) (for n = 3, see Moakher, 2002). The distance is the 2-norm of the angles
    by which XᵀY rotates its planes. For n = 2 and 3 that is the angle of rotation. At a half turn,
    `log` returns one of the shortest tangents, also where several planes rotate by π.

    n = 2 and 3 have closed forms. For larger n, `exp` uses scaling and squaring, and is exact to
    rounding for tangents of length up to about 10,000. `log` uses the polar factor of I + XᵀY, and
    `dist` the singular values of X - Y and X + Y. Within δ of a half turn, derivatives of that
    `log` have a rounding error of about ε / δ; the gradient of `dist` does not.

    Args:
        n: The size of the matrices.

    Examples:
        >>> turned = mn.rotations.from_rotvec(torch.tensor([0.0, 0.0, 0.5]))
        >>> mn.SO(3).dist(torch.eye(3), turned)
        tensor(0.5000)
    """

    names = ("so", "so3", "rotation", "rotations")
    stored_as = "rotations"
    drawn_as = "frame"
    distance_is_angle = True
    injectivity_radius = math.pi
    average_is_central = True
    replays = True

    def __init__(self, n: int) -> None:
        self.n = size("n", n, least=2)
        self.shape = (self.n, self.n)
        self.dim = self.n * (self.n - 1) // 2

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """X expm(XᵀV)."""
        if self.n == 3:
            return quaternions.turned(x, v)
        return matmul(x, _rotation(matmul(x.mT, v)))

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """X logm(XᵀY), with every angle in [0, π]."""
        return _weighted_log(x, y, None)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The sum of the squared angles."""
        return SquaredDistance.apply((_sum_of_squared_angles, _lowered_log, 2), x, y)

    @steady
    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return 0.5 * dot(spread_over(x, u), v, 2)

    def project(self, a: Tensor) -> Tensor:
        """The rotation nearest to a in the Frobenius norm."""
        if self.n > 2:
            return nearest_rotation(a)
        cosine, sine = _planar_parts(a)
        scale = torch.maximum(cosine.abs(), sine.abs()).detach()
        zero = scale == 0
        cosine, sine = cosine / (scale + zero) + zero, sine / (scale + zero)
        length = (cosine.square() + sine.square()).sqrt()  # ONNX has no hypot
        return planar(cosine / length, sine / length)

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return matmul(x, skew(matmul(x.mT, a)))

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """X H (XᵀV) H, where H = expm(Ω / 2) is half of the turn from x to y."""
        if self.n == 2:
            return matmul(y, matmul(x.mT, v))
        half = _rotation(0.5 * _generator(matmul(x.mT, y)))
        return matmul(matmul(x, half), matmul(matmul(x.mT, v), half))

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        """The lower triangle of XᵀV; for n = 3, the angular velocity in the axes of x."""
        return vee(matmul(x.mT, v))

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        return matmul(x, hat(c, self.n))

    def from_noise(self, noise: Tensor) -> Tensor:
        """Rotations from the uniform (Haar) distribution."""
        if self.n == 3:
            return quaternions.quaternion_to_matrix(noise.flatten(-2)[..., :4], False)
        return self.project(noise)

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        x = x.detach()
        if self.n == 3:
            return quaternions.rotation_defect(x) <= self.tolerance(x, atol)
        sign = svd(x, proper=True).s[..., -1] if self.n <= _KERNEL_SIZE else orientation(x)
        return (frame_defect(x) <= self.tolerance(x, atol)) & (sign > 0)

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return math.sqrt(2) * self.to_tangent(x, a)

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return 2 * self.to_tangent(x, gradient)

    @property
    def has_canonical_frames(self) -> bool:
        return type(self) is SO  # a subclass may have its own metric or steps

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        if self.n == 2 and suits_chords(xs):
            return chord_table(self.flat_entries(xs), self.flat_entries(ys), ARCS)
        if self.n == 3 and suits_chords(xs):
            return chord_table(_quaternions(xs), _quaternions(ys), LINES).mul_(2)
        if self.n == 3:
            return refined_table(self, _angles_from_quaternions, xs, ys)
        return super().dist_table(xs, ys)

    @property
    def table_cost(self) -> int:
        return 2 if self.n == 3 else 2 * self.n * self.n

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        n = self.n
        if n <= 3:
            return 2 * (n - 2) * log_sinc(self.inner(x, v, v) / 4)
        squares = eigenvalues(gram(spread_over(x, v)))[..., : n - n % 2]
        halves2 = squares.unflatten(-1, (n // 2, 2)).sum(-1) / 8
        return 2 * (over_pairs(halves2) + n % 2 * log_sinc(halves2).sum(-1))

    def exact_mean(self, points: Tensor, weights: Tensor) -> Tensor | None:
        return planar(*mean_direction(points[..., 0], weights).unbind(-1)) if self.n == 2 else None

    @classmethod
    def from_targets(cls, targets: Targets) -> TargetForm:
        """Square matrices, or quaternions of any length but zero."""
        if targets.shape != (4,):
            rotations = cls(targets.square_side("a rotation is a square matrix or a quaternion"))
            what = "a rotation, with orthonormal columns and determinant +1"
            return rounded_points(rotations, what)
        as_matrices = targets.quaternion_reader()

        def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
            return as_matrices(y), {"is a zero quaternion: repair it": ~y.any(-1)}

        return TargetForm(cls(3), (4,), convert)

    def other_forms(self, points: Tensor, targets: Targets) -> dict[str, Tensor]:
        return targets.as_quaternions(points) if self.n == 3 else {}


def planar(cosine: Tensor, sine: Tensor) -> Tensor:
    """The 2 x 2 rotation with this first column."""
    return torch.stack([cosine, -sine, sine, cosine], -1).unflatten(-1, (2, 2))


def _planar_parts(a: Tensor) -> tuple[Tensor, Tensor]:
    """Twice the cosine and the sine of a 2 x 2 rotation."""
    xx, xy, yx, yy = a.flatten(-2).unbind(-1)
    return xx + yy, yx - xy


def _planar_angle(rotation: Tensor) -> Tensor:
    cosine, sine = _planar_parts(rotation)
    return torch.atan2(sine, cosine) + 0 * cosine  # atan2 would hide an infinity


def _rotation(a: Tensor) -> Tensor:
    """The exponential of the skew part of a."""
    if a.shape[-1] == 2:
        angle = 0.5 * _planar_parts(a)[1]
        return planar(angle.cos(), angle.sin())
    return quaternions.vector_to_matrix(vee(a)) if a.shape[-1] == 3 else expm(skew(a))


def _generator(rotation: Tensor) -> Tensor:
    """The shortest skew matrix whose exponential is `rotation`."""
    if rotation.shape[-1] == 2:
        angle = _planar_angle(rotation)
        return planar(torch.zeros_like(angle), angle)
    if rotation.shape[-1] == 3:
        return hat(quaternions.matrix_to_vector(rotation), 3)
    return logm(rotation)


def _weighted_log(x: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
    if x.shape[-1] == 3:
        return quaternions.turn_tangent(x, y, weight)
    generator = _generator(matmul(x.mT, y - x) + identity(x))  # exactly I where y = x
    return matmul(x, generator if weight is None else weight * generator)


def _lowered_log(x: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
    """The matrix whose Frobenius product with a tangent is the metric's product with the log."""
    return _weighted_log(x, y, x.new_full((1, 1), 0.5) if weight is None else 0.5 * weight)


def _sum_of_squared_angles(x: Tensor, y: Tensor) -> Tensor:
    """The singular values of X - Y and X + Y are 2 sin(θ / 2) and 2 cos(θ / 2), twice each."""
    if x.shape[-1] == 2:
        return squared_arc(x.flatten(-2), y.flatten(-2))
    if x.shape[-1] == 3:
        return quaternions.squared_turn(x, y)
    sines, cosines = svdvals(torch.stack([x - y, x + y])).unbind()
    return 2 * torch.atan2(sines, cosines.flip(-1)).square().sum(-1)


def _quaternions(x: Tensor) -> Tensor:
    return quaternions.matrix_to_quaternion(x, False)


def _angles_from_quaternions(xs: Tensor, ys: Tensor) -> tuple[Tensor, Tensor]:
    cosines = (_quaternions(xs) @ _quaternions(ys).mT).abs_().clamp_max_(1)
    return cosines.acos().mul_(2), cosines > (0.99 if xs.dtype == torch.float32 else 0.9999)
