"""What a manifold is before any geometry: the shape of its points, and its own identity."""

import inspect
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.torch_private import tree_map_only
from manifoldnet.manifolds.compiled_loops import TOKEN, register


class Layout:
    """Points are tensors (..., *shape). Two manifolds are equal if their attributes are."""

    shape: tuple[int, ...]
    dim: int
    is_complex: bool = False
    replays: ClassVar[bool] = False  # whether its maps are pure functions; never inherited

    def __init__(self) -> None:
        register(self)

    @property
    def sample_axis(self) -> int:
        """The axis of the N in a sample (..., N, *shape), counted from the end."""
        return -len(self.shape) - 1

    @property
    def replay_key(self) -> tuple[Any, ...] | None:
        """All that its maps depend on, if heads and losses may replay them; otherwise None."""
        if "replays" not in vars(type(self)) or not self.replays:
            return None
        return type(self), *(vars(self) | {TOKEN: None}).values()

    def flat_entries(self, a: Tensor) -> Tensor:
        """The entries of each item along one axis."""
        return a.flatten(-len(self.shape)) if self.shape else a.unsqueeze(-1)

    def per_point(self, values: Tensor) -> Tensor:
        """One number per item, shaped to multiply points or tangents."""
        return values.reshape((*values.shape, *[1] * len(self.shape)))

    def _per_point_time(self, t: float | Tensor, like: Tensor) -> float | Tensor:
        """The t of `geodesic`, ready to multiply tangents such as `like`."""
        return self.per_point(t.to(like.real)) if isinstance(t, Tensor) else t

    def largest(self, a: Tensor) -> Tensor:
        """The largest entry of each item."""
        return a.amax(tuple(range(-len(self.shape), 0))) if self.shape else a

    def zero_for_each(self, *tensors: Tensor) -> Tensor:
        """A real zero for each item of their common batch."""
        like = torch.broadcast_tensors(*tensors)[0]
        return like.real.new_zeros(like.shape[: like.ndim - len(self.shape)])

    @staticmethod
    def tolerance(x: Tensor, atol: float | None) -> float:
        """The tolerance of `contains`."""
        if atol is not None:
            return atol
        return 1e-6 if x.dtype in (torch.float64, torch.complex128) else 1e-4

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != TOKEN}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        register(self)

    def _arguments(self) -> list[str]:
        parameters = inspect.signature(type(self).__init__).parameters.values()
        return [
            repr(getattr(self, p.name))
            if p.default is p.empty
            else f"{p.name}={getattr(self, p.name)!r}"
            for p in parameters
            if hasattr(self, p.name) and getattr(self, p.name) is not p.default
        ]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"

    def __eq__(self, other: object) -> bool:
        return self is other or (type(self) is type(other) and _values(self) == _values(other))

    def __hash__(self) -> int:
        return hash((type(self), self.shape))


def _values(manifold: object) -> Any:
    """Its attributes with arrays as lists, which compare as a whole and not entry by entry."""
    return tree_map_only((Tensor, np.ndarray), lambda a: a.tolist(), manifold.__getstate__())
