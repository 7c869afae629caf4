"""Descent on a cost along Barzilai-Borwein, L-BFGS or conjugate directions.

A step makes one trial for every item, so that none waits while another backtracks.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from manifoldnet._solvers.active import choose, iterate, per_item
from manifoldnet.linalg import dot

Place = Any
"""A named tuple of tensors (B, ...): `value`, `gradient`, and all else that an item needs."""

_FEW = 1 << 15  # numbers that torch multiplies and sums before a kernel is reached
_STRAIGHT = 0.03  # a slope that changes by less than this share tells nothing of the curvature
_LEVEL = 0.05  # conjugate gradients leave a line once its slope has fallen to this share


class Problem:
    """A cost to descend. The defaults suit tangents that all lie in one Euclidean space."""

    turns_tangents = False  # whether `inner` is of no use on tangents from earlier places

    def move(self, at: Place, way: Tensor) -> Place:
        """The place at the end of a step."""
        raise NotImplementedError

    def going(self, at: Place, way: Tensor) -> Tensor:
        """Which items should still try their next step."""
        raise NotImplementedError

    def stay(self, at: Place, refused: Place) -> Place:
        """The place to keep after a trial has failed."""
        return at

    def inner(self, at: Place, u: Tensor, v: Tensor) -> Tensor:
        """The metric. Here and below, tangents may have further leading axes."""
        axes = at.gradient.ndim - 1
        if u.numel() > _FEW or u.is_complex() or not axes:
            return dot(u, v, axes)
        return (u * v).sum(tuple(range(-axes, 0)))

    def carry(self, at: Place, new: Place, v: Tensor) -> Tensor:
        """Transport, which is needed only with `turns_tangents`."""
        return v

    def tangent(self, at: Place, v: Tensor) -> Tensor:
        return v

    def precondition(self, at: Place, v: Tensor) -> Tensor:
        """A guess at the inverse Hessian, up to a factor, times v."""
        return v

    def admit(self, at: Place, way: Tensor) -> Tensor:
        """A proposed step, made tangent and no longer than is safe."""
        return self.tangent(at, way)


class Secant(NamedTuple):
    """A step, the change of the gradient along it, and their product: 0, 0, 1 if of no use."""

    step: Tensor
    change: Tensor
    bend: Tensor


Directions = Callable[[Problem, Place, Secant, Tensor, int], Tensor]
"""The next step. It updates the memory (B, 2, pairs, ...), which starts as zeros, in place."""


class _Course(NamedTuple):
    """Where items are, the steps that they would try next, and the values that those must beat."""

    at: Place
    way: Tensor
    ceiling: Tensor
    noise: Tensor
    memory: Tensor


def quasi_newton(problem: Problem, at: Place, last: Secant, memory: Tensor, count: int) -> Tensor:
    """L-BFGS, which without memory is the method of Barzilai and Borwein.

    The inverse Hessian is (I - WYᵀ) H₀ (I - YWᵀ) + WWᵀ. Y holds the changes of the gradient, and W
    the steps, each made orthogonal to all later changes. That needs no loop over the pairs.
    """
    scale = last.bend / problem.inner(at, last.change, problem.precondition(at, last.change))
    scale = per_item(-scale.abs(), last.step)
    if not memory.shape[2]:
        return scale * problem.precondition(at, at.gradient)
    steps, changes = memory.movedim(0, 2).unbind()
    unit, slot = per_item(last.bend.rsqrt(), last.step), count % len(steps)
    step, change = unit * last.step, unit * last.change
    steps.addcmul_(per_item(problem.inner(at, steps, change), steps), step, value=-1)
    steps[slot], changes[slot] = step, change
    shares = problem.inner(at, steps, at.gradient)
    way = scale * problem.precondition(at, at.gradient - _combined(shares, changes))
    return way - _combined(shares + problem.inner(at, changes, way), steps)


def conjugate(problem: Problem, at: Place, last: Secant, memory: Tensor, count: int) -> Tensor:
    """Hestenes and Stiefel's directions. The one pair sums the secants along the present line."""
    line = memory[:, :, 0].movedim(0, 1)
    line += torch.stack([last.step, last.change])
    vectors = torch.stack([at.gradient, line[0], last.step])
    slope2, slope, last_slope = problem.inner(at, vectors, at.gradient)
    overlap, bend, _ = problem.inner(at, vectors, line[1])
    share = (overlap / bend).clamp_min(0)
    way = per_item(share, last.step) * line[0] - at.gradient
    both = torch.stack([way, last.step])
    way2, step2 = problem.inner(at, both, both)
    length = (slope2 - share * slope) / way2 * (step2 / last.bend)
    level = (slope.abs() <= _LEVEL * bend) | (bend <= 0)
    line *= per_item(~level, way)
    onward = per_item(-last_slope / last.bend, way) * last.step
    return choose(level, per_item(length, way) * way, onward)


def search(
    problem: Problem,
    at: Place,
    way: Tensor,
    noise: Tensor,
    max_iter: int,
    *,
    directions: Directions = quasi_newton,
    pairs: int = 8,
    fading: float = 1.0,
) -> Place:
    """Descend from `at`, with `way` as the first trial.

    Where values differ by less than `noise` (B,), slopes judge a step. With `fading` under 1, the
    cost may rise for a while, but not above a memory of it that fades at this rate.
    """
    counts = iter(range(max_iter))

    def advance(course: _Course) -> _Course:
        at, way, ceiling, noise, memory = course
        new = problem.move(at, way)
        old, step = at.gradient, way
        if problem.turns_tangents:
            old, step = problem.carry(at, new, torch.stack([old, step]))
        change = new.gradient - old
        bend, fall = problem.inner(new, torch.stack([change, old]), step).unbind()
        last, fall = Secant(step, change, bend), fall.abs()
        # The parabola with these slopes ends lower than it began if the bend is under two falls.
        slack = noise.copysign(torch.add(-bend, fall, alpha=1.9))
        accepted = (new.value <= ceiling + slack) & (bend < math.inf)
        curved = accepted & (bend > _STRAIGHT * fall)
        if not (plain := bool(curved.all())):
            shrink = (fall / bend).nan_to_num(0).clamp(0.1, 0.5)
            retry = choose(accepted, 4 * step, per_item(shrink, way) * way)
            nothing = torch.zeros_like(step)
            last = choose(curved, last, Secant(nothing, nothing, torch.ones_like(fall)))
            new = choose(accepted, new, problem.stay(at, new))
        if problem.turns_tangents:
            memory = problem.carry(at, new, memory.movedim(0, 2)).movedim(2, 0).contiguous()
        way = directions(problem, new, last, memory, next(counts))
        way = problem.admit(new, way if plain else choose(curved, way, retry))
        ceiling = new.value if fading == 1 else ceiling.lerp(new.value, fading)
        return _Course(new, way, ceiling, noise, memory)

    memory = way.new_zeros(len(way), 2, pairs, *way.shape[1:])
    start = _Course(at, problem.admit(at, way), at.value, noise, memory)
    return iterate(advance, lambda course: problem.going(course.at, course.way), start, max_iter)


def shortened(way: Tensor, longest: Tensor | float) -> Tensor:
    """Steps (B, ...), cut to a Euclidean length."""
    return way * per_item((longest * dot(way, way, way.ndim - 1).rsqrt()).clamp_max(1), way)


def _combined(shares: Tensor, vectors: Tensor) -> Tensor:
    """The sums of shares (k, B) times vectors (k, B, ...)."""
    rows = vectors.reshape(*shares.shape, -1).movedim(0, 1)
    return torch.bmm(shares.mT.unsqueeze(1).to(rows.dtype), rows).view(vectors.shape[1:])
