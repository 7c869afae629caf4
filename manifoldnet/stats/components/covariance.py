"""The spread of a sample, in the tangent space at its mean."""

from typing import NamedTuple

from torch import Tensor

from manifoldnet.linalg import gram, safe_sqrt, widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.leading_eigenpairs import leading_eigen
from manifoldnet.stats.sample import Points, as_tensor, squares_fit, weighted_sample

MAX_MATRIX_SIDE = 1 << 15


class TangentCovariance(NamedTuple):
    """The covariance factorᵀ factor, in the coordinates `to_coords(mean, ·)`.

    `factor` (..., N, dim) has a row for each sample, so no dim x dim matrix is held. Both are in
    double precision where the variances lie outside the range of single.
    """

    mean: Tensor
    factor: Tensor

    def matrix(self) -> Tensor:
        """The covariance itself, (..., dim, dim)."""
        if (dim := self.factor.shape[-1]) > MAX_MATRIX_SIDE:
            raise ValueError(
                f"a covariance of {dim:,} x {dim:,} is over the limit of {MAX_MATRIX_SIDE:,} a "
                "side: use principal(), trace() or factor"
            )
        return gram(self.factor)

    def trace(self) -> Tensor:
        """The total variance."""
        return self.factor.square().sum((-2, -1))

    def principal(self, k: int | None = None) -> tuple[Tensor, Tensor]:
        """The k largest variances (..., k) and their axes (..., k, dim); by default min(N, dim).

        The largest coordinate of each axis is positive.
        """
        most = min(self.factor.shape[-2:])
        k = most if k is None else size("the number of components", k, most=most)
        variances, axes, _ = leading_eigen(self.factor, k)
        axes = axes.mT
        return variances, axes * axes.gather(-1, axes.abs().argmax(-1, keepdim=True)).sign()


def tangent_coords(manifold: Manifold, base: Tensor, points: Tensor) -> Tensor:
    """Normal coordinates (..., N, dim) of points (..., N, *shape) around base (..., *shape)."""
    base = base.unsqueeze(manifold.sample_axis)
    return manifold.to_coords(base, manifold.log(base, points))


def tangent_covariance(
    manifold: Manifold,
    points: Points,
    weights: Points | None = None,
    *,
    mean: Points | None = None,
    correction: int = 1,
) -> TangentCovariance:
    """The covariance of the logarithms at the mean, in the coordinates of `to_coords`.

    It is stored as a factor with one row for each sample, so it needs no more memory than the
    sample. It is in float64 if float32 could not hold the variances.

    Args:
        manifold: Where the points lie.
        points: The sample (..., N, *shape).
        weights: Non-negative weights (..., N), which need not sum to 1. Equal by default.
        mean: The base point (..., *shape). By default the Karcher mean.
        correction: The divisor is N - `correction`. With weights w that sum to 1 it is
            1 - `correction` Σw², as for the `aweights` of `torch.cov`.

    Returns:
        A named tuple of `mean` (..., *shape) and `factor` (..., N, dim), with three methods.
            `trace()` is the total variance (...). `principal(k)` gives the k largest variances
            (..., k) and their axes (..., k, dim). `matrix()` forms the covariance (..., dim, dim),
            for dim up to 32,768.

    Examples:
        >>> spread = mn.stats.tangent_covariance(mn.Sphere(3), torch.eye(3))
        >>> spread.trace()  # 3/2 times the squared angle between an axis and the diagonal
        tensor(1.3689)
    """
    points, weights = weighted_sample(manifold, points, weights)
    divisor = 1 - correction * weights.square().sum(-1, keepdim=True)
    if (divisor <= 0).any():
        raise ValueError("a covariance needs two samples of positive weight, or correction=0")
    if mean is None:
        mean = karcher_mean(manifold, points, weights).point
    else:
        mean = as_tensor(mean, points)
        manifold.validate(mean, "mean", allow_nan=True)
    roots = safe_sqrt(weights / divisor)
    factor = roots.unsqueeze(-1) * tangent_coords(manifold, mean, points)
    if squares_fit(factor):
        return TangentCovariance(mean, factor)
    return TangentCovariance(widen(mean), widen(factor))
