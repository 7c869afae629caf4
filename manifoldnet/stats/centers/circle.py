"""The intrinsic mean on a circle, where descent finds only one of up to N local minima."""

from manifoldnet._core.convergence import Estimate
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.sample import Points, exact, weighted_sample


def circle_mean(manifold: Manifold, points: Points, weights: Points | None = None) -> Estimate:
    """The global minimiser of the weighted squared distances, in O(N log N), with gradients.

    The manifold is `Sphere(2)`, `SO(2)`, `Grassmann(2, 1)` for axes, or `Torus(n)`. Every local
    minimum is the plain mean of the angles unrolled from some cut, so all N cuts are compared.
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
