"""The active set: items leave a batch as they finish, so that the slowest do not hold up all.

A state is a tensor with the items along its first axis, or a tuple of states.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

State = TypeVar("State", bound=Any)


def iterate(
    advance: Callable[[State], State],
    going: Callable[[State], Tensor],
    state: State,
    max_iter: int,
) -> Any:
    """The first part of each item's state, once it is not `going` or after `max_iter` steps."""
    parts, places, items = [], [], None
    for _ in range(max_iter):
        moving = going(state)
        kept = moving.nonzero()[:, 0]
        if not len(kept):
            break
        if len(kept) < len(moving):
            ended = (~moving).nonzero()[:, 0]
            parts.append(take(state[0], ended))
            places.append(ended if items is None else items[ended])
            state, items = take(state, kept), kept if items is None else items[kept]
        state = advance(state)
    if items is None:
        return state[0]
    whole = _each(lambda *tensors: torch.cat(tensors), *parts, state[0])
    return take(whole, torch.cat([*places, items]).argsort())


def take(state: State, items: Tensor) -> State:
    return _each(lambda t: t.index_select(0, items), state)


def choose(mask: Tensor, a: State, b: State) -> State:
    """For each item, a where `mask` holds and b elsewhere."""
    return _each(lambda s, t: s if s is t else torch.where(per_item(mask, s), s, t), a, b)


def per_item(values: Tensor, like: Tensor) -> Tensor:
    """`values` with axes appended, to multiply `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def _each(function: Callable[..., Tensor], *states: Any) -> Any:
    if isinstance(states[0], Tensor):
        return function(*states)
    parts = [_each(function, *parts) for parts in zip(*states, strict=True)]
    return getattr(states[0], "_make", tuple)(parts)
