"""Poses of rigid bodies."""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifoldnet.linalg import dot, matmul
from manifoldnet.manifolds.arguments import as_vectors, member, prepare
from manifoldnet.manifolds.base import Manifold, keeps_geometry, steady
from manifoldnet.manifolds.euclidean import Euclidean
from manifoldnet.manifolds.pairwise.tables import flat_table
from manifoldnet.manifolds.rotations.quaternions import (
    matrix_to_vector,
    mean_turn,
    vector_to_matrix,
)
from manifoldnet.manifolds.rotations.so import SO
from manifoldnet.manifolds.targets import (
    ROUNDING,
    Faults,
    TargetForm,
    Targets,
    rounded_points,
)

_ROTATIONS, _TRANSLATIONS = SO(3), Euclidean(3)


class SE3(Manifold):
    """Rigid motions of R³, as matrices [[R, t], [0, 1]] of shape `(4, 4)`. They compose by `@`.

    The metric is that of SO(3) x R³ (Park, 1995): d² = angle² + |t₁ - t₂|². One unit of length
    therefore counts as much as one radian. Along a geodesic, the body rotates at a constant rate
    while its origin moves in a straight line. Screw motions are not the geodesics of any Riemannian
    metric; `group_exp` and `group_log` give them.

    Examples:
        >>> pose = mn.SE3().join(torch.eye(3), torch.tensor([3.0, 4.0, 0.0]))
        >>> mn.SE3().dist(torch.eye(4), pose)
        tensor(5.)
    """

    shape = (4, 4)
    dim = 6
    has_units = True
    replays = True
    names = ("se3",)
    stored_as = "poses"

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        return _pose(_ROTATIONS.exp(_turn(x), _turn(v)), _shift(x) + _shift(v))

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        return _tangent(_ROTATIONS.log(_turn(x), _turn(y)), _shift(y) - _shift(x))

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        step = _shift(y) - _shift(x)
        return _ROTATIONS.dist2(_turn(x), _turn(y)) + dot(step, step, 1)

    @steady
    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return _ROTATIONS.inner(_turn(x), _turn(u), _turn(v)) + dot(_shift(u), _shift(v), 1)

    def project(self, a: Tensor) -> Tensor:
        """The nearest rotation, with the translation as it is."""
        return _pose(_ROTATIONS.project(_turn(a)), _shift(a))

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return _tangent(_ROTATIONS.to_tangent(_turn(x), _turn(a)), _shift(a))

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return _tangent(_ROTATIONS.transport(_turn(x), _turn(y), _turn(v)), _shift(v))

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        """The linear velocity in the axes of the world, then the angular one in those of x."""
        angular = _ROTATIONS.to_coords(_turn(x), _turn(v))
        return torch.cat([_shift(v).expand_as(angular), angular], -1)

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        return _tangent(_ROTATIONS.from_coords(_turn(x), c[..., 3:]), c[..., :3])

    def from_noise(self, noise: Tensor) -> Tensor:
        """A uniform rotation and a standard normal translation."""
        return _pose(_ROTATIONS.from_noise(_turn(noise)), _shift(noise))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        homogeneous = self.largest((x - _pose(_turn(x), _shift(x))).abs())
        return _ROTATIONS.contains(_turn(x), atol) & (homogeneous <= self.tolerance(x, atol))

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return _tangent(_ROTATIONS.isotropic_tangent(_turn(x), _turn(a)), _shift(a))

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        return _tangent(_ROTATIONS.riemannian_gradient(_turn(x), _turn(gradient)), _shift(gradient))

    def translation_mask(self) -> Tensor:
        mask = torch.zeros(self.shape, dtype=torch.bool)
        mask[:3, 3] = True
        return mask

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        lengths = flat_table(_shift(xs), _shift(ys))
        return torch.hypot(_ROTATIONS.dist_table(_turn(xs), _turn(ys)), lengths)

    @property
    def table_cost(self) -> int:
        return 4

    def cut_locus_share(self, x: Tensor, y: Tensor) -> Tensor:
        return _ROTATIONS.cut_locus_share(_turn(x), _turn(y))

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        return _ROTATIONS.log_volume(_turn(x), _turn(v))

    def split_factors(self, x: Tensor) -> list[tuple[Manifold, Tensor]]:
        if not keeps_geometry(self, SE3):
            return []
        return [(_TRANSLATIONS, _shift(x).unsqueeze(-2)), (_ROTATIONS, _turn(x).unsqueeze(-3))]

    def join_factors(self, parts: Sequence[Tensor]) -> Tensor:
        return self.join(parts[1].squeeze(-3), parts[0].squeeze(-2))

    def spread(self, center: Tensor, points: Tensor) -> Tensor:
        squares = (points - center).double().square().mean((0, 1))
        return torch.cat([squares[:3].mean().expand(3), squares[3:]]).sqrt()

    @classmethod
    def from_targets(cls, targets: Targets) -> TargetForm:
        """Matrices with or without their last row, or a translation and then a quaternion."""
        poses = cls()
        whole = rounded_points(poses, "a pose [[R, t], [0, 1]] with a rotation R")

        def from_seven(y: Tensor, _: float) -> tuple[Tensor, Faults]:
            off = (y[:, 3:].norm(dim=-1) - 1).abs() > ROUNDING
            points = poses.join(as_matrices(y[:, 3:]), y[:, :3])
            return points, {"does not end in a unit quaternion: put the translation first": off}

        def from_three_rows(y: Tensor, eps: float) -> tuple[Tensor, Faults]:
            return whole.convert(_pose(_turn(y), _shift(y)), eps)

        if targets.shape == (7,):
            as_matrices = targets.quaternion_reader()
            return TargetForm(poses, (7,), from_seven)
        if targets.shape in [(3, 4), (12,)]:
            return TargetForm(poses, (3, 4), from_three_rows)
        if targets.shape in [(4, 4), (16,)]:
            return whole
        raise targets.refuse("a pose is 4 x 4, 3 x 4, or a translation followed by a quaternion")

    def other_forms(self, points: Tensor, targets: Targets) -> dict[str, Tensor]:
        return targets.as_quaternions(_turn(points))

    def group_exp(self, xi: Tensor) -> Tensor:
        """The pose after the screw motion with the twist `xi` = (linear, angular), `(..., 6)`."""
        xi = as_vectors("xi", xi, 6)
        linear, angular = xi[..., :3], xi[..., 3:]
        return _pose(vector_to_matrix(angular), mean_turn(angular, linear, False))

    @member(1)
    def group_log(self, x: Tensor) -> Tensor:
        """The twist `(..., 6)` whose `group_exp` is x and whose angle is at most π."""
        angular = matrix_to_vector(_turn(x))
        return torch.cat([mean_turn(angular, _shift(x), True), angular], -1)

    @member(1)
    def inverse(self, x: Tensor) -> Tensor:
        """The motion that undoes x. Motions compose by `@`."""
        back = _turn(x).mT
        return _pose(back, -matmul(back, x[..., :3, 3:]).squeeze(-1))

    @member(1)
    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The rotation `(..., 3, 3)` and the translation `(..., 3)` of the pose x."""
        return _turn(x), _shift(x)

    def join(self, rotation: Tensor, translation: Tensor) -> Tensor:
        """The pose `(..., 4, 4)` with a `rotation` `(..., 3, 3)` and a `translation` `(..., 3)`."""
        (rotation,) = prepare(_ROTATIONS, ["rotation"], [rotation])
        translation = as_vectors("translation", translation, 3)
        rotation, column = torch.broadcast_tensors(rotation, translation.unsqueeze(-1))
        return _pose(rotation.to(torch.promote_types(rotation.dtype, column.dtype)), column[..., 0])


def _turn(x: Tensor) -> Tensor:
    return x[..., :3, :3]


def _shift(x: Tensor) -> Tensor:
    return x[..., :3, 3]


def _upper_rows(turn: Tensor, shift: Tensor) -> Tensor:
    return torch.cat([turn, shift.unsqueeze(-1).expand(*turn.shape[:-1], 1)], -1)


def _tangent(turn: Tensor, shift: Tensor) -> Tensor:
    return torch.nn.functional.pad(_upper_rows(turn, shift), (0, 0, 0, 1))


def _pose(turn: Tensor, shift: Tensor) -> Tensor:
    last_row = torch.eye(4, dtype=turn.dtype, device=turn.device)[3:]
    return torch.cat([_upper_rows(turn, shift), last_row.expand(*turn.shape[:-2], 1, 4)], -2)
