"""The poses of a skeleton."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet.linalg import dot, matmul
from manifoldnet.manifolds.arguments import size
from manifoldnet.manifolds.base import Manifold, steady
from manifoldnet.manifolds.level_set.equations import Equations
from manifoldnet.manifolds.level_set.level_set import LevelSet
from manifoldnet.manifolds.sphere import Sphere

MAX_JOINTS = 2000
_SPHERE = Sphere(3)


class BoneLengths(Manifold):
    """Poses of a skeleton: joint positions `(J, 3)`, each at a fixed distance from its parent.

    Joint 0 is at the origin. The metric sums the squared motion of each joint relative to its
    parent. So this is a product of spheres whose radii are the bones, with the formulas of `Sphere`
    and d² = Σ (length x angle)². `level_set()` measures the motion of the joints themselves.

    Args:
        parents: For each joint, the index of an earlier joint; -1 for joint 0.
        lengths: The distance from each joint to its parent; 0 for joint 0.

    Attributes:
        moving_joints: The joints whose bones have a positive length.

    Examples:
        >>> arm = mn.BoneLengths([-1, 0], [0.0, 2.0])
        >>> up, out = torch.tensor([[[0.0, 0, 0], [0, 0, 2]], [[0, 0, 0], [2, 0, 0]]])
        >>> arm.dist(up, out)
        tensor(3.1416)
    """

    names = ()
    has_units = True

    def __init__(self, parents: Sequence[int], lengths: Sequence[float]) -> None:
        self.parents, self.lengths = tuple(map(int, parents)), tuple(map(float, lengths))
        if len(self.parents) != len(self.lengths):
            raise ValueError(f"{len(parents)} parents but {len(lengths)} lengths: give one a joint")
        if self.parents[:1] != (-1,) or self.lengths[0] != 0:
            raise ValueError("joint 0 is the root: give it the parent -1 and the length 0")
        for j in range(1, size("the number of joints", len(parents), 2, MAX_JOINTS)):
            if not 0 <= self.parents[j] < j:
                raise ValueError(f"parents[{j}] is {parents[j]}: list each joint after its parent")
            if not 0 <= self.lengths[j] < math.inf:
                raise ValueError(
                    f"lengths[{j}] is {lengths[j]}: it must be finite and not negative"
                )
        self.moving_joints = [j for j, length in enumerate(self.lengths) if length > 0]
        if not self.moving_joints:
            raise ValueError("a skeleton needs a bone of positive length")
        self.shape = (len(self.parents), 3)
        self.dim = 2 * len(self.moving_joints)

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        return self._on_spheres("exp", x, v)

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        return self._on_spheres("log", x, y)

    def project(self, a: Tensor) -> Tensor:
        """The pose with the bone directions of a."""
        return self._on_spheres("project", a)

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return self._on_spheres("to_tangent", x, a)

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return self._on_spheres("transport", x, y, v)

    @steady
    def inner(self, x: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return dot(self._vectors(torch.broadcast_tensors(x, u)[1]), self._vectors(v), 2)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The sum of the squared arcs, bone length times angle."""
        angles2 = _SPHERE.dist2(self._directions(x), self._directions(y))
        return dot(angles2, self._radii(x)[:, 0].square(), 1)

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        return _SPHERE.to_coords(self._directions(x), self._vectors(v)).flatten(-2)

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        return self._joints(_SPHERE.from_coords(self._directions(x), c.unflatten(-1, (-1, 2))))

    def riemannian_gradient(self, x: Tensor, gradient: Tensor) -> Tensor:
        by_bone = _combined(self._tree.chains.T, gradient)
        return self._joints(_SPHERE.to_tangent(self._directions(x), by_bone))

    def isotropic_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return self._joints(_SPHERE.to_tangent(self._directions(x), a[..., self.moving_joints, :]))

    def from_noise(self, noise: Tensor) -> Tensor:
        return self._joints(self._radii(noise) * _SPHERE.project(noise[..., self.moving_joints, :]))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Whether each joint is in place, to within `atol` times the longest bone."""
        gap = self.largest((self.project(x) - x).abs())
        return gap <= self.tolerance(x, atol) * max(self.lengths)

    def cut_locus_share(self, x: Tensor, y: Tensor) -> Tensor:
        return _SPHERE.cut_locus_share(self._directions(x), self._directions(y)).amax(-1)

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        return _SPHERE.log_volume(self._directions(x), self._directions(v)).sum(-1)

    def level_set(self, tol: float | None = None) -> LevelSet:
        """The same poses as a `LevelSet` with this `tol`, in the metric of the joint positions.

        Its points are `x[..., moving_joints, :].flatten(-2)`. There, raising the upper arm also
        counts the motion of the hand, so geodesics have no closed form.
        """
        return LevelSet(_FixedLengths(self.parents, self.lengths), 3 * self.dim // 2, tol=tol)

    def _on_spheres(self, name: str, *tensors: Tensor) -> Tensor:
        turned = getattr(_SPHERE, name)(*map(self._directions, tensors))
        return self._joints(turned * self._radii(turned))

    @property
    def _tree(self) -> "_Tree":
        return _tree(self.parents, self.lengths)

    def _radii(self, like: Tensor) -> Tensor:
        return like.new_tensor(self._tree.radii).unsqueeze(1)

    def _vectors(self, x: Tensor) -> Tensor:
        return _combined(self._tree.differences, x)

    def _directions(self, x: Tensor) -> Tensor:
        return self._vectors(x) / self._radii(x)

    def _joints(self, vectors: Tensor) -> Tensor:
        return _combined(self._tree.chains, vectors)

    def _arguments(self) -> list[str]:
        return [f"{len(self.parents)} joints", f"{len(self.moving_joints)} bones"]


class _Tree(NamedTuple):
    """The lengths of B bones, and the maps (B, J) from joints to them and (J, B) back."""

    radii: np.ndarray
    differences: np.ndarray
    chains: np.ndarray


@functools.lru_cache(64)
def _tree(parents: tuple[int, ...], lengths: tuple[float, ...]) -> _Tree:
    ends, eye = np.flatnonzero(lengths), np.eye(len(parents))
    chains = eye.copy()
    for joint, parent in enumerate(parents[1:], 1):
        chains[joint] += chains[parent]
    return _Tree(np.take(lengths, ends), eye[ends] - eye[np.take(parents, ends)], chains[:, ends])


def _combined(matrix: np.ndarray, vectors: Tensor) -> Tensor:
    """matrix @ vectors (..., m, 3) as one product, whose layout makes sums over x, y, z fast."""
    rows = vectors.movedim(-1, 0)
    product = matmul(rows.reshape(-1, rows.shape[-1]), vectors.new_tensor(matrix).mT)
    return product.reshape(*rows.shape[:-1], len(matrix)).movedim(0, -1)


@dataclass(frozen=True)
class _FixedLengths(Equations):
    """(|bone|² - l²) / 2 for each bone, as a function of the moving joints."""

    parents: tuple[int, ...]
    lengths: tuple[float, ...]

    def linearized(self, x: Tensor) -> tuple[Tensor, Tensor]:
        bones, jacobian = self._rows(x)
        radii = x.new_tensor(_tree(self.parents, self.lengths).radii)
        return 0.5 * (dot(bones, bones, 1) - radii.square()), jacobian

    def bending(self, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        return self._rows(x)[1], self._rows(u)[1]  # the Jacobian is linear in x

    def _rows(self, x: Tensor) -> tuple[Tensor, Tensor]:
        differences = _between_moving_joints(self.parents, self.lengths)
        bones = _combined(differences, x.unflatten(-1, (-1, 3))).contiguous()
        return bones, (x.new_tensor(differences).unsqueeze(-1) * bones.unsqueeze(-2)).flatten(-2)


@functools.lru_cache(64)
def _between_moving_joints(parents: tuple[int, ...], lengths: tuple[float, ...]) -> np.ndarray:
    return np.linalg.inv(_tree(parents, lengths).chains[np.flatnonzero(lengths)])
