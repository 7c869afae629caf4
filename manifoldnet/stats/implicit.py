"""First derivatives of a centre found by iteration, from the condition that its pull vanishes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from manifoldnet.convergence import warn_unconverged
from manifoldnet.linalg import widen
from manifoldnet.linalg.rule import Gradients, Rule
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.descent import rounding_step

_MOST_STEPS = 200


def with_derivatives(
    solve: Callable[..., list[Tensor]], manifold: Manifold, pull: Tensor, x: Tensor, *sample: Tensor
) -> Tensor:
    """x after a Newton step of length zero, which carries the derivative of the `pull` there.

    `solve(manifold, coords, x, *sample)` applies the inverse Hessian of the cost.
    """
    step = _NewtonStep.apply((solve, manifold), manifold.to_coords(x, pull), x, *sample)
    return x + manifold.from_coords(x, step)


def solve_hessian(
    routine: str,
    manifold: Manifold,
    pull_at: Callable[[Tensor], Tensor],
    coords: Tensor,
    x: Tensor,
    smooth: Tensor | float = 1.0,
) -> Tensor:
    """Conjugate gradients, on central differences of `pull_at` in double precision.

    `smooth` (...) is the distance over which the Hessian may change wholly.
    """
    x = widen(x)
    ulp = manifold.norm(x, rounding_step(manifold, x))
    share = (ulp / smooth).clamp_min(torch.finfo(x.dtype).eps) ** (1 / 3)
    reach = (share * smooth).unsqueeze(-1)
    tol = (10 * share**2).clamp(torch.finfo(coords.dtype).eps, 1e-4).unsqueeze(-1)

    def hessian(c: Tensor) -> Tensor:
        scale = reach / c.norm(dim=-1, keepdim=True).clamp_min(1e-30)
        v = manifold.from_coords(x, scale * c)
        behind, ahead = pull_at(manifold.exp(x, torch.stack([-v, v])))
        return manifold.to_coords(x, manifold.to_tangent(x, behind - ahead)) / (2 * scale)

    remainder = direction = widen(coords)
    solution = torch.zeros_like(remainder)
    size = start = remainder.square().sum(-1, keepdim=True)
    for _ in range(min(2 * manifold.dim, _MOST_STEPS)):
        open_ = size > tol**2 * start
        if not open_.any():
            break
        image = hessian(direction)
        curvature = (direction * image).sum(-1, keepdim=True)
        length = torch.where(open_ & (curvature != 0), size / curvature, 0)
        solution, remainder = solution + length * direction, remainder - length * image
        previous, size = size, remainder.square().sum(-1, keepdim=True)
        direction = remainder + torch.where(open_, size / previous, 0) * direction
    residual = (size / start).sqrt().nan_to_num(0)
    remedy = "the centre is nearly not unique, so its gradient is unreliable"
    converged = (residual <= tol.sqrt()) | tol.isnan()  # a NaN item has had its warning
    warn_unconverged(f"the gradient of {routine}", converged[..., 0], residual[..., 0], remedy)
    return (solution + 0 * start).to(coords.dtype).contiguous()  # and it stays NaN


class _NewtonStep(Rule):
    """Zero, with the inverse Hessian as its derivative."""

    @staticmethod
    def value(solver: Any, pull: Tensor, *problem: Tensor) -> Tensor:
        return torch.zeros_like(pull)

    @staticmethod
    def vjp(solver: Any, needed: Sequence[bool], grad: Tensor, *saved: Tensor) -> Gradients:
        return [_NewtonStep.jvp(solver, [grad], *saved)]  # the Hessian is symmetric

    @staticmethod
    def jvp(solver: Any, tangents: Sequence[Tensor], pull: Tensor, *problem: Tensor) -> Tensor:
        return _LastDerivative.apply(solver, tangents[0], *problem)


class _LastDerivative(Rule):
    @staticmethod
    def value(solver: Any, *inputs: Tensor) -> Tensor:
        solve, manifold = solver
        return solve(manifold, *inputs)[0]

    @staticmethod
    def vjp(*_: Any) -> Any:
        raise RuntimeError("a mean or median has first derivatives only: detach it for higher ones")

    jvp = vjp
