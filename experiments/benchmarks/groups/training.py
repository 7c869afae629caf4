"""A training step

This is the shipped `grassmannnet` config on 100 people. Each part is timed alone, forward and
backward. The whole step is the mean over an epoch, and includes Lightning's loop.
"""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from experiments.benchmarks.row import Record
from experiments.benchmarks.timing import Clock, duration

_EPOCHS = 2  # the first warms up
_WHOLE = "Whole step, with Lightning"


@dataclass(frozen=True)
class Step:
    """The parts of a step of a training config, forward and backward, and the mean whole step."""

    name: str
    config: str
    overrides: Sequence[str]

    def measure(self, clock: Clock) -> Record:
        from manifoldnet.cli.console import quiet_lightning  # Lightning is slow to import
        from manifoldnet.training.config.settings import plan_run
        from manifoldnet.training.selection.fitting import Training

        trainer = {"max_epochs": _EPOCHS, "accelerator": clock.device, "limit_val_batches": 0}
        trainer["enable_progress_bar"] = False
        words = [*self.overrides, *(f"--trainer.{key}={value}" for key, value in trainer.items())]
        ends: list[float] = []
        with warnings.catch_warnings():
            quiet_lightning()
            training = Training(*plan_run(self.config, overrides=words))
            module: Any = training.regressor
            module.on_train_epoch_end = lambda: ends.append(time.perf_counter())
            training.run()
        whole = (ends[-1] - ends[-2]) / training.trainer.num_training_batches

        module.to(clock.device).train()
        samples, head = training.data.training_samples, module.head
        rows = torch.randperm(len(samples))[: training.data.batch_size].tolist()
        inputs, targets = (each.to(clock.device) for each in samples.take(rows))
        features = module.backbone(inputs).detach().requires_grad_()
        raw = head.linear(features).detach().requires_grad_()

        def through(output: Tensor, gradient: Tensor | None, *leaves: Tensor) -> None:
            torch.autograd.grad(output, leaves, gradient)

        def geometry() -> None:
            head.linear.forward = lambda _: raw
            through(module.loss_of(features, targets), None, raw)
            del head.linear.forward

        backbone, linear = list(module.backbone.parameters()), list(head.linear.parameters())
        module.loss_of(module.backbone(inputs), targets).backward()
        parts = {
            "Backbone": lambda: through(module.backbone(inputs), features, *backbone),
            "The head's linear layer": lambda: through(
                head.linear(features), raw, features, *linear
            ),
            "Geometry of head and loss": geometry,
            "Optimizer": module.make_optimizer(module.parameters()).step,
            "Fetching the batch": lambda: samples.take(rows),
        }
        timers = {name: clock.timer(call) for name, call in parts.items()}
        return clock.medians(timers, 1.0) | {_WHOLE: whole}

    def lines(self, record: Record, device: str) -> list[dict[str, str]]:
        return [
            {
                "Work": self.name * (number == 0),
                "Part": part,
                "Time": duration(seconds),
                "Share": f"{seconds / record[_WHOLE]:.0%}",
            }
            for number, (part, seconds) in enumerate(record.items())
        ]


_FEW = ["--data.people=100"]
_DIRECT = ["--model.head=manifoldnet.nn.ProjectionHead", "--model.loss=manifoldnet.nn.GeodesicLoss"]
ROWS = [
    Step("GrassmannNet, 64 x (784, 5), tangent loss", "grassmannnet", _FEW),
    Step("GrassmannNet, direct head and geodesic loss", "grassmannnet", _FEW + _DIRECT),
]
