"""Matrix logarithms and SPD networks

The peer is spd_learn, with the same weights. A step is the forward pass, the backward pass and
Adam. Our last rectification is `LogEig(threshold)`, which shares one eigendecomposition with the
logarithm. At a condition number of 1e3 no eigenvalue is rectified, and at 1e8 some are in nearly
every matrix. At 22 channels the kernels take about a quarter of a step, and small torch ops take
the rest.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import manifoldnet as mn
from experiments.benchmarks.inputs import frames, normal, symmetric
from experiments.benchmarks.peers import Lazy
from experiments.benchmarks.row import Function, Peer, Row, backward

matrix_log = Lazy("spd_learn.functional", lambda functional: functional.matrix_log)
their_layers = Lazy("spd_learn.modules")

_THRESHOLD, _CLASSES = 1e-4, 4
Network = Callable[[list[Tensor]], list[nn.Module]]


def covariances(count: int, n: int, condition: float) -> Tensor:
    """As in EEG, the eigenvalues fall by about the same factor from each to the next."""
    values = condition ** -((torch.arange(n) + torch.rand(count, 1, n)) / n).double()
    basis = frames(count, n, n)
    return symmetric(basis * values @ basis.mT)


def logarithm(count: int, n: int, target: float, dtype: torch.dtype) -> Row:
    return Row(
        f"Matrix logarithm and backward, {count} x ({n}, {n}), {str(dtype).removeprefix('torch.')}",
        lambda count: [covariances(count, n, 1e3), symmetric(normal(count, n, n))],
        count,
        backward(mn.linalg.logm),
        [Peer("spd_learn", backward(matrix_log["apply"]))],
        cpu=target,
        dtype=dtype,
        seconds=1,
    )


def ours(weights: list[Tensor]) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for weight in weights:
        layer = mn.nn.BiMap(*weight.shape)
        layer.entries.data.copy_(weight)
        layers += [layer, mn.nn.ReEig(_THRESHOLD, relative=False)]
    return [*layers[:-1], mn.nn.LogEig(_THRESHOLD, relative=False)]  # which rectifies too


def theirs(weights: list[Tensor]) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for weight in weights:
        layer = their_layers.BiMap(*weight.shape)
        layer.weight = weight[None]
        layers += [layer, their_layers.ReEig(_THRESHOLD)]
    return [*layers, their_layers.LogEig()]


def stepper(network: Network, sizes: list[int]) -> Function:
    """Forward, backward and Adam. The rate is 0, so that both networks stay the same function."""

    @functools.cache
    def start(device: torch.device) -> tuple[nn.Sequential, torch.optim.Optimizer]:
        torch.default_generator.manual_seed(1)
        scores = nn.Linear(sizes[-1] * (sizes[-1] + 1) // 2, _CLASSES)
        weights = [frames(*shape).float() for shape in itertools.pairwise(sizes)]
        model = nn.Sequential(*network(weights), scores).to(device)
        return model, torch.optim.Adam(model.parameters(), 0, capturable=device.type == "cuda")

    def step(points: Tensor, labels: Tensor) -> tuple[Tensor, Any]:
        model, optimizer = start(points.device)
        optimizer.zero_grad()
        scores = model(points)
        nn.functional.cross_entropy(scores, labels).backward()
        optimizer.step()
        return scores.detach(), model[-1].weight.grad

    return step


def training_step(count: int, sizes: list[int], exponent: int) -> Row:
    """At a condition number of 1e3 no eigenvalue is rectified; at 1e8 every matrix has some."""
    return Row(
        f"SPDNet step, {count} x {' to '.join(map(str, sizes))} channels, condition 1e{exponent}",
        lambda count: [covariances(count, sizes[0], 10**exponent), torch.arange(count) % _CLASSES],
        count,
        stepper(ours, sizes),
        [Peer("spd_learn", stepper(theirs, sizes))],
        seconds=1,
    )


ROWS = [
    *(
        logarithm(count, n, target, dtype)
        for dtype in (torch.float32, torch.float64)
        for count, n, target in [
            (128, 22, 3),
            (16, 22, 3),
            (64, 40, 2),
            (64, 64, 2),
            (32, 128, 1.5),
            (16, 256, 1.5),
        ]
    ),
    *(
        training_step(64, sizes, exponent)
        for sizes in ([22, 22], [22, 16, 12], [64, 64], [64, 48, 32])
        for exponent in (3, 8)
    ),
]
