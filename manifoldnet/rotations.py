"""Conversions between rotation matrices (..., 3, 3) and other forms, and finite symmetry groups.

A matrix turns column vectors, p ↦ R p, anticlockwise about the axis. Angles are in radians.
"""

import math
import re
from typing import Literal

import torch
from torch import Tensor

from manifoldnet.manifolds.arguments import as_vectors, prepare
from manifoldnet.manifolds.rotations import euler, quaternions
from manifoldnet.manifolds.rotations.six_numbers import triad
from manifoldnet.manifolds.rotations.so import SO

__all__ = [
    "from_6d",
    "from_euler",
    "from_quaternion",
    "from_rotvec",
    "symmetry_group",
    "to_6d",
    "to_euler",
    "to_quaternion",
    "to_rotvec",
]

Order = Literal["wxyz", "xyzw"]

_SO3 = SO(3)
_LARGEST_ORDER = 100_000


def from_quaternion(quaternion: Tensor, *, order: Order) -> Tensor:
    """The rotation of a quaternion (..., 4), which need not have unit length; NaN for zero.

    `order` says where the real part w is: last in SciPy, RoMa and ROS; first in PyTorch3D.
    """
    checked = as_vectors("quaternion", quaternion, 4)
    return quaternions.quaternion_to_matrix(checked, _real_last(order))


def to_quaternion(rotation: Tensor, *, order: Order) -> Tensor:
    """The unit quaternion (..., 4) with w >= 0. Its negative is the same rotation."""
    return quaternions.matrix_to_quaternion(_matrices(rotation), _real_last(order))


def from_rotvec(rotvec: Tensor) -> Tensor:
    """The turn about a vector (..., 3) by its length."""
    return quaternions.vector_to_matrix(as_vectors("rotvec", rotvec, 3))


def to_rotvec(rotation: Tensor) -> Tensor:
    """The axis times the angle (..., 3), of length at most π."""
    return quaternions.matrix_to_vector(_matrices(rotation))


def from_euler(angles: Tensor, axes: str, *, degrees: bool = False) -> Tensor:
    """Three turns by `angles` (..., 3), in order, about `axes`.

    As in SciPy, lower case ("xyz") means axes fixed in space and upper case ("ZYX") means axes
    that move with the body.
    """
    angles = as_vectors("angles", angles, 3)
    return euler.euler_to_matrix(angles.deg2rad() if degrees else angles, *_axes(axes))


def to_euler(rotation: Tensor, axes: str, *, degrees: bool = False) -> Tensor:
    """The angles (..., 3) of `from_euler`. In gimbal lock, the last is 0.

    The outer two lie in [-π, π]. The middle one lies in [0, π] if the outer axes are the same,
    and in [-π / 2, π / 2] otherwise.
    """
    angles = euler.matrix_to_euler(_matrices(rotation), *_axes(axes))
    return angles.rad2deg() if degrees else angles


def from_6d(columns: Tensor) -> Tensor:
    """The rotation that Gram-Schmidt makes of two columns, one after the other in (..., 6)."""
    return triad(as_vectors("columns", columns, 6).unflatten(-1, (2, 3)))


def to_6d(rotation: Tensor) -> Tensor:
    """The first column, then the second (..., 6)."""
    return torch.cat(_matrices(rotation).unbind(-1)[:2], -1)


def symmetry_group(
    name: str,
    axis: Literal["x", "y", "z"] = "z",
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
) -> Tensor:
    """The rotations (order, 3, 3) that leave a shape as it is, the identity first.

    "C5" is the five turns about `axis`. "D5" adds five half turns across it, one of them about the
    next axis (x after z). "T", "O" and "I" keep the tetrahedron with a corner at (1, 1, 1), the
    cube with faces along the axes, and the icosahedron with a corner at (0, 1, golden ratio).
    """
    found = re.fullmatch(r"([CD])([1-9]\d*)|[TOI]", name.upper())
    if not found or int(found[2] or 1) > _LARGEST_ORDER:
        raise ValueError(
            f"{name!r} is no known symmetry group: use 'T', 'O', 'I', or 'C' or 'D' with a count "
            f"of up to {_LARGEST_ORDER}, as in 'C4'"
        )
    if axis not in ("x", "y", "z"):
        raise ValueError(f"axis must be 'x', 'y' or 'z', not {axis!r}")
    x, y, z = torch.eye(3, dtype=torch.float64, device="cpu")
    if found[1]:
        main, following = {"x": (x, y), "y": (y, z), "z": (z, x)}[axis]
        cycles = [(following, 2 if found[1] == "D" else 1), (main, int(found[2]))]
    else:
        extra = {"T": (z, 1), "O": (x + y, 2), "I": (y + (1 + math.sqrt(5)) / 2 * z, 5)}[found[0]]
        cycles = [extra, (x + y + z, 3), (x, 2), (y, 2)]
    # Each element is one product of a power of each generator.
    group = torch.stack([x, y, z]).unsqueeze(0)
    for about, count in cycles:
        angles = torch.arange(count).to(x).unsqueeze(-1) * (2 * math.pi / count)
        group = (group.unsqueeze(1) @ from_rotvec(angles * about / about.norm())).flatten(0, 1)
    group = torch.where((group - group.round()).abs() < 1e-14, group.round() + 0, group)
    return group.to(device or torch.get_default_device(), dtype or torch.get_default_dtype())


def _matrices(rotation: Tensor) -> Tensor:
    return prepare(_SO3, ["rotation"], [rotation])[0]


def _real_last(order: str) -> bool:
    if order not in ("wxyz", "xyzw"):
        raise ValueError(f"order must be 'wxyz' or 'xyzw', not {order!r}")
    return order == "xyzw"


def _axes(axes: str) -> tuple[int, int, int, bool]:
    for letters in ("xyz", "XYZ"):
        if isinstance(axes, str) and len(axes) == 3 and all(a in letters for a in axes):
            i, j, k = (letters.index(a) for a in axes)
            if i != j != k:
                return i, j, k, letters == "XYZ"
    raise ValueError(
        "axes must be three of 'xyz' (fixed in space) or three of 'XYZ' (moving with the body), "
        f"with no letter twice in a row, not {axes!r}"
    )
