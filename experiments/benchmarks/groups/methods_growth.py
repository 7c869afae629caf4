"""Growth of layers, OCA and flow"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks.groups.flow import classes, discs, flow, pairs
from experiments.benchmarks.groups.growth import Growth
from experiments.benchmarks.groups.oca import once
from experiments.benchmarks.row import Function, Row

FEATURES = 64
G = mn.Grassmann(64, 3)


def growth(
    name: str, inputs: Callable[[int], Sequence[Tensor]], count: int, ours: Function, power: int = 1
) -> Growth:
    return Growth(Row(f"{name}, {count:,}", inputs, count, ours, [], power=power), count)


def own_loss(kind: type, manifold: mn.Manifold, count: int, **options: Any) -> Growth:
    @functools.cache
    def head(device: torch.device) -> Any:
        return kind(FEATURES, manifold, **options).to(device)

    def step(features: Tensor, targets: Tensor) -> Any:
        module = head(features.device)
        return torch.autograd.grad(module.loss(features, targets), [*module.parameters()])

    def inputs(count: int) -> list[Tensor]:
        return [torch.randn(count, FEATURES), manifold.random(count)]

    return growth(f"{kind.__name__} on {manifold}, loss and backward", inputs, count, step)


def nearby_sets(count: int) -> list[Tensor]:
    return [G.geodesic(G.random(count, 1), G.random(count, 8), 0.2)]


def pool(points: Tensor) -> Any:
    points = points.detach().requires_grad_()
    return torch.autograd.grad(mn.nn.KarcherPooling(G)(points).sum(), points)


def blobs(items: int, features: int) -> list[Tensor]:
    labels = torch.arange(items) % 5
    return [torch.randn(items, features) + 0.5 * torch.randn(5, features)[labels], labels]


def fit(X: Tensor, y: Tensor) -> Any:
    return mn.oca.OCA(5, max_iter=10, random_state=0).fit(X, y)


def circle(count: int) -> list[Tensor]:
    points = mn.Sphere(2).random(count) + torch.randn(count, 2) * math.pi / count
    return [torch.cdist(points, points)]


graph = once(flow["FlowGraph"])


def recognize(images: Tensor) -> Any:
    return flow.NearestManifold().fit(images, classes(images) % 2).predict(images[::4])


ROWS = [
    own_loss(mn.nn.MultiPoleHead, G, 256),
    own_loss(mn.nn.ContainingHead, G, 1024),
    own_loss(mn.nn.TangentNormalHead, G, 256, factors=2),
    own_loss(mn.nn.VonMisesFisherHead, mn.Sphere(128), 1024),
    own_loss(mn.nn.MatrixFisherHead, mn.SO(3), 1024),
    growth(f"KarcherPooling of 8 points of {G}, forward and backward", nearby_sets, 64, pool),
    growth("OCA fit, 10 steps, items of 64 features", lambda k: blobs(k, 64), 2000, fit),
    growth("OCA fit, 10 steps, features of 300 items", lambda k: blobs(300, k), 1000, fit),
    growth("interpolate, pairs of 128 x 128", pairs, 1, flow["interpolate"]),
    growth("FlowGraph, images of 32 x 32", discs(32), 15, flow["FlowGraph"]),
    growth("charts of their graph", discs(32), 15, lambda x: flow.charts(graph(x))),
    growth("karcher_mean of their graph", discs(32), 15, lambda x: flow.karcher_mean(graph(x))),
    growth("embed of their graph", discs(32), 15, lambda x: flow.embed(graph(x)), power=2),
    growth("NearestManifold, fit and predict", discs(32), 12, recognize),
    growth("loop_order", circle, 200, flow["loop_order"], power=2),
]
