"""The manifolds on which an n x d basis can live, and their points as matrices."""

from typing import Literal, get_args

from torch import Tensor

from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.euclidean import Euclidean
from manifoldnet.manifolds.grassmann.grassmann import Grassmann
from manifoldnet.manifolds.product import Power
from manifoldnet.manifolds.stiefel.stiefel import Stiefel

Space = Literal["grassmann", "stiefel", "directions", "euclidean"]


def basis_manifold(space: Space, n: int, d: int) -> Manifold:
    """Subspaces, orthonormal frames, d separate lines, or all matrices."""
    if space not in get_args(Space):
        raise ValueError(f"space is {space!r}: choose from {', '.join(get_args(Space))}")
    if space == "directions":
        return Power(Grassmann(n, 1), d)
    return {"grassmann": Grassmann, "stiefel": Stiefel, "euclidean": Euclidean}[space](n, d)


def as_basis(manifold: Manifold, point: Tensor) -> Tensor:
    """A point of a `basis_manifold` as a matrix (..., n, d), without a copy."""
    return point.squeeze(-1).mT if isinstance(manifold, Power) else point


def as_point(manifold: Manifold, basis: Tensor) -> Tensor:
    """The point of a `basis_manifold` that is nearest to a matrix (..., n, d)."""
    return manifold.project(basis.mT.unsqueeze(-1) if isinstance(manifold, Power) else basis)
