"""Derivatives of what iteration has found, through Newton steps of length zero."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from manifoldnet._core.convergence import warn_unconverged
from manifoldnet._ops.pullback import Map, pullback
from manifoldnet._ops.rule import Gradients, Rule
from manifoldnet._solvers import newton
from manifoldnet._solvers.space import Space, rounding_step
from manifoldnet.linalg import matmul, widen
from manifoldnet.linalg.scalar import elementwise

_MOST_STEPS = 200


def with_derivatives(
    solve: Callable[..., list[Tensor]], manifold: Space, pull: Tensor, x: Tensor, *sample: Tensor
) -> Tensor:
    """x after a Newton step of length zero, which carries the derivative of the `pull` there.

    `solve(manifold, coords, x, *sample)` applies the inverse Hessian of the cost.
    """
    step = NewtonStep.apply((solve, manifold), manifold.to_coords(x, pull), x, *sample)
    return x + manifold.from_coords(x, step)


def solve_hessian(
    routine: str,
    manifold: Space,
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
    tol = (10 * share**2).clamp(torch.finfo(coords.dtype).eps, 1e-4)

    def hessian(c: Tensor) -> Tensor:
        scale = reach / c.norm(dim=-1, keepdim=True).clamp_min(1e-30)
        v = manifold.from_coords(x, scale * c)
        behind, ahead = pull_at(manifold.exp(x, torch.stack([-v, v])))
        return manifold.to_coords(x, manifold.to_tangent(x, behind - ahead)) / (2 * scale)

    tol, steps = tol.expand(coords.shape[:-1]), min(2 * manifold.dim, _MOST_STEPS)
    solution, residual = newton.solve(hessian, torch.linalg.vecdot, widen(coords), tol, steps)
    remedy = "the centre is nearly not unique, so its gradient is unreliable"
    converged = (residual <= tol.sqrt()) | tol.isnan()  # a NaN item has had its warning
    warn_unconverged(f"the gradient of {routine}", converged, residual, remedy)
    return solution.to(coords.dtype).contiguous()


class NewtonStep(Rule):
    """Zero, with the inverse Hessian as its derivative in the pull.

    The constant is (solve, owner), and `solve(owner, vector, *problem)[0]` applies that inverse.
    """

    @staticmethod
    def value(solver: Any, pull: Tensor, *problem: Tensor) -> Tensor:
        return torch.zeros_like(pull)

    @staticmethod
    def vjp(solver: Any, needed: Sequence[bool], grad: Tensor, *saved: Tensor) -> Gradients:
        return [NewtonStep.jvp(solver, [grad], *saved)]  # the Hessian is symmetric

    @staticmethod
    def jvp(solver: Any, tangents: Sequence[Tensor], pull: Tensor, *problem: Tensor) -> Tensor:
        return _LastDerivative.apply(solver, tangents[0], *problem)


class _LastDerivative(Rule):
    @staticmethod
    def value(solver: Any, *inputs: Tensor) -> Tensor:
        solve, owner = solver
        return solve(owner, *inputs)[0]

    @staticmethod
    def vjp(*_: Any) -> Any:
        raise RuntimeError("a centre or minimum has first derivatives only: detach it for more")

    jvp = vjp


def inverse_jacobian(f: Map, z: Tensor) -> Tensor:
    """The pseudo-inverse (..., n, n) of the Jacobian of f, which is given n copies (n, ..., n)."""
    n = z.shape[-1]
    copies = z.expand(n, *z.shape)
    axes = torch.eye(n, dtype=z.dtype, device=z.device).reshape(n, *[1] * (z.ndim - 1), n)
    with torch.no_grad():
        jacobian = pullback(f, copies)[1](axes.expand_as(copies)).detach().movedim(0, -2)
    return torch.linalg.pinv(jacobian.nan_to_num(0, 0, 0), atol=torch.finfo(z.dtype).eps ** 0.6)


def root_with_derivatives(f: Map, root: Tensor, inverse: Tensor) -> Tensor:
    """The known `root` of f, with two derivatives in all that f depends on.

    `inverse` is that of the Jacobian of f there. Each Newton step of length 0 adds one order.
    """
    for _ in range(2):
        miss = f(root)
        step = matmul(inverse, (miss - miss.detach()).unsqueeze(-1)).squeeze(-1)
        root = root - step
    return limited_to_order(2, root)


def limited_to_order(highest: int, a: Tensor) -> Tensor:
    """`a`, with an error in place of the higher derivatives, which would be wrong."""
    return a + elementwise(functools.partial(_zero, highest), a)


def _zero(highest: int, t: Tensor, order: int) -> Tensor:
    if order > highest:
        known = "two derivatives" if highest == 2 else "first derivatives only"
        raise RuntimeError(f"a result found by iteration has {known}: detach it for more")
    return torch.zeros_like(t)
