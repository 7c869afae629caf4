"""The class densities that `ShapeClassifier` combines, and their leave-one-out values.

Each is a Student t distribution of tangent coordinates, whose scatter matrix is a sum of outer
products plus a multiple of the identity. Leaving a sample out is then a rank-one downdate.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.blocks import in_blocks
from manifoldnet.linalg import widen
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.components.covariance import tangent_coords

_NEIGHBORS = 32
_LOCAL_SHRINKAGE = 0.5
_LOCAL_FREEDOM, _CENTRAL_FREEDOM = 1, 4  # degrees of freedom


class Student(NamedTuple):
    """t distributions in the tangent spaces at `centers` (K, *shape).

    The scatter is `floor` (K, 1), plus `variances` (K, k) along `axes` (K, k, dim). Those are the
    share `kept` (K, 1) of the sample's.
    """

    centers: Tensor
    axes: Tensor
    variances: Tensor
    floor: Tensor
    kept: Tensor
    freedom: int

    @staticmethod
    def of(centers: Tensor, rows: Tensor, shrinkage: float | None, freedom: int) -> "Student":
        """With the scatter rowsᵀ rows, by default shrunk as Chen et al. (2010) do."""
        count, dim = rows.shape[-2:]
        _, lengths, axes = torch.linalg.svd(rows, full_matrices=False)
        variances = lengths.square()
        total = variances.sum(-1, keepdim=True)
        if shrinkage is None:
            energy = (variances / total).square().sum(-1, keepdim=True)
            share = ((energy + 1) / ((count + 1) * (energy - 1 / dim).relu())).clamp_max(1)
        else:
            share = torch.full_like(total, shrinkage)
        floor = share * total / dim
        return Student(centers, axes, (1 - share) * variances, floor, 1 - share, freedom)

    def log_density(self, coords: Tensor, without: Tensor | None = None) -> Tensor:
        """At coords (K, Q, dim), up to a constant; each with one row taken `without`, if given."""
        dim, scales = coords.shape[-1], (self.variances + self.floor).unsqueeze(1)
        along = coords @ self.axes.mT
        across = (coords.square().sum(-1) - along.square().sum(-1)).relu()
        square = (along.square() / scales).sum(-1) + across / self.floor
        log_det = scales.log().sum(-1) + (dim - scales.shape[-1]) * self.floor.log()
        if without is not None:  # Sherman and Morrison's formula
            row = without @ self.axes.mT * self.kept.sqrt().unsqueeze(-1)
            left = (1 - (row.square() / scales).sum(-1)).clamp_min(1e-6)
            square = square + (row * along / scales).sum(-1).square() / left
            log_det = log_det + left.log()
        return -((self.freedom + dim) * (square / self.freedom).log1p() + log_det) / 2

    def at(self, manifold: Manifold, points: Tensor) -> Tensor:
        """The log-density (Q,) of the even mixture of all K."""

        def block(points: Tensor) -> Tensor:
            return _mixture(self.log_density(_coords(manifold, self.centers, points)))

        return in_blocks(block, 4 * self.centers.numel(), points)


def fit_local(
    manifold: Manifold, points: Tensor, members: Tensor, trials: Tensor, count: int
) -> tuple[Student, Tensor]:
    """A component at up to `count` of the `members` of a class, stretched toward its neighbours.

    Also returns the leave-one-out log-density of the `trials`. Both hold indices of `points`.
    """
    chosen = members[evenly(len(members), count, members)]
    centers, k = points[chosen], min(_NEIGHBORS + 1, len(members))
    near = members[manifold.nearest(centers, points[members], k, progress=False).indices]
    logs = widen(tangent_coords(manifold, centers, points[near]))
    lengths = logs.norm(dim=-1)
    others = near != chosen[:, None]
    weights = others / (lengths + 0.1 * lengths.mean()).square()
    weights = (weights / weights.sum(-1, keepdim=True)).nan_to_num(0)
    local = Student.of(centers, weights.sqrt()[..., None] * logs, _LOCAL_SHRINKAGE, _LOCAL_FREEDOM)
    # A component whose neighbours are all copies of it has no width of its own.
    spread = _coords(manifold, centers[:1], points[members]).square().mean()
    local = local._replace(floor=local.floor.clamp_min(1e-6 * spread))

    def block(trials: Tensor) -> Tensor:
        coords = _coords(manifold, centers, points[trials])
        shares = (weights[..., None] * (near[..., None] == trials)).sum(1)
        table = local.log_density(coords, shares.sqrt()[..., None] * coords)
        return _mixture(table.masked_fill(chosen[:, None] == trials, -math.inf))

    return local, in_blocks(block, 4 * centers.numel() + near.numel(), trials)


def fit_central(
    manifold: Manifold, points: Tensor, places: Tensor, mean: Tensor, own: Tensor, trials: Tensor
) -> list[tuple[Student, Tensor]]:
    """Two distributions at the `mean` of the class whose members the mask `own` marks.

    The first has the scatter within all classes, whose numbers are `places`, and the second that of
    this class. Each comes with the leave-one-out log-density of the `trials`.
    """
    coords, sizes = _coords(manifold, mean[None], points), places.bincount()
    sums = coords.new_zeros(1, len(sizes), coords.shape[-1]).index_add_(1, places, coords)
    sizes = sizes[places, None].to(coords)
    residuals = coords - sums[:, places] / sizes
    # Without a sample, the mean of its class lies farther from it by this factor.
    farther, inside = (sizes / (sizes - 1))[trials], own[trials, None]
    tried = coords[:, trials] * farther.where(inside, 1)
    found = []
    for rows, used in [(residuals, torch.ones_like(inside)), (residuals[:, own], inside)]:
        root = rows.shape[1] ** 0.5
        student = Student.of(mean[None], rows / root, None, _CENTRAL_FREEDOM)
        without = residuals[:, trials] * (used * farther.sqrt() / root)
        found.append((student, student.log_density(tried, without)[0]))
    return found


def evenly(total: int, most: int, like: Tensor) -> Tensor:
    """Up to `most` of the indices below `total`, evenly spaced."""
    count = min(total, most)
    return torch.arange(count, device=like.device) * total // count


def _coords(manifold: Manifold, centers: Tensor, points: Tensor) -> Tensor:
    return widen(tangent_coords(manifold, centers, points))


def _mixture(table: Tensor) -> Tensor:
    return table.logsumexp(0) - (table > -math.inf).sum(0).to(table).log()
