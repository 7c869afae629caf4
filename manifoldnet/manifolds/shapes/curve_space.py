"""What the spaces of closed curves share: they leave the closure to a level set."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet._core.convergence import warn_unconverged
from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import dot, widen
from manifoldnet.manifolds.level_set.level_set import LevelSet
from manifoldnet.manifolds.level_set.straightening import straighten
from manifoldnet.manifolds.shapes.polygons import Outline, fullness_of
from manifoldnet.manifolds.shapes.shape_space import ShapeSpace
from manifoldnet.manifolds.targets import (
    Faults,
    TargetForm,
    Targets,
)

Paths = tuple[Tensor, Tensor, Tensor]
"""The velocities of geodesics, up to a normal; their squared lengths; whether each converged."""

_CANDIDATES = 16
_FEWEST_SAMPLES, _MOST_SAMPLES = 24, 100  # of curves whose sizes come from raw outlines


class CurveSpace(ShapeSpace):
    """Closed planar curves of length 1 at m samples, which form the level set `preshapes`."""

    m: int
    preshapes: LevelSet
    log_iterates = exp_iterates = True
    stored_as = "outlines"
    drawn_as = "outline"
    _transport_tol = 1e-7

    @abstractmethod
    def __init__(self, m: int, mirror: bool = False) -> None: ...

    @abstractmethod
    def from_outline(self, points: Outline) -> Tensor:
        """Convert raw outlines to shapes (..., *shape), sampled as by `resample_outline`.

        `points` is a polygon (n, 2), a batch (..., n, 2), or a list of polygons of any lengths.
        """

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        """The geodesic among closed curves, by integration."""
        return self._shaped(self.preshapes.exp(self.flat_entries(x), self.flat_entries(v)))

    def retract(self, x: Tensor, v: Tensor) -> Tensor:
        """Newton steps that close x + v."""
        return self._shaped(self.preshapes.retract(self.flat_entries(x), self.flat_entries(v)))

    def project(self, a: Tensor) -> Tensor:
        """The nearest closed curve. A straight line, which has none, gives the circle."""
        straight = self.per_point(self.largest(a.detach().diff(dim=-len(self.shape)).abs()) == 0)
        a = torch.where(straight, a - a.detach() + self._circle(a), a)
        return self._shaped(self.preshapes.project(self.flat_entries(a)))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        gaps = self.preshapes.equations(self.flat_entries(x.detach()))
        return gaps.abs().amax(-1) <= self.tolerance(x, atol)

    def dist_table(self, xs: Tensor, ys: Tensor) -> Tensor:
        if not xs.is_set_to(ys):
            return super().dist_table(xs, ys)
        axis = self.sample_axis  # a block against itself needs one triangle
        rows, columns = torch.triu_indices(xs.shape[axis], xs.shape[axis], 1, device=xs.device)
        upper = self.dist(xs.index_select(axis, rows), xs.index_select(axis, columns))
        out = torch.diag_embed(0 * self.largest(xs))
        out[..., rows, columns] = out[..., columns, rows] = upper
        return out

    def center_start(self, points: Tensor, weights: Tensor) -> Tensor:
        """The medoid of up to 16 curves, chosen by weight from the smoothest to the roughest.

        Means of curves have local minima. This start does not depend on the order of the points.
        """
        axis = self.sample_axis
        points = torch.broadcast_tensors(points, self.per_point(weights))[0]
        order = self._roughness(points)[..., 0].argsort(-1)
        below = widen(weights).expand(order.shape).gather(-1, order).cumsum(-1)
        count = min(order.shape[-1], _CANDIDATES)
        levels = (torch.arange(count, device=order.device) + 0.5) / count * below[..., -1:]
        drawn = order.gather(-1, torch.searchsorted(below, levels).clamp_max(order.shape[-1] - 1))
        drawn = points.take_along_dim(self.per_point(drawn), axis)
        medoid = self.dist_table(drawn, drawn).square().sum(-1).argmin(-1, keepdim=True)
        return drawn.take_along_dim(self.per_point(medoid), axis).squeeze(axis)

    @classmethod
    def from_targets(cls, targets: Targets) -> TargetForm:
        """Raw polygons, with a corner in each row."""
        if len(targets.shape) != 2 or targets.shape[1] != 2 or targets.shape[0] < 3:
            raise targets.refuse("an outline has a row (x, y) for each corner: set --data.shape")
        curves = cls(min(max(targets.shape[0], _FEWEST_SAMPLES), _MOST_SAMPLES))

        def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
            flat = ~(fullness_of(y) > 1e-8)
            triangle = torch.eye(*y.shape[1:], dtype=y.dtype)
            points = curves.from_outline(torch.where(flat[:, None, None], triangle, y))
            fault = "is no outline, as it encloses no area: list its corners in order"
            return points, {fault: flat}

        return TargetForm(curves, targets.shape, convert)

    def other_forms(self, points: Tensor, targets: Targets) -> dict[str, Tensor]:
        return {"outline": self.outline(points)}

    @abstractmethod
    def _circle(self, like: Tensor) -> Tensor: ...

    @abstractmethod
    def _periodic(self, x: Tensor) -> Tensor:
        """A real or complex sequence (..., m) that only rolls and turns as x is moved."""

    def _roughness(self, x: Tensor) -> Tensor:
        """An order (..., 1) of shapes. A search that takes two in this order is symmetric."""
        sequence = self._periodic(x.detach())
        steps = sequence - sequence.roll(1, -1)
        return dot(steps, steps, 1).unsqueeze(-1)

    def _log_aligned(self, x: Tensor, y: Tensor) -> Tensor:
        ends = torch.broadcast_tensors(self.flat_entries(x), self.flat_entries(y))
        if differentiating(x, y):
            return self.to_tangent(x, self._shaped(self.preshapes.log(*ends)))
        return self.to_tangent(x, self._shaped(self._by_pairs(self._straightened, *ends)[0]))

    def _by_pairs(self, solve: Callable[[Tensor, Tensor], Paths], x: Tensor, y: Tensor) -> Paths:
        """`solve` on flattened points of one batch shape, with a warning where it falls short."""
        batch, n = x.shape[:-1], x.shape[-1]
        v, length2, found = in_blocks(solve, 32 * n, x.reshape(-1, n), y.reshape(-1, n))
        length2, found = length2.view(batch), found.view(batch)
        if not found.all():
            found = found | ~(x + y).isfinite().all(-1)
            remedy = "the path found may be too long; check that neither curve crosses itself"
            warn_unconverged(f"A geodesic of {self}", found, length2.sqrt() * self.unit, remedy)
        return v.view(x.shape), length2, found

    def _straightened(self, x: Tensor, y: Tensor) -> Paths:
        tol = 1e-8 if x.dtype == torch.float64 else 1e-5
        path = straighten(self.preshapes.equations, x, y, 5, tol, max_iter=300)
        return path.velocity, path.length2, path.converged
