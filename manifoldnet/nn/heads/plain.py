"""Last layers whose output is a point of a manifold."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from manifoldnet._core.dtypes import as_real, at_least_single
from manifoldnet._ops.replay import replayed
from manifoldnet.manifolds import Manifold
from manifoldnet.nn.heads.base import Head, zero_linear
from manifoldnet.nn.losses import ManifoldLoss, TangentLoss, require_paired, tangent_error
from manifoldnet.nn.pole import WithPole, default_point

Gain = float | list[float] | None
Finish = Callable[..., Tensor]  # of a manifold, a pole, a tangent there, and perhaps targets


class TangentHead(WithPole, Head):
    """A linear map to the tangent space at a fixed pole, followed by the exponential map.

    This is the GrassmannNet-TS head (Lohit and Turaga, 2017), on any manifold. The weights start at
    zero, so an untrained head predicts the pole. The pole is a buffer: it is saved with the
    weights, and stays in float32 when the model is cast to half precision. `set_pole(point)`
    replaces it before training.

    On SPD matrices, also within products, `exp` soon overflows, so the head uses `bounded_exp`. The
    two agree until, in float32, the output is 1e15 times larger or smaller than the pole, or 1e6
    times worse conditioned. A longer tangent is shortened to about that limit, so the output is a
    valid point with a finite gradient.

    Args:
        in_features: The number of input features.
        manifold: The manifold of the targets.
        pole: One point (*shape), best at the centre of the training targets. If none is given,
            `initialize` sets it to their Karcher mean.
        gain: A factor on the linear map: one number, or one for each column. Set it to the size of
            the entries of the targets' tangents if that is far from 1.

    Examples:
        >>> head = mn.nn.TangentHead(8, mn.Sphere(3), pole=torch.tensor([0.0, 0.0, 1.0]))
        >>> head(torch.randn(1, 8)).tolist()  # untrained, it predicts the pole
        [[0.0, 0.0, 1.0]]
    """

    own_loss = False
    gain: Tensor | None

    def __init__(
        self, in_features: int, manifold: Manifold, pole: Tensor | None = None, gain: Gain = None
    ) -> None:
        super().__init__()
        self.manifold = manifold
        _register_gain(self, gain)
        self._register_pole(pole)
        self.linear = zero_linear(in_features, ambient_width(manifold), self.pole)

    @property
    def needs_start(self) -> bool:
        return self._lacks_pole() and not self.linear.weight.any()

    def initialize(self, targets: Tensor, center: Tensor | None = None) -> None:
        """Move the pole to `center`, or to the mean of `targets`, unless a pole was given."""
        if self._lacks_pole():
            self.set_pole(_center(self.manifold, targets, center))
        super().initialize(targets)

    def _lacks_pole(self) -> bool:
        return torch.allclose(self.pole, default_point(self.manifold).to(self.pole))

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """The mean `TangentLoss` at the head's pole."""
        require_paired(self.manifold, features, targets)
        return self._from_tangent(_mean_error, features, targets)

    def default_loss(self) -> ManifoldLoss | None:
        return None if self.own_loss else TangentLoss(self.manifold, self.pole)

    def tangent(self, features: Tensor) -> Tensor:
        """The tangents (..., *shape) at the pole for `features`, before `exp` and not shortened."""
        return self._from_linear(None, features)

    def forward(self, features: Tensor) -> Tensor:
        return self._from_tangent(_end, features)

    def _from_tangent(self, finish: Finish, features: Tensor, *others: Tensor) -> Tensor:
        if type(self).tangent is TangentHead.tangent:
            return self._from_linear(finish, features, *others)
        tangent = self.tangent(features)
        return replayed(finish, self.manifold, self.pole_for(tangent), tangent, *others)

    def _from_linear(self, finish: Finish | None, features: Tensor, *others: Tensor) -> Tensor:
        flat = at_least_single(self.linear(features))
        pole = self.pole_for(flat)
        return replayed(_through_tangent, self.manifold, finish, flat, self.gain, pole, *others)


def _through_tangent(
    manifold: Manifold,
    finish: Finish | None,
    flat: Tensor,
    gain: Tensor | None,
    pole: Tensor,
    *others: Tensor,
) -> Tensor:
    tangent = manifold.isotropic_tangent(pole, _amplified(as_ambient(manifold, flat), gain))
    return tangent if finish is None else finish(manifold, pole, tangent, *others)


def _end(manifold: Manifold, pole: Tensor, tangent: Tensor) -> Tensor:
    return manifold.bounded_exp(pole, tangent)


def _mean_error(manifold: Manifold, pole: Tensor, tangent: Tensor, targets: Tensor) -> Tensor:
    return tangent_error(manifold, pole, tangent, targets).mean()


class ProjectionHead(Head):
    """A linear map to the ambient space, followed by projection onto the manifold.

    It has no pole, so it suits targets that spread over the whole manifold.

    Args:
        in_features: The number of input features.
        manifold: The manifold of the targets.
        gain: A factor on the linear map: one number, or one for each column.

    Examples:
        >>> frames = mn.nn.ProjectionHead(8, mn.Stiefel(5, 2))(torch.randn(4, 8))
        >>> frames.shape, torch.allclose(frames.mT @ frames, torch.eye(2), atol=1e-5)
        (torch.Size([4, 5, 2]), True)
    """

    largest_offset = 8  # further out, weight decay pulls its bias in faster than steps restore it
    gain: Tensor | None

    def __init__(self, in_features: int, manifold: Manifold, gain: Gain = None) -> None:
        super().__init__()
        self.manifold = manifold
        _register_gain(self, gain)
        self.linear = nn.Linear(in_features, ambient_width(manifold, manifold.embedding_shape))
        # Start around a point: near zero, the projection is undefined and its gradient is huge.
        with torch.no_grad():
            self.linear.bias.add_(self._bias_for(default_point(manifold)))

    def initialize(self, targets: Tensor, center: Tensor | None = None) -> None:
        """Call `start_at` with `center`, or with the mean of `targets`."""
        self.start_at(_center(self.manifold, targets, center))
        super().initialize(targets)

    def start_at(self, point: Tensor) -> None:
        """Reset the head so that it predicts `point` for every input, as a new TangentHead does."""
        self.manifold.validate(point, "point")
        with torch.no_grad():
            self.linear.weight.zero_()
            self.linear.bias.copy_(self._bias_for(point))

    def _bias_for(self, point: Tensor) -> Tensor:
        ambient = self.manifold.embed(point)
        bias = ambient if self.gain is None else ambient / self.gain.to(ambient.device)
        return as_real(bias).flatten()

    def ambient(self, features: Tensor) -> Tensor:
        """The output (..., *manifold.embedding_shape) for `features`, before the projection."""
        return _embedded(self.manifold, self.linear(features), self.gain)

    def forward(self, features: Tensor) -> Tensor:
        if type(self).ambient is not ProjectionHead.ambient:
            return replayed(_nearest, self.manifold, self.ambient(features))
        flat = at_least_single(self.linear(features))
        return replayed(_through_embedding, self.manifold, flat, self.gain)

    def extra_repr(self) -> str:
        return repr(self.manifold)


def _embedded(manifold: Manifold, flat: Tensor, gain: Tensor | None) -> Tensor:
    return _amplified(as_ambient(manifold, flat, manifold.embedding_shape), gain)


def _nearest(manifold: Manifold, ambient: Tensor) -> Tensor:
    return manifold.unembed(ambient)


def _through_embedding(manifold: Manifold, flat: Tensor, gain: Tensor | None) -> Tensor:
    return manifold.unembed(_embedded(manifold, flat, gain))


def _center(manifold: Manifold, targets: Tensor, center: Tensor | None) -> Tensor:
    from manifoldnet.stats import karcher_mean  # a head that is given its start needs no statistics

    return karcher_mean(manifold, targets.detach()).point if center is None else center


def _register_gain(head: Any, gain: Gain) -> None:
    factors = None if gain is None else torch.tensor(gain, dtype=torch.get_default_dtype())
    columns = head.manifold.shape[-1:]
    if factors is not None and (factors.shape not in [(), columns] or not (factors > 0).all()):
        raise ValueError(f"gain is {gain}: give a positive number, or one for each column")
    head.register_buffer("gain", factors)


def _amplified(ambient: Tensor, gain: Tensor | None) -> Tensor:
    return ambient if gain is None else ambient * gain


def ambient_width(manifold: Manifold, shape: tuple[int, ...] = ()) -> int:
    """How many real numbers a point holds, or a tensor like it of another `shape`."""
    return math.prod(shape or manifold.shape) * (2 if manifold.is_complex else 1)


def as_ambient(manifold: Manifold, flat: Tensor, shape: tuple[int, ...] = ()) -> Tensor:
    """Real numbers (..., ambient_width) in the type of a point, and in its shape or in `shape`."""
    flat = at_least_single(flat)
    if manifold.is_complex:
        flat = torch.complex(flat[..., 0::2], flat[..., 1::2])
    return flat.reshape((*flat.shape[:-1], *(shape or manifold.shape)))
