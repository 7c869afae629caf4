"""Conversions between rotation matrices (..., 3, 3) and other forms, and finite symmetry groups.

A matrix rotates column vectors, p ↦ R p, anticlockwise about the axis. Angles are in radians. The
converters have first and second derivatives, and do not check that a matrix is a rotation.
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
    """Rotation matrices from quaternions.

    Args:
        quaternion: Quaternions `(..., 4)` of any length. Zero gives NaN.
        order: Where the real part w is: `"xyzw"` in SciPy, RoMa and ROS, `"wxyz"` in PyTorch3D.

    Returns:
        Rotation matrices `(..., 3, 3)`.

    Examples:
        >>> half_turn = torch.tensor([0.0, 0.0, 1.0, 0.0])  # about z
        >>> mn.rotations.from_quaternion(half_turn, order="xyzw").diagonal()
        tensor([-1., -1.,  1.])
    """
    checked = as_vectors("quaternion", quaternion, 4)
    return quaternions.quaternion_to_matrix(checked, _real_last(order))


def to_quaternion(rotation: Tensor, *, order: Order) -> Tensor:
    """Unit quaternions from rotation matrices.

    Args:
        rotation: Rotation matrices `(..., 3, 3)`.
        order: Where the real part w goes: `"xyzw"` or `"wxyz"`.

    Returns:
        Unit quaternions `(..., 4)` with w >= 0. The negative of one is the same rotation.

    Examples:
        >>> mn.rotations.to_quaternion(torch.eye(3), order="wxyz")
        tensor([1., 0., 0., 0.])
    """
    return quaternions.matrix_to_quaternion(_matrices(rotation), _real_last(order))


def from_rotvec(rotvec: Tensor) -> Tensor:
    """Rotation matrices from rotation vectors (the axis-angle form).

    Args:
        rotvec: The axis times the angle in radians, `(..., 3)`.

    Returns:
        Rotation matrices `(..., 3, 3)`.
    """
    return quaternions.vector_to_matrix(as_vectors("rotvec", rotvec, 3))


def to_rotvec(rotation: Tensor) -> Tensor:
    """Rotation vectors (the axis-angle form) from rotation matrices.

    Args:
        rotation: Rotation matrices `(..., 3, 3)`.

    Returns:
        The axis times the angle, `(..., 3)`. The angle is at most π.
    """
    return quaternions.matrix_to_vector(_matrices(rotation))


def from_euler(angles: Tensor, axes: str, *, degrees: bool = False) -> Tensor:
    """Rotation matrices from Euler angles.

    Args:
        angles: Three angles `(..., 3)`, in the order of `axes`.
        axes: Three letters, as in SciPy. Lower case (`"xyz"`) means axes fixed in space, and upper
            case (`"ZYX"`) means axes that move with the body.
        degrees: Whether the angles are in degrees, not radians.

    Returns:
        Rotation matrices `(..., 3, 3)`.

    Examples:
        >>> R = mn.rotations.from_euler(torch.tensor([30.0, 20.0, 10.0]), "ZYX", degrees=True)
        >>> mn.rotations.to_euler(R, "xyz", degrees=True).round()
        tensor([10., 20., 30.])
    """
    angles = as_vectors("angles", angles, 3)
    return euler.euler_to_matrix(angles.deg2rad() if degrees else angles, *_axes(axes))


def to_euler(rotation: Tensor, axes: str, *, degrees: bool = False) -> Tensor:
    """Euler angles from rotation matrices, by the method of Bernardes and Viollet (2022).

    Args:
        rotation: Rotation matrices `(..., 3, 3)`.
        axes: Three letters, as in `from_euler`.
        degrees: Whether to return degrees, not radians.

    Returns:
        Angles `(..., 3)`. The outer two lie in [-π, π]. The middle one lies in [0, π] if the outer
            axes are the same, and in [-π / 2, π / 2] otherwise. In gimbal lock the last is 0.
    """
    angles = euler.matrix_to_euler(_matrices(rotation), *_axes(axes))
    return angles.rad2deg() if degrees else angles


def from_6d(columns: Tensor) -> Tensor:
    """Rotation matrices from two columns, by Gram-Schmidt (Zhou et al., 2019).

    Args:
        columns: The first column and then the second, `(..., 6)`. They need not be orthonormal.

    Returns:
        Rotation matrices `(..., 3, 3)`.
    """
    return triad(as_vectors("columns", columns, 6).unflatten(-1, (2, 3)))


def to_6d(rotation: Tensor) -> Tensor:
    """The 6-number form of rotation matrices, which is continuous.

    Args:
        rotation: Rotation matrices `(..., 3, 3)`.

    Returns:
        The first column and then the second, `(..., 6)`.
    """
    return torch.cat(_matrices(rotation).unbind(-1)[:2], -1)


def symmetry_group(
    name: str,
    axis: Literal["x", "y", "z"] = "z",
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
) -> Tensor:
    """The rotations that leave a symmetric shape unchanged.

    Args:
        name: `"C5"` is the five rotations about `axis`; any other count works too. `"D5"` adds five
            half turns across that axis, one of them about the next axis (x after z). `"T"` keeps
            the tetrahedron with a corner at (1, 1, 1), `"O"` the cube with faces along the axes,
            and `"I"` the icosahedron with a corner at (0, 1, golden ratio).
        axis: The main axis of the C and D groups.
        dtype: The dtype of the result.
        device: The device of the result.

    Returns:
        The rotation matrices `(order, 3, 3)`, with the identity first.

    Examples:
        >>> [len(mn.rotations.symmetry_group(name)) for name in ("C5", "D5", "T", "O", "I")]
        [5, 10, 12, 24, 60]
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
