"""Ways to maximise an objective on a manifold, with several chains in one batch."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.optim import RiemannianAdam, parameter

Objective = Callable[[Tensor], Tensor]
"""Points (chains, *shape) to their values (chains,)."""


class Search(Protocol):
    """What `OCA` takes as `search`."""

    def run(
        self,
        manifold: Manifold,
        objectives: Iterable[Objective],
        start: Tensor,
        steps: int,
        generator: torch.Generator | None = None,
    ) -> Iterator[Tensor]:
        """The points after each of `steps` steps, each of which ascends the next objective."""


@dataclass(frozen=True)
class GradientSearch:
    """Riemannian Adam, with a learning rate that falls linearly to zero.

    The unit of the criterion does not matter.

    Args:
        step: The approximate length of the first steps, as a distance on the manifold.
    """

    step: float = 0.2

    def __post_init__(self) -> None:
        _require_positive("step", self.step)

    def run(
        self,
        manifold: Manifold,
        objectives: Iterable[Objective],
        start: Tensor,
        steps: int,
        generator: torch.Generator | None = None,
    ) -> Iterator[Tensor]:
        """Yield the points (chains, *shape) of `manifold` after each of `steps` steps from `start`.

        Each step ascends the next of `objectives`, which map points to values (chains,).
        `generator` is not used.
        """
        point = parameter(manifold, start)
        # A short memory and no eps to speak of, as gradients fall fast.
        optimizer = RiemannianAdam([point], betas=(0.9, 0.99), eps=1e-20, maximize=True)
        # Adam moves each entry of a plain tensor, and each factor of a Power, by its lr.
        components = manifold.component_inner(start, start, start).numel() // len(start)
        parts = manifold.dim if manifold.is_euclidean else components
        for done, objective in zip(range(steps), objectives, strict=False):
            optimizer.param_groups[0]["lr"] = self.step * (1 - done / steps) / math.sqrt(parts)
            gradient = _value_and_gradient(objective, point)[1]
            if not done:  # criteria have units, and Adam's squares of them could leave the range
                powers = manifold.largest(gradient.abs()).frexp().exponent
                unit = manifold.per_point(powers.to(gradient.real.dtype).exp2())
            point.grad = gradient / unit
            optimizer.step()
            yield point.detach().clone()


@dataclass(frozen=True)
class StochasticSearch:
    """The annealed search of Liu, Srivastava and Gallivan (2004).

    It proposes exp(x, step · gradient + √(2 step T) · noise), with standard normal noise on the
    tangent space, accepts with probability min(1, exp(gain / T)), and multiplies T by `cooling`.

    Args:
        step: The factor of the gradient. With None each chain starts with a move of length 0.1,
            lengthens it after an acceptance and shortens it after a rejection.
        temperature: The first T. With None, the first noise is as long as the first gradient move.
        cooling: With None, T falls to a thousandth over the run.
    """

    step: float | None = None
    temperature: float | None = None
    cooling: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                _require_positive(name, value)
        if (self.cooling or 1) > 1:
            raise ValueError(f"cooling is {self.cooling}: it multiplies T, so give at most 1")

    def run(
        self,
        manifold: Manifold,
        objectives: Iterable[Objective],
        start: Tensor,
        steps: int,
        generator: torch.Generator | None = None,
    ) -> Iterator[Tensor]:
        """Yield the points (chains, *shape) of `manifold` after each of `steps` steps from `start`.

        Each step ascends the next of `objectives`, which map points to values (chains,).
        `generator` draws the noise.
        """

        def look(objective: Objective, x: Tensor) -> tuple[Tensor, Tensor]:
            value, gradient = _value_and_gradient(objective, x)
            return value, manifold.riemannian_gradient(x, gradient)

        x, previous, each = start.detach(), None, manifold.per_point
        cooling = self.cooling or 1e-3 ** (1 / max(1, steps))
        for _, objective in zip(range(steps), objectives, strict=False):
            if objective is not previous:  # gains are comparable on one mini-batch only
                value, gradient = look(objective, x)
            if previous is None:
                scales = self._scales(manifold, manifold.norm(widen(x), widen(gradient)))
                step, temperature = (scale.to(value) for scale in scales)
            previous = objective

            white = value.new_empty(len(x), manifold.dim).normal_(generator=generator)
            noise = manifold.from_coords(x, white)
            move = each(step) * gradient + each((2 * step * temperature).sqrt()) * noise
            proposal = manifold.project(manifold.exp(x, move))  # projecting sheds rounding drift
            new_value, new_gradient = look(objective, proposal)
            chance = torch.empty_like(value).uniform_(generator=generator)
            accepted = temperature * chance.log() <= new_value - value
            x = torch.where(each(accepted), proposal, x)
            gradient = torch.where(each(accepted), new_gradient, gradient)
            value = torch.where(accepted, new_value, value)
            if self.step is None:
                longer = accepted & (manifold.norm(x, move) < 1)
                step = step * torch.where(accepted, 1 + 0.1 * longer, 0.7)
            temperature = temperature * cooling
            yield x

    def _scales(self, manifold: Manifold, slope: Tensor) -> tuple[Tensor, Tensor]:
        slope = torch.where(slope > 0, slope, 1)
        step = 0.1 / slope if self.step is None else torch.full_like(slope, self.step)
        if self.temperature is None:
            return step, step * slope.square() / (2 * max(1, manifold.dim))
        return step, torch.full_like(slope, self.temperature)


def _value_and_gradient(objective: Objective, points: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        values = objective(points)
        if not values.requires_grad:
            raise ValueError(
                "the criterion has no gradient: compute it with torch, from the features or basis"
            )
        return values.detach(), torch.autograd.grad(values.sum(), points)[0]


def _require_positive(name: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive, not {value}")
