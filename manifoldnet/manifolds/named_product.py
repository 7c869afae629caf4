"""A product whose factors have names, and units that need not be alike."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.product import Product

# The power of a factor's scale by which its share of each member is multiplied.
_POWERS = (
    dict.fromkeys(["inner", "dist2", "chordal_dist2", "chordal_norm2", "wide_square"], -2)
    | dict.fromkeys(["dist_table", "chordal_table", "to_coords", "embed"], -1)
    | {"isotropic_tangent": 1, "riemannian_gradient": 2}
)


class NamedProduct(Product):
    """A `Product` whose factors have names and scales, for targets in different units.

    The squared distance is the sum of (distance in a factor / its scale)². Points keep their units.

    Args:
        factors: The manifolds.
        keys: A name for each factor.
        scales: The distance in each factor that counts as 1; by default 1.
        labelled: The names of the factors that are spheres whose axes stand for classes.

    Examples:
        >>> M = mn.NamedProduct([mn.SO(3), mn.Euclidean(1)], ["pose", "size"], [1.0, 500.0])
        >>> M.by_name(M.random(4))["pose"].shape
        torch.Size([4, 3, 3])
    """

    names = ()

    def __init__(
        self,
        factors: Sequence[Manifold],
        keys: Sequence[str],
        scales: Sequence[float] | None = None,
        labelled: Sequence[str] = (),
    ) -> None:
        super().__init__(*factors)
        self.keys, self.labelled = tuple(keys), tuple(labelled)
        self.scales = tuple(map(float, scales or [1] * len(factors)))
        if not len(factors) == len(set(keys)) == len(keys) == len(self.scales):
            raise ValueError(f"give each of the {len(factors)} factors its own key, and a scale")
        if not all(0 < scale < math.inf for scale in self.scales):
            raise ValueError(f"scales are {self.scales}: give positive lengths")

    def by_name(self, x: Tensor) -> dict[str, Tensor]:
        """The part of x in each factor, under its key."""
        return dict(zip(self.keys, self.split(x), strict=True))

    def factor_dists(self, x: Tensor, y: Tensor) -> Tensor:
        """The distances `(..., factors)` between x and y, each in its factor's own units."""
        return self._numbers("dist", x, y)

    def scaled_to(self, points: Tensor) -> "NamedProduct":
        """A copy whose scales are the mean distances between random pairs of `points`."""
        order = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))
        lengths = self.factor_dists(points[order], points[order.roll(1)]).double().nanmean(0)
        scales = [float(f"{length:.3g}") or 1.0 for length in lengths.nan_to_num(0, 0).tolist()]
        return NamedProduct(self.factors, self.keys, scales, self.labelled)

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        return super().from_coords(x, self._in_own_units(c, [f.dim for f in self.factors]))

    def unembed(self, a: Tensor) -> Tensor:
        return super().unembed(self._in_own_units(a, self._embedded))

    def _in_own_units(self, a: Tensor, sizes: list[int]) -> Tensor:
        return torch.cat([p * s for p, s in zip(a.split(sizes, -1), self.scales, strict=True)], -1)

    def _each(self, name: str, *tensors: Tensor, **options: Any) -> list[Tensor]:
        parts = super()._each(name, *tensors, **options)
        if name not in _POWERS:
            return parts
        return [p * s ** _POWERS[name] for p, s in zip(parts, self.scales, strict=True)]

    def _arguments(self) -> list[str]:
        return [f"{key}={factor!r}" for key, factor in zip(self.keys, self.factors, strict=True)]


def target_names(manifold: object) -> tuple[str, ...]:
    """Those of the several targets that a point of `manifold` holds; none if it is one target."""
    return getattr(manifold, "keys", ())
