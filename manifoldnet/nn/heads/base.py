"""The one contract between a head and whatever trains it, scores it or predicts with it."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from manifoldnet._ops.replay import replayed
from manifoldnet.manifolds import Manifold
from manifoldnet.nn.losses import GeodesicLoss, ManifoldLoss, distance_loss, require_paired


class Head(nn.Module):
    """The base class of heads: last layers from features to points of a manifold.

    A subclass takes `in_features` and `manifold`, keeps the latter as an attribute, and defines
    `forward` from `features` (..., in_features) to points (..., *manifold.shape). Every other
    member has a default. In all methods, `targets` are points, one for each feature vector.

    Attributes:
        manifold: The manifold of the targets.

    Examples:
        >>> class Unit(mn.nn.Head):
        ...     manifold = mn.Sphere(2)
        ...
        ...     def forward(self, features):
        ...         return self.manifold.project(features)
        >>> Unit().loss(torch.tensor([[3.0, 0.0]]), torch.tensor([[0.0, 1.0]]))  # (π / 2)²
        tensor(2.4674)
    """

    manifold: Manifold
    own_loss: ClassVar[bool] = False
    """Whether it must be trained with `loss`. It is true for a subclass that defines `loss`."""
    classifies: ClassVar[bool] = False
    """Whether its points are the square roots of class probabilities."""
    largest_offset: ClassVar[float] = 1e3
    """`fit` centres targets that lie more than this many standard deviations from zero."""

    def __init_subclass__(cls) -> None:
        if "loss" in vars(cls) and "own_loss" not in vars(cls):
            cls.own_loss = True

    @property
    def needs_start(self) -> bool:
        """Whether the head is known to be untrained, so that `initialize` is safe to call."""
        return False

    @torch.no_grad()
    def initialize(self, targets: Tensor, center: Tensor | None = None) -> None:
        """Start the head from the training targets. Call it once, before training.

        Args:
            targets: The training targets, (N, *shape).
            center: The point (*shape) at which to start, for a head that starts at one point. By
                default it is the Karcher mean of the targets.
        """
        if targets.shape[1:] != self.manifold.shape or not len(targets):
            raise ValueError(
                f"targets have shape {tuple(targets.shape)}, but must be N points of "
                f"{self.manifold}: (N, {', '.join(map(str, self.manifold.shape))})"
            )
        self.manifold.validate(targets, "targets")
        own = next(iter(self.state_dict().values()), targets)
        self._start(targets.to(own.device))

    def _start(self, targets: Tensor) -> None:
        """What `initialize` does with targets that it has checked."""

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """The mean loss of `features` (..., in_features) against `targets` (..., *shape).

        By default it is the squared geodesic distance.
        """
        require_paired(self.manifold, features, targets)
        return replayed(distance_loss, self.manifold, "dist2", "mean", self(features), targets)

    def default_loss(self) -> ManifoldLoss | None:
        """The default `loss` as a module that a run may replace; None if `own_loss` is true."""
        return None if self.own_loss else GeodesicLoss(self.manifold)

    @property
    def metric(self) -> Any:
        """The object whose `dist(prediction, target)` measures errors; by default the manifold."""
        return self.manifold

    def constants(self, targets: Tensor) -> dict[str, Tensor]:
        """Further constant baselines by name, from the training `targets`; by default none."""
        return {}

    def calibrate(self, features: Tensor, targets: Tensor) -> None:
        """Tune the trained head's uncertainty on held-out `features` and `targets`.

        By default it does nothing.
        """

    def scores(self, features: Tensor, targets: Tensor) -> dict[str, float]:
        """Further metrics by name, on held-out `features` and `targets`; by default none."""
        return {}

    def details(self, features: Tensor) -> dict[str, Tensor]:
        """Further outputs by name for `features`, which `predict` writes; by default none."""
        return {}

    def doubt(self, features: Tensor) -> Tensor | None:
        """The uncertainty (...) of the prediction for `features`, or None if the head has none.

        It is positive, and grows with the likely error. A run scales its radii by it.
        """
        return None

    def solve(
        self,
        features: Tensor,
        targets: Tensor,
        weights: Tensor | None = None,
        snapshots: Tensor | None = None,
        groups: Tensor | None = None,
        effort: float = 1.0,
    ) -> None:
        """Fit the whole head in one call, without an optimiser. Only some heads can.

        Args:
            features: Standardised inputs, (N, in_features).
            targets: Their points, (N, *shape).
            weights: For subspaces taken from snapshots, the leading singular values (N, p).
            snapshots: The snapshots themselves, (N, n, m).
            groups: Integers (N,). Samples with the same number are held out together.
            effort: A factor on the usual amount of work. Use less than 1 for a quick trial.
        """
        raise NotImplementedError(f"{type(self).__name__} is trained by gradient steps")

    @classmethod
    def solves(cls) -> bool:
        """Whether the class defines `solve`."""
        return cls.solve is not Head.solve


class StartsFromTargets(Head):
    """A head that remembers whether it was initialised, so that `ManifoldRegressor` can do it."""

    initialized: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("initialized", torch.zeros((), dtype=torch.long))

    @property
    def needs_start(self) -> bool:
        return not self.initialized

    def initialize(self, targets: Tensor, center: Tensor | None = None) -> None:
        super().initialize(targets, center)
        self.initialized.fill_(1)


def as_head(module: Any) -> Head:
    """`module` itself; or, for a plain module with a `manifold`, a view that adds the defaults."""
    return module if isinstance(module, Head) else _Plain(module)


class _Plain(Head):
    def __init__(self, module: Any) -> None:
        super().__init__()
        members = ["manifold", "forward", "loss", "scores", "details", "doubt"]
        vars(self).update(
            {name: getattr(module, name) for name in members if hasattr(module, name)}
        )
        vars(self)["own_loss"] = hasattr(module, "loss")


def zero_linear(in_features: int, out_features: int, like: Tensor) -> nn.Linear:
    """A linear map that starts at zero, on the device of `like`."""
    linear = nn.Linear(in_features, out_features, device=like.device)
    nn.init.zeros_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear
