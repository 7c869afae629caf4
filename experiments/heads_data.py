"""Made-up problems for the study of heads."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from manifoldnet import SO, SPD, Grassmann, Manifold, Sphere
from manifoldnet.distributions import Law, MatrixFisher, TangentNormal, VonMisesFisher


class Problem(NamedTuple):
    manifold: Manifold
    inputs: Tensor
    targets: Tensor
    law: Law | None = None  # that the targets were drawn from


def rotations(count: int, generator: Generator) -> Problem:
    """Uniform rotations, from a noisy flat view of eight points that they turn."""
    targets = SO(3).random(count, generator=generator)
    view = (targets[:, :2] @ torch.randn(3, 8, generator=generator)).flatten(1)
    return Problem(SO(3), view + 0.01 * torch.randn(view.shape, generator=generator), targets)


def planes(count: int, generator: Generator) -> Problem:
    """Uniform planes of R⁴, from their noisy projectors."""
    targets = Grassmann(4, 2).random(count, generator=generator)
    seen = (targets @ targets.mT).flatten(1)
    seen = seen + 0.01 * torch.randn(seen.shape, generator=generator)
    return Problem(Grassmann(4, 2), (seen - seen.mean(0)) / seen.std(0), targets)


def wells(count: int, generator: Generator) -> Problem:
    """The three lowest modes of -u'' + V u on 64 nodes, from the eight cosine weights of V.

    V is deep enough to form wells, among which the modes jump where eigenvalues nearly cross.
    """
    weights = torch.randn(count, 8, generator=generator)
    nodes = torch.arange(1, 65) / 65
    potential = 1000 * weights @ (math.pi * torch.arange(1, 9)[:, None] * nodes).cos()
    steps = torch.ones(63).diag(1)
    operator = potential.diag_embed() - 65**2 * (steps + steps.T)
    modes = [torch.linalg.eigh(block).eigenvectors[..., :3] for block in operator.split(1000)]
    return Problem(Grassmann(64, 3), weights, torch.cat(modes))


def _noisy(
    manifold: Manifold, law: Callable[[Tensor, Tensor], Law]
) -> Callable[[int, Generator], Problem]:
    """Three inputs move the centre, and a fourth sets the noise, from 0.02 to 0.4."""

    def make(count: int, generator: Generator) -> Problem:
        inputs = 2 * torch.rand(count, 4, generator=generator) - 1
        ambient = inputs[:, :3] @ torch.randn(3, math.prod(manifold.shape), generator=generator)
        base = manifold.random(generator=generator)
        tangents = manifold.isotropic_tangent(base, 0.5 * ambient.view(-1, *manifold.shape))
        truth = law(manifold.exp(base, tangents), 0.02 * 20 ** (inputs[:, 3] / 2 + 0.5))
        return Problem(manifold, inputs, truth.sample(generator=generator), truth)

    return make


def _fisher(center: Tensor, scale: Tensor) -> Law:
    return MatrixFisher(center * torch.tensor([4, 0.5, 0.25]) / scale[:, None, None] ** 2)


PROBLEMS = {
    "All of SO(3)": rotations,
    "All of Grassmann(4, 2)": planes,
    "Modes of random wells": wells,
    "Noisy directions": _noisy(Sphere(3), lambda center, scale: VonMisesFisher(center, scale**-2)),
    "Noisy rotations": _noisy(SO(3), _fisher),
    "Noisy tensors": _noisy(SPD(3), lambda center, scale: TangentNormal(SPD(3), center, scale)),
}
