"""Minimisation of any differentiable cost on any manifold, for a batch of problems at once."""

import cmath
import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from manifoldnet._core.convergence import warn_unconverged
from manifoldnet._core.messages import require_one_of
from manifoldnet._ops.replay import replayed
from manifoldnet._ops.rule import transformed
from manifoldnet._solvers import line_search, newton
from manifoldnet._solvers.active import choose, per_item
from manifoldnet._solvers.implicit import NewtonStep, limited_to_order
from manifoldnet._solvers.space import rounding_noise
from manifoldnet.linalg import full_precision, widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import prepare, size
from manifoldnet.manifolds.base import inherits

Cost = Callable[[Tensor], Tensor]
Method = Literal["lbfgs", "cg", "trust_region"]

_FINEST = 1e-11  # the relative change of a point that the default tolerance stands for
_PATIENCE = 16  # steps, or a third of those so far, in which an item must make some progress
_MOST_PRODUCTS = 2000


class Minimum(NamedTuple):
    """The result of `minimize`, with one entry for each problem of the batch.

    Attributes:
        point: The point found, (..., *shape), in the dtype and on the device of the start.
        value: Its cost, (...).
        converged: Whether it reached the tolerance, (...).
        residual: The norm of the Riemannian gradient at the point, (...).
    """

    point: Tensor
    value: Tensor
    converged: Tensor
    residual: Tensor


def minimize(
    manifold: Manifold,
    cost: Cost,
    x0: Tensor,
    method: Method = "lbfgs",
    *,
    tol: float | None = None,
    max_iter: int = 2000,
) -> Minimum:
    """Find a local minimum of `cost` from each start, for a batch of problems at once.

    Each problem takes its own steps and stops on its own. If any does not converge, a
    `ConvergenceWarning` names the first. A start with a gradient of exactly zero does not move,
    even at a saddle point.

    The resulting `point` and `value` have first derivatives with respect to every tensor that
    `cost` closes over, by implicit differentiation. That of `point` needs second derivatives of the
    cost. Minima may come in families, as when the cost of a frame depends only on its span. A loss
    that is constant on the family then gets its exact gradient. Any other loss gets the gradient
    for the least movement of the point, and a `ConvergenceWarning`.

    Args:
        manifold: The manifold to search.
        cost: Maps points (..., *shape) to real values (...), each of which depends on its own point
            alone. It is always given the whole batch, so it may hold data for each problem.
        x0: The starts (..., *shape), which set the dtype and the device. One start may serve a
            batch of problems.
        method: `lbfgs` stores 16 tangents for each problem, and `cg` (conjugate gradients) stores
            2. `trust_region` differentiates the cost twice, so it cannot use tensors that were made
            under `torch.inference_mode`.
        tol: The norm of the Riemannian gradient at which to stop. By default it is the change in
            the gradient when the point found moves by a relative 1e-11 (1e-6 in float32). If
            rounding stops a problem within 16 times that default, it counts as converged.
        max_iter: The largest number of steps to try.

    Returns:
        A `Minimum` with the points (..., *shape), their costs and their convergence.

    Examples:
        >>> a, M = torch.tensor([3.0, 2.0, 1.0]).diag(), mn.Sphere(3)
        >>> found = mn.optim.minimize(M, lambda x: (x @ a * x).sum(-1), M.random(5))
        >>> found.value.round(decimals=3)  # the smallest eigenvalue
        tensor([1., 1., 1., 1., 1.])
    """
    if torch.compiler.is_compiling():
        eager = torch.compiler.disable(minimize)
        return eager(manifold, cost, x0, method, tol=tol, max_iter=max_iter)
    if not isinstance(manifold, Manifold) or not callable(cost):
        raise TypeError("minimize takes a manifold, then the cost as a function, then the starts")
    require_one_of("method", method, get_args(Method))
    if tol is not None and not tol >= 0:
        raise ValueError(f"tol must be at least 0, or None, not {tol}")
    if transformed():
        raise RuntimeError("minimize has no forward mode or torch.func: use batches and backward()")
    (start,), max_iter = prepare(manifold, ["x0"], [x0]), size("max_iter", max_iter, least=0)
    manifold.validate(x0, "x0", allow_nan=True)
    inference = torch.is_inference_mode_enabled()
    with torch.inference_mode(False), torch.no_grad(), full_precision(x0):
        problem = _Problem(manifold, cost, manifold.project(start.detach().clone()), inference)
        converged, residual = problem.solve(method, tol, max_iter)
    remedy = "raise max_iter or tol, and check that the cost is finite, smooth and bounded below"
    warn_unconverged("minimize", converged, residual, remedy)
    with full_precision(x0):
        point = problem.unflattened(problem.points)
        value = cost(point)
        if value.requires_grad and torch.is_grad_enabled():
            point, value = problem.differentiable(converged), limited_to_order(1, value)
    return Minimum(point, value, converged, residual)


def _call(manifold: Manifold, member: str, x: Tensor, a: Tensor) -> Tensor:
    return getattr(manifold, member)(x, a)


class _Place(NamedTuple):
    """`slope2` is the squared gradient, `lowest` its least so far, and `longest` bounds steps."""

    items: Tensor
    goal: Tensor
    point: Tensor
    value: Tensor
    gradient: Tensor
    slope2: Tensor
    lowest: Tensor
    longest: Tensor


class _Problem(line_search.Problem):
    """The solvers see a flat batch of the items that still move, and the cost sees all."""

    weight: Tensor  # the factor that brings each cost to a scale of 1
    noise: Tensor  # the rounding of the weighted costs
    record: Tensor  # each item's value and least gradient when progress was last checked
    next_check: int

    def __init__(self, manifold: Manifold, cost: Cost, x0: Tensor, inference: bool) -> None:
        self.manifold, self.cost, self.inference, self.steps = manifold, cost, inference, 0
        self.turns_tangents = not getattr(type(manifold).inner, "is_steady", False)
        self.is_ambient = inherits(manifold, "inner")
        self.batch = x0.shape[: x0.ndim - len(manifold.shape)]
        value = cost(x0)
        if not isinstance(value, Tensor) or not value.is_floating_point():
            kind = value.dtype if isinstance(value, Tensor) else type(value).__name__
            raise TypeError(f"cost must return a real tensor, computed by torch, not {kind}")
        sizes = zip(reversed(self.batch), reversed(value.shape), strict=False)
        if value.ndim >= len(self.batch) and all(own in (1, n) for own, n in sizes):
            self.batch = value.shape  # one start may serve many problems
        self.points = x0.expand(self.batch + manifold.shape).reshape(-1, *manifold.shape).clone()
        self.eps = max(torch.finfo(x0.dtype).eps, torch.finfo(value.dtype).eps)
        self.share = max(8 * self.eps, _FINEST, manifold.resolution)
        self.most_products = min(4 * manifold.dim + 20, _MOST_PRODUCTS)

    def solve(self, method: Method, tol: float | None, max_iter: int) -> tuple[Tensor, Tensor]:
        """Descend in rounds, as the scale of a cost at its minimum is not that at the start."""
        manifold, items = self.manifold, torch.arange(len(self.points), device=self.points.device)
        start_size = manifold.largest(self.points.abs())
        weight = torch.ones_like(start_size)
        stalled = idle = torch.zeros_like(items, dtype=torch.bool)
        while True:
            x, ones = self.points, torch.ones_like(start_size)
            self.weight = ones
            value, gradient = self._evaluate(x)
            residual = self._norm(x, gradient) + 0 * value
            if tol is not None and self.steps and (converged := residual <= tol).all():
                break
            # Entries of 0 have no rounding of their own to go by.
            unit = manifold.largest(x.abs()).maximum(start_size).clamp_max(1)
            reach, floor = self._nudged(gradient, unit.masked_fill(stalled, 1))
            rounded = stalled & (residual <= 16 * floor)
            converged = (residual <= 2 * floor) | rounded if tol is None else residual <= tol
            weight = (1 / (residual + floor / self.share)).nan_to_num(1, 1)
            going = ~(converged | rounded | idle) & residual.isfinite()
            if self.steps >= max_iter or not going.any():
                break

            self.weight = weight
            goal = floor.maximum(self.share * residual) if tol is None else 0.99 * tol * ones
            goal = (weight * goal).square().masked_fill(~going, math.inf)
            slope2 = (weight * residual).square()
            gradient = per_item(weight, x) * gradient
            at = _Place(items, goal, x, weight * value, gradient, slope2, slope2, ones)
            end = self._descend(method, at, reach, weight * floor, max_iter - self.steps)
            self.points = end.point
            reached = (end.slope2 <= goal) & (goal < slope2)
            stuck = going & ~reached & (self.steps < max_iter)
            stalled = torch.where(going, stuck, stalled)
            idle = idle | (stuck & (end.lowest >= slope2) & (end.value >= at.value - self.noise))
        self.weight = weight
        return converged.view(self.batch), residual.view(self.batch)

    def move(self, at: _Place, way: Tensor) -> _Place:
        self.steps += 1
        x, longest, finite = self._map("retract", at.point, way), at.longest, None
        if self.turns_tangents:
            longest = longest.maximum(3 * self.inner(at, way, way).sqrt())
        if not cmath.isfinite(x.sum().item()):  # a factorisation in the cost would fail for all
            finite = self.manifold.largest(x.abs()).isfinite()
            x = choose(finite, x, at.point)
        value, gradient = self._evaluate(x, at.items)
        value = value if finite is None else value.masked_fill(~finite, math.nan)
        slope2 = self.inner(at._replace(point=x), gradient, gradient)
        lowest = at.lowest.minimum(slope2)
        return _Place(at.items, at.goal, x, value, gradient, slope2, lowest, longest)

    def going(self, at: _Place, way: Tensor) -> Tensor:
        going = at.slope2 > at.goal
        if self.steps >= self.next_check:
            self.next_check = self.steps + max(_PATIENCE, self.steps // 3)
            value, lowest = self.record[at.items].unbind(-1)
            going &= (at.value < value - self.noise[at.items]) | (at.lowest < 0.8 * lowest)
            self.record[at.items] = torch.stack([at.value, at.lowest], -1)
        return going

    def inner(self, at: _Place, u: Tensor, v: Tensor) -> Tensor:
        return super().inner(at, u, v) if self.is_ambient else self.manifold.inner(at.point, u, v)

    def carry(self, at: _Place, new: _Place, v: Tensor) -> Tensor:
        return self.manifold.carry_momentum(at.point, new.point, v)

    def tangent(self, at: _Place, v: Tensor) -> Tensor:
        return self._map("to_tangent", at.point, v)

    def admit(self, at: _Place, way: Tensor) -> Tensor:
        way = self.tangent(at, way)
        if not self.turns_tangents:
            return way
        # Under such a metric coordinates can grow exponentially, so steps lengthen by degrees.
        return way * per_item((at.longest * self.inner(at, way, way).rsqrt()).clamp_max(1), way)

    def unflattened(self, x: Tensor) -> Tensor:
        return x.reshape(self.batch + self.manifold.shape)

    def differentiable(self, converged: Tensor) -> Tensor:
        """The points after a Newton step of length zero."""
        manifold, x = self.manifold, self.points
        slope, hessian = self._second_order(x)

        def solve(manifold: Manifold, cotangent: Tensor, _: Tensor) -> list[Tensor]:
            # A loss that does not change along the manifold leaves only rounding to solve for.
            whole, along = (
                manifold.largest(t.abs()) for t in (cotangent, manifold.to_tangent(x, cotangent))
            )
            tol = (self.share * whole / along).nan_to_num(1, 1)
            b = manifold.to_tangent(x, manifold.riemannian_gradient(x, cotangent))
            inner = functools.partial(manifold.inner, x)
            step, left = newton.solve(hessian, inner, b, tol, self.most_products, self.share)
            solved = (left <= tol.sqrt()).view(self.batch) | ~converged
            remedy = "the minimum is not isolated, or nearly so: use only what all minima share"
            warn_unconverged("the gradient of minimize", solved, left.view(self.batch), remedy)
            return [step]

        return self.unflattened(x - NewtonStep.apply((solve, manifold), slope, slope))

    def _map(self, member: str, x: Tensor, a: Tensor) -> Tensor:
        """Replayed for a single problem. A batch shrinks, and each size would be recorded anew."""
        if len(self.points) > 1:
            return getattr(self.manifold, member)(x, a)
        return replayed(_call, self.manifold, member, x, a)

    def _descend(
        self, method: Method, at: _Place, reach: Tensor, floor: Tensor, max_iter: int
    ) -> _Place:
        self.noise = 16 * self.eps * (at.value.abs() + reach.clamp_max(1))
        self.record = torch.stack([at.value, at.lowest], -1)
        self.next_check = self.steps + max(_PATIENCE, self.steps // 3)
        radius = 0.5 * reach.masked_fill(reach == 0, 1).clamp_min(1e-3)
        radius = radius.clamp_max(1) if self.turns_tangents else radius
        if method == "trust_region":
            return newton.trust_region(
                self,
                lambda at: self._second_order(at.point, at.items)[1],
                *(at, radius, self.noise, max_iter, self.most_products),
            )
        first = (radius * at.slope2.rsqrt()).fmin(self.share * reach / floor)
        way = per_item(-first, at.point) * at.gradient
        if method == "lbfgs":
            return line_search.search(self, at, way, self.noise, max_iter)
        return line_search.search(
            self, at, way, self.noise, max_iter, directions=line_search.conjugate, pairs=1
        )

    def _nudged(self, gradient: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
        """The size of the points, and how far the gradient moves if they do by `share` of that."""
        manifold, x = self.manifold, self.points
        noise = rounding_noise((2, 1, *manifold.shape), x) / torch.finfo(x.dtype).eps
        own, aside = manifold.to_tangent(x, torch.stack([x * noise[0], noise[1].expand_as(x)]))
        nudge = own + per_item((unit / manifold.norm(x, aside)).nan_to_num(0, 0), x) * aside
        y = manifold.retract(x, self.share * nudge)
        there = self._evaluate(y)[1]
        change = self._norm(y, there - manifold.carry_momentum(x, y, gradient))
        return manifold.norm(x, nudge), change.nan_to_num(0, 0)

    def _norm(self, x: Tensor, gradient: Tensor) -> Tensor:
        return self.manifold.norm(widen(x), widen(gradient)).to(x.real.dtype)  # of any scale

    def _evaluate(self, x: Tensor, items: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The weighted costs and their gradients at the points x of some items, or of all."""
        _, value, ambient = self._first_order(x, items, create_graph=False)
        value = self.weight * value.detach().flatten().to(self.weight.dtype)
        if len(x) < len(self.points):
            value, ambient = value[items], ambient[items]
        return value, self._map("riemannian_gradient", x, ambient)

    def _first_order(self, x: Tensor, items: Any, create_graph: bool) -> tuple[Tensor, ...]:
        """All points as a leaf, their costs, and the ambient gradients of the weighted costs."""
        whole = self.points.index_copy(0, items, x) if len(x) < len(self.points) else x
        leaf, pull, ambient = self.unflattened(whole).detach(), None, None
        if self.inference and not create_graph:  # autograd refuses data made in inference mode
            value, pull = torch.func.vjp(self.cost, leaf)[:2]
        else:
            with torch.enable_grad():
                value = self.cost(leaf.requires_grad_())
        if value.shape != self.batch:
            raise ValueError(
                f"cost must give one value for each point, of shape {tuple(self.batch)}, not "
                f"{tuple(value.shape)}: sum over the axes of a point, and no others"
            )
        weight = self.weight.view(self.batch)
        if pull:
            (ambient,) = pull(weight.to(value.dtype))
        elif value.requires_grad:
            (ambient,) = torch.autograd.grad(
                value, leaf, weight, create_graph=create_graph, allow_unused=True
            )
        if ambient is None:
            raise ValueError("cost must be differentiable in the point: use torch, and no detach()")
        return leaf, value, ambient.reshape(whole.shape)

    @torch.enable_grad()
    def _second_order(self, x: Tensor, items: Tensor | None = None) -> tuple[Tensor, newton.Map]:
        """The differential along the manifold, with its graph; and products with the Hessian.

        The derivative of the projection brings in the curvature. Other terms of the connection
        vanish with the gradient, so Newton's method still converges quadratically.
        """
        leaf, _, ambient = self._first_order(x, items, create_graph=True)
        rows = items if len(x) < len(self.points) else slice(None)
        here, probe = leaf.reshape(ambient.shape)[rows], torch.zeros_like(x, requires_grad=True)
        tangent = self.manifold.to_tangent(here, probe)
        (slope,) = torch.autograd.grad(tangent, probe, ambient[rows], create_graph=True)
        slope = slope + 0 * here  # a linear cost on a flat space has no graph

        def hessian(v: Tensor) -> Tensor:
            (change,) = torch.autograd.grad(slope, leaf, v, retain_graph=True)
            return self.manifold.riemannian_gradient(x, change.reshape(ambient.shape)[rows])

        return slope, hessian
