"""The two ways in which a layer moves a point: by learning it, and by following the batches."""

import torch
from torch import Tensor, nn

from manifoldnet.manifolds import Manifold
from manifoldnet.nn.pole import WithPole


def displaced(manifold: Manifold, pole: Tensor, offsets: Tensor) -> Tensor:
    """The points at coordinates (..., dim) from a pole, which any optimiser may learn."""
    return manifold.bounded_exp(pole, manifold.from_coords(pole, offsets.to(pole.real.dtype)))


def overwrite(module: nn.Module, buffer: str, value: Tensor) -> None:
    """Update a statistic that the forward pass has read."""
    old = getattr(module, buffer)
    if torch.compiler.is_compiling():  # its backward would read the changed buffer, not our copy
        setattr(module, buffer, value.to(old.dtype))
    else:
        old.copy_(value)


class RunningMeans(WithPole):
    """A mean for each domain, in `pole` (domains, *shape), and the `batches` that each has seen.

    Each batch is one step of stochastic descent towards the Karcher mean. The layer has taken the
    logarithms already, so the step costs nothing for each item.
    """

    batches: Tensor

    def __init__(self, manifold: Manifold, start: Tensor, domains: int, momentum: float) -> None:
        super().__init__()
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must be between 0 and 1, not {momentum}")
        self.manifold, self.momentum = manifold, momentum
        self.register_buffer("pole", start.expand(domains, *manifold.shape).clone())
        self.register_buffer("batches", torch.zeros(domains, dtype=torch.long))

    @torch.no_grad()
    def follow(self, mean_logs: Tensor, present: Tensor | bool = True) -> Tensor:
        """Step along `mean_logs` (domains, *shape), and return the share of the way for each."""
        manifold = self.manifold
        moves = manifold.largest(mean_logs.abs()).isfinite() & present
        self.batches += moves
        # The first batches are averaged, so that the start leaves no trace.
        rate = (1 / self.batches.to(mean_logs.real.dtype)).clamp(self.momentum, 1) * moves
        step = manifold.per_point(rate) * mean_logs.where(manifold.per_point(moves), 0)
        moved = manifold.project(manifold.exp(self.pole, step))
        overwrite(self, "pole", moved.where(manifold.per_point(moves), self.pole))
        return rate

    @torch.no_grad()
    def settle(self, domain: int, mean: Tensor) -> None:
        """Put one mean at a point that is known to be right, so that `momentum` alone moves it."""
        self.pole[domain] = mean
        self.batches[domain] = torch.iinfo(torch.int32).max

    def extra_repr(self) -> str:
        return f"domains={len(self.batches)}, momentum={self.momentum}"
