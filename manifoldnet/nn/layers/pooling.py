"""Pooling of a set to one point: of points to their mean, of vectors to a covariance or a span."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn

from manifoldnet._core.dtypes import at_least_single
from manifoldnet._core.messages import require_one_of
from manifoldnet.linalg import dot, gram, svd
from manifoldnet.linalg.factor import identity
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.sample import pick, shaped_sample, shaped_weights

Estimator = Literal["oas", "ledoit_wolf"]
MeanMethod = Literal["exact", "pairwise"]


class KarcherPooling(nn.Module):
    """Pools a set of points (..., N, *shape) to its Karcher mean, with implicit gradients.

    By default the output is (..., *shape). With `in_points` and `out_points`, the layer learns
    several weighted means and returns (..., out_points, *shape). It is then the counterpart of a
    linear layer, and commutes with every isometry of the manifold.

    Args:
        manifold: The manifold of the points.
        in_points: N, if weights are to be learnt.
        out_points: The number of weighted means to learn.
        tol: The tolerance of the search, as for `stats.karcher_mean`.
        max_iter: The largest number of steps of the search.
        method: `exact` searches for the mean. `pairwise` is faster: it merges pairs along geodesics
            until one point is left. That is exact for two points and in flat space. Otherwise its
            error is about the curvature times the cube of the spread.

    Examples:
        >>> mn.nn.KarcherPooling(mn.Sphere(2))(torch.eye(2))
        tensor([0.7071, 0.7071])
    """

    def __init__(
        self,
        manifold: Manifold,
        in_points: int | None = None,
        out_points: int | None = None,
        *,
        tol: float | None = None,
        max_iter: int = 200,
        method: MeanMethod = "exact",
    ) -> None:
        super().__init__()
        require_one_of("method", method, get_args(MeanMethod))
        self.manifold, self.tol, self.max_iter, self.method = manifold, tol, max_iter, method
        self.logits: nn.Parameter | None = None
        if in_points is not None or out_points is not None:
            if in_points is None or out_points is None:
                raise ValueError("give both in_points and out_points, or neither")
            shape = size("out_points", out_points), size("in_points", in_points)
            self.logits = nn.Parameter(torch.randn(shape))

    def forward(self, points: Tensor, weights: Tensor | None = None) -> Tensor:
        """Pool `points`. `weights` (..., N) may be attention, or a mask with 0 for padding."""
        manifold, axis = self.manifold, self.manifold.sample_axis
        samples = shaped_sample(manifold, points)
        count = samples.shape[axis]
        if self.logits is not None and count != self.logits.shape[1]:
            raise ValueError(f"there are {count} points, but in_points is {self.logits.shape[1]}")
        if weights is not None:
            weights = shaped_weights(weights, count, samples)
            filler = pick(manifold, points.detach(), weights.argmax(-1)).unsqueeze(axis)
            points = torch.where(manifold.per_point(weights == 0), filler, points)
        if self.logits is not None:
            learnt = self.logits.to(samples.real.dtype).softmax(-1)
            weights = learnt if weights is None else learnt * weights.unsqueeze(-2)
            points = points.unsqueeze(axis - 1)
        if self.method == "pairwise":
            weights = shaped_weights(None, count, samples) if weights is None else weights
            return _pairwise_mean(manifold, shaped_sample(manifold, points), weights)
        return karcher_mean(manifold, points, weights, tol=self.tol, max_iter=self.max_iter).point

    def extra_repr(self) -> str:
        sizes = () if self.logits is None else reversed(self.logits.shape)
        return ", ".join(map(repr, [self.manifold, *sizes]))


def _pairwise_mean(manifold: Manifold, points: Tensor, weights: Tensor) -> Tensor:
    axis = manifold.sample_axis
    while (count := weights.shape[-1]) > 1:
        pairs = count // 2
        *ends, odd = points.split([pairs, pairs, count % 2], axis)
        first, second, odd_weight = weights.split([pairs, pairs, count % 2], -1)
        total = first + second
        points = manifold.geodesic(ends[0], ends[1], second / total.masked_fill(total == 0, 1))
        odd = odd.expand(*points.shape[:axis], count % 2, *manifold.shape)
        points, weights = torch.cat([odd, points], axis), torch.cat([odd_weight, total], -1)
    return (points + manifold.per_point(0 / weights)).squeeze(axis)  # NaN if nothing has weight


class CovariancePooling(nn.Module):
    """Pools real or complex signals (..., channels, steps) to SPD covariance matrices.

    With S = XXᴴ / steps, the output is (1 - s) S + s (tr S / channels) I. A margin of the size of
    rounding is added to the diagonal. So the output is positive definite even with a dead channel,
    or with fewer steps than channels.

    Args:
        shrinkage: s, from 0 to 1, or the method that estimates it for each signal: `oas` (Chen et
            al., 2010), which assumes Gaussian noise, or `ledoit_wolf` (2004). On real signals both
            agree with scikit-learn. They assume independent steps, and channels in one unit.
        center: Whether to subtract each channel's mean. Use False for an antenna array's snapshots.

    Examples:
        >>> covariances = mn.nn.CovariancePooling()(torch.randn(32, 8, 5))
        >>> covariances.shape, bool(mn.SPD(8).contains(covariances).all())
        (torch.Size([32, 8, 8]), True)
    """

    def __init__(self, shrinkage: float | Estimator = "oas", center: bool = True) -> None:
        super().__init__()
        if not (
            shrinkage in get_args(Estimator) if isinstance(shrinkage, str) else 0 <= shrinkage <= 1
        ):
            raise ValueError(
                f"shrinkage is {shrinkage!r}: give a number from 0 to 1, 'oas' or 'ledoit_wolf'"
            )
        self.shrinkage, self.center = shrinkage, center

    def forward(self, signals: Tensor) -> Tensor:
        """From `signals` (..., channels, steps) to matrices (..., channels, channels).

        For a feature map, flatten the pixels into the last axis first.
        """
        signals = _columns(signals, self.center)
        channels, steps = signals.shape[-2:]
        covariance, info = gram(signals.mH) / steps, torch.finfo(signals.dtype)
        variances = covariance.diagonal(0, -2, -1).real
        power = variances.mean(-1, keepdim=True)
        power = power.masked_fill(power < info.tiny, info.tiny**0.25)  # of a silent signal
        share = self._share(signals, covariance, power.unsqueeze(-1))
        # Each channel is raised in its own unit, and a silent one in that of the others.
        margin = (2 * channels + 8) * info.eps * variances.where(variances >= info.tiny, power)
        added = (share * power + margin).unsqueeze(-1) * identity(covariance)
        return torch.addcmul(added, (1 - share).unsqueeze(-1), covariance)

    def _share(self, signals: Tensor, covariance: Tensor, power: Tensor) -> Tensor:
        """The shrinkage (..., 1): the sampling noise of S over its distance from the target."""
        if not isinstance(self.shrinkage, str):
            return power.new_full((1,), self.shrinkage)
        channels, steps = signals.shape[-2:]
        unit = covariance / power  # fourth powers of the signal may not fit the dtype
        square = dot(unit, unit, 2)
        if self.shrinkage == "ledoit_wolf":
            lengths2 = dot(signals.mT, signals.mT, 1) / power[..., 0]
            noise = (lengths2.square().mean(-1) - square).clamp_min(0) / steps
        elif signals.is_complex():  # circular noise lacks the second term of Isserlis' formula
            noise = torch.full_like(square, channels**2 / steps)
        else:
            noise = (channels**2 + square) / (steps + 1)
        distance = square - channels
        partial = distance > noise
        return (noise / distance.where(partial, 1)).where(partial, 1).unsqueeze(-1)

    def extra_repr(self) -> str:
        return f"shrinkage={self.shrinkage!r}, center={self.center}"


class SubspacePooling(nn.Module):
    """Pools a set of vectors (..., features, count) to its leading subspace (..., features, rank).

    The output holds the first left singular vectors, a point of `Grassmann(features, rank)`. Its
    gradient grows as the last of their singular values nears the next one. Other ties do no harm.

    Args:
        rank: The dimension of the subspace.
        center: Whether to subtract the mean vector first.

    Examples:
        >>> mn.nn.SubspacePooling(3)(torch.randn(4, 10, 6)).shape
        torch.Size([4, 10, 3])
    """

    def __init__(self, rank: int, center: bool = False) -> None:
        super().__init__()
        self.rank, self.center = size("rank", rank), center

    def forward(self, vectors: Tensor) -> Tensor:
        """Pool `vectors`. Columns of zeros may serve as padding, unless `center` is true."""
        vectors = _columns(vectors, self.center)
        features, count = vectors.shape[-2:]
        if self.rank > min(features, count - self.center):
            raise ValueError(
                f"{count} vectors of length {features} span fewer than {self.rank} dimensions: "
                "lower the rank, or give sets as (..., features, count)"
            )
        return svd(vectors).u[..., : self.rank]

    def extra_repr(self) -> str:
        return f"{self.rank}, center={self.center}"


def _columns(vectors: Tensor, center: bool) -> Tensor:
    """A set of columns in at least single precision, less their mean if asked."""
    if vectors.ndim < 2 or 0 in vectors.shape[-2:]:
        raise ValueError(
            f"the input has shape {tuple(vectors.shape)}, but pooling needs (..., features, count) "
            "with at least one of each"
        )
    vectors = at_least_single(vectors)
    return vectors - vectors.mean(-1, keepdim=True) if center else vectors
