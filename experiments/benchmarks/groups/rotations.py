"""Rotations and poses"""

import dataclasses
import functools
from typing import Any

import torch
from scipy.spatial import transform
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import inputs, textbook
from experiments.benchmarks.groups.headline import RESIDUAL, mean_on
from experiments.benchmarks.groups.members import Member, all_pairs, rows
from experiments.benchmarks.inputs import Inputs, hat
from experiments.benchmarks.peers import (
    in_jax,
    jaxlie,
    looped,
    on_host,
    pymanopt,
    roma,
    scipy_rotation,
)
from experiments.benchmarks.row import Function, Peer, Row
from manifoldnet import rotations

COUNT = 16384


def vee(a: Tensor) -> Tensor:
    return torch.stack([a[..., 2, 1], a[..., 0, 2], a[..., 1, 0]], -1)


def roma_exp(x: Tensor, v: Tensor) -> Tensor:
    return x @ roma.rotvec_to_rotmat(vee(x.mT @ v))


def roma_log(x: Tensor, y: Tensor) -> Tensor:
    return x @ hat(roma.rotmat_to_rotvec(x.mT @ y))


def roma_geodesic(x: Tensor, y: Tensor) -> Tensor:
    return x @ roma.rotvec_to_rotmat(0.3 * roma.rotmat_to_rotvec(x.mT @ y))


def roma_transport(x: Tensor, y: Tensor, v: Tensor) -> Tensor:
    half = roma.rotvec_to_rotmat(0.5 * roma.rotmat_to_rotvec(x.mT @ y))
    return x @ half @ (x.mT @ v) @ half


def roma_pairs(x: Tensor) -> Tensor:
    q = roma.rotmat_to_unitquat(x)
    return (q @ q.mT).abs_().clamp_max_(1).acos_().mul_(2)


def roma_mean(points: Tensor) -> Tensor:
    return textbook.karcher_flow(
        roma.special_procrustes(points.mean(0)),
        lambda x: roma.rotmat_to_rotvec(x.mT @ points).mean(0),
        lambda x, w: x @ roma.rotvec_to_rotmat(w),
        lambda x, w: w.norm(),
        RESIDUAL,
    )


def clustered(count: int) -> list[Tensor]:
    x, y = inputs.so("xy", 3)(count)
    return [x[0] @ x.mT @ y]


def skew_part(x: Tensor, a: Tensor) -> Tensor:
    return (a - x @ a.mT @ x) / 2


def jaxlie_exp(x: Any, v: Any) -> Any:
    spin = x.mT @ v
    return x @ jaxlie.SO3.exp(spin[..., [2, 0, 1], [1, 2, 0]]).as_matrix()


def jaxlie_dist(x: Any, y: Any) -> Any:
    return (jaxlie.SO3.from_matrix(x.mT @ y).log() ** 2).sum(-1) ** 0.5


SO3: list[Member] = [
    ("exp", "xv", [Peer("RoMa", roma_exp), in_jax("jaxlie", jaxlie_exp)]),
    ("log", "xy", [Peer("RoMa", roma_log)]),
    (
        "dist",
        "xy",
        [
            Peer("RoMa", roma["rotmat_geodesic_distance"]),
            on_host("SciPy", lambda x, y: scipy_rotation(x.mT @ y).magnitude()),
            in_jax("jaxlie", jaxlie_dist),
        ],
    ),
    ("project", "a", [Peer("RoMa", roma["special_procrustes"])]),
    ("to_tangent", "xa", [Peer("textbook", skew_part)]),
    ("geodesic", "xy", [Peer("RoMa", roma_geodesic)]),
    ("transport", "xyv", [Peer("RoMa", roma_transport)]),
]


def spectral_log(x: Tensor, y: Tensor) -> Tensor:
    values, vectors = torch.linalg.eig(x.mT @ y)
    return x @ ((vectors * values.log().unsqueeze(-2)) @ vectors.mH).real


def spectral_dist(x: Tensor, y: Tensor) -> Tensor:
    return (0.5 * torch.linalg.svdvals(x - y)).clamp_max(1).asin().norm(dim=-1) * 2**0.5


_log = pymanopt("SpecialOrthogonalGroup", "log", 8).run
pymanopt_log = looped(on_host("pymanopt", lambda x, y: x @ _log(x, y)), 2)
SO8: list[Member] = [
    ("exp", "xv", [Peer("textbook", lambda x, v: x @ torch.linalg.matrix_exp(x.mT @ v))]),
    ("log", "xy", [Peer("textbook", spectral_log), pymanopt_log]),
    ("dist", "xy", [Peer("textbook", spectral_dist)]),
    ("project", "a", [Peer("RoMa", roma["special_procrustes"])]),
]


def roma_pose_dist(x: Tensor, y: Tensor) -> Tensor:
    angle = roma.rotmat_geodesic_distance(x[..., :3, :3], y[..., :3, :3])
    return torch.hypot(angle, (x[..., :3, 3] - y[..., :3, 3]).norm(dim=-1))


def roma_pose_exp(x: Tensor, v: Tensor) -> Tensor:
    out = x + v
    out[..., :3, :3] = roma_exp(x[..., :3, :3], v[..., :3, :3])
    return out


def roma_pose_log(x: Tensor, y: Tensor) -> Tensor:
    out = y - x
    out[..., :3, :3] = roma_log(x[..., :3, :3], y[..., :3, :3])
    return out


def scipy_twist(x: Any) -> Any:
    twist = transform.RigidTransform(x, normalize=False, copy=False).as_exp_coords()
    return twist[..., [3, 4, 5, 0, 1, 2]]


def scipy_screw(twist: Any) -> Any:
    return transform.RigidTransform.from_exp_coords(twist[..., [3, 4, 5, 0, 1, 2]]).as_matrix()


def matrix_screw(twist: Tensor) -> Tensor:
    top = torch.cat([hat(twist[..., 3:]), twist[..., :3, None]], -1)
    return torch.linalg.matrix_exp(torch.nn.functional.pad(top, (0, 0, 0, 1)))


SE3: list[Member] = [
    ("exp", "xv", [Peer("RoMa", roma_pose_exp)]),
    ("log", "xy", [Peer("RoMa", roma_pose_log)]),
    ("dist", "xy", [Peer("RoMa", roma_pose_dist)]),
    (
        "group_log",
        "x",
        [
            on_host("SciPy", scipy_twist),
            in_jax("jaxlie", lambda x: jaxlie.SE3.from_matrix(x).log()),
        ],
    ),
]


BY_JAXLIE = {
    "from_quaternion": lambda q: jaxlie.SO3.from_quaternion_xyzw(q).as_matrix(),
    "to_quaternion": lambda x: jaxlie.SO3.from_matrix(x).as_quaternion_xyzw(),
    "from_rotvec": lambda w: jaxlie.SO3.exp(w).as_matrix(),
    "to_rotvec": lambda x: jaxlie.SO3.from_matrix(x).log(),
    "from_euler": lambda angles: jaxlie.SO3.from_rpy_radians(*angles.T).as_matrix(),
}


def converter(
    name: str, make: Inputs, by_roma: Function, by_scipy: Function, **options: str
) -> Row:
    ours = functools.partial(getattr(rotations, name), **options)
    rivals = [Peer("RoMa", by_roma), on_host("SciPy", by_scipy)]
    rivals += [in_jax("jaxlie", BY_JAXLIE[name])] if name in BY_JAXLIE else []
    row = Row(f"rotations.{name}, {COUNT:,}", make, COUNT, ours, rivals)
    if name == "to_quaternion":  # q and -q are the same rotation
        return dataclasses.replace(row, answer=lambda q, _: q * q[..., 3:].sign())
    return row


def numbers(width: int) -> Inputs:
    return lambda count: [inputs.normal(count, width)]


Rotation, MATRICES = transform.Rotation, inputs.so("x", 3)
CONVERTERS = [
    converter(
        "from_quaternion",
        inputs.sphere("x", 4),
        roma["unitquat_to_rotmat"],
        lambda q: Rotation.from_quat(q).as_matrix(),
        order="xyzw",
    ),
    converter(
        "to_quaternion",
        MATRICES,
        roma["rotmat_to_unitquat"],
        lambda x: scipy_rotation(x).as_quat(),
        order="xyzw",
    ),
    converter(
        "from_rotvec",
        numbers(3),
        roma["rotvec_to_rotmat"],
        lambda w: Rotation.from_rotvec(w).as_matrix(),
    ),
    converter(
        "to_rotvec", MATRICES, roma["rotmat_to_rotvec"], lambda x: scipy_rotation(x).as_rotvec()
    ),
    converter(
        "from_euler",
        numbers(3),
        lambda angles: roma.euler_to_rotmat("xyz", angles),
        lambda angles: Rotation.from_euler("xyz", angles).as_matrix(),
        axes="xyz",
    ),
    converter(
        "to_euler",
        MATRICES,
        lambda x: roma.rotmat_to_euler("xyz", x),
        lambda x: scipy_rotation(x).as_euler("xyz"),
        axes="xyz",
    ),
    Row(
        f"rotations.from_6d, {COUNT:,}",
        numbers(6),
        COUNT,
        rotations.from_6d,
        [Peer("RoMa", lambda c: roma.special_gramschmidt(c.unflatten(-1, (2, 3)).mT))],
    ),
]

POINTWISE = [
    *rows(mn.SO(3), COUNT, functools.partial(inputs.so, n=3), SO3),
    *rows(mn.SO(8), 1024, functools.partial(inputs.so, n=8), SO8),
    *rows(mn.SE3(), COUNT, inputs.se3, SE3),
    Row(
        f"SE3() group_exp, {COUNT:,}",
        numbers(6),
        COUNT,
        mn.SE3().group_exp,
        [
            on_host("SciPy", scipy_screw),
            Peer("textbook", matrix_screw),
            in_jax("jaxlie", lambda twist: jaxlie.SE3.exp(twist).as_matrix()),
        ],
    ),
    *CONVERTERS,
]
ROWS = [
    *POINTWISE,
    all_pairs(mn.SO(3), 2000, inputs.so("x", 3), [Peer("RoMa", roma_pairs)]),
    Row(
        f"SO(3) Karcher mean, {COUNT:,}",
        clustered,
        COUNT,
        mean_on(mn.SO(3)),
        [Peer("RoMa", roma_mean)],
    ),
]
