"""Generalised Procrustes analysis."""

from typing import NamedTuple

from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet._solvers.space import default_tol
from manifoldnet.linalg import dot, matmul, widen
from manifoldnet.manifolds import Kendall
from manifoldnet.stats.centers.extrinsic import extrinsic_mean
from manifoldnet.stats.sample import Points, as_tensor

_GOWER_STEPS = 20


class Procrustes(NamedTuple):
    """The result of a generalised Procrustes analysis.

    Attributes:
        mean: The full Procrustes mean `(..., k, m)`, oriented like the first specimen.
        aligned: The specimens `(..., N, k, m)`, centred, of size 1 and rotated onto the mean.
            Multiply them by cos ρ for the full Procrustes fits.
        sizes: The centroid sizes `(..., N)` of the raw specimens.
        distances: The angle ρ `(..., N)` of each specimen to the mean, in radians.
    """

    mean: Tensor
    aligned: Tensor
    sizes: Tensor
    distances: Tensor


def generalized_procrustes(landmarks: Points, *, mirror: bool = False) -> Procrustes:
    """Remove translation, scale and rotation from specimens, and find their mean shape.

    Args:
        landmarks: Raw coordinates `(..., N, k, m)` of N specimens with k landmarks each. None may
            be missing.
        mirror: Remove reflections too.

    Returns:
        The mean, the aligned specimens, their sizes and their distances to the mean.

    Examples:
        >>> square = torch.tensor([[1.0, 1], [-1, 1], [-1, -1], [1, -1]]) / 8**0.5
        >>> fit = mn.shapes.generalized_procrustes(torch.stack([square, 3 * square.roll(1, 0) + 5]))
        >>> fit.sizes.round(decimals=3), fit.distances.round(decimals=3)
        (tensor([1., 3.]), tensor([0., 0.]))
    """
    if isinstance(landmarks, list | tuple) and len(set(counts := [*map(len, landmarks)])) > 1:
        odd = next(n for n, count in enumerate(counts) if count != counts[0])
        raise ValueError(
            f"landmarks[{odd}] has {counts[odd]} points and landmarks[0] has {counts[0]}: give "
            "every specimen the same landmarks, or use a space of curves"
        )
    raw = as_tensor(landmarks)
    if raw.ndim < 3 or not raw.shape[-3] or raw.shape[-2] < max(3, raw.shape[-1]):
        raise ValueError(
            f"landmarks have shape {tuple(raw.shape)}: give (N, k, m), with specimens first, then "
            "at least 3 landmarks, then their coordinates"
        )
    space = Kendall(raw.shape[-2], raw.shape[-1], mirror)
    raw = raw if raw.is_floating_point() else widen(raw)
    points = space.project(raw)
    sizes = dot(raw.to(points) - raw[..., :1, :], points, 2)  # no squares, which could overflow
    if (bad := ~((sizes > 0) & sizes.isfinite())).any():
        raise ValueError(
            f"landmarks{first_item(bad)} has missing points, or all in one place: leave it out"
        )
    mean = space.align(points[..., :1, :, :], _gower_mean(space, points))
    return Procrustes(mean.squeeze(-3), space.align(mean, points), sizes, space.dist(mean, points))


def _gower_mean(space: Kendall, points: Tensor) -> Tensor:
    """Fit every specimen to the mean and average the fits, until the mean (..., 1, k, m) rests."""
    mean = points[..., :1, :, :]
    for _ in range(_GOWER_STEPS):
        near = space.flat_entries(space.align(mean, points))
        cosines = matmul(space.flat_entries(mean), near.mT)
        before, mean = mean, space.project(matmul(cosines, near).view_as(mean))
        if ((mean - before).detach().norm(dim=(-2, -1)) <= default_tol(mean)).all():
            return mean
    return extrinsic_mean(space, points).point.unsqueeze(-3)  # widely spread specimens
