"""Classification as regression on the sphere: a class distribution p is the unit vector √p."""

import math
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from manifoldnet._core.convergence import first_item
from manifoldnet._core.dtypes import at_least_single
from manifoldnet._core.messages import require_one_of
from manifoldnet._ops.precision import free_to_read
from manifoldnet.manifolds import Manifold, Sphere
from manifoldnet.nn.heads.base import Head

ClassLoss = Literal[
    "cosine",
    "angle",
    "squared_angle",
    "tangent",
    "tangent_orthogonal",
    "tangent_projected",
    "cross_entropy",
]
CLASS_LOSSES: tuple[ClassLoss, ...] = get_args(ClassLoss)

_BINS = 15
_FEW_CLASSES = 16
_COLDEST, _HOTTEST = 0.05, 20.0


class ClassHead(Head):
    """A classifier whose output is √p, the square root of the class probabilities.

    √p is a point of `Sphere(classes)`, so classification becomes regression on a sphere (Lohit and
    Turaga, 2017). Targets are integer labels (...), or the square roots of soft labels (...,
    classes). Below, a is the output of the linear map, y the target, θ the angle between them, and
    u the square root of the uniform distribution.

    | `loss` | Value | √p is |
    |---|---|---|
    | `cosine` | 1 - cos θ | a / ‖a‖ |
    | `angle` | θ | a / ‖a‖ |
    | `squared_angle` | θ² | a / ‖a‖ |
    | `tangent` | ‖a - log(u, y)‖² | exp at u of the tangent part of a |
    | `tangent_orthogonal` | The same, plus `penalty` ⟨a, u⟩² | The same |
    | `tangent_projected` | The same, for the tangent part of a alone | The same |
    | `cross_entropy` | The usual one, with a as logits | √softmax(a) |

    Only cross-entropy has the true probabilities at its optimum. Under `cosine`, for example, the
    best a is proportional to p and not to √p. `calibrate` corrects this by raising the
    probabilities to the power 1 / `temperature`.

    Args:
        in_features: The number of input features.
        manifold: `Sphere(classes)`.
        loss: A name from the table. The default is `tangent` for up to 16 classes, and
            `cross_entropy` for more.
        penalty: The weight of the penalty in `tangent_orthogonal`.

    Attributes:
        temperature: A scalar buffer that `calibrate` sets. It is saved with the weights.

    Examples:
        >>> head = mn.nn.ClassHead(8, mn.Sphere(4))
        >>> head(torch.randn(1, 8)).square().detach()  # it starts at the uniform distribution
        tensor([[0.2500, 0.2500, 0.2500, 0.2500]])
    """

    classifies = True
    manifold: Sphere
    temperature: Tensor

    def __init__(
        self,
        in_features: int,
        manifold: Manifold,
        loss: ClassLoss | None = None,
        penalty: float = 1.0,
    ) -> None:
        super().__init__()
        if not isinstance(manifold, Sphere):
            raise ValueError(f"ClassHead predicts points of Sphere(classes), not of {manifold}")
        loss = loss or ("tangent" if manifold.n <= _FEW_CLASSES else "cross_entropy")
        require_one_of("loss", loss, CLASS_LOSSES)
        self.manifold, self.kind, self.penalty = manifold, loss, penalty
        self.linear = nn.Linear(in_features, manifold.n)
        self.register_buffer("temperature", torch.ones(()))
        # Every kind starts at the uniform distribution.
        direct = loss in ("cosine", "angle", "squared_angle")
        nn.init.zeros_(self.linear.weight)
        nn.init.constant_(self.linear.bias, manifold.n**-0.5 if direct else 0)

    def forward(self, features: Tensor) -> Tensor:
        """√p (..., classes) for `features`. Square it to get the class probabilities."""
        return (0.5 * self._log_probabilities(features)).exp()

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """The mean loss, for labels (...) or square roots of distributions (..., classes)."""
        sphere, output = self.manifold, self._output(features)
        if self.kind == "cross_entropy":
            targets = self._checked(targets, output)
            truth = targets.square() if targets.is_floating_point() else targets
            batch = output.ndim - 1
            rows = output.reshape(-1, sphere.n)
            return F.cross_entropy(rows, truth.reshape(len(rows), *truth.shape[batch:]))
        if self.kind.startswith("tangent"):
            if self.kind == "tangent_projected":  # the part along the pole is the mean
                output = output - output.mean(-1, keepdim=True)
            error = F.mse_loss(output, self._tangents(targets, output))
            if self.kind == "tangent_orthogonal":
                error = error + self.penalty * output.mean(-1).square().mean()
            return sphere.n * error
        point, roots = sphere.project(output), self.roots(targets, output)
        if self.kind == "cosine":
            return sphere.chordal_dist2(point, roots).mean() / 2
        return (sphere.dist if self.kind == "angle" else sphere.dist2)(point, roots).mean()

    def details(self, features: Tensor) -> dict[str, Tensor]:
        """The `probabilities` of the classes."""
        return {"probabilities": self._log_probabilities(features).exp()}

    def roots(self, targets: Tensor, like: Tensor) -> Tensor:
        """`targets` as unit vectors with the shape and dtype of `like`; labels become one-hot."""
        targets = self._checked(targets, like)
        if targets.is_floating_point():
            return targets
        return _by_label(targets, like, 1, 0)

    @torch.no_grad()
    def calibrate(self, features: Tensor, targets: Tensor) -> None:
        """Set the temperature that maximises the likelihood of held-out `targets`.

        The order of the classes does not change. If no sample is misclassified, the likelihood has
        no maximum, and the temperature is set to 1.
        """
        logits = self._logits(features)
        self.temperature.copy_(best_temperature(logits, self.roots(targets, logits).square()))

    @torch.no_grad()
    def scores(self, features: Tensor, targets: Tensor) -> dict[str, float]:
        """`accuracy`, `nll`, and the expected `calibration_error` in 15 bins."""
        logs = self._log_probabilities(features)
        truth = self.roots(targets, logs).square().reshape(-1, self.manifold.n)
        logs = logs.reshape(truth.shape)
        surest, chosen = logs.max(1)
        confidence, right = surest.exp(), truth.gather(1, chosen[:, None])[:, 0]
        right = right.where(surest.isfinite(), 0)  # of NaN, `max` would choose the first class
        bins = (confidence * _BINS).long().clamp(0, _BINS - 1)
        gaps = right.new_zeros(_BINS).index_add(0, bins, right - confidence)
        return {
            "accuracy": right.cpu().double().mean().item(),
            "nll": -(truth * logs).sum(1).mean().item(),
            "calibration_error": (gaps.abs().sum() / len(right)).item(),
        }

    def _checked(self, targets: Tensor, like: Tensor) -> Tensor:
        labelled = not targets.is_floating_point()
        if targets.shape != (like.shape[:-1] if labelled else like.shape):
            raise ValueError(
                f"targets of shape {tuple(targets.shape)} and type {targets.dtype} do not fit: "
                f"give integer labels {tuple(like.shape[:-1])}, or the square roots of "
                f"distributions {tuple(like.shape)}"
            )
        targets = targets.long() if labelled else targets
        if free_to_read(targets):
            _check_values(targets, self.manifold.n)
        return targets.to(like.device) if labelled else targets.to(like)

    def _tangents(self, targets: Tensor, like: Tensor) -> Tensor:
        """The logarithms at the pole: (e - 1 / n) θ / sin θ for an axis e, with cos²θ = 1 / n."""
        n, targets = self.manifold.n, self._checked(targets, like)
        if targets.is_floating_point():
            return self.manifold.log(self._pole(like), targets)
        length = math.acos(n**-0.5) / math.sqrt(1 - 1 / n)
        return _by_label(targets, like, length * (1 - 1 / n), -length / n)

    def _log_probabilities(self, features: Tensor) -> Tensor:
        return (self._logits(features) / self.temperature).log_softmax(-1)

    def _logits(self, features: Tensor) -> Tensor:
        sphere, output = self.manifold, self._output(features)
        if self.kind == "cross_entropy":
            return output
        if self.kind.startswith("tangent"):
            output = sphere.exp(self._pole(output), output - output.mean(-1, keepdim=True))
        return class_logits(output)

    def _output(self, features: Tensor) -> Tensor:
        return at_least_single(self.linear(features))

    def _pole(self, like: Tensor) -> Tensor:
        return like.new_full((self.manifold.n,), self.manifold.n**-0.5)

    def extra_repr(self) -> str:
        return f"{self.manifold}, loss={self.kind!r}"


def class_logits(roots: Tensor) -> Tensor:
    """From the square roots of class probabilities, of any length: the softmax normalises it."""
    return 2 * roots.abs().clamp_min(1e-20).log()


def best_temperature(logits: Tensor, truth: Tensor) -> Tensor:
    """That at which the distributions `truth` are likeliest; 1 if no logit is mistaken."""
    # The likelihood is concave in 1 / temperature, so bisect on its slope.
    low, high = logits.new_tensor(_COLDEST), logits.new_tensor(_HOTTEST)
    for _ in range(20):
        middle = (low * high).sqrt()
        too_sharp = (((logits / middle).softmax(-1) - truth) * logits).sum() > 0
        low, high = middle.where(too_sharp, low), high.where(too_sharp, middle)
    mistaken = (truth * (logits - logits.amax(-1, keepdim=True))).sum() < 0
    return middle.where(mistaken, 1)


def quarters(count: int, groups: Tensor | None) -> Tensor:
    """A number from 0 to 3 for each sample, the same within a group unless there is only one."""
    if groups is None or len(groups.unique()) == 1:
        groups = torch.arange(count)
    distinct, index = groups.cpu().unique(return_inverse=True)
    return (torch.randperm(len(distinct), generator=torch.Generator().manual_seed(0)) % 4)[index]


def _by_label(labels: Tensor, like: Tensor, own: float, other: float) -> Tensor:
    rows = labels.new_full(like.shape, other, dtype=like.dtype)
    return rows.scatter(-1, labels.unsqueeze(-1), own)


def _check_values(targets: Tensor, classes: int) -> None:
    if not targets.is_floating_point():
        for end in map(int, targets.aminmax() if targets.numel() else ()):
            if not 0 <= end < classes:
                raise ValueError(f"there is no class {end}: number them 0 to {classes - 1}")
    elif (bad := ((targets.norm(dim=-1) - 1).abs() > 0.01) | (targets < -0.01).any(-1)).any():
        raise ValueError(
            f"targets{first_item(bad)} is not the square root of a distribution: "
            "take the root of probabilities that sum to 1"
        )
