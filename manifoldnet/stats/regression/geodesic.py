"""Least-squares geodesics."""

from typing import Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from manifoldnet._core.convergence import warn_unconverged
from manifoldnet._solvers.descent import descend
from manifoldnet.linalg import matmul, widen
from manifoldnet.manifolds import Euclidean, Manifold
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.columns import column_names
from manifoldnet.stats.components.covariance import tangent_coords
from manifoldnet.stats.estimator import detached
from manifoldnet.stats.regression.base import PointRegressor, features
from manifoldnet.stats.sample import Points, checked_sample, narrowed, near_origin, normalized


class GeodesicRegression(PointRegressor):
    """Least-squares geodesic regression: y ≈ exp(intercept_, Σⱼ (xⱼ - offset_ⱼ) coef_ⱼ).

    It minimises the squared geodesic distances, starting from linear regression in the tangent
    space at the Karcher mean. So it can miss a geodesic that passes the cut locus of that mean, as
    one of more than a full turn does. Leading axes of the targets are independent responses.

    Args:
        manifold: Where the targets lie.
        tol: The residual at which to stop. The default is that of `karcher_mean`.
        max_iter: The most steps of gradient descent.

    Attributes:
        offset_: The mean (k,) of the inputs.
        intercept_: The prediction (..., *shape) at `offset_`.
        coef_: The slopes (..., k, *shape), as tangents at the intercept.
        converged_: Whether each response (...) met `tol`.
        residual_: The length (...) of half the gradient at the end.

    Examples:
        >>> t = torch.linspace(0, 1, 5)
        >>> equator = torch.stack([t.cos(), t.sin(), 0 * t], 1)
        >>> mn.stats.GeodesicRegression(mn.Sphere(3)).fit(t, equator).predict([2.0])  # cos 2, sin 2
        tensor([[-0.4161,  0.9093,  0.0000]])
    """

    def __init__(self, manifold: Manifold, tol: float | None = None, max_iter: int = 500) -> None:
        self.manifold = manifold
        self.tol = tol
        self.max_iter = max_iter

    @torch.inference_mode(False)  # which also turns autograd on, for the descent
    def fit(self, X: Points, y: Points, sample_weight: Points | None = None) -> Self:
        """Fit points y (..., N, *shape) to inputs X (N,) or (N, k), with `sample_weight` (N,)."""
        manifold, axis = self.manifold, self.manifold.sample_axis
        targets = checked_sample(manifold, detached(y).clone(), "y")
        inputs = widen(features(X, targets, count=targets.shape[axis]))
        given = None if sample_weight is None else detached(sample_weight).flatten()
        weights = normalized(given, len(inputs), inputs, "sample_weight")
        offset = weights @ inputs
        whitening = _whitening(inputs - offset, weights)
        # Translations are a linear regression. Left in the descent, the rounding of long ones
        # would hide the error of the rest.
        flat = manifold.translation_mask().to(targets.device)
        shifts, middle = near_origin(manifold, widen(targets) * flat)
        targets = targets * ~flat
        white = (inputs - offset) @ whitening
        linear = self._combine(torch.cat([weights[None], weights * white.mT]), shifts)
        shift, drifts = linear.tensor_split([1], axis)
        shift = shift.squeeze(axis) + middle
        design, weights = white.to(targets.real.dtype), weights.to(targets.real.dtype)

        # The unknowns are coordinates at the mean: row 0 leads to the intercept, and the others
        # are slopes to carry there. The inputs are white, so the Hessian is near the identity.
        mean = karcher_mean(manifold, targets, weights).point
        origin = mean.unsqueeze(axis)

        def line(unknowns: Tensor) -> tuple[Tensor, Tensor]:
            intercept = manifold.exp(origin, manifold.from_coords(origin, unknowns[..., :1, :]))
            slopes = manifold.from_coords(origin, unknowns[..., 1:, :])
            return intercept, manifold.transport(origin, intercept, slopes)

        def pull_at(unknowns: Tensor) -> Tensor:
            unknowns = unknowns.detach().requires_grad_()
            intercept, slopes = line(unknowns)
            fitted = manifold.exp(intercept, self._combine(design, slopes))
            cost = (weights * manifold.dist2(fitted, targets)).sum()
            return -0.5 * torch.autograd.grad(cost, unknowns)[0]

        moments = torch.cat([weights[None], weights * design.mT])
        coords = tangent_coords(manifold, mean, targets)
        first = matmul(moments, coords)
        unknowns, self.converged_, self.residual_ = descend(
            Euclidean(*first.shape[-2:]),
            pull_at,
            first,
            self.tol,
            self.max_iter,
            longest_step=10,
            spread_at=lambda _: (weights * coords.norm(dim=-1)).sum(-1),
        )
        warn_unconverged(
            "GeodesicRegression", self.converged_, self.residual_, "raise max_iter or tol"
        )
        intercept, slopes = line(unknowns)
        self.offset_, self.intercept_ = offset, (intercept.squeeze(axis) + shift).to(targets.dtype)
        coef = self._combine(whitening, slopes + drifts)
        # Targets over inputs can lie outside the range of the targets' own dtype.
        self.coef_ = narrowed(coef, targets.dtype)
        self._remember_columns(X)
        self._target_columns = column_names(y)
        return self

    def predict(self, X: Points) -> Tensor:
        """The points (..., N, *shape) at the inputs X."""
        check_is_fitted(self)
        inputs = features(self._as_fitted(X), self.coef_, width=len(self.offset_))
        tangents = self._combine(inputs - self.offset_, self.coef_).to(self.intercept_.dtype)
        intercept = self.intercept_.unsqueeze(self.manifold.sample_axis)
        return self.manifold.exp(intercept, tangents)

    def _combine(self, rows: Tensor, tangents: Tensor) -> Tensor:
        """The combination of tangents (..., k, *shape) that each of the rows (N, k) gives."""
        batch = tangents.shape[: self.manifold.sample_axis]
        flat = tangents.reshape(*batch, rows.shape[1], -1)
        return matmul(rows.to(flat.dtype), flat).reshape(*batch, len(rows), *self.manifold.shape)


def _whitening(centered: Tensor, weights: Tensor) -> Tensor:
    """A matrix that gives the inputs unit covariance, and drops directions that do not vary."""
    varies = (centered != centered[:1]).any(0)
    scales = torch.where(varies, (weights @ centered.square()).rsqrt(), 0).nan_to_num(0, 0, 0)
    rows = weights.sqrt().unsqueeze(1) * centered * scales
    _, spreads, axes = torch.linalg.svd(rows, full_matrices=False)
    return scales.unsqueeze(1) * axes.mT * torch.where(spreads > 1e-6, 1 / spreads, 0)
