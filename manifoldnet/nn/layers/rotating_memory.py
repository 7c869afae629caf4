"""A recurrent layer whose state is turned by its input."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from manifoldnet.manifolds.arguments import size

_TURN = 10.0  # radians in a whole signal, for a unit weight and input


class RotatingMemory(nn.Module):
    """A recurrent layer that returns the final state of dh/dt = (Ax) × h - λh + Bx.

    The state h is a set of 3-vectors, which the input x both rotates and adds to. A, B and λ are
    learnt. Rotations keep lengths, so gradients do not explode on long signals. The layer can learn
    to integrate a gyroscope, or to resonate at a frequency. Time runs from 0 to 1 for any length of
    signal, and the steps are composed pairwise in parallel.

    Args:
        channels: The number of input channels, each of about unit size.
        blocks: The number of rotations.
        vectors: The number of vectors that each rotation acts on. Each has its own decay rate λ.
        steps: The signal is averaged down to this many steps, a power of two.

    Examples:
        >>> mn.nn.RotatingMemory(6)(torch.randn(4, 6, 200)).shape
        torch.Size([4, 48])
    """

    cross: Tensor

    def __init__(self, channels: int, blocks: int = 8, vectors: int = 2, steps: int = 32) -> None:
        super().__init__()
        if size("steps", steps).bit_count() != 1:
            raise ValueError(f"steps is {steps}: give a power of two")
        self.steps, self.out_features = steps, 3 * size("blocks", blocks) * size("vectors", vectors)
        self.turn = nn.Linear(channels, 3 * blocks)
        self.add = nn.Linear(channels, self.out_features)
        self.log_rates = nn.Parameter(torch.linspace(-1, 2, vectors)[:, None].repeat(1, blocks))
        with torch.no_grad():  # from small turns, the gradient points to the right large ones
            self.turn.weight.mul_(0.1)
            self.turn.bias.zero_()
        axes = torch.eye(3)
        self.register_buffer("cross", torch.linalg.cross(axes[:, None], axes[None]), False)

    def forward(self, signals: Tensor) -> Tensor:
        """From `signals` (N, channels, time) to the final state (N, 3 * vectors * blocks)."""
        x = signals @ _averaging(signals.shape[-1], self.steps, signals)
        x, (vectors, blocks) = x.permute(2, 0, 1), self.log_rates.shape
        # Entries of the 3 x 3 matrices lie along the first axes, so every op is over long rows.
        turns = self.turn(x).unflatten(-1, (3, blocks)).permute(2, 0, 1, 3).contiguous()
        added = self.add(x).unflatten(-1, (3, vectors, blocks)).permute(2, 3, 0, 1, 4)
        ages = torch.linspace(1, 0, self.steps, dtype=x.dtype, device=x.device)[:, None, None]
        fading = (-self.log_rates.exp()[:, None, None] * ages).softmax(1)
        half = self._rotations(turns * (_TURN / self.steps / 2))
        maps = _product(half, torch.cat([half, added * fading], 1))  # [R | h] for each step
        while maps.shape[2] > 1:
            first, second = maps.unflatten(2, (-1, 2)).unbind(3)
            maps = _product(second, first) + F.pad(second[:, 3:], (0, 0, 0, 0, 0, 0, 3, 0))
        return maps[:, 3:, 0].permute(2, 0, 1, 3).flatten(1)

    def _rotations(self, turns: Tensor) -> Tensor:
        """Rodrigues' formula, from (3, ...) to (3, 3, ...)."""
        angle = (turns.square().sum(0) + 1e-12).sqrt()
        skew = torch.tensordot(self.cross, turns * (-angle.sin() / angle), 1)
        scaled = turns * ((angle / 2).sin() / angle)
        eye = torch.eye(3, dtype=angle.dtype, device=angle.device)[..., None, None, None]
        return skew + 2 * scaled[:, None] * scaled + eye * angle.cos()

    def extra_repr(self) -> str:
        return f"steps={self.steps}"


def _product(a: Tensor, b: Tensor) -> Tensor:
    """The first three columns of a (3, m, ...) times b (3, k, ...)."""
    return a[:, 0, None] * b[0] + a[:, 1, None] * b[1] + a[:, 2, None] * b[2]


def _averaging(length: int, steps: int, like: Tensor) -> Tensor:
    """The matrix (length, steps) of each sample's share in equal spans of time."""
    starts = torch.arange(length, device=like.device)[:, None] * steps
    edges = torch.arange(steps + 1, device=like.device) * length
    return ((edges - starts).clamp(0, steps).diff() / length).to(like.dtype)
