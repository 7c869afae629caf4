"""Hyperbolic space

The distance misses its target. To stay accurate far from the origin, its kernel takes three sums,
three roots and two quotients for each row in double precision, where geoopt takes one sum in
single precision.
"""

import functools

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks.peers import Lazy
from experiments.benchmarks.row import Peer, Row, backward

lorentz = Lazy("geoopt", lambda geoopt: geoopt.Lorentz())


def arguments(space: mn.Hyperbolic, name: str, count: int) -> list[Tensor]:
    """Near the origin, where geoopt is accurate too. The last is the gradient of the output."""
    x, y = space.project(torch.randn(2, count, space.n) / space.n**0.5)
    other = space.log(x, y) if name == "exp" else y
    return [x, other, torch.randn(count) if name == "dist" else torch.randn_like(x)]


def row(name: str, theirs: str, count: int, n: int) -> Row:
    space, wrt = mn.Hyperbolic(n), int(name != "dist")

    def answer(output: tuple[Tensor, Tensor], x: Tensor, other: Tensor, _: Tensor) -> list[Tensor]:
        """Ambient gradients differ by how a map is extended beyond the hyperboloid."""
        return [output[0], space.riemannian_gradient(other if name == "log" else x, output[1])]

    return Row(
        f"Hyperbolic {name} and backward, {count:,} x {n}",
        functools.partial(arguments, space, name),
        count,
        backward(getattr(space, name), wrt),
        [Peer("geoopt", backward(lorentz[theirs], wrt))],
        cpu=3,
        answer=answer,
    )


ROWS = [
    row(name, theirs, count, n)
    for count, n in [(65536, 11), (4096, 129)]
    for name, theirs in [("dist", "dist"), ("exp", "expmap"), ("log", "logmap")]
]
