"""Principal geodesic analysis with true distances and true projections."""

from typing import Any, Self, get_args

import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from manifoldnet._core.convergence import warn_unconverged
from manifoldnet._core.messages import require_one_of
from manifoldnet.linalg import dot, matmul
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.stats.components.pca import checked_scores
from manifoldnet.stats.components.pga_search import AxisSearch
from manifoldnet.stats.components.pga_start import in_double, tangent_start
from manifoldnet.stats.components.projection import Objective, projector
from manifoldnet.stats.estimator import (
    NamedColumns,
    RandomState,
    data_set,
    detached,
    generator_from,
)
from manifoldnet.stats.sample import Points, as_tensor, checked_sample


class ExactPGA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NamedColumns):
    """Principal geodesic analysis with geodesic distances and exact projections.

    Component i is the unit tangent vᵢ at the mean μ, orthogonal to the earlier ones, whose subspace
    exp(μ, span(v₁, ..., vᵢ)) fits the points best. π(x) is the point of that subspace nearest to x.
    Projections come from Newton's method, or a closed form on `Sphere`, and are differentiated
    implicitly. The components are optimised by L-BFGS. All work is done in float64.

    A point far from μ can have two nearest points, and d²(μ, π(x)) then jumps as a component turns.
    The variance objective counts such an *ambiguous* point as d²(μ, x) - d²(x, π(x)), which is
    continuous, and is the same in a vector space. A point is ambiguous if the curvature of d²(·, x)
    at μ is under 5% of that in a vector space: beyond 88° on a sphere, beyond 44° on planar
    `Kendall`, and never on `SPD`. It also becomes ambiguous if a jump or a kink in its term stops
    the optimisation, as happens on a torus.

    Args:
        manifold: Where the points lie.
        n_components: The number k of components.
        objective: "variance" maximises the mean of d²(μ, π(x)). "residual" minimises the mean of
            d²(x, π(x)).
        joint: Optimise all components together, then order them within their span. By default they
            are found one at a time.
        n_init: The number of starts for each component. One is the component of tangent PCA, which
            can be a saddle point.
        tol: Stop when the gradient, divided by twice the component's variance, is this small.
        max_iter: The most steps of one optimisation.
        random_state: Seeds the other starts.

    Attributes:
        mean_: The point μ.
        components_: Orthonormal tangents (k, *shape) at μ.
        variances_: Entry i of (k,) is the mean of d²(μ, π(x)) for the first i + 1 components. It
            counts ambiguous points in this plain way too.
        residuals_: The same for the mean of d²(x, π(x)).
        tangent_variances_: `variances_` for the components of tangent PCA.
        tangent_residuals_: `residuals_` for the components of tangent PCA.
        angles_: The angle (k,) between each component and that of tangent PCA, in radians.
        converged_: Whether each component (k,) met `tol`.
        ambiguous_: Whether each point (N,) was counted as ambiguous.

    Examples:
        >>> angles = torch.tensor([-0.5, 0.0, 0.5])
        >>> equator = torch.stack([angles.cos(), angles.sin(), 0 * angles], 1)
        >>> mn.stats.ExactPGA(mn.Sphere(3)).fit(equator).variances_  # the mean squared angle
        tensor([0.1667])
    """

    def __init__(
        self,
        manifold: Manifold,
        n_components: int = 1,
        objective: Objective = "variance",
        *,
        joint: bool = False,
        n_init: int = 4,
        tol: float = 1e-5,
        max_iter: int = 100,
        random_state: RandomState = 0,
    ) -> None:
        self.manifold = manifold
        self.n_components = n_components
        self.objective = objective
        self.joint = joint
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(
        self,
        X: Points,
        y: Any = None,
        sample_weight: Points | None = None,
        *,
        mean: Points | None = None,
    ) -> Self:
        """Find the mean and the components, and return the estimator.

        Args:
            X: One sample (N, *shape).
            y: Ignored.
            sample_weight: Non-negative weights (N,).
            mean: A base point to use in place of the Karcher mean.
        """
        require_one_of("objective", self.objective, get_args(Objective))
        if not self.tol > 0:
            raise ValueError(f"tol must be positive, not {self.tol}")
        n_init, max_iter = size("n_init", self.n_init), size("max_iter", self.max_iter)
        points = data_set(self.manifold, X)
        if getattr(y, "shape", None) == self.manifold.shape and y.shape[:1] != points.shape[:1]:
            raise TypeError("the second argument is y, which is ignored: pass the mean as mean=")
        given = [None if a is None else detached(a, points) for a in (sample_weight, mean)]
        onto, weights, tangent = tangent_start(self.manifold, points, self.n_components, *given)
        if self.objective == "variance":
            onto.ambiguous = onto.beyond_convexity()
        generator = generator_from(self.random_state)
        search = AxisSearch(onto, weights, self.objective, n_init, self.tol, max_iter, generator)
        axes, slopes = search.joint(tangent) if self.joint else search.greedy(len(tangent))
        self._mean, self._axes = (
            onto.mean,
            torch.where(dot(axes, tangent, 1)[:, None] < 0, -axes, axes),
        )

        both = torch.stack([self._axes, tangent])
        fits = [onto.fit(both[:, : i + 1]) for i in range(len(axes))]
        means = [[dot(fit.variance, weights, 1), dot(fit.residual, weights, 1)] for fit in fits]
        variances, residuals = (
            torch.stack(m, 1).to(points.real.dtype) for m in zip(*means, strict=True)
        )
        self.variances_, self.tangent_variances_ = variances
        self.residuals_, self.tangent_residuals_ = residuals
        self.angles_ = 2 * (0.5 * (self._axes - tangent).norm(dim=-1)).asin().to(variances.dtype)
        self.mean_ = self._mean.to(points.dtype)
        self.components_ = self.manifold.from_coords(self._mean, self._axes).to(points.dtype)
        self.ambiguous_, self._n_features_out = onto.ambiguous, len(axes)
        self._remember_columns(X)
        projected = torch.stack([fit.converged[0].all() for fit in fits])
        self.converged_ = (slopes <= self.tol) & projected
        warn_unconverged("ExactPGA", self.converged_, slopes, "raise max_iter or tol")
        return self

    def transform(self, X: Points) -> Tensor:
        """The scores (..., N, k) of π(X), for X (..., N, *shape). They are differentiable."""
        check_is_fitted(self)
        points = checked_sample(self.manifold, as_tensor(self._as_fitted(X), self.mean_), "X")
        flat = in_double(self.manifold, points).reshape(-1, *self.manifold.shape)
        scores, converged = projector(self.manifold, self._mean, flat).scores(self._axes)
        batch = points.shape[: points.ndim - len(self.manifold.shape)]
        remedy = "it may have no single nearest point"
        lengths = scores.detach().norm(dim=-1).reshape(batch)
        warn_unconverged("ExactPGA.transform", converged.reshape(batch), lengths, remedy)
        return scores.reshape(*batch, len(self._axes)).to(points.real.dtype)

    def inverse_transform(self, X: Points) -> Tensor:
        """The points (..., N, *shape) that have the scores X (..., N, k)."""
        scores = checked_scores(self, X)
        coords = matmul(scores.to(self._axes.dtype), self._axes)
        points = self.manifold.exp(self._mean, self.manifold.from_coords(self._mean, coords))
        return points.to(torch.promote_types(scores.dtype, self.mean_.dtype))
