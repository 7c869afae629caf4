"""Any manifold, from its equations."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet._core.convergence import Estimate, warn_unconverged
from manifoldnet._ops.rule import Gradients, Rule, differentiating
from manifoldnet._solvers.implicit import inverse_jacobian, root_with_derivatives
from manifoldnet.linalg import dot, from_complement, to_complement
from manifoldnet.manifolds import numerical
from manifoldnet.manifolds.arguments import member, size
from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.level_set.equations import (
    Differentiated,
    Equations,
    Normals,
    generic,
    land,
    learns,
    length,
)
from manifoldnet.manifolds.level_set.flow import MAX_STEPS, flow
from manifoldnet.manifolds.level_set.shooting import mismatch, shortest
from manifoldnet.manifolds.level_set.straightening import relax

_SINGULAR = "the Jacobian of f is singular or not finite there; drop redundant equations"
_NO_ZERO = "no regular zero of f was found from there; start nearer, and drop redundant equations"
_LOST = (
    f"the geodesic meets a singular Jacobian, or needs over {MAX_STEPS} steps; check that x is on "
    "the manifold, and shorten v or raise tol"
)
_MISSED = (
    "no geodesic was found; check that both points are on one connected, regular part of the "
    "manifold, or raise tol"
)


class LevelSet(Manifold):
    """The solutions of f(x) = 0 in Rⁿ, with the metric of Rⁿ. Points have the shape `(n,)`.

    With J the Jacobian and H the Hessians of f, a geodesic solves x'' = -J⁺H(x', x') (Sommer, Lauze
    and Nielsen, 2014). All maps are numerical. An item on which a map fails is NaN, and a
    `ConvergenceWarning` names it.

    Args:
        f: A smooth torch function from `(..., n)` to `(..., k)`, or to `(...)` for one equation;
            or an `Equations`. Its k gradients must be independent. It is called in the dtype of the
            points, and gradients reach any parameters that it holds.
        n: The dimension of the ambient space.
        near: A point `(n,)` around which `random` draws. Give it too if f accepts only one device.
        tol: The error of one step of a geodesic, relative to its length. The default is 1e-11 in
            float64 and 1e-5 in float32, and the least is 1e-13 and 2e-6.

    Examples:
        >>> circle = mn.LevelSet(lambda x: x.square().sum(-1) - 1, 2)
        >>> circle.project(torch.tensor([3.0, 4.0]))
        tensor([0.6000, 0.8000])
    """

    names = ()
    log_iterates = exp_iterates = True

    def __init__(
        self,
        f: Callable[[Tensor], Tensor],
        n: int,
        *,
        near: Tensor | None = None,
        tol: float | None = None,
    ) -> None:
        self.f, self.n, self.tol = f, size("n", n, least=2), tol
        self.shape = (self.n,)
        if tol is not None and not 0 < tol < 0.1:
            raise ValueError(f"tol must be between 0 and 0.1, not {tol}")
        if near is not None and (not isinstance(near, Tensor) or near.shape != self.shape):
            raise ValueError(f"near must be a tensor of shape ({self.n},)")
        self.near = None if near is None else tuple(near.tolist())
        self.k = _count_equations(f, self.n, near)
        self.dim = self.n - self.k
        self.equations = f if isinstance(f, Equations) else Differentiated(f, self.k)

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """The end of the geodesic, with derivatives of every order.

        It takes extrapolated midpoint steps, of order 14 in float64, and returns to the manifold
        after each. Each item has its own steps: at most 2,000, each turning by about one radian.
        """
        return self._by_rows("exp", _LOST, lambda x, v: self._flow(x, v)[0], x, v)

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        """The velocity of the shortest geodesic found, with two implicit derivatives.

        Path straightening on Gauss-Lobatto nodes gives a start. Shooting, in at most 200 steps,
        is corrected by Gauss-Newton until it ends within 10 `tol` of y. A geodesic at most 1.12
        times its chord is accepted. A longer one competes with eight more paths around the chord.
        """
        return self.estimate_log(x, y).point

    @member(2)
    def estimate_log(self, x: Tensor, y: Tensor) -> Estimate:
        """`log(x, y)` as `point`, with `converged`, and the distance that y is missed by."""
        x, y = torch.broadcast_tensors(x, y)
        v, _, miss = self._search(x, y)
        if self._tracked(x, y):
            v = self._moving_log(x, y, v)
        return Estimate(v, length(v)[..., 0].isfinite(), miss)

    def dist2(self, x: Tensor, y: Tensor) -> Tensor:
        """The squared length of `log`, with three derivatives."""
        x, y = torch.broadcast_tensors(x, y)
        v, arrival, _ = self._search(x, y)
        if learns(self.equations, x):
            return self._moving_log(x, y, v).square().sum(-1)
        return _Energy.apply(self, x, y, v, arrival)

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """w' = -J⁺H(x', w), integrated along with the geodesic. It has two derivatives."""
        return self._by_rows(
            "transport", _LOST, lambda *rows: self._flow(*rows)[1][:, 1], x, self.log(x, y), v
        )

    def project(self, a: Tensor) -> Tensor:
        """The nearest point, by damped Newton steps and descent, with two implicit derivatives.

        From beyond the manifold's radius of curvature, it is only a locally nearest point.
        """
        return self._by_rows("project", _NO_ZERO, self._nearest, a)

    def retract(self, x: Tensor, v: Tensor) -> Tensor:
        """Newton steps from x + v onto the manifold, with derivatives of every order."""
        return self._by_rows("retract", _NO_ZERO, self._landed, x + v)

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return self._regular_normals(x).reject(a)

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        return to_complement(self._regular_normals(x).frame.mT, v.unsqueeze(-1)).squeeze(-1)

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        return from_complement(self._regular_normals(x).frame.mT, c.unsqueeze(-1)).squeeze(-1)

    def from_noise(self, noise: Tensor) -> Tensor:
        return self.project(noise if self.near is None else noise + noise.new_tensor(self.near))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Whether x is regular, with a Newton step under `atol` times |x| or `local_unit`."""
        with torch.no_grad():
            value, jacobian = self.equations.linearized(x)
            gap = length(Normals(jacobian).lift(value))[..., 0]
        return gap <= self.tolerance(x, atol) * length(x)[..., 0].maximum(self.local_unit(x))

    @torch.no_grad()
    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        return numerical.log_volume(self, x, v, self.local_unit(x))

    def local_unit(self, x: Tensor) -> Tensor:
        """About the radius of curvature at x, but no more than the larger of 1 and |x|."""
        jacobian, change = self.equations.bending(x.detach(), generic(x).expand_as(x))
        radius = (length(jacobian) / length(change)).amin(-2)
        return radius.fmin(length(x).clamp_min(1))[..., 0].detach()

    def _tol(self, x: Tensor) -> float:
        default = 1e-11 if x.dtype == torch.float64 else 1e-5
        return max(self.tol or default, 1e-13 if x.dtype == torch.float64 else 2e-6)

    def _tracked(self, x: Tensor, *others: Tensor) -> bool:
        return differentiating(x, *others) or learns(self.equations, x)

    def _normals(self, x: Tensor) -> Normals:
        return Normals(self.equations.linearized(x)[1])

    def _regular_normals(self, x: Tensor) -> Normals:
        with torch.set_grad_enabled(self._tracked(x) and torch.is_grad_enabled()):
            normals = self._normals(x)
        _report("to_tangent", _SINGULAR, normals.frame.flatten(-2), x)
        return normals

    def _by_rows(
        self, name: str, remedy: str, routine: Callable[..., Tensor], *tensors: Tensor
    ) -> Tensor:
        """`routine` on a flat batch, with a graph only if one is needed."""
        tensors = torch.broadcast_tensors(*tensors)
        rows = [t.reshape(-1, self.n) for t in tensors]
        with torch.set_grad_enabled(self._tracked(*rows) and torch.is_grad_enabled()):
            out = in_blocks(routine, 32 * self.k * self.n, *rows)
        out = out.reshape(tensors[0].shape)
        _report(name, remedy, out, *tensors)
        return out

    def _landed(self, a: Tensor) -> Tensor:
        return a + land(self.equations, a)[0]

    def _flow(self, x: Tensor, *vectors: Tensor) -> tuple[Tensor, Tensor]:
        if differentiating(x, *vectors):
            # Steps must also follow the turning of the tangent space, which derivatives feel even
            # where the geodesic is a straight line.
            vectors = (*vectors, generic(x).expand_as(x))
        return flow(self.equations, x, torch.stack(vectors, 1), self._tol(x))

    @torch.no_grad()
    def _search(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        def search(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
            ends = self._landed(torch.stack([x, y]))
            v, arrival, miss = shortest(self.equations, ends[0], ends[1], self._tol(x))
            apart = (x != y).any(-1, keepdim=True)  # rounding must not give dist a direction
            return v * apart, arrival * apart, miss

        rows = [t.detach().reshape(-1, self.n) for t in (x, y)]
        v, arrival, miss = (t.detach() for t in in_blocks(search, 128 * self.k * self.n, *rows))
        v, miss = v.reshape(x.shape), miss.reshape(x.shape[:-1])
        _report("log", _MISSED, v, x, y, residual=miss)
        return v, arrival.reshape(x.shape), miss

    def _moving_log(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The known logarithm v, with the derivatives of the inverse of exp."""
        with torch.no_grad():
            at_y = self._normals(y.detach())

        def miss(x: Tensor, y: Tensor, v: Tensor) -> Tensor:
            end = self._flow(x.expand_as(v).reshape(-1, self.n), v.reshape(-1, self.n))[0]
            return mismatch(end.reshape(v.shape), y, v, self._normals(x), at_y)

        return _implicit(miss, v, x, y)

    def _nearest(self, a: Tensor) -> Tensor:
        def miss(a: Tensor, x: Tensor) -> Tensor:
            value, jacobian = self.equations.linearized(x)
            normals = Normals(jacobian)
            return normals.reject(x - a) + normals.lift(value)

        with torch.no_grad():
            fixed, tol = a.detach(), torch.finfo(a.dtype).eps ** 0.85
            move = land(self.equations, fixed)[0]
            gap = torch.where(move.isnan().any(-1, keepdim=True), 1 + length(fixed), length(move))
            # Start aside: on an axis of symmetry, Newton steps can end at a farthest point or none.
            start = (move.nan_to_num() + 0.01 * gap * generic(a)).unsqueeze(1)
            offsets, _, excess = relax(self.equations, fixed[:, None], start, tol * gap[:, 0], 200)
            # Landing again sheds the rounding of an `a` that is much larger than the answer.
            x = self._landed(fixed + offsets[:, 0]).masked_fill(excess[:, None] > 100, math.nan)
        return _implicit(miss, x.detach(), a) if self._tracked(a) else x

    def _arguments(self) -> list[str]:
        return [getattr(self.f, "__name__", type(self.f).__name__), str(self.n)]


def _implicit(miss: Callable[..., Tensor], root: Tensor, *inputs: Tensor) -> Tensor:
    """The `root` of miss(*inputs, ·), as a function of the inputs."""
    inverse = inverse_jacobian(functools.partial(miss, *[t.detach() for t in inputs]), root)
    return root_with_derivatives(functools.partial(miss, *inputs), root, inverse)


class _Energy(Rule):
    """d²(x, y) from the known end velocities, which are also its gradients, but for a factor."""

    @staticmethod
    def value(_: LevelSet, x: Tensor, y: Tensor, v: Tensor, arrival: Tensor) -> Tensor:
        return dot(v, v, 1)

    @staticmethod
    def vjp(manifold: LevelSet, needed: Sequence[bool], grad: Tensor, *known: Tensor) -> Gradients:
        x, y, v, arrival = known
        gradients = []
        for wanted, a, b, log in [(needed[0], x, y, v), (needed[1], y, x, -arrival)]:
            if wanted and differentiating(x, y):
                log = manifold._moving_log(a, b, log)
            gradients.append(-2 * grad.unsqueeze(-1) * log if wanted else None)
        return gradients

    @staticmethod
    def jvp(manifold: LevelSet, tangents: Sequence[Tensor], *known: Tensor) -> Tensor:
        at_x, at_y = _Energy.vjp(manifold, [True, True], known[0].new_ones(()), *known)
        return dot(at_x * tangents[0] + at_y * tangents[1], known[0].new_ones(()), 1)  # type: ignore[operator]


def _report(
    name: str, remedy: str, out: Tensor, *inputs: Tensor, residual: Tensor | None = None
) -> None:
    """Warn of the items that are NaN although their inputs are finite."""
    fine = out.isfinite().all(-1)
    if not fine.all():
        for given in inputs:
            fine = fine | ~given.isfinite().all(-1)
        residual = length(out)[..., 0] if residual is None else residual
        warn_unconverged(f"LevelSet.{name}", fine, residual, remedy)


@torch.inference_mode(False)
@torch.enable_grad()
def _count_equations(f: Any, n: int, near: Tensor | None) -> int:
    """k, from one call on a batch whose sizes nothing else has."""
    if not callable(f):
        raise TypeError(f"f must be a function of a tensor, not {type(f).__name__}")
    points = [torch.ones(n), torch.ones(n).double()] if near is None else [near.detach()]
    batch, need = (n + 1, 1), f"f must map (..., {n}) to (..., k) with torch operations"
    for point in points:
        try:
            values = f(point.repeat(*batch, 1).requires_grad_())
            break
        except (RuntimeError, IndexError, ValueError) as error:
            if point is points[-1]:
                raise ValueError(
                    f"{need}, but it failed on {(*batch, n)}: index as x[..., 0], and pass near= "
                    f"if it needs another device ({error})"
                ) from error
    if not isinstance(values, Tensor) or values.shape[:2] != batch or values.ndim > 3:
        got = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise ValueError(
            f"{need}, but it took {(*batch, n)} to {got}: index as x[..., 0], sum over axis -1, "
            "and stack equations along axis -1"
        )
    if not values.requires_grad:
        raise ValueError(f"{need}, but its result has no gradient in x")
    k = values[0, 0].numel()
    if not 0 < k < n:
        raise ValueError(f"f gives {k} equations in {n} unknowns: it needs between 1 and {n - 1}")
    return k
