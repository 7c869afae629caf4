"""Train a small model on data that lies on its device, replaying one captured step on a GPU."""

import math
from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from manifoldnet._core.seeding import device_of
from manifoldnet._ops.guard import kernels_enabled
from manifoldnet.data import Samples

_WARMUP = 0.05
_EAGER_STEPS = 2  # they compile the kernels and make the optimizer's state


def train_in_memory(
    model: nn.Module,
    loss: Callable[[Tensor, Tensor], Tensor],
    samples: Samples,
    steps: int,
    batch_size: int = 128,
    lr: float = 1e-3,
    weight_decay: float = 0.01,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Train a small model with AdamW in a plain loop, without the overhead of Lightning.

    The learning rate warms up, then falls along a cosine. On CUDA the step is captured in a graph,
    so `loss` must not synchronise with the device or branch on values.

    Args:
        model: Trained in place, and left in evaluation mode.
        loss: Maps a batch of inputs and their target points to a scalar. It calls the model.
        samples: The training samples. All are moved to the model's device.
        steps: The number of optimizer steps.
        batch_size: Samples in a step.
        lr: The peak learning rate.
        weight_decay: AdamW's weight decay.
        generator: Seeds the order of the samples.

    Returns:
        The loss of each step, (steps,).
    """
    if steps < 1 or not 1 <= batch_size <= len(samples):
        raise ValueError(
            f"steps={steps}, batch_size={batch_size}: give at least one step, and batches of 1 to "
            f"{len(samples)}, the number of samples"
        )
    device = next(model.parameters()).device
    cuda = device.type == "cuda"
    inputs, points = samples.inputs[:].to(device), samples.points[:].to(device)
    point_index = samples.point_index.to(device)
    rate, value = torch.tensor(lr, device=device), torch.zeros((), device=device)
    index = torch.zeros(batch_size, dtype=torch.long, device=device)
    optimizer = torch.optim.AdamW(
        model.train().parameters(), rate, weight_decay=weight_decay, fused=True, capturable=cuda
    )

    def step() -> None:
        optimizer.zero_grad()
        result = loss(inputs[index], points[point_index[index]])
        result.backward()
        optimizer.step()
        value.copy_(result.detach())

    # The references of the factorisations wait for the device, which no graph can hold.
    advance = _Replay(step, device) if cuda and kernels_enabled() and find_spec("triton") else step
    history, per_epoch = value.new_empty(steps), len(samples) // batch_size
    for count in range(steps):
        if count % per_epoch == 0:
            order = torch.randperm(len(samples), generator=generator, device=device_of(generator))
            batches = order[: per_epoch * batch_size].to(device).view(per_epoch, batch_size)
        index.copy_(batches[count % per_epoch])
        rate.fill_(lr * warmup_cosine(count, steps))
        advance()
        history[count] = value
    optimizer.zero_grad()
    model.eval()
    if not history[-1].isfinite():
        first = int(history.isfinite().int().argmin()) + 1
        raise ValueError(f"training diverged in step {first}: lower lr")
    return history


def warmup_cosine(step: int, steps: float) -> float:
    """The share of the learning rate: it rises for 5% of the steps and falls along a cosine."""
    rise = min(1.0, (step + 1) / (_WARMUP * steps))
    return rise * (1 + math.cos(math.pi * step / steps)) / 2


class _Replay:
    """Calls `step` as it is at first, and from then on replays the kernels that it launched."""

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self.step, self.device, self.calls = step, device, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)

    def __call__(self) -> None:
        self.calls += 1
        if self.calls <= _EAGER_STEPS:
            torch.cuda.synchronize(self.device)
            with torch.cuda.stream(self.stream):
                self.step()
            torch.cuda.synchronize(self.device)
            return
        if self.calls == _EAGER_STEPS + 1:
            with torch.cuda.device(self.device), torch.cuda.graph(self.graph, stream=self.stream):
                self.step()
        self.graph.replay()
