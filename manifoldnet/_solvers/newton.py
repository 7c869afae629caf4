"""Newton's equations by conjugate gradients: solved in full, or within a trust region."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._solvers.active import choose, iterate, per_item
from manifoldnet._solvers.line_search import Place, Problem

Map = Callable[[Tensor], Tensor]
Inner = Callable[[Tensor, Tensor], Tensor]


def solve(
    hessian: Map, inner: Inner, b: Tensor, tol: Tensor, max_iter: int, flat: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The x with hessian(x) = b, and the share of b that it leaves, which should be under `tol`.

    Curvatures under `flat` times the largest count as 0, and x is then a least-squares solution:
    the mean of the iterates, weighted by their inverse squared remainders, is that of MINRES.
    """
    unit = b.abs().reshape(*b.shape[: tol.ndim], -1).amax(-1)
    unit = per_item(unit + (unit == 0), b)
    b = b / unit
    size = start = inner(b, b)
    latest = mean = 0 * b  # NaN stays NaN
    stiffest, going = torch.zeros_like(size), size > tol**2 * start
    steps = _conjugate_steps(hessian, inner, b)
    for _ in range(max_iter):
        if not going.any():
            break
        direction, direction2, bend, length, left = next(steps)
        stiffest = stiffest.maximum(bend.abs() / direction2)
        going = going & ~(bend.abs() <= flat * stiffest * direction2)
        latest = latest + per_item(length, b) * direction
        share = size / (size + left)
        mean = choose(going, mean + per_item(share, b) * (latest - mean), mean)
        size = torch.where(going, share * left, size)
        going = going & (size > tol**2 * start)
    return unit * mean, torch.where(start > 0, size / start, 0).sqrt()


class _Region(NamedTuple):
    at: Place
    radius: Tensor
    noise: Tensor


def trust_region(
    problem: Problem,
    hessian_at: Callable[[Place], Map],
    at: Place,
    radius: Tensor,
    noise: Tensor,
    max_iter: int,
    most_products: int,
) -> Place:
    """Absil, Baker and Gallivan's method. Places hold their `goal` for the squared gradient.

    The cost is scaled so that its gradient is at most about 1. `noise` is as in `search`.
    """

    def advance(region: _Region) -> _Region:
        at, radius, noise = region
        inner, b = functools.partial(problem.inner, at), problem.tangent(at, -at.gradient)
        size = inner(b, b)
        enough = (size * size.sqrt().clamp_max(0.01)).maximum(0.1 * at.goal)
        way, length2, gain = _truncated(hessian_at(at), inner, b, radius**2, enough, most_products)
        new = problem.move(at, way)
        fall = at.value - new.value
        # The trapezoid rule on the slopes still sees a fall that is lost in the values' rounding.
        by_slopes = (inner(b, way) - problem.inner(new, new.gradient, way)) / 2
        ratio = (torch.where(fall.abs() <= noise, by_slopes, fall) + 0 * by_slopes) / gain
        wider = torch.where(ratio > 0.75, radius.maximum(2 * length2.sqrt()), radius)
        radius = torch.where(ratio > 0.25, wider, 0.25 * length2.sqrt().fmin(radius))
        return _Region(choose(ratio > 0.1, new, at), radius, noise)

    def going(region: _Region) -> Tensor:
        return problem.going(region.at, region.at.gradient)

    return iterate(advance, going, _Region(at, radius, noise), max_iter)


def _truncated(
    hessian: Map, inner: Inner, b: Tensor, radius2: Tensor, enough: Tensor, max_iter: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Steihaug's step toward the least of the model; its squared length; the model's fall."""
    way, size = torch.zeros_like(b), inner(b, b)
    way2 = overlap = gain = torch.zeros_like(size)
    going, steps = size > 0, _conjugate_steps(hessian, inner, b)
    for _ in range(max_iter):
        direction, direction2, bend, full, left = next(steps)
        edge = ((overlap**2 + direction2 * (radius2 - way2)).sqrt() - overlap) / direction2
        inside = (bend > 0) & (full < edge)
        length = torch.where(inside, full, edge)
        way = choose(going, way + per_item(length, b) * direction, way)
        way2 = torch.where(going, way2 + length * (2 * overlap + length * direction2), way2)
        gain = torch.where(going, gain + length * (size - 0.5 * length * bend.nan_to_num(0)), gain)
        overlap, size = left / size * (overlap + length * direction2), left
        going = going & inside & (left > enough)
        if not going.any():
            break
    return way, way2, gain


def _conjugate_steps(hessian: Map, inner: Inner, b: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Each direction, its square, its bend, the step along it, and the squared remainder then."""
    remainder = direction = b
    size = direction2 = inner(b, b)
    while True:
        image = hessian(direction)
        bend = inner(direction, image)
        length = (size / bend).nan_to_num(0, 0, 0)
        remainder = remainder - per_item(length, b) * image
        previous, size = size, inner(remainder, remainder)
        yield direction, direction2, bend, length, size
        share = (size / previous).nan_to_num(0, 0, 0)
        direction = remainder + per_item(share, b) * direction
        direction2 = size + share**2 * direction2
