"""Losses on any manifold. None depends on which frame stands for a subspace."""

import math
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from manifoldnet._core.messages import require_one_of
from manifoldnet._ops.precision import free_to_read, has_room
from manifoldnet._ops.replay import replayed
from manifoldnet.linalg import safe_sqrt, widen
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import prepare
from manifoldnet.manifolds.distance_rule import SquaredDistance
from manifoldnet.nn.pole import WithPole

Reduction = Literal["mean", "sum", "none"]


class ManifoldLoss(nn.Module):
    """A loss with one value per item, reduced over the batch. Subclasses define `per_item`."""

    reads: str | None = None
    """The method of a head whose output it takes, if not the head's points."""

    def __init__(self, manifold: Manifold, reduction: Reduction = "mean") -> None:
        super().__init__()
        require_one_of("reduction", reduction, get_args(Reduction))
        self.manifold, self.reduction = manifold, reduction

    def per_item(self, prediction: Tensor, target: Tensor) -> Tensor:
        """The loss (...) of each `prediction` (..., *shape) against its `target`, not reduced."""
        raise NotImplementedError

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        """The loss of `prediction` against `target`, both (..., *shape).

        The result is a scalar, or (...) with `reduction="none"`. Batch shapes that would broadcast
        into all pairs raise an error.
        """
        values = self.per_item(prediction, target)
        return _reduced(self.manifold, values, self.reduction, prediction, target)

    def extra_repr(self) -> str:
        return repr(self.manifold)


def _reduced(
    manifold: Manifold, values: Tensor, reduction: str, prediction: Tensor, target: Tensor
) -> Tensor:
    if values.numel() * math.prod(manifold.shape) > max(prediction.numel(), target.numel()):
        raise ValueError(
            f"a prediction of shape {tuple(prediction.shape)} and a target of shape "
            f"{tuple(target.shape)} would be compared in all pairs: match their batch axes"
        )
    if reduction == "none":
        return values
    return values.mean() if reduction == "mean" else values.sum()


def distance_loss(
    manifold: Manifold, member: str, reduction: str, prediction: Tensor, target: Tensor
) -> Tensor:
    """The member of this name, such as `dist2`, reduced over the batch. Call it by `replayed`."""
    values = getattr(manifold, member)(prediction, target)
    return _reduced(manifold, values, reduction, prediction, target)


class GeodesicLoss(ManifoldLoss):
    """The geodesic distance between prediction and target. Call it as `loss(prediction, target)`.

    Between subspaces, the squared distance is Σθ² over the principal angles.

    Args:
        manifold: The manifold of the points (..., *shape).
        squared: Whether to square the distance. Without the square, outliers weigh less.
        reduction: `mean` or `sum` over the batch, or `none` for one value per item.

    Examples:
        >>> x, y, _ = torch.eye(3)
        >>> mn.nn.GeodesicLoss(mn.Sphere(3), squared=False)(x, y)  # π / 2
        tensor(1.5708)
    """

    _members = ("dist", "dist2")

    def __init__(
        self, manifold: Manifold, squared: bool = True, reduction: Reduction = "mean"
    ) -> None:
        super().__init__(manifold, reduction)
        self.squared = squared

    def per_item(self, prediction: Tensor, target: Tensor) -> Tensor:
        return getattr(self.manifold, self._members[1 if self.squared else 0])(prediction, target)

    def forward(self, prediction: Tensor, target: Tensor) -> Tensor:
        if type(self).per_item is not GeodesicLoss.per_item:
            return super().forward(prediction, target)
        member = self._members[1 if self.squared else 0]
        return replayed(distance_loss, self.manifold, member, self.reduction, prediction, target)


class ChordalLoss(GeodesicLoss):
    """The straight-line distance between prediction and target in the manifold's embedding.

    Between subspaces, the squared distance is Σsin²θ over the principal angles.

    Args:
        manifold: The manifold of the points (..., *shape).
        squared: Whether to square the distance.
        reduction: `mean` or `sum` over the batch, or `none` for one value per item.

    Examples:
        >>> x, y, _ = torch.eye(3)
        >>> mn.nn.ChordalLoss(mn.Sphere(3), squared=False)(x, y)  # √2
        tensor(1.4142)
    """

    _members = ("chordal_dist", "chordal_dist2")


class CosineLoss(ManifoldLoss):
    """One minus the cosine between the embedded prediction and target, whatever their lengths.

    That is 1 - cos θ on the sphere, and the mean of sin²θ between subspaces. It is computed from
    the chord, so it stays accurate at small angles. A zero vector has the loss 1.

    Args:
        manifold: The manifold of the points (..., *shape).
        reduction: `mean` or `sum` over the batch, or `none` for one value per item.

    Examples:
        >>> mn.nn.CosineLoss(mn.Sphere(2))(torch.tensor([0.6, 0.8]), torch.tensor([1.0, 0.0]))
        tensor(0.4000)
    """

    def per_item(self, prediction: Tensor, target: Tensor) -> Tensor:
        manifold = self.manifold
        points = prepare(manifold, ["prediction", "target"], [prediction, target])
        if manifold.has_plain_chords and not manifold.is_complex:
            # The points can then be brought to one length first.
            rows = map(manifold.flat_entries, points)
            return SquaredDistance.apply((_versine, _versine_log, 1), *rows)
        a, b = (safe_sqrt(manifold.wide_square(each, of="chordal_norm2")) for each in points)
        across = manifold.wide_square(*points, of="chordal_dist2") - (a - b).square()
        undefined = a * b == 0
        return torch.where(undefined, 1, across / (2 * a * b + undefined)).to(points[0].real.dtype)


def _with_lengths(a: Tensor, b: Tensor) -> list[Tensor]:
    """a, b and their lengths, in double precision unless single is seen to have room."""
    if free_to_read(a):
        lengths = [torch.linalg.vector_norm(each, dim=-1, keepdim=True) for each in (a, b)]
        if all(has_room(each.square()) for each in lengths):
            return [a, b, *lengths]
    a, b = widen(a), widen(b)
    return [a, b, *[torch.linalg.vector_norm(each, dim=-1, keepdim=True) for each in (a, b)]]


def _chord(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """To a from b at the length of a; 1 - cos θ; and 1 / |a|, or 0 if a vector is zero."""
    a, b, first, second = _with_lengths(a, b)
    zero = first.minimum(second) == 0
    chord = torch.addcmul(a, b, first / (second + zero), value=-1)
    inverse = ~zero / (first + zero)
    length = torch.linalg.vector_norm(chord, dim=-1, keepdim=True) * inverse
    return chord, torch.addcmul(zero, length, length, value=0.5), inverse


def _versine(a: Tensor, b: Tensor) -> Tensor:
    return _chord(a, b)[1].squeeze(-1).to(a.dtype)


def _versine_log(a: Tensor, b: Tensor, weight: Tensor | None) -> Tensor:
    """-1/2 of the gradient in a, as the logarithm is of a squared distance."""
    chord, versine, inverse = _chord(a, b)
    factor = inverse * (-0.5 if weight is None else -0.5 * weight) * inverse
    return (torch.addcmul(chord, a, versine, value=-1) * factor).to(a.dtype)


class TangentLoss(WithPole, ManifoldLoss):
    """The squared error in the tangent space at a pole: ‖prediction - log(pole, target)‖².

    The prediction is a tangent, `head.tangent(features)` of a `TangentHead`, and not a point.
    Training with this loss never evaluates `exp`.

    Args:
        manifold: The manifold of the targets (..., *shape).
        pole: The pole of the head, (*shape).
        reduction: `mean` or `sum` over the batch, or `none` for one value per item.

    Examples:
        >>> pole, target, _ = torch.eye(3)
        >>> mn.nn.TangentLoss(mn.Sphere(3), pole)(torch.zeros(3), target)  # (π / 2)²
        tensor(2.4674)
    """

    reads = "tangent"

    def __init__(
        self, manifold: Manifold, pole: Tensor | None = None, reduction: Reduction = "mean"
    ) -> None:
        super().__init__(manifold, reduction)
        self._register_pole(pole)

    def per_item(self, prediction: Tensor, target: Tensor) -> Tensor:
        prediction, target = prepare(self.manifold, ["prediction", "target"], [prediction, target])
        return replayed(tangent_error, self.manifold, self.pole_for(prediction), prediction, target)


def tangent_error(manifold: Manifold, pole: Tensor, tangent: Tensor, target: Tensor) -> Tensor:
    error = tangent - manifold.log(pole, target)
    return manifold.inner(pole, error, error)


def require_paired(manifold: Manifold, features: Tensor, targets: Tensor) -> None:
    """For a head's own loss: raise an error unless there is one target for each feature vector."""
    if targets.shape != (expected := (*features.shape[:-1], *manifold.shape)):
        raise ValueError(
            f"targets have shape {tuple(targets.shape)}, but one point of {manifold} for each "
            f"feature vector has {expected}"
        )
