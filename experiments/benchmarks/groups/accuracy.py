"""Accuracy

Each cell is the largest absolute error of the distance over eight random pairs at that angle. The
reference is mpmath at 60 digits on the same rounded inputs. The cut locus is at π on the sphere
and on SO(3). Between subspaces the angle is the largest principal angle, and the cut locus is at
π/2. SPD matrices have no cut locus, so there "cut" stands for a distance of 6.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mpmath
import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import inputs, peers, textbook
from experiments.benchmarks.peers import geomstats, looped, pymanopt
from experiments.benchmarks.row import Function, Peer, Record, left_out
from experiments.benchmarks.timing import Clock

ANGLES = ["0", "1e-6", "1e-4", "1e-2", "1", "cut - 1e-2", "cut - 1e-4", "cut"]
_PAIRS = 8


@dataclass(frozen=True)
class Accuracy:
    """The worst error of a distance over `pairs(angles)`, against `exact` on the rounded inputs."""

    space: str
    dtype: str
    cut: float
    pairs: Function
    exact: Function
    contenders: Sequence[Peer]

    @property
    def name(self) -> str:
        return f"{self.space}, {self.dtype}"

    def measure(self, clock: Clock) -> Record:
        torch.default_generator.manual_seed(0)
        present = [peer for peer in self.contenders if clock.device in peer.devices]
        record: Record = {peer.name: [] for peer in present}
        for label in ANGLES:
            angles = torch.full(
                [1 if clock.quick else _PAIRS], self._angle(label), dtype=torch.float64
            )
            x, y = (t.to(getattr(torch, self.dtype)).contiguous() for t in self.pairs(angles))
            with mpmath.workdps(60):
                pairs = zip(
                    map(mpmath.matrix, x.tolist()), map(mpmath.matrix, y.tolist()), strict=True
                )
                exact = angles.new_tensor([float(self.exact(*pair)) for pair in pairs])
            for peer in present:
                record[peer.name].append(_worst_error(peer, x, y, exact, clock))
        return record

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        def cell(error: float | str) -> str:
            return error if isinstance(error, str) else f"{error:.0e}" if error > 1e-25 else "0"

        return [
            {"Distance": self.name, "By": by} | dict(zip(ANGLES, map(cell, errors), strict=True))
            for by, errors in record.items()
        ]

    def _angle(self, label: str) -> float:
        if label.startswith("cut"):
            return self.cut + float(label.removeprefix("cut").replace(" ", "") or 0)
        return float(label)


def _worst_error(peer: Peer, x: Tensor, y: Tensor, exact: Tensor, clock: Clock) -> float | str:
    try:
        output = peer.start([x.to(clock.device), y.to(clock.device)], clock)[0]
    except Exception as error:
        return left_out(error).split(" (")[0]
    worst = float((torch.as_tensor(output).cpu() - exact).abs().max())
    return worst if math.isfinite(worst) else "NaN"


def subspace_pairs(angles: Tensor, p: int = 3) -> tuple[Tensor, Tensor]:
    """Principal angles in the ratio 1 : 1/2 : 1/3."""
    both = inputs.frames(len(angles), 16, 2 * p)
    turns = angles[:, None, None] / torch.arange(1, p + 1)
    return both[..., :p], both[..., :p] * turns.cos() + both[..., p:] * turns.sin()


def sphere_pairs(angles: Tensor) -> list[Tensor]:
    return [frame[..., 0] for frame in subspace_pairs(angles, 1)]


def rotation_pairs(angles: Tensor) -> tuple[Tensor, Tensor]:
    x, axes = inputs.rotations(len(angles)), inputs.frames(len(angles), 3, 1)[..., 0]
    return x, x @ torch.linalg.matrix_exp(inputs.hat(angles[:, None] * axes))


def spd_pairs(distances: Tensor) -> tuple[Tensor, Tensor]:
    root = torch.linalg.cholesky(inputs.covariances(len(distances), 3))
    way = inputs.symmetric(inputs.normal(len(distances), 3, 3))
    way = way * (distances / way.norm(dim=(-2, -1)))[:, None, None]
    far = root @ torch.linalg.matrix_exp(way) @ root.mT
    return inputs.symmetric(root @ root.mT), inputs.symmetric(far)


def exact_sphere(x: Any, y: Any) -> Any:
    return _acos((x.T * y)[0] / mpmath.norm(x) / mpmath.norm(y))


def exact_grassmann(x: Any, y: Any) -> Any:
    cosines = mpmath.svd_r(_polar(x).T * _polar(y), compute_uv=False)
    return mpmath.norm(cosines.apply(_acos))


def exact_rotation(x: Any, y: Any) -> Any:
    turn = _polar(x).T * _polar(y)
    return _acos((sum(turn[i, i] for i in range(3)) - 1) / 2)


def exact_spd(x: Any, y: Any) -> Any:
    values = mpmath.svd_r(mpmath.cholesky(x) ** -1 * mpmath.cholesky(y), compute_uv=False)
    return 2 * mpmath.norm(values.apply(mpmath.log))


def _acos(cosine: Any) -> Any:
    return mpmath.acos(max(-1, min(1, cosine)))


def _polar(a: Any) -> Any:
    """The nearest frame, for a matrix within rounding of one: Newton-Schulz steps."""
    for _ in range(3):
        a = a * (3 * mpmath.eye(a.cols) - a.T * a) / 2
    return a


_SPACES: list[tuple[str, float, Function, Function, list[Peer]]] = [
    (
        "Sphere(16)",
        math.pi,
        sphere_pairs,
        exact_sphere,
        [
            Peer("ours", mn.Sphere(16).dist),
            Peer("geoopt", peers.geoopt_sphere["dist"]),
            looped(pymanopt("Sphere", "dist", 16), 1),
            geomstats("sphere_dist"),
        ],
    ),
    (
        "Grassmann(16, 3)",
        math.pi / 2,
        subspace_pairs,
        exact_grassmann,
        [
            Peer("ours", mn.Grassmann(16, 3).dist),
            Peer("textbook", textbook.grassmann_dist),
            looped(pymanopt("Grassmann", "dist", 16, 3), 2),
            geomstats("grassmann_dist"),
        ],
    ),
    (
        "SO(3)",
        math.pi,
        rotation_pairs,
        exact_rotation,
        [
            Peer("ours", mn.SO(3).dist),
            Peer("RoMa", peers.roma["rotmat_geodesic_distance"]),
            peers.on_host("SciPy", lambda x, y: peers.scipy_rotation(x.mT @ y).magnitude()),
            geomstats("so_dist"),
        ],
    ),
    (
        "SPD(3)",
        6.0,  # there is no cut locus
        spd_pairs,
        exact_spd,
        [
            Peer("ours", mn.SPD(3).dist),
            Peer("geoopt", peers.geoopt_spd["dist"]),
            peers.on_host("pyRiemann", peers.riemann_distance["distance_riemann"]),
            geomstats("spd_dist"),
        ],
    ),
]
ROWS = [
    Accuracy(space[0], dtype, *space[1:]) for dtype in ("float32", "float64") for space in _SPACES
]
