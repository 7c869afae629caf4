"""The intrinsic mean on a circle, where descent finds only one of up to N local minima."""

from manifoldnet._core.convergence import Estimate
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.sample import Points, exact, weighted_sample


def circle_mean(manifold: Manifold, points: Points, weights: Points | None = None) -> Estimate:
    """The global minimiser of the weighted squared distances on a circle or a torus.

    Every local minimum is the ordinary mean of the angles after cutting the circle somewhere. All N
    cuts are compared in O(N log N) time. The result is differentiable.

    Args:
        manifold: `Sphere(2)`, `SO(2)`, `Torus(n)`, or `Grassmann(2, 1)` for axes.
        points: The sample (..., N, *shape).
        weights: Non-negative weights (..., N), which need not sum to 1. Equal by default.

    Returns:
        A named tuple of `point` (..., *shape), `converged` (...) and `residual` (...).
    """
    equal = weights is None
    points, weights = weighted_sample(manifold, points, weights)
    weights = weights[..., :1].expand_as(weights) if equal else weights  # quicker to reorder
    if (mean := manifold.exact_mean(points, weights)) is None:
        raise ValueError(
            f"{manifold} is not Sphere(2), SO(2), Grassmann(2, 1) or a Torus: "
            "use karcher_mean for it"
        )
    return exact(manifold, mean)
