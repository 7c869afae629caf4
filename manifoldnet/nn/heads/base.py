"""The one contract between a head and whatever trains it, scores it or predicts with it."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from manifoldnet._ops.replay import replayed
from manifoldnet.manifolds import Manifold
from manifoldnet.nn.losses import GeodesicLoss, ManifoldLoss, distance_loss, require_paired


class Head(nn.Module):
    """A last layer from features (..., in_features) to points (..., *manifold.shape).

    A subclass takes `in_features` and `manifold`, keeps the latter, and defines `forward`. Every
    other member has a default.
    """

    manifold: Manifold
    own_loss: ClassVar[bool] = False
    """Whether only `loss` trains all of it. A subclass that defines `loss` is taken to say so."""
    classifies: ClassVar[bool] = False
    """Whether its points are the square roots of class probabilities."""
    largest_offset: ClassVar[float] = 1e3
    """How many deviations from zero it can learn targets at; `fit` centres those further out."""

    def __init_subclass__(cls) -> None:
        if "loss" in vars(cls) and "own_loss" not in vars(cls):
            cls.own_loss = True

    @property
    def needs_start(self) -> bool:
        """Whether it is known to be new, so that `initialize` would undo no training."""
        return False

    @torch.no_grad()
    def initialize(self, targets: Tensor, center: Tensor | None = None) -> None:
        """Start from the training targets (N, *manifold.shape). Call it before training.

        A head that starts at one point takes `center`, or else the targets' mean.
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
        """The mean loss that trains it: by default the squared geodesic distance."""
        require_paired(self.manifold, features, targets)
        return replayed(distance_loss, self.manifold, "dist2", "mean", self(features), targets)

    def default_loss(self) -> ManifoldLoss | None:
        """`loss` as a module that another could replace; None if the head has its `own_loss`."""
        return None if self.own_loss else GeodesicLoss(self.manifold)

    @property
    def metric(self) -> Any:
        """What measures its errors, by `dist(prediction, target)`."""
        return self.manifold

    def constants(self, targets: Tensor) -> dict[str, Tensor]:
        """Constant answers to beat, where the targets' mean would be too easy a rival."""
        return {}

    def calibrate(self, features: Tensor, targets: Tensor) -> None:
        """After training, tune on held-out samples whatever does not move its ranking."""

    def scores(self, features: Tensor, targets: Tensor) -> dict[str, float]:
        """Figures on held-out samples beside the distance, such as a log-likelihood."""
        return {}

    def details(self, features: Tensor) -> dict[str, Tensor]:
        """What else it knows of each prediction, which `predict` writes."""
        return {}

    def doubt(self, features: Tensor) -> Tensor | None:
        """A positive number (...) that grows with each prediction's likely error, if it has one."""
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
        """Fit the whole head at once, if it can be, to features (N, F) and points (N, *shape).

        Args:
            features: Standardised inputs.
            targets: Their points.
            weights: For targets that were snapshots, their leading singular values (N, p).
            snapshots: And the snapshots themselves, (N, n, m).
            groups: Numbers (N,) that samples share if they must be held out together.
            effort: Under 1, the share of the usual work to spend, for a quick trial.
        """
        raise NotImplementedError(f"{type(self).__name__} is trained by gradient steps")

    @classmethod
    def solves(cls) -> bool:
        """Whether it has a `solve`."""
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
