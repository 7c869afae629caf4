"""What all distributions share: shapes, checks and seeding."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from manifoldnet._core.convergence import first_item
from manifoldnet._ops.precision import free_to_read
from manifoldnet.linalg import full_precision
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import prepare
from manifoldnet.stats.sample import Points, as_tensor, checked_sample, normalized


class Law(Distribution):
    """The base class of the distributions on manifolds, a `torch.distributions.Distribution`.

    Parameters and values may be tensors, arrays or lists, with leading batch axes. A NaN item gives
    NaN for that item alone. Nothing is cached, so a distribution follows parameters that an
    optimiser changes in place.

    Args:
        manifold: Where the points lie.
        validate_args: Whether to check that points lie on the manifold and that parameters are
            valid. The default checks only where that needs no synchronisation: on the CPU, outside
            `torch.compile` and `torch.func`. Shapes are always checked.
        **parameters: For each parameter, its tensor and the number of its trailing, non-batch axes.
    """

    def __init__(
        self, manifold: Manifold, validate_args: bool | None, **parameters: tuple[Tensor, int]
    ) -> None:
        self.manifold, self._checking = manifold, validate_args
        self._axes = {name: axes for name, (_, axes) in parameters.items()}
        shapes = {name: t.shape[: t.ndim - axes] for name, (t, axes) in parameters.items()}
        super().__init__(_broadcast(shapes), torch.Size(manifold.shape), validate_args=False)
        for name, (tensor, _) in parameters.items():
            setattr(self, name, tensor)
        if self._checks(self._like):
            self._check_parameters()

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return dict.fromkeys(self._axes, constraints.dependent)

    @property
    def support(self) -> constraints.Constraint:
        return _OnManifold(self.manifold)

    def log_prob(self, value: Points) -> Tensor:
        """The log density (...) at `value` (..., *shape), relative to the Riemannian volume."""
        value = as_tensor(value, self._like)
        (points,) = prepare(self.manifold, ["value"], [value])
        if self._checks(points):
            self.manifold.validate(value, "value", allow_nan=True)
        with full_precision(points):
            return self._log_prob(points)

    def sample(
        self, sample_shape: Sequence[int] = (), *, generator: torch.Generator | None = None
    ) -> Tensor:
        """Draw points (*sample_shape, *batch_shape, *shape), with noise from `generator`."""
        with torch.no_grad():
            return self._sample(sample_shape, generator)

    def rsample(
        self, sample_shape: Sequence[int] = (), *, generator: torch.Generator | None = None
    ) -> Tensor:
        """Like `sample(sample_shape, generator=...)`, but differentiable in the parameters."""
        if not self.has_rsample:
            raise NotImplementedError(f"{type(self).__name__} has no differentiable sampler")
        return self._sample(sample_shape, generator)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """The same distribution with a larger `batch_shape`. Its parameters are not copied."""
        expanded = copy.copy(self)
        expanded._batch_shape = torch.Size(batch_shape)
        for name, axes in self._axes.items():
            tensor = getattr(self, name)
            setattr(
                expanded, name, tensor.expand(*batch_shape, *tensor.shape[tensor.ndim - axes :])
            )
        return expanded

    def __repr__(self) -> str:
        return f"{type(self).__name__} on {self.manifold}, batch shape {tuple(self.batch_shape)}"

    @property
    def _like(self) -> Tensor:
        return getattr(self, next(iter(self._axes)))

    def _log_prob(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def _draw(self, batch: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
        """One point for each item of `batch`, which ends with `batch_shape`."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        """Raise for values outside the family."""

    def _sample(self, sample_shape: Sequence[int], generator: torch.Generator | None) -> Tensor:
        with full_precision(self._like):
            return self._draw((*sample_shape, *self.batch_shape), generator)

    def _checks(self, tensor: Tensor) -> bool:
        return free_to_read(tensor) if self._checking is None else self._checking


class _OnManifold(constraints.Constraint):
    def __init__(self, manifold: Manifold) -> None:
        self.manifold, self.event_dim = manifold, len(manifold.shape)

    def check(self, value: Tensor) -> Tensor:
        return self.manifold.contains(value, 1e-4)


def _broadcast(shapes: dict[str, torch.Size]) -> torch.Size:
    given = [shape for shape in shapes.values() if shape]
    if all(shape == given[0] for shape in given):
        return given[0] if given else torch.Size()
    try:
        return torch.broadcast_tensors(*[torch.empty(s, device="meta") for s in given])[0].shape
    except RuntimeError:
        listed = ", ".join(f"{name} {tuple(shape)}" for name, shape in shapes.items())
        raise ValueError(f"the batch shapes of the parameters do not broadcast: {listed}") from None


def last_size(name: str, tensor: Tensor, axes: int) -> int:
    """The n of a tensor that has to be (..., n) or, with two axes, (..., n, n)."""
    if tensor.ndim < axes or tensor.shape[-1] < 2 or tensor.shape[-axes] != tensor.shape[-1]:
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, but needs (...{', n' * axes}) with n > 1"
        )
    return tensor.shape[-1]


def real_like(value: Points, like: Tensor) -> Tensor:
    """A parameter in the real precision and on the device of `like`. A number costs no copy."""
    if isinstance(value, (int, float)):  # torch 2.9 cannot compile a union here
        return like.real.new_full((), value)
    return as_tensor(value).to(like.device, like.real.dtype)


def refuse(bad: Tensor, name: str, reason: str) -> None:
    if bad.any():
        raise ValueError(f"{name}{first_item(bad)} {reason}")


def fitting_sample(
    manifold: Manifold, points: Points, weights: Points | None
) -> tuple[Tensor, Tensor]:
    """Finite points (..., N, *shape) and weights (..., N) that sum to 1, without gradients."""
    points = checked_sample(manifold, points).detach()
    shares = normalized(weights, points.shape[manifold.sample_axis], points).detach()
    if weights is not None:
        refuse(shares.isnan().any(-1), "weights", "must be finite")
    return points, shares


def until_accepted(propose: Callable[..., tuple[Tensor, Tensor]], *parameters: Tensor) -> Tensor:
    """Rejection sampling along the first axis. `propose` returns draws, and which it rejects."""
    draws, rejected = propose(*parameters)
    pending = rejected.nonzero()[:, 0]
    while len(pending):
        draws[pending], rejected = propose(*[p.index_select(0, pending) for p in parameters])
        pending = pending[rejected]
    return draws
