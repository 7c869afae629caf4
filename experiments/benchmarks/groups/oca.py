"""Optimal Component Analysis and optimiser steps

On CUDA an eager OCA step is limited by kernel launches, and our search for neighbours needs more
of them than the peer's one table of distances.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.benchmarks import inputs
from experiments.benchmarks.groups.layers import target
from experiments.benchmarks.peers import Lazy
from experiments.benchmarks.row import Function, Peer, Row

PER_CLASS, D = 21, 10
_RATE = 1e-4
_CANONICAL = "Ours has the canonical metric"
_FRAMES = "EuclideanStiefel", "CanonicalStiefel"
_ONCE = "The reduction is made once a fit and is not counted; the peer works in pixels"
geoopt = Lazy("geoopt")
sample, spectrum = Lazy("manifoldnet.oca.sample"), Lazy("manifoldnet.oca.spectrum")


def labelled(pixels: int, d: int) -> Callable[[int], list[Tensor]]:
    """Images, their classes, and a basis in their span, where a search keeps it."""

    def make(classes: int) -> list[Tensor]:
        labels = torch.arange(classes).repeat_interleave(PER_CLASS)
        images = torch.randn(len(labels), pixels) + torch.randn(classes, pixels)[labels]
        images -= images.mean(0)
        return [images, labels, torch.linalg.qr(images.T @ torch.randn(len(labels), d))[0]]

    return make


def ours(images: Tensor, labels: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    basis = basis.detach().requires_grad_()
    value = mn.oca.Recognition(k=1)(sample.Sample(sample.Items(images, labels)).project(basis))
    return value.detach(), torch.autograd.grad(value, basis)[0]


def once(prepare: Function) -> Function:
    """Work that a fit does once, for the same tensors: the first, untimed call pays for it."""
    return functools.lru_cache(maxsize=4)(prepare)  # tensors hash by identity


@once
def reduced(images: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    span = spectrum.Spectrum.of(images)
    return span.scores.to(images.dtype), (span.axes.T @ basis.double()).to(basis.dtype)


def ours_in_the_span(images: Tensor, labels: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    scores, coordinates = reduced(images, basis)
    return ours(scores, labels, coordinates)


@once
def masks(labels: Tensor) -> tuple[Tensor, Tensor]:
    same = labels.unsqueeze(1) == labels
    return same, ~same | torch.eye(len(labels), dtype=torch.bool, device=labels.device)


def through_cdist(images: Tensor, labels: Tensor, basis: Tensor) -> tuple[Tensor, Tensor]:
    basis = basis.detach().requires_grad_()
    features = images @ basis
    distances = torch.cdist(features, features)
    rival, own = (distances.masked_fill(mask, torch.inf).min(1).values for mask in masks(labels))
    value = torch.sigmoid(2 * (rival / (own + 1e-12) - 1)).mean()
    return value.detach(), torch.autograd.grad(value, basis)[0]


def in_any_coordinates(output: tuple[Tensor, Tensor], *_: Tensor) -> tuple[Tensor, Tensor]:
    return output[0], output[1].T @ output[1]


def oca_step(name: str, classes: int, pixels: int, d: int, run: Function, **options: Any) -> Row:
    peers = [Peer("autograd through cdist", through_cdist, fewest=classes)]
    return Row(
        f"OCA step, {classes} x {PER_CLASS} images, {pixels:,} pixels, d = {d}{name}",
        labelled(pixels, d),
        classes,
        run,
        peers,
        answer=in_any_coordinates,
        tol=1e-2,
        **options,
    )


def stepper(make: Function, apart: bool) -> Function:
    """The first call gives the points after one step. Later ones take more steps, for the clock."""

    @once
    def state(starts: Tensor, gradients: Tensor) -> tuple[list[Tensor], Any]:
        points, optimizer = make([each.clone() for each in (starts if apart else [starts])])
        for point, gradient in zip(points, gradients if apart else [gradients], strict=True):
            point.grad = gradient.clone()
        return points, optimizer

    def step(starts: Tensor, gradients: Tensor) -> Tensor:
        points, optimizer = state(starts, gradients)
        optimizer.step()
        return points[-1].detach().clone()

    return step


def adam_step(manifold: mn.Manifold, count: int, *names: str, apart: bool = False) -> Row:
    """`count` points in one parameter, or `apart` in one each; `names` are geoopt's manifolds."""

    def with_ours(starts: list[Tensor]) -> tuple[list[Any], Any]:
        points = [mn.optim.parameter(manifold, start) for start in starts]
        return points, mn.optim.RiemannianAdam(points, _RATE)

    def with_geoopt(name: str, starts: list[Tensor]) -> tuple[list[Any], Any]:
        points = [geoopt.ManifoldParameter(x, manifold=getattr(geoopt, name)()) for x in starts]
        return points, geoopt.optim.RiemannianAdam(points, _RATE)

    rivals = {name: stepper(functools.partial(with_geoopt, name), apart) for name in names}
    return Row(
        f"RiemannianAdam step on {manifold}, {count:,}{' parameters' * apart}",
        lambda k: [manifold.random(k), inputs.normal(k, *manifold.shape)],
        count,
        stepper(with_ours, apart),
        [Peer(f"geoopt ({name})", run, fewest=count) for name, run in rivals.items()],
        note=_CANONICAL * isinstance(manifold, mn.Stiefel),
        **target(count),
    )


ROWS = [
    oca_step(", in the span", 66, 10_000, D, ours_in_the_span, cpu=8, cuda=5, note=_ONCE),
    oca_step("", 66, 10_000, D, ours, note="Both spend most on two products with the images"),
    oca_step("", 10, 625, D, ours, note="The cost of calling small operations"),
    oca_step("", 200, 256, 3, ours),
    oca_step("", 100, 784, 40, ours),
    adam_step(mn.Stiefel(8, 3), 1, *_FRAMES),
    adam_step(mn.Stiefel(784, 10), 1, _FRAMES[0]),
    adam_step(mn.Stiefel(4096, 64), 1, _FRAMES[0]),
    adam_step(mn.Stiefel(8, 3), 4096, *_FRAMES),
    adam_step(mn.Stiefel(64, 8), 50, _FRAMES[0], apart=True),
    *(adam_step(mn.Sphere(64), count, "Sphere") for count in (1, 4096)),
    adam_step(mn.Sphere(64), 50, "Sphere", apart=True),
    *(adam_step(mn.SPD(3), count, "SymmetricPositiveDefinite") for count in (1, 4096)),
]
