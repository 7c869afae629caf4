"""Predict a larger subspace that contains the target (Fanaskov et al., 2026)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from manifoldnet._ops.rule import differentiating
from manifoldnet.linalg import dot, matmul, polar
from manifoldnet.manifolds import Grassmann, Manifold
from manifoldnet.manifolds.arguments import prepare
from manifoldnet.manifolds.distance_rule import SquaredDistance
from manifoldnet.nn.heads.base import StartsFromTargets
from manifoldnet.nn.heads.plain import ProjectionHead
from manifoldnet.nn.losses import ManifoldLoss, Reduction
from manifoldnet.stats.centers.flags import flag_mean


@dataclass(frozen=True)
class Containment:
    """How nearly frames (..., n, r) contain points of `manifold`, Grassmann(n, k), for r ≥ k."""

    manifold: Grassmann

    def nearest_inside(self, larger: Tensor, target: Tensor) -> Tensor:
        """The k-dimensional subspace of `larger` that is nearest to `target`, aligned to it."""
        larger, target = self._prepared(larger, target)
        return matmul(larger, polar(self.manifold.overlap(larger, target)))

    def dist(self, larger: Tensor, target: Tensor) -> Tensor:
        """The 2-norm of the principal angles: 0 if `larger` contains `target`."""
        return self.manifold.dist(self.nearest_inside(larger, target), target)

    def principal_angles(self, larger: Tensor, target: Tensor) -> Tensor:
        """The k angles, ascending."""
        return self.manifold.principal_angles(*self._prepared(larger, target))

    def missed(self, larger: Tensor, target: Tensor) -> Tensor:
        """k - |targetᴴ larger|², from the residual, so that small values keep their digits."""
        larger, target = self._prepared(larger, target)
        overlap = self.manifold.overlap(larger.detach(), target.detach())
        geometry = (self._missed, self._pull, 2)
        return SquaredDistance.apply(geometry, larger, target, overlap, overlap.mH)

    def _missed(self, x: Tensor, y: Tensor, overlap: Tensor, _: Tensor) -> Tensor:
        residual = y - matmul(x, overlap)
        return dot(self.manifold.weighted(residual), residual, 2)

    def _pull(
        self, x: Tensor, y: Tensor, weight: Tensor | None, overlap: Tensor, _: Tensor
    ) -> Tensor:
        """M (Y - XC) Cᴴ for C = XᴴMY, whichever frame is the larger: -1/2 of the gradient in x."""
        if differentiating(x, y):
            overlap = self.manifold.overlap(x, y)
        residual = self.manifold.weighted(y - matmul(x, overlap))
        return matmul(residual, overlap.mH if weight is None else weight * overlap.mH)

    def _prepared(self, larger: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        n, k = self.manifold.shape
        if larger.ndim < 2 or larger.shape[-2] != n or not k <= larger.shape[-1] <= n:
            raise ValueError(
                f"the prediction has shape {tuple(larger.shape)}, but to contain points of "
                f"{self.manifold} it needs (..., {n}, r) with r from {k} to {n}"
            )
        (target,) = prepare(self.manifold, ["target"], [target])
        dtype = torch.promote_types(larger.dtype, target.dtype)
        return larger.to(dtype), target.to(dtype)


class ContainmentLoss(ManifoldLoss):
    """The part of a target subspace that lies outside a larger predicted subspace.

    The loss is k - ‖Q_targetᴴ Q_prediction‖², the sum of the squared sines of the k principal
    angles. Predictions are orthonormal frames (..., n, r) with r ≥ k, and targets are (..., n, k).

    Args:
        manifold: `Grassmann(n, k)`, real or complex.
        reduction: `mean` or `sum` over the batch, or `none` for one value per item.

    Examples:
        >>> axes = torch.eye(4)
        >>> mn.nn.ContainmentLoss(mn.Grassmann(4, 2))(axes[:, :3], axes[:, 2:])  # it misses one
        tensor(1.)
    """

    def __init__(self, manifold: Manifold, reduction: Reduction = "mean") -> None:
        super().__init__(manifold, reduction)
        self.gauge = Containment(_subspaces(manifold, self))

    def per_item(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self.gauge.missed(prediction, target)


class ContainingHead(StartsFromTargets):
    """Predicts a larger subspace (..., n, rank) that contains the target (..., n, k).

    The target jumps where two eigenvalues cross, but a larger subspace can hold both sides of the
    crossing (Fanaskov et al., 2026). `initialize(targets)` starts the head at the best constant
    subspace, and `loss` is the `ContainmentLoss`.

    Args:
        in_features: The number of input features.
        manifold: `Grassmann(n, k)`, real or complex.
        rank: The dimension of the predicted subspaces; by default 2k, or n - 1 if that is less.

    Attributes:
        gauge: Measures errors. `gauge.dist(frames, targets)` is the 2-norm of the k principal
            angles, and `gauge.principal_angles(frames, targets)` gives the angles.

    Examples:
        >>> head = mn.nn.ContainingHead(8, mn.Grassmann(30, 2), rank=5)
        >>> head(torch.randn(4, 8)).shape
        torch.Size([4, 30, 5])
    """

    def __init__(self, in_features: int, manifold: Manifold, rank: int | None = None) -> None:
        super().__init__()
        self.manifold = targets = _subspaces(manifold, self)
        n, k = targets.shape
        self.rank = max(k, min(2 * k, n - 1)) if rank is None else rank
        if not k <= self.rank <= n:
            raise ValueError(f"rank is {rank}, but for {manifold} it must be from {k} to {n}")
        self.gauge, self.criterion = Containment(targets), ContainmentLoss(targets)
        self.larger = targets.with_dimension(self.rank)
        self.frames = ProjectionHead(in_features, self.larger)

    def forward(self, features: Tensor) -> Tensor:
        """Features (..., in_features) to frames (..., n, rank)."""
        return self.frames(features)

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """The mean `ContainmentLoss`, for targets (..., n, k)."""
        return self.criterion(self(features), targets)

    def best_constant(self, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """The frame (n, rank) with the least loss on `targets` (N, n, k), under `weights` (N,).

        It holds the leading eigenvectors of the mean projector.
        """
        if len(targets) * targets.shape[-1] < self.rank:
            raise ValueError(
                f"{len(targets)} targets span fewer than {self.rank} dimensions: lower the rank"
            )
        return flag_mean(self.larger, targets, weights).point

    def constants(self, targets: Tensor) -> dict[str, Tensor]:
        """`best_constant` as the baseline `constant_of_same_rank`.

        The extra dimensions alone lower the error, so a constant of rank k is no fair baseline.
        """
        return {"constant_of_same_rank": self.best_constant(targets)}

    @property
    def metric(self) -> Containment:
        return self.gauge

    def _start(self, targets: Tensor) -> None:
        self.frames.start_at(self.best_constant(targets))


def _subspaces(manifold: Manifold, user: object) -> Grassmann:
    if not isinstance(manifold, Grassmann):
        raise ValueError(f"{type(user).__name__} is for targets on a Grassmann, not on {manifold}")
    return manifold
