"""The active set: items leave a batch as they finish, so that the slowest do not hold up all.

A state is a tensor with the items along its first axis, or a named tuple of states.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

State = TypeVar("State")


def iterate(
    advance: Callable[[State], State], going: Callable[[State], Tensor], state: State, max_iter: int
) -> State:
    """The state of each item once it is no longer `going`, or after `max_iter` steps."""
    whole, items = None, torch.empty(0)
    for _ in range(max_iter):
        moving = going(state)
        kept = moving.nonzero()[:, 0]
        if not len(kept):
            break
        if len(kept) < len(moving):
            if whole is None:
                whole, items = _each(torch.clone, state), kept
            else:
                ended = (~moving).nonzero()[:, 0]
                put(whole, items[ended], take(state, ended))
                items = items[kept]
            state = take(state, kept)
        state = advance(state)
    return state if whole is None else put(whole, items, state)


def take(state: State, items: Tensor) -> State:
    return _each(lambda t: t.index_select(0, items), state)


def put(state: State, items: Tensor, part: State) -> State:
    """Overwrite some items, in place."""
    return _each(lambda t, new: t.index_copy_(0, items, new), state, part)


def choose(mask: Tensor, a: State, b: State) -> State:
    """For each item, a where `mask` holds and b elsewhere."""
    return _each(lambda s, t: s if s is t else torch.where(per_item(mask, s), s, t), a, b)


def per_item(values: Tensor, like: Tensor) -> Tensor:
    """`values` with axes appended, to multiply `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def _each(function: Callable[..., Tensor], *states: Any) -> Any:
    if isinstance(states[0], Tensor):
        return function(*states)
    return type(states[0])(*[_each(function, *parts) for parts in zip(*states, strict=True)])
