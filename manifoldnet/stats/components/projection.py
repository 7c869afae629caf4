"""The nearest points of a geodesic subspace exp(mean, span of some axes), and their derivatives.

Everything is in the coordinates `to_coords(mean, ·)`. Axes are orthonormal rows (..., k, dim), and
the scores c of a point x minimise g(cᵀ axes), where g(w) = d²(exp(mean, w), x).
"""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from manifoldnet._core.blocks import block_slices
from manifoldnet._core.seeding import host_noise
from manifoldnet._ops.pullback import pullback
from manifoldnet._solvers.active import choose, iterate
from manifoldnet._solvers.implicit import root_with_derivatives
from manifoldnet.linalg import dot, eigh, matmul, safe_sqrt, sym
from manifoldnet.manifolds import Manifold, Sphere
from manifoldnet.stats.components.covariance import tangent_coords

Objective = Literal["variance", "residual"]

_MAX_NEWTON_STEPS = 50
_FLAT = 1e-3  # a curvature of g, which is 2 in a vector space
_ASIDE = 0.8  # how far to probe, as a share of the distance to the point
_CONVEX, _LANCZOS_STEPS = 0.1, 12


class Fit(NamedTuple):
    """For each of S sets of axes and N points: the projection, and its two squared distances."""

    scores: Tensor
    variance: Tensor
    residual: Tensor
    converged: Tensor


class _Minimum(NamedTuple):
    """g at the scores, its gradient, its Hessian times the axes, and the inverse in the scores."""

    scores: Tensor
    value: Tensor
    gradient: Tensor
    bend: Tensor
    inverse: Tensor
    converged: Tensor


def projector(manifold: Manifold, mean: Tensor, points: Tensor) -> "Projector":
    """The best way to project points (N, *shape)."""
    return (SphereProjector if type(manifold) is Sphere else Projector)(manifold, mean, points)


class Projector:
    """Newton's method from the linear projection, for all points and sets of axes in one batch.

    In `gain`, the points that the mask `ambiguous` names always count by their residual.
    """

    def __init__(self, manifold: Manifold, mean: Tensor, points: Tensor) -> None:
        self.manifold, self.mean, self.points = manifold, mean, points
        with torch.no_grad():
            self.coords = tangent_coords(manifold, mean, points)
        # The unit of all tolerances. Equal points still differ by rounding.
        least = 1e-6 * min(1, float(mean.abs().max()))
        self.spread = max(least, float(dot(self.coords, self.coords, 1).nanmean().sqrt())) or 1.0
        self.ambiguous = torch.zeros_like(self.coords[:, 0], dtype=torch.bool)

    def point_at(self, coords: Tensor) -> Tensor:
        return self.manifold.exp(self.mean, self.manifold.from_coords(self.mean, coords))

    def gap(self, coords: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """g and its gradient."""
        value, pull = pullback(lambda w: self.manifold.dist2(self.point_at(w), points), coords)
        return value, pull(torch.ones_like(value))

    @torch.no_grad()
    def beyond_convexity(self) -> Tensor:
        """The points (N,) whose g is not convex at the mean.

        On some geodesics the mean is then locally farthest from the point, with a nearer point on
        either side, so the projection leaps as an axis turns. Lanczos steps find the least
        curvature.
        """
        steps, spacing = min(self.manifold.dim, _LANCZOS_STEPS), 1e-5 * self.spread
        noise = host_noise((steps, self.manifold.dim), self.coords)
        least = []
        for rows in self._blocks(noise):
            points, bend = self.points[rows, None], 0 * self.coords[rows, None]
            level, basis, bends = self.gap(bend, points)[1], bend[:, :0], bend[:, :0]
            for aside in noise:
                way = bend + 1e-6 * aside  # which goes on where the steps have closed a subspace
                for _ in range(2):
                    way = normalize(way - matmul(matmul(way, basis.mT), basis), dim=-1)
                bend = (self.gap(spacing * way, points)[1] - level) / spacing
                basis, bends = torch.cat([basis, way], 1), torch.cat([bends, bend], 1)
            least.append(eigh(sym(matmul(bends, basis.mT))).values.amin(-1))
        return ~(torch.cat(least) > _CONVEX)

    def near_cut_locus(self, coords: Tensor) -> Tensor:
        """Whether the geodesics to these coordinates (..., dim) are, or soon are, not shortest."""
        further = 1.01 * coords
        shortest = self.manifold.dist2(self.mean, self.point_at(further))
        return shortest < dot(further, further, 1) - 1e-4 * self.spread**2

    def fit(self, axes: Tensor) -> Fit:
        """The projections on the subspaces of axes (S, k, dim)."""
        fits = []
        with torch.no_grad():
            for rows in self._blocks(axes):
                found = self._minimize(axes, rows, matmul(self.coords[rows], axes.mT), 1e-5)
                variance = self.manifold.dist2(self.mean, self.point_at(matmul(found.scores, axes)))
                fits.append((found.scores, variance, found.value, found.converged))
        return Fit(*(torch.cat(parts, 1) for parts in zip(*fits, strict=True)))

    def scores(self, axes: Tensor) -> tuple[Tensor, Tensor]:
        """The scores (N, k) on axes (k, dim), with derivatives in the points; and convergence."""
        parts = []
        for rows in self._blocks(axes):
            with torch.no_grad():
                found = self._minimize(
                    axes[None], rows, matmul(self.coords[rows], axes.mT)[None], 1e-5
                )
            scores, points = found.scores[0], self.points[rows]
            if points.requires_grad and torch.is_grad_enabled():

                def slope(c: Tensor, points: Tensor = points) -> Tensor:
                    return matmul(self.gap(matmul(c, axes), points)[1], axes.mT)

                scores = root_with_derivatives(slope, scores, found.inverse[0])
            parts.append((scores, found.converged[0]))
        scores, converged = map(torch.cat, zip(*parts, strict=True))
        return scores, converged

    @torch.no_grad()
    def gain(
        self, axes: Tensor, weights: Tensor, objective: Objective, start: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The mean variance, or minus the mean residual (S,); its gradient in the axes; the scores.

        The scores follow the axes as the condition axes · ∇g = 0 demands. The residual is
        stationary in them, so only the variance needs their derivative.
        """
        value, gradient, scores = axes.new_zeros(len(axes)), torch.zeros_like(axes), []
        for rows in self._blocks(axes):
            found, share = self._minimize(axes, rows, start[:, rows], 1e-3), weights[rows, None]
            each, slope = -found.value, -found.gradient
            if objective == "variance":
                sure = ~self.ambiguous[rows, None]
                variance, rise = self.gap(matmul(sure * found.scores, axes), self.mean)
                multiplier = matmul(matmul(rise, axes.mT).unsqueeze(-2), found.inverse)
                rise = rise - matmul(multiplier, found.bend).squeeze(-2)
                each, slope = variance.where(sure[:, 0], each), rise.where(sure, slope)
                gradient -= matmul((sure * share * multiplier.squeeze(-2)).mT, found.gradient)
            value += dot(each, share[:, 0], 1)
            gradient += matmul((share * found.scores).mT, slope)
            scores.append(found.scores)
        return value, gradient, torch.cat(scores, 1)

    def _blocks(self, axes: Tensor) -> list[slice]:
        sizes = 8, axes[..., 0].numel(), *self.manifold.shape
        return list(block_slices(len(self.points), axes, *sizes))

    def _minimize(self, axes: Tensor, rows: slice, start: Tensor, tol: float) -> _Minimum:
        """The least g for axes (S, k, dim) and some n points, from scores (S, n, k).

        Each minimum is probed from afar, along the axes of its Hessian. Where g has risen much less
        than in a vector space, there may be a nearer point, and the search is repeated from there.
        """
        sets, count = start.shape[:2]
        each = torch.arange(sets * count, device=start.device)
        axes, points = axes[each // count], self.points[rows][each % count]
        best = self._newton(start.flatten(0, 1), axes, points, tol)
        aside = eigh(best.inverse).vectors.mT * (_ASIDE * best.value.sqrt())[:, None, None]
        probes = best.scores.unsqueeze(1) + torch.cat([aside, -aside], 1)
        values = self.manifold.dist2(self.point_at(matmul(probes, axes)), points.unsqueeze(1))
        values, places = values.topk(2, largest=False)
        bar = best.value * (1 + 0.4 * _ASIDE**2) - (tol * self.spread) ** 2
        items, ranks = (values < bar.unsqueeze(1)).nonzero(as_tuple=True)
        if len(items):
            rivals = self._newton(
                probes[items, places[items, ranks]], axes[items], points[items], tol
            )
            for rank in range(2):
                margin = best.value[items] - rivals.value
                nearer = (ranks == rank) & rivals.converged & (margin > (tol * self.spread) ** 2)
                for kept, new in zip(best, rivals, strict=True):
                    kept[items[nearer]] = new[nearer]
        return _Minimum(*(t.unflatten(0, (sets, count)) for t in best))

    def _newton(self, scores: Tensor, axes: Tensor, points: Tensor, tol: float) -> _Minimum:
        """Damped Newton steps on a flat batch; the last, under `tol`, is not checked."""

        def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
            best, step, axes, points = state
            trial, newton = self._visit(best.scores + step, axes, points, tol)
            better = trial.value <= best.value + 1e-9 * self.spread**2
            return choose(better, trial, best), choose(better, newton, 0.25 * step), axes, points

        def going(state: tuple[Any, ...]) -> Tensor:
            return ~state[0].converged & state[0].value.isfinite()

        start = *self._visit(scores, axes, points, tol), axes, points
        return iterate(advance, going, start, _MAX_NEWTON_STEPS)

    def _visit(
        self, scores: Tensor, axes: Tensor, points: Tensor, tol: float
    ) -> tuple[_Minimum, Tensor]:
        """The model of g at scores (P, k), and the step that it suggests.

        The Hessian is a difference of exact gradients, which join the same batch. That costs
        less than a second backward pass, and far less where exp and log are iterations.
        """
        spacing = 1e-5 * self.spread
        coords = matmul(scores.unsqueeze(1), axes)
        values, gradients = self.gap(
            torch.cat([coords, coords + spacing * axes], 1), points[:, None]
        )
        value, gradient = values[:, 0], gradients[:, :1]
        bend = (gradients[:, 1:] - gradient) / spacing
        curvatures, turn = eigh(sym(matmul(bend, axes.mT)))
        slope = matmul(matmul(gradient, axes.mT), turn)[:, 0]
        stiffness = curvatures.abs().clamp_min(_FLAT)
        reach = value.sqrt().unsqueeze(1) + 0.1 * self.spread
        # Leave a ridge even where it is level.
        way = torch.where(curvatures < -_FLAT, -reach.copysign(slope), -slope / stiffness)
        size = way.norm(dim=-1, keepdim=True)
        step = matmul((way * (0.5 * reach / size).clamp_max(1)).unsqueeze(1), turn.mT)
        converged = size[:, 0] <= tol * self.spread
        last = step * converged[:, None, None]
        found = _Minimum(
            scores + last[:, 0],
            (value + 0.5 * dot(slope, way, 1) * converged).clamp_min(0),
            (gradient + matmul(last, bend))[:, 0],
            bend,
            matmul(turn / stiffness.unsqueeze(1), turn.mT),
            converged,
        )
        return found, step[:, 0]


class SphereProjector(Projector):
    """Subspaces are great spheres, and the nearest point lies under the linear projection."""

    def fit(self, axes: Tensor) -> Fit:
        frame = self.manifold.from_coords(self.mean, axes)
        frame = torch.cat([self.mean.expand_as(frame[..., :1, :]), frame], -2)
        inside = matmul(self.points, frame.mT)
        outside = self.points - matmul(inside, frame)
        sine, cosine = (safe_sqrt(dot(a, a, 1)) for a in (outside, inside))
        great = Sphere(frame.shape[-2])
        pole = torch.eye(1, great.n, dtype=axes.dtype, device=axes.device)[0]
        scores = great.log(pole, great.project(inside))[..., 1:]
        return Fit(scores, dot(scores, scores, 1), sine.atan2(cosine).square(), sine.isfinite())

    def scores(self, axes: Tensor) -> tuple[Tensor, Tensor]:
        fit = self.fit(axes)
        return fit.scores, fit.converged

    @torch.no_grad()
    def gain(
        self, axes: Tensor, weights: Tensor, objective: Objective, start: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        def mean_gain(axes: Tensor) -> Tensor:
            fit = self.fit(axes)
            sure = ~self.ambiguous & (objective == "variance")
            return dot(fit.variance.where(sure, -fit.residual), weights, 1)

        value, pull = pullback(mean_gain, axes)
        return value, pull(torch.ones_like(value)), start
