"""Heads and losses as layers

Each row runs forward and backward. A head maps 64 features, and all contenders share its linear
map.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor, nn

import manifoldnet as mn
from experiments.benchmarks import inputs, peers, textbook
from experiments.benchmarks.groups.headline import along_sphere, along_subspace
from experiments.benchmarks.inputs import grassmann, horizontal
from experiments.benchmarks.peers import by_hand, geoopt_spd, roma
from experiments.benchmarks.row import Function, Peer, Row, backward
from manifoldnet.rotations import symmetry_group

FEATURES = 64
G, S, SO3, SPD3 = mn.Grassmann(784, 5), mn.Sphere(128), mn.SO(3), mn.SPD(3)


def target(count: int) -> dict[str, Any]:
    """Twice the peer's speed on a batch, and at most 1.5 times its time on one item."""
    return dict.fromkeys(["cpu", "cuda"], 2 if count > 1 else 1 / 1.5)


@functools.cache
def layer(kind: type, manifold: mn.Manifold, device: torch.device) -> nn.Module:
    """One module for all contenders, with small random weights; peers borrow its linear map."""
    torch.default_generator.manual_seed(0)
    if kind is mn.nn.TangentLoss:
        return kind(manifold, manifold.random()).to(device)
    head = kind(FEATURES, manifold, *([manifold.random()] if kind is mn.nn.TangentHead else []))
    nn.init.normal_(head.linear.weight, std=0.5 / math.sqrt(FEATURES * math.prod(manifold.shape)))
    return head.to(device)


def head(kind: type, manifold: mn.Manifold, count: int, rivals: list[Peer]) -> Row:
    """A peer gets the pole, if there is one, and the output of the linear map."""

    def step(function: Function) -> Function:
        def run(features: Tensor, cotangent: Tensor) -> tuple[Tensor, ...]:
            module = layer(kind, manifold, features.device)
            output = function(module, features)
            return output.detach(), *torch.autograd.grad(output, [*module.parameters()], cotangent)

        return run

    def theirs(peer: Peer) -> Peer:
        def forward(module: nn.Module, features: Tensor) -> Tensor:
            ambient = module.get_submodule("linear")(features).unflatten(-1, manifold.shape)
            return peer.run(*module.buffers(), ambient)

        return Peer(peer.name, step(forward), devices=peer.devices)

    return Row(
        f"{kind.__name__} on {manifold}, {count:,}",
        lambda k: [inputs.normal(k, FEATURES), inputs.normal(k, *manifold.shape)],
        count,
        step(lambda module, features: module(features)),
        [theirs(peer) for peer in rivals],
        **target(count),
    )


def subspace_from_tangent(pole: Tensor, a: Tensor, driver: str | None = None) -> Tensor:
    return textbook.grassmann_exp(pole, horizontal(pole, a), driver)


def direction_from_tangent(pole: Tensor, a: Tensor) -> Tensor:
    return peers.geoopt_sphere.expmap(pole, peers.geoopt_sphere.proju(pole, a))


def tangent_loss(v: Tensor, y: Tensor, driver: str | None = None) -> Tensor:
    pole = layer(mn.nn.TangentLoss, G, v.device).get_buffer("pole")
    return (v - textbook.grassmann_log(pole, y, driver)).square().sum((-2, -1)).mean()


def near_pole(count: int) -> list[Tensor]:
    pole = layer(mn.nn.TangentLoss, G, torch.device("cpu")).get_buffer("pole").double()
    v, step = (horizontal(pole, inputs.normal(count, 784, 5)) / 60 for _ in range(2))
    return [v, inputs.orthonormal(pole + step), torch.ones(())]


def chordal_loss(x: Tensor, y: Tensor) -> Tensor:
    return (x.shape[-1] - (x.mT @ y).square().sum((-2, -1))).mean()


def along_rotation(output: tuple[Tensor, Tensor], x: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return output[0], x.mT @ output[1] - output[1].mT @ x


def mean_square(distance: Function) -> Function:
    return backward(lambda x, y: distance(x, y).square().mean())


@functools.cache
def cube_loss(device: torch.device) -> tuple[nn.Module, Tensor]:
    return mn.nn.SymmetricLoss(SO3, "O").to(device), symmetry_group("O", device=device)


def roma_cube_distance(x: Tensor, y: Tensor) -> Tensor:
    targets = y.unsqueeze(-3) @ cube_loss(x.device)[1]
    return roma.rotmat_geodesic_distance(x.unsqueeze(-3), targets).amin(-1)


def own_loss(kind: type, manifold: mn.Manifold, count: int, formula: Function) -> Row:
    """A head's `loss`, beside `formula` of the output of its linear map and the targets."""

    @functools.cache
    def build(device: torch.device) -> tuple[Any, nn.Linear]:
        module = kind(FEATURES, manifold).to(device)
        linear = next(each for each in module.modules() if isinstance(each, nn.Linear))
        nn.init.normal_(linear.weight, std=0.1)
        return module, linear

    def step(loss: Function) -> Function:
        def run(features: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
            module, linear = build(features.device)
            value = loss(module, linear, features, targets)
            return value.detach(), *torch.autograd.grad(value, linear.weight)

        return run

    def targets(k: int) -> Tensor:
        return torch.randint(manifold.dim, (k,)) if kind is mn.nn.ClassHead else manifold.random(k)

    return Row(
        f"{kind.__name__} on {manifold} with its loss, {count:,}",
        lambda k: [inputs.normal(k, FEATURES), targets(k)],
        count,
        step(lambda module, _, features, y: module.loss(features, y)),
        [Peer("textbook", step(lambda _, linear, features, y: formula(linear(features), y)))],
        **target(count),
    )


def class_tangent_loss(output: Tensor, labels: Tensor) -> Tensor:
    n = output.shape[-1]
    angle = math.acos(n**-0.5)
    tangents = (nn.functional.one_hot(labels, n) - 1 / n) * (angle / math.sin(angle))
    return (output - tangents).square().sum(-1).mean()


def containment_loss(output: Tensor, y: Tensor) -> Tensor:
    return chordal_loss(y, torch.linalg.qr(output.unflatten(-1, (y.shape[-2], -1))).Q)


@functools.cache
def multi_pole(device: torch.device) -> Any:
    module = mn.nn.MultiPoleHead(FEATURES, G).requires_grad_(False)
    nn.init.normal_(module.gate.weight)
    nn.init.normal_(module.linear.weight, std=1e-3)
    return module.to(device)


def every_pole(features: Tensor) -> Tensor:
    module = multi_pole(features.device)
    chosen = module.gate(features).argmax(-1)
    ambient = module.linear(features).unflatten(-1, (-1, *G.shape))[range(len(chosen)), chosen]
    return subspace_from_tangent(module.pole[chosen], ambient)


def orthogonal_layer(n: int, p: int, count: int) -> Row:
    """A training step. It starts from the same weight, and a rate of 0 keeps it there."""

    def trainer(make: Function) -> Function:
        @functools.cache
        def build(device: torch.device) -> tuple[nn.Module, Any]:
            module = make(torch.eye(p, n)).to(device)
            return module, mn.optim.riemannian(torch.optim.Adam(module.parameters(), lr=0))

        def step(x: Tensor) -> Tensor:
            module, optimizer = build(x.device)
            optimizer.zero_grad()
            (output := module(x)).square().mean().backward()
            optimizer.step()
            return output.detach()

        return step

    def ours(weight: Tensor) -> nn.Module:
        module = mn.nn.ManifoldLinear(n, p, bias=False)
        module.point.data.copy_(weight.T)
        return module

    def theirs(weight: Tensor) -> nn.Module:
        module = nn.utils.parametrizations.orthogonal(nn.Linear(n, p, bias=False))
        module.weight = weight
        return module

    return Row(
        f"ManifoldLinear({n}, {p}) with an Adam step, {count:,}",
        lambda k: [inputs.normal(k, n)],
        count,
        trainer(ours),
        [Peer("torch (orthogonal)", trainer(theirs), fewest=count)],
    )


ROWS = [
    *(head(mn.nn.TangentHead, G, count, by_hand(subspace_from_tangent)) for count in (1, 32)),
    head(mn.nn.TangentHead, G, 256, by_hand(subspace_from_tangent)),
    *(
        head(mn.nn.TangentHead, S, count, [Peer("geoopt", direction_from_tangent)])
        for count in (1, 32, 4096)
    ),
    head(mn.nn.ProjectionHead, G, 256, by_hand(textbook.polar)),
    head(mn.nn.ProjectionHead, S, 4096, [Peer("geoopt", peers.geoopt_sphere["projx"])]),
    *(
        head(mn.nn.ProjectionHead, SO3, count, [Peer("RoMa", roma["special_procrustes"])])
        for count in (1, 32, 256, 16384)
    ),
    *(own_loss(mn.nn.ClassHead, mn.Sphere(n), 1024, class_tangent_loss) for n in (10, 1000)),
    *(own_loss(mn.nn.ContainingHead, G, count, containment_loss) for count in (1, 256)),
    Row(
        f"MultiPoleHead on {G}, forward only, 256",
        lambda k: [inputs.normal(k, FEATURES)],
        256,
        lambda features: multi_pole(features.device)(features),
        [Peer("textbook", every_pole)],
    ),
    orthogonal_layer(784, 64, 256),
    Row(
        f"TangentLoss on {G}, 256",
        near_pole,
        256,
        backward(lambda v, y: layer(mn.nn.TangentLoss, G, v.device)(v, y)),
        by_hand(tangent_loss, backward),
    ),
    Row(
        f"ChordalLoss on {G}, 256",
        grassmann("xy1", 784, 5),
        256,
        backward(mn.nn.ChordalLoss(G)),
        [Peer("textbook", backward(chordal_loss))],
        answer=along_subspace,
    ),
    Row(
        f"CosineLoss on {S}, 4,096",
        inputs.sphere("xy1", 128),
        4096,
        backward(mn.nn.CosineLoss(S)),
        [Peer("torch", backward(lambda x, y: 1 - torch.cosine_similarity(x, y, -1).mean()))],
        answer=along_sphere,
    ),
    Row(
        f"GeodesicLoss on {SO3}, 16,384",
        inputs.so("xy1", 3),
        16384,
        backward(mn.nn.GeodesicLoss(SO3)),
        [Peer("RoMa", mean_square(roma["rotmat_geodesic_distance"]))],
        answer=along_rotation,
    ),
    Row(
        f"SymmetricLoss of the cube on {SO3}, 4,096",
        inputs.so("xy1", 3),
        4096,
        backward(lambda x, y: cube_loss(x.device)[0](x, y)),
        [Peer("RoMa", mean_square(roma_cube_distance))],
        answer=along_rotation,
    ),
    Row(
        f"GeodesicLoss on {SPD3}, 16,384",
        inputs.spd("xy1", 3),
        16384,
        backward(mn.nn.GeodesicLoss(SPD3)),
        [Peer("geoopt", mean_square(geoopt_spd["dist"]))],
        answer=lambda output, *_: (output[0], inputs.symmetric(output[1])),
    ),
]
