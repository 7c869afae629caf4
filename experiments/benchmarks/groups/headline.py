"""Headline work

A tangent head has one pole for the whole batch, while an optimiser has a base point for each item.

Grassmann exp on the CPU spends four fifths of its time in two passes over the frames, and its
backward pass in three more. Each pass takes one to two and a half times as long as `torch.add` on
frames of that size. The loss makes three passes where the Gram formula makes two, because the
third keeps small angles accurate.

On CUDA, the textbook's `gesvda` is an approximate SVD driver that works from the Gram matrix. It
is limited by kernel launches, as our eager calls are. Means wait for the device once a step, to
test for convergence.
"""

import functools
from typing import Any

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import gram, inputs, peers, textbook
from experiments.benchmarks.inputs import grassmann, horizontal
from experiments.benchmarks.peers import by_hand, compiled, geomstats, geoopt_spd, pymanopt, roma
from experiments.benchmarks.row import Peer, Row, backward

RESIDUAL = 1e-5  # where every contender's Karcher mean stops
G = mn.Grassmann(784, 5)
Headline = functools.partial(Row, seconds=0.8)


def span(frame: Tensor, *_: Tensor) -> Tensor:
    """The same for all frames of a subspace."""
    return frame @ (frame.mT @ torch.ones_like(frame))


def along_subspace(output: Any, x: Tensor, *_: Tensor) -> Any:
    """A loss and the tangent part of its gradient: the rest depends on how it is extended."""
    return output[0], horizontal(x, output[1])


def along_sphere(output: Any, x: Tensor, *_: Tensor) -> Any:
    return along_subspace((output[0], output[1].unsqueeze(-1)), x.unsqueeze(-1))


def mean_on(manifold: mn.Manifold) -> Any:
    return lambda points: mn.stats.karcher_mean(manifold, points, tol=RESIDUAL).point


def geoopt_mean(points: Tensor) -> Tensor:
    """geoopt has no mean, so this is the usual loop over its maps."""
    return textbook.karcher_flow(
        points.mean(0),
        lambda x: geoopt_spd.logmap(x, points).mean(0),
        geoopt_spd.expmap,
        geoopt_spd.norm,
        RESIDUAL,
    )


@backward
def geoopt_sphere_loss(x: Tensor, y: Tensor) -> Tensor:
    return peers.geoopt_sphere.dist(x, y).square().mean()


def sphere_loss(x: gram.Array, y: gram.Array) -> gram.Array:
    xp = gram.library(x)
    return (xp.acos(xp.clip((x * y).sum(-1), -1 + 1e-7, 1 - 1e-7)) ** 2).mean()


def pyriemann_mean(points: Any) -> Any:
    weights = peers.equal_weights(points)
    return peers.riemann_mean.mean_riemann(points, tol=RESIDUAL, sample_weight=weights)


def noisy_rotations(count: int) -> list[Tensor]:
    return [inputs.rotations(count) + 0.2 * inputs.normal(count, 3, 3), inputs.normal(count, 3, 3)]


def maps(shared: bool) -> list[Row]:
    size = f"256 x (784, 5), {'one pole' if shared else 'a base each'}"
    slow = shared  # geomstats takes up to a second a point, wherever the base is
    return [
        Headline(
            f"Grassmann exp, {size}",
            grassmann("xv", 784, 5, shared),
            256,
            G.exp,
            [*by_hand(textbook.grassmann_exp), *compiled(gram.exp)]
            + [pymanopt("Grassmann", "exp", 784, 5)]
            + [geomstats("grassmann_exp")] * slow,
            cpu=8,
            cuda=3,
        ),
        Headline(
            f"Grassmann exp and backward, {size}",
            grassmann("xva", 784, 5, shared),
            256,
            backward(G.exp, 1),
            by_hand(textbook.grassmann_exp, lambda exp: backward(exp, 1)) + compiled(gram.exp, 1),
            cpu=6,
            cuda=3,
        ),
        Headline(
            f"Grassmann log, {size}",
            grassmann("xy", 784, 5, shared),
            256,
            G.log,
            [*by_hand(textbook.grassmann_log), *compiled(gram.log)]
            + [pymanopt("Grassmann", "log", 784, 5)]
            + [geomstats("grassmann_log")] * slow,
        ),
    ]


def all_pairs(count: int, n: int, p: int, cpu: float) -> Row:
    return Headline(
        f"Grassmann all pairs, {count:,} x ({n}, {p})",
        grassmann("y", n, p, shared=True),
        count,
        functools.partial(mn.Grassmann(n, p).cdist, progress=False),
        by_hand(textbook.grassmann_all_pairs),
        cpu=cpu,
        cuda=10,
        power=2,
    )


ROWS = [
    *maps(shared=True),
    *maps(shared=False),
    Headline(
        "Grassmann geodesic loss and backward, 256 x (784, 5)",
        grassmann("xy1", 784, 5),
        256,
        backward(mn.nn.GeodesicLoss(G)),
        by_hand(textbook.grassmann_loss, backward) + compiled(gram.loss, 0),
        cpu=4,
        cuda=3,
        answer=along_subspace,
    ),
    Headline(
        "Grassmann Karcher mean, 256 x (784, 5)",
        grassmann("y", 784, 5, shared=True),
        256,
        mean_on(G),
        by_hand(functools.partial(textbook.grassmann_mean, tol=RESIDUAL)),
        cpu=8,
        cuda=5,
        answer=span,
    ),
    all_pairs(670, 1024, 10, cpu=3),
    all_pairs(2000, 64, 3, cpu=8),
    Headline(
        "SPD(3) distance, 65,536",
        inputs.spd("xy", 3),
        65536,
        mn.SPD(3).dist,
        [
            *peers.pyriemann(peers.riemann_distance["distance_riemann"]),
            Peer("geoopt", geoopt_spd["dist"]),
        ],
        cpu=5,
        cuda=10,
    ),
    Headline(
        "SPD(3) Karcher mean, 65,536",
        inputs.spd("x", 3),
        65536,
        mean_on(mn.SPD(3)),
        [
            *peers.pyriemann(pyriemann_mean),
            Peer("geoopt", geoopt_mean),
        ],
        cpu=5,
        cuda=10,
    ),
    Headline(
        "Nearest rotation and backward, 65,536",
        noisy_rotations,
        65536,
        backward(mn.SO(3).project),
        [Peer("RoMa", backward(roma["special_procrustes"]))],
        cpu=5,
        cuda=5,
    ),
    Headline(
        "Sphere loss and backward, 4,096 x 128",
        inputs.sphere("xy1", 128),
        4096,
        backward(mn.nn.GeodesicLoss(mn.Sphere(128))),
        [Peer("geoopt", geoopt_sphere_loss), *compiled(sphere_loss, 0)],
        cpu=1,
        answer=along_sphere,
    ),
]
