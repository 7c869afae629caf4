"""A head for rotations, and a loss for objects that look alike from several sides."""

import math
from collections.abc import Callable
from typing import Literal, Self

import torch
from torch import Tensor, nn

from manifoldnet import rotations
from manifoldnet._core.messages import require_one_of
from manifoldnet.linalg import matmul
from manifoldnet.manifolds import SE3, SO, Manifold, Stiefel
from manifoldnet.manifolds.arguments import prepare
from manifoldnet.nn.heads.plain import ProjectionHead
from manifoldnet.nn.losses import GeodesicLoss, Reduction

_SO3 = SO(3)
_MOST_COMPARISONS = 1 << 22  # closure is checked on every product, or on as many as this allows


class RotationHead(ProjectionHead):
    """A linear map to 9 or 6 numbers, which are converted to a 3 x 3 rotation matrix.

    Args:
        in_features: The number of input features.
        manifold: `SO(3)`.
        numbers: 9 numbers are projected to the nearest rotation (Levinson et al., 2020), which
            treats all axes alike. 6 numbers are two columns for Gram-Schmidt (Zhou et al., 2019),
            which gives the first column priority.

    Examples:
        >>> rotations = mn.nn.RotationHead(8)(torch.randn(2, 8))
        >>> rotations.detach().det().round(decimals=3)
        tensor([1., 1.])
    """

    numbers = 9  # until the base class has made its layer

    def __init__(
        self, in_features: int, manifold: Manifold = _SO3, numbers: Literal[9, 6] = 9
    ) -> None:
        if manifold != _SO3:
            raise ValueError(f"RotationHead predicts SO(3): use ProjectionHead for {manifold}")
        require_one_of("numbers", numbers, (9, 6))
        super().__init__(in_features, manifold)
        self.numbers = numbers
        if numbers == 6:
            self.linear = nn.Linear(in_features, 6)
            with torch.no_grad():
                self.linear.bias.add_(rotations.to_6d(torch.eye(3)))

    def _bias_for(self, point: Tensor) -> Tensor:
        return super()._bias_for(point) if self.numbers == 9 else rotations.to_6d(point)

    def ambient(self, features: Tensor) -> Tensor:
        """The matrices for `features` before conversion. With 6 numbers, the last column is 0."""
        if self.numbers == 9:
            return super().ambient(features)
        columns = nn.functional.pad(self.linear(features), (0, 3)).unflatten(-1, (3, 3))
        return prepare(_SO3, ["the output"], [columns.mT])[0]

    def forward(self, features: Tensor) -> Tensor:
        """From `features` (..., in_features) to rotations (..., 3, 3)."""
        if self.numbers == 9:
            return super().forward(features)
        return rotations.from_6d(self.linear(features))

    def extra_repr(self) -> str:
        return f"numbers={self.numbers}"


class SymmetricLoss(GeodesicLoss):
    """The geodesic loss to the nearest of the targets `target @ g`, for g in a symmetry group.

    Args:
        manifold: `SO(n)`, `SE3()` or `Stiefel(n, k)`.
        group: A name that `rotations.symmetry_group` knows, or all the group's matrices (order, k,
            k), which act in the object's own axes. On SE3, 3 x 3 matrices rotate the object about
            its origin, and 4 x 4 matrices about any point.
        squared: Whether to square the distance.
        reduction: `mean` or `sum` over the batch, or `none` for one value per item.

    Examples:
        >>> half_turn = torch.tensor([-1.0, -1.0, 1.0]).diag()
        >>> loss = mn.nn.SymmetricLoss(mn.SO(3), torch.stack([torch.eye(3), half_turn]))
        >>> loss(half_turn, torch.eye(3))
        tensor(0.)
    """

    def __init__(
        self,
        manifold: Manifold,
        group: str | Tensor,
        squared: bool = True,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__(manifold, squared, reduction)
        if not isinstance(manifold, SO | SE3 | Stiefel):
            raise ValueError(f"SymmetricLoss serves SO, SE3 and Stiefel, not {manifold}")
        if isinstance(group, str):
            group = rotations.symmetry_group(group, dtype=torch.float64)
        group = torch.as_tensor(group).detach()
        # Between rotations of up to three dimensions, the nearest has the largest trace.
        self._by_trace = not isinstance(manifold, Stiefel) and group.shape[-1:] in [(2,), (3,)]
        self._exact = _checked(manifold, group)
        self.group = self._placed(group.device)

    def nearest_target(self, prediction: Tensor, target: Tensor) -> Tensor:
        """The symmetric copy of each `target` nearest to its `prediction`, for use in any loss."""
        prediction, target = prepare(self.manifold, ["prediction", "target"], [prediction, target])
        group, x, y = self.group.to(target), prediction.detach(), target.detach()
        if self._by_trace:
            overlap = matmul(y[..., :3, :3].mT, x[..., :3, :3]).flatten(-2).unsqueeze(-2)
            best = matmul(overlap, group[:, :3, :3].flatten(-2).mT).argmax(-1)
        else:
            distances = self.manifold.dist2(x.unsqueeze(-3), matmul(y.unsqueeze(-3), group))
            best = distances.nan_to_num(torch.inf).argmin(-1, keepdim=True)
        return matmul(target, group[best].squeeze(-3))

    def dist(self, prediction: Tensor, target: Tensor) -> Tensor:
        """From each `prediction` to the nearest copy of its `target`. Runs are scored by this."""
        return self.manifold.dist(prediction, self.nearest_target(prediction, target))

    def per_item(self, prediction: Tensor, target: Tensor) -> Tensor:
        return super().per_item(prediction, self.nearest_target(prediction, target))

    def _placed(self, device: torch.device) -> Tensor:
        return self._exact.to(device, torch.float32 if device.type == "mps" else torch.float64)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # As a buffer, the group would be rounded by every cast of the model.
        self.group = self._placed(fn(self.group.new_empty(0, dtype=torch.float32)).device)
        return super()._apply(fn, recurse)

    def extra_repr(self) -> str:
        return f"{self.manifold}, order={len(self.group)}"


def _checked(manifold: Manifold, group: Tensor) -> Tensor:
    """The group in double precision, in the size that multiplies a point."""
    k = manifold.shape[-1]
    sizes = [(3, 3), (4, 4)] if isinstance(manifold, SE3) else [(k, k)]
    if group.shape[1:] not in sizes or not len(group):
        raise ValueError(
            f"group has shape {tuple(group.shape)}, but {manifold} needs (order, {k}, {k})"
        )
    group = group.to("cpu", torch.float64)
    if isinstance(manifold, SE3) and group.shape[-1] == 3:
        group = manifold.join(group, group.new_zeros(3))
    home = Stiefel(k, k) if isinstance(manifold, Stiefel) else manifold
    home.validate(group, "group")
    group = home.project(group)
    some = group[:: 1 + len(group) // math.isqrt(1 + _MOST_COMPARISONS // len(group))]
    products = matmul(some.unsqueeze(1), some).flatten(0, 1).flatten(-2)
    gaps = torch.cdist(products, group.flatten(-2)).amin(-1)
    if gaps.max() > 1e-3 * group.abs().max():
        raise ValueError(
            "group is not closed under products: list every symmetry, the identity included, "
            "and not only generators"
        )
    return group
