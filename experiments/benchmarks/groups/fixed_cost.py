"""The fixed cost of a step

A head of 8 features and its loss run forward and backward on 4 items, beside `Linear` with
`mse_loss`. The three figures in a cell are for `GeodesicLoss` on the head's output, for the same
loss unsquared, and for `head.loss`. Ops are those that a `TorchDispatchMode` sees, without views
and allocations.

On the CPU a head and a loss are each one op in each direction, because they are
[replayed](kernels.md#replays). CUDA launches at least the ops of the last column, unless the step
is captured in a CUDA graph.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

import manifoldnet as mn
from experiments.benchmarks.row import Record
from experiments.benchmarks.timing import Clock, duration, figure
from manifoldnet._core.torch_private import EagerDispatchMode

FEATURES, ITEMS = 8, 4
LOSSES = ("squared", "unsquared", "`head.loss`")


class _Counter(EagerDispatchMode):
    count = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not (op.is_view or "empty" in op.name())
        return op(*args, **(kwargs or {}))


def count_ops(step: Callable[[], None]) -> int:
    """What a dispatch mode sees of a step after the first, less views and allocations."""
    step()
    with _Counter() as counter:
        step()
    return counter.count


def _step(loss: Callable[[Tensor, Tensor], Tensor], targets: Tensor) -> Callable[[], None]:
    """Gradients add up from step to step, which takes two of the ops."""
    features = torch.randn(ITEMS, FEATURES, device=targets.device)
    return lambda: loss(features, targets).backward()


def linear_step(device: str) -> Callable[[], None]:
    linear, targets = nn.Linear(FEATURES, 8).to(device), torch.randn(ITEMS, 8, device=device)
    return _step(lambda x, y: nn.functional.mse_loss(linear(x), y), targets)


@dataclass(frozen=True)
class FixedCost:
    """A head and each form of its loss, forward and backward, beside `Linear` with `mse_loss`."""

    kind: type
    manifold: mn.Manifold
    most_ops: int
    target: float

    @property
    def name(self) -> str:
        return f"{self.kind.__name__} on {self.manifold}"

    def steps(self, device: str) -> dict[str, Callable[[], None]]:
        torch.default_generator.manual_seed(0)
        head = self.kind(FEATURES, self.manifold).to(device)
        nn.init.normal_(head.linear.weight, std=0.05)
        targets = self.manifold.random(ITEMS).to(device)

        def with_loss(loss: nn.Module, features: Tensor, y: Tensor) -> Tensor:
            return loss(head(features), y)

        modules = [mn.nn.GeodesicLoss(self.manifold, squared) for squared in (True, False)]
        losses = [*[functools.partial(with_loss, loss) for loss in modules], head.loss]
        return {name: _step(loss, targets) for name, loss in zip(LOSSES, losses, strict=True)}

    def measure(self, clock: Clock) -> Record:
        steps = self.steps(clock.device) | {"linear": linear_step(clock.device)}
        ops = {name: count_ops(step) for name, step in steps.items()}
        with mock.patch.object(type(self.manifold), "replays", False):
            ops["not replayed"] = count_ops(steps["squared"])
        timers = {name: clock.timer(step) for name, step in steps.items()}
        return {"ops": ops, "seconds": clock.medians(timers, 0.4)}

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        ops, seconds = record["ops"], record["seconds"]
        ratios = [seconds[name] / seconds["linear"] for name in LOSSES]
        met = max(ratios) <= self.target and max(ops[name] for name in LOSSES) <= self.most_ops
        return [
            {
                "Work": self.name,
                "Ops": ", ".join(str(ops[name]) for name in LOSSES),
                "Time over Linear's": ", ".join(f"**{figure(ratio)}x**" for ratio in ratios),
                "Target": f"{self.most_ops} ops, {self.target:g}x",
                "Met": "yes" if met else "no",
                "Linear": f"{ops['linear']} ops, {duration(seconds['linear'])}",
                "Ops without replay": str(ops["not replayed"]),
            }
        ]


ROWS = [
    FixedCost(kind, *targets)
    for targets in [
        (mn.Sphere(16), 12, 2.5),
        (mn.Grassmann(16, 3), 24, 5),
        (mn.SO(3), 16, 3.5),
        (mn.SE3(), 24, 5),
        (mn.SPD(3), 24, 5),
    ]
    for kind in (mn.nn.TangentHead, mn.nn.ProjectionHead)
]
