"""A head with several tangent spaces, for targets that no single one covers."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from manifoldnet._core.dtypes import as_real
from manifoldnet._ops.rule import transformed
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.nn.heads.base import StartsFromTargets, zero_linear
from manifoldnet.nn.heads.plain import ambient_width, as_ambient
from manifoldnet.nn.losses import require_paired
from manifoldnet.nn.pole import WithPole

_MOST_CLUSTERED = 4096
_WORTH_SORTING = 1 << 18  # outputs of all poles, from which a product for each pole is faster


class MultiPoleHead(WithPole, StartsFromTargets):
    """A tangent head with several poles, and a gate that chooses one of them for each input.

    Call `initialize(targets)` first: it puts the poles at the k-means centres of up to 4,096
    targets. Train with `head.loss`, because a loss on the predicted points would not train the
    gate.

    A target y is shared among the poles in proportion to exp(-d²(pole, y) / s), where s is
    `overlap` times the squared size of a cluster. The loss is each pole's tangent loss, weighted by
    its share and divided by s, plus the KL divergence between the shares and the gate. Near a
    border both poles therefore learn the target, and the gate may choose either.

    The size of the layer and the cost of the loss grow in proportion to `poles`. On a CPU, the
    prediction for a large batch computes only the chosen poles.

    Args:
        in_features: The number of input features.
        manifold: The manifold of the targets.
        poles: The number of tangent spaces.
        overlap: How far each pole is also trained on its neighbours' targets.

    Attributes:
        pole: The poles, (poles, *shape).

    Examples:
        >>> head = mn.nn.MultiPoleHead(8, mn.Sphere(3), poles=4)
        >>> points, probabilities = head.candidates(torch.randn(5, 8))
        >>> points.shape, probabilities.shape
        (torch.Size([5, 4, 3]), torch.Size([5, 4]))
    """

    softness: Tensor

    def __init__(
        self, in_features: int, manifold: Manifold, poles: int = 16, overlap: float = 0.5
    ) -> None:
        super().__init__()
        if not overlap > 0:
            raise ValueError(f"overlap must be positive, not {overlap}")
        self.manifold, self.poles, self.overlap = manifold, size("poles", poles, 2), overlap
        scattered = manifold.random(poles, generator=torch.Generator().manual_seed(0))
        self.register_buffer("pole", scattered)
        self.register_buffer("softness", torch.tensor(float(overlap)))
        self.gate = zero_linear(in_features, poles, self.pole)
        self.linear = zero_linear(in_features, poles * ambient_width(manifold), self.pole)

    def forward(self, features: Tensor) -> Tensor:
        """The point (..., *shape) that the most probable pole predicts for `features`."""
        chosen = self.gate(features).argmax(-1)
        ambient = as_ambient(self.manifold, self._chosen_outputs(features, chosen))
        pole = self.pole_for(ambient)[chosen.unsqueeze(-1)].squeeze(chosen.ndim)
        return self.manifold.bounded_exp(pole, self.manifold.isotropic_tangent(pole, ambient))

    def candidates(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Every pole's prediction for `features` (..., in_features).

        Returns:
            The points (..., poles, *shape), and the gate's probabilities (..., poles).
        """
        poles, tangents = self._tangents(features)
        points = self.manifold.bounded_exp(poles, tangents)
        return points, self._log_chances(features, tangents).exp()

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """Each pole's tangent loss, weighted by its share of the target, plus the gate's error."""
        manifold, (poles, tangents) = self.manifold, self._tangents(features)
        require_paired(manifold, features, targets)
        wanted = manifold.log(poles, targets.unsqueeze(features.ndim - 1))
        log_shares = (-manifold.inner(poles, wanted, wanted) / self.softness).log_softmax(-1)
        error = tangents - wanted
        misses = manifold.inner(poles, error, error) / self.softness
        divergence = log_shares - self._log_chances(features, tangents)
        # The floor keeps far poles from filling the gradients with slow subnormal numbers.
        return (log_shares.clamp_min(-20).exp() * (misses + divergence)).sum(-1).mean()

    def _start(self, targets: Tensor) -> None:
        from manifoldnet.stats import KMeans

        order = torch.randperm(len(targets), generator=torch.Generator().manual_seed(0))
        targets = targets[order[:_MOST_CLUSTERED]]
        if (distinct := len(as_real(targets).reshape(len(targets), -1).unique(dim=0))) < self.poles:
            raise ValueError(
                f"there are {distinct} distinct targets for {self.poles} poles: use fewer poles"
            )
        means = KMeans(self.manifold, self.poles, n_init=1, tol=1e-3, random_state=0)
        self.set_pole(means.fit(targets).cluster_centers_)
        own, other = self.manifold.nearest(targets, means.cluster_centers_, 2).distances.square().T
        # A squared length on the scale of the cells, and of their size where they lie far apart.
        gap = (other - own).mean()
        self.softness.copy_(self.overlap * own.mean().clamp(0.05 * gap, gap).clamp_min(1e-12))

    def _checked(self, pole: Tensor) -> Tensor:
        if pole.shape != self.pole.shape:
            raise ValueError(
                f"the poles have shape {tuple(pole.shape)}, but {self.poles} points of "
                f"{self.manifold} have {tuple(self.pole.shape)}"
            )
        self.manifold.validate(pole, "pole")
        return self.manifold.project(pole.detach())

    def _outputs(self, features: Tensor) -> Tensor:
        return self.linear(features).unflatten(-1, (self.poles, -1))

    def _chosen_outputs(self, features: Tensor, chosen: Tensor) -> Tensor:
        """The rows of `_outputs` that `chosen` names; of a large batch, only those are computed."""
        traced = torch.compiler.is_compiling() or torch.jit.is_tracing() or transformed()
        if (
            traced
            or not features.is_cpu
            or not _is_bare(self.linear)
            or chosen.numel() * self.linear.out_features < _WORTH_SORTING
        ):
            outputs = self._outputs(features)
            places = chosen[..., None, None].expand(*chosen.shape, 1, outputs.shape[-1])
            return outputs.gather(-2, places).squeeze(-2)
        order, counts = chosen.flatten().argsort(), chosen.flatten().bincount(minlength=self.poles)
        groups = features.reshape(len(order), -1)[order]
        maps = (each.chunk(self.poles) for each in (self.linear.weight, self.linear.bias))
        outputs = torch.cat(list(map(linear, groups.split(counts.tolist()), *maps)))
        return outputs[order.argsort()].view(*chosen.shape, -1)

    def _tangents(self, features: Tensor) -> tuple[Tensor, Tensor]:
        ambient = as_ambient(self.manifold, self._outputs(features))
        poles = self.pole_for(ambient)
        return poles, self.manifold.isotropic_tangent(poles, ambient)

    def _log_chances(self, features: Tensor, like: Tensor) -> Tensor:
        return self.gate(features).log_softmax(-1, like.real.dtype)

    def extra_repr(self) -> str:
        return f"{self.manifold}, poles={self.poles}"


def _is_bare(layer: nn.Module) -> bool:
    """Whether its weight and bias are all that it applies, as with no pruning, adapter or hook."""
    return type(layer) is nn.Linear and not (layer._forward_pre_hooks or layer._forward_hooks)
