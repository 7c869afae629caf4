"""Other sizes

These shapes, batches and precisions differ from the headline ones. At 64 columns, Jacobi rotations
gain little on LAPACK. To keep small angles accurate, a distance needs the singular vectors where
the textbook takes only the values, and the loss takes one more pass over long frames.
"""

import functools

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import inputs, peers, textbook
from experiments.benchmarks.groups import members
from experiments.benchmarks.groups.headline import along_sphere, along_subspace, geoopt_sphere_loss
from experiments.benchmarks.inputs import grassmann, horizontal
from experiments.benchmarks.peers import by_hand
from experiments.benchmarks.row import Function, Peer, Row, backward

SINGLE, DOUBLE = torch.float32, torch.float64


def label(count: int, shape: object, dtype: torch.dtype) -> str:
    return f"{count:,} x {shape}{', float64' * (dtype == DOUBLE)}"


def subspaces(count: int, n: int, p: int, dtype: torch.dtype = SINGLE) -> list[Row]:
    size, G = label(count, (n, p), dtype), mn.Grassmann(n, p)
    rows = [
        ("exp", "xv", G.exp, by_hand(textbook.grassmann_exp)),
        ("log", "xy", G.log, by_hand(textbook.grassmann_log)),
    ]
    return [
        Row(f"Grassmann {name}, {size}", grassmann(kinds, n, p), count, ours, rivals, dtype=dtype)
        for name, kinds, ours, rivals in rows
    ]


def subspace_loss(count: int, n: int, p: int, dtype: torch.dtype = SINGLE) -> Row:
    return Row(
        f"Grassmann geodesic loss and backward, {label(count, (n, p), dtype)}",
        grassmann("xy1", n, p),
        count,
        backward(mn.nn.GeodesicLoss(mn.Grassmann(n, p))),
        by_hand(textbook.grassmann_loss, backward),
        dtype=dtype,
        answer=along_subspace,
    )


def spd_distance(count: int, n: int, dtype: torch.dtype = SINGLE) -> Row:
    rivals = peers.pyriemann(peers.riemann_distance["distance_riemann"])
    rivals.append(Peer("geoopt", peers.geoopt_spd["dist"]))
    name = f"SPD distance, {label(count, (n, n), dtype)}"
    return Row(name, inputs.spd("xy", n), count, mn.SPD(n).dist, rivals, dtype=dtype)


def sphere_loss(count: int, n: int, dtype: torch.dtype = SINGLE) -> Row:
    return Row(
        f"Sphere loss and backward, {label(count, f'{n:,}', dtype)}",
        inputs.sphere("xy1", n),
        count,
        backward(mn.nn.GeodesicLoss(mn.Sphere(n))),
        [Peer("geoopt", geoopt_sphere_loss)],
        cpu=1,
        cuda=1,
        dtype=dtype,
        answer=along_sphere,
        tol=2e-2,  # geoopt has no gradient for the closest pairs
    )


def complex_subspaces(count: int, n: int, p: int) -> list[Row]:
    """Inputs hold real and imaginary parts, so that all rows have one dtype."""
    G = mn.Grassmann(n, p, complex=True)

    def make(kind: str, items: int) -> list[Tensor]:
        x, a = torch.randn(2, items, n, p, dtype=torch.complex128)
        x = textbook.polar(x)
        v = horizontal(x, a) / (n * p) ** 0.5
        return [torch.view_as_real(t) for t in (x, v if kind == "exp" else textbook.polar(x + v))]

    def on_parts(function: Function) -> Function:
        return lambda *parts: function(*map(torch.view_as_complex, parts))

    rivals = {"exp": textbook.grassmann_exp, "log": textbook.grassmann_log}
    return [
        Row(
            f"Grassmann {name}, {count:,} x {n, p}, complex",
            functools.partial(make, name),
            count,
            on_parts(getattr(G, name)),
            by_hand(rival, on_parts),
        )
        for name, rival in (rivals | {"dist": textbook.grassmann_dist}).items()
    ]


def directions_in_space(count: int) -> list[Row]:
    maps = [
        (name, kinds, [peer for peer in rivals if peer.name in ("geoopt", "textbook")])
        for name, kinds, rivals in members.SPHERE
        if name in ("exp", "log", "dist", "to_tangent", "transport")
    ]
    return members.rows(mn.Sphere(3), count, functools.partial(inputs.sphere, n=3), maps)


def line_pairs(x: Tensor) -> Tensor:
    cosines = torch.einsum("ikn,jkn->ijk", x[..., 0], x[..., 0])
    return cosines.abs_().clamp_max_(1).acos_().norm(dim=-1)


ROWS = [
    *subspaces(1_000_000, 3, 1),
    *subspaces(20_000, 12, 2),
    *subspaces(1, 5000, 8),
    *subspaces(300, 500, 7, DOUBLE),
    *subspaces(8, 30_000, 10),
    *subspaces(100, 300, 24),
    *subspaces(16, 1000, 64),
    subspace_loss(20_000, 12, 2),
    subspace_loss(300, 500, 7, DOUBLE),
    subspace_loss(8, 30_000, 10),
    subspace_loss(16, 1000, 64),
    subspace_loss(256, 784, 1),
    *subspaces(8, 256, 32),
    *complex_subspaces(2048, 8, 3),
    *complex_subspaces(64, 64, 8),
    spd_distance(200, 32),
    spd_distance(1_000_000, 2),
    spd_distance(10_000, 6, DOUBLE),
    spd_distance(500, 22),
    spd_distance(50, 64, DOUBLE),
    sphere_loss(1_000_000, 3),
    sphere_loss(32, 30_000, DOUBLE),
    *directions_in_space(100_000),
    members.all_pairs(
        mn.Sphere(3), 3000, inputs.sphere("x", 3), [Peer("textbook", members.sphere_pairs)]
    ),
    members.all_pairs(
        mn.Euclidean(10),
        3000,
        lambda count: [inputs.normal(count, 10)],
        [Peer("torch", lambda x: torch.cdist(x, x))],
    ),
    members.all_pairs(
        mn.Power(mn.Grassmann(200, 1), 5),
        1000,
        lambda count: [inputs.frames(count, 5, 200, 1)],
        [Peer("textbook", line_pairs)],
    ),
]
