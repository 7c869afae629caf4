"""Gradients of the maps

Each map runs forward, and backward in its last argument, beside the peers that autograd can
follow. Answers agree to 1e-2. The sphere's `log` and `transport` have no backward kernel, so
autograd goes through their formulas.
"""

import dataclasses
import functools
from typing import Any

from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import inputs
from experiments.benchmarks.groups import members, rotations
from experiments.benchmarks.row import Function, Peer, Row, backward

MAPS = ("exp", "log", "project", "geodesic", "transport")


def with_gradient(manifold: mn.Manifold, row: Row, kinds: str) -> Row:
    def arguments(count: int) -> list[Tensor]:
        return [*row.inputs(count), inputs.normal(count, *manifold.shape)]

    def along_manifold(output: Any, *points: Tensor) -> Any:
        """The rest of a gradient depends on how the map is extended off the manifold."""
        base = points[kinds.index("y") if kinds[-1] == "y" else 0]
        return output if kinds == "a" else (output[0], manifold.to_tangent(base, output[1]))

    rivals = [
        dataclasses.replace(peer, run=backward(peer.run, -1))
        for peer in row.peers
        if type(peer) is Peer and not peer.numpy
    ]
    ours = backward(row.ours, -1)
    return Row(row.name, arguments, row.count, ours, rivals, answer=along_manifold, tol=1e-2)


def rows(manifold: mn.Manifold, count: int, make: Function, table: list[Any]) -> list[Row]:
    maps = [member for member in table if member[0] in MAPS]
    plain = members.rows(manifold, count, make, maps)
    return [
        with_gradient(manifold, row, kinds) for row, (_, kinds, _) in zip(plain, maps, strict=True)
    ]


ROWS = [
    *rows(mn.Sphere(128), 4096, members.vectors, members.SPHERE),
    *rows(
        mn.Grassmann(784, 5), 256, members.frames, members.GRASSMANN + members.GRASSMANN_MAPS[1:]
    ),
    *rows(mn.SPD(3), 16384, members.matrices, members.SPD[:-2]),
    *rows(mn.LogEuclideanSPD(3), 16384, members.matrices, members.LOG_EUCLIDEAN),
    *rows(mn.SO(3), rotations.COUNT, functools.partial(inputs.so, n=3), rotations.SO3),
    *rows(mn.SE3(), rotations.COUNT, inputs.se3, rotations.SE3),
]
