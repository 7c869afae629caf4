"""Spheres, frames and SPD matrices

A row falls short for one of two reasons. For `dist`, `inner`, `project` and `retract`, the peer
already runs near the speed of memory. For `principal_angles`, `transport` and `cdist`, the peer's
formula is cheaper because it is inaccurate at small angles or at the antipode.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import inputs, peers, textbook
from experiments.benchmarks.groups.headline import mean_on
from experiments.benchmarks.inputs import Inputs, grassmann, horizontal
from experiments.benchmarks.peers import (
    Lazy,
    by_hand,
    geomstats,
    geoopt_spd,
    geoopt_sphere,
    looped,
    pymanopt,
    pyriemann,
    riemann_distance,
    riemann_mean,
)
from experiments.benchmarks.row import Function, Peer, Row

geoopt_stiefel = Lazy("geoopt", lambda geoopt: geoopt.EuclideanStiefel())
geoopt_canonical = Lazy("geoopt", lambda geoopt: geoopt.CanonicalStiefel())
riemann_tangent = Lazy("pyriemann.geometry.tangentspace")
riemann_geodesic = Lazy("pyriemann.geometry.geodesic")

Member = tuple[str, str, Sequence[Peer]]  # its name, a letter per argument, and the peers


def rows(manifold: mn.Manifold, count: int, make: Function, members: Sequence[Member]) -> list[Row]:
    """`make(letters)` gives the inputs. A geodesic is taken at t = 0.3."""

    def ours(name: str) -> Function:
        member = getattr(manifold, name)
        return functools.partial(member, t=0.3) if name == "geodesic" else member

    return [
        Row(f"{manifold} {name}, {count:,}", make(kinds), count, ours(name), rivals)
        for name, kinds, rivals in members
    ]


def all_pairs(manifold: mn.Manifold, count: int, make: Inputs, rivals: Sequence[Peer]) -> Row:
    cdist = functools.partial(manifold.cdist, progress=False)
    return Row(f"{manifold} cdist, {count:,}", make, count, cdist, rivals, power=2, answer=_pairs)


def _pairs(distances: Tensor, *_: Tensor) -> Tensor:
    """Peers leave rounding errors on the diagonal."""
    return distances.triu(1)


def on_sphere(geoopt: str, other: str) -> list[Peer]:
    return [Peer("geoopt", geoopt_sphere[geoopt]), looped(pymanopt("Sphere", other, 128), 1)]


def sphere_geodesic(x: Tensor, y: Tensor) -> Tensor:
    return geoopt_sphere.expmap(x, 0.3 * geoopt_sphere.logmap(x, y))


def sphere_transport(x: Tensor, y: Tensor, v: Tensor) -> Tensor:
    """The `transp` of geoopt and of pymanopt is a projection, not parallel transport."""
    return v - (x + y) * ((y * v).sum(-1, keepdim=True) / (1 + (x * y).sum(-1, keepdim=True)))


SPHERE: list[Member] = [
    ("exp", "xv", on_sphere("expmap", "exp")),
    ("log", "xy", on_sphere("logmap", "log")),
    ("dist", "xy", on_sphere("dist", "dist")),
    ("inner", "xvv", on_sphere("inner", "inner_product")),
    ("to_tangent", "xa", on_sphere("proju", "projection")),
    ("project", "a", [Peer("geoopt", geoopt_sphere["projx"])]),
    ("retract", "xv", [Peer("geoopt", lambda x, v: geoopt_sphere.projx(x + v))]),
    ("geodesic", "xy", [Peer("geoopt", sphere_geodesic)]),
    ("transport", "xyv", [Peer("textbook", sphere_transport), geomstats("sphere_transport")]),
]


def on_frames(manifold: str, member: str) -> Peer:
    return pymanopt(manifold, member, 784, 5)


def grassmann_geodesic(x: Tensor, y: Tensor, driver: str | None = None) -> Tensor:
    u, s, vt = textbook.thin_svd(y @ torch.linalg.inv(x.mT @ y) - x, driver)
    t = 0.3 * s.atan().unsqueeze(-1)
    return x @ (vt.mT @ (t.cos() * vt)) + u @ (t.sin() * vt)


def polar_step(x: Tensor, v: Tensor, driver: str | None = None) -> Tensor:
    return textbook.polar(x + v, driver)


def principal_angles(x: Tensor, y: Tensor) -> Tensor:
    return textbook.angles(x.mT @ y)


GRASSMANN: list[Member] = [
    ("dist", "xy", [*by_hand(textbook.grassmann_dist), looped(on_frames("Grassmann", "dist"), 2)]),
    ("principal_angles", "xy", [Peer("textbook", principal_angles)]),
    ("to_tangent", "xa", [Peer("textbook", horizontal), on_frames("Grassmann", "projection")]),
    ("project", "a", by_hand(textbook.polar)),
    ("retract", "xv", [*by_hand(polar_step), on_frames("Grassmann", "retraction")]),
    ("geodesic", "xy", by_hand(grassmann_geodesic)),
    ("transport", "xyv", by_hand(textbook.grassmann_transport)),
]
# These have their batched rows among the headlines.
GRASSMANN_MAPS: list[Member] = [
    ("exp", "xv", [*by_hand(textbook.grassmann_exp), on_frames("Grassmann", "exp")]),
    ("log", "xy", [*by_hand(textbook.grassmann_log), on_frames("Grassmann", "log")]),
]


STIEFEL: list[Member] = [
    ("exp", "xv", [Peer("textbook", textbook.stiefel_exp), geomstats("stiefel_exp")]),
    ("log", "xy", [geomstats("stiefel_log")]),
    ("inner", "xvv", [Peer("geoopt", geoopt_canonical["inner"])]),
    ("retract", "xv", by_hand(polar_step)),
    ("project", "a", [Peer("geoopt", geoopt_stiefel["projx"]), *by_hand(textbook.polar)]),
    (
        "to_tangent",
        "xa",
        [Peer("geoopt", geoopt_stiefel["proju"]), on_frames("Stiefel", "projection")],
    ),
]


def on_spd(geoopt: str, riemann: Function) -> list[Peer]:
    return [Peer("geoopt", geoopt_spd[geoopt]), *pyriemann(riemann)]


def riemann_geodesics(metric: str) -> list[Peer]:
    return pyriemann(lambda x, y: riemann_geodesic.geodesic(x, y, 0.3, metric=metric))


SPD: list[Member] = [
    ("exp", "xv", on_spd("expmap", lambda x, v: riemann_tangent.exp_map_riemann(v, x, Cm12=True))),
    ("log", "xy", on_spd("logmap", lambda x, y: riemann_tangent.log_map_riemann(y, x, C12=True))),
    ("inner", "xvv", on_spd("inner", lambda x, u, v: riemann_tangent.innerproduct(u, v, x))),
    ("transport", "xyv", on_spd("transp", lambda x, y, v: riemann_tangent.transport(v, x, y))),
    ("geodesic", "xy", riemann_geodesics("riemann")),
    ("project", "a", [Peer("geoopt", geoopt_spd["projx"])]),
    ("to_tangent", "xa", [Peer("geoopt", geoopt_spd["proju"])]),
]
SPD_DISTANCE: list[Member] = [("dist", "xy", on_spd("dist", riemann_distance["distance_riemann"]))]
LOG_EUCLIDEAN: list[Member] = [
    ("dist", "xy", pyriemann(riemann_distance["distance_logeuclid"])),
    ("exp", "xv", pyriemann(lambda x, v: riemann_tangent.exp_map_logeuclid(v, x))),
    ("log", "xy", pyriemann(lambda x, y: riemann_tangent.log_map_logeuclid(y, x))),
    ("transport", "xyv", pyriemann(lambda x, y, v: riemann_tangent.transport_logeuclid(v, x, y))),
    ("geodesic", "xy", riemann_geodesics("logeuclid")),
]


def riemann_pairs(metric: str) -> list[Peer]:
    return pyriemann(lambda x: riemann_distance.pairwise_distance(x, metric=metric))


def sphere_pairs(x: Tensor) -> Tensor:
    return (x @ x.mT).clamp_(-1, 1).acos_()


def log_euclidean_mean(x: Any) -> Any:
    return riemann_mean.mean_logeuclid(x, sample_weight=peers.equal_weights(x))


vectors = functools.partial(inputs.sphere, n=128)
frames = functools.partial(grassmann, n=784, p=5)
matrices = functools.partial(inputs.spd, n=3)

POINTWISE = [
    *rows(mn.Sphere(128), 4096, vectors, SPHERE),
    *rows(mn.Grassmann(784, 5), 256, frames, GRASSMANN),
    *rows(mn.Stiefel(784, 5), 256, functools.partial(inputs.stiefel, n=784, p=5), STIEFEL),
    *rows(mn.SPD(3), 16384, matrices, SPD),
    *rows(mn.LogEuclideanSPD(3), 16384, matrices, LOG_EUCLIDEAN),
]
ONLY_SINGLE = [
    *rows(mn.Grassmann(784, 5), 1, frames, GRASSMANN_MAPS),
    *rows(mn.SPD(3), 1, matrices, SPD_DISTANCE),
]
ROWS = [
    *POINTWISE,
    all_pairs(mn.Sphere(128), 2000, vectors("x"), [Peer("textbook", sphere_pairs)]),
    all_pairs(mn.SPD(3), 400, matrices("x"), riemann_pairs("riemann")),
    all_pairs(mn.LogEuclideanSPD(3), 1000, matrices("x"), riemann_pairs("logeuclid")),
    Row(
        "LogEuclideanSPD(3) Karcher mean, 16,384",
        matrices("x"),
        16384,
        mean_on(mn.LogEuclideanSPD(3)),
        pyriemann(log_euclidean_mean),
    ),
]
