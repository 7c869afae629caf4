"""Heads that predict a distribution, and so report their own uncertainty."""

import torch
from torch import Tensor, nn

from manifoldnet._core.dtypes import at_least_single
from manifoldnet.distributions import Law, MatrixFisher, TangentNormal, VonMisesFisher
from manifoldnet.distributions.tangent_normal import Measure
from manifoldnet.manifolds import SO, Manifold, Sphere
from manifoldnet.manifolds.arguments import size
from manifoldnet.nn.heads.base import StartsFromTargets, zero_linear
from manifoldnet.nn.heads.plain import ProjectionHead, TangentHead, ambient_width, as_ambient
from manifoldnet.nn.losses import require_paired

_LEAST_SCALE = 1e-5  # exact targets would otherwise drive the likelihood to infinity


class LikelihoodHead(StartsFromTargets):
    """`head(h)` is the mode of `head.law(h)`, and `head.loss` the negative log-likelihood.

    The head predicts the logarithm of the distribution's scale, so the scale can span orders of
    magnitude. `initialize(targets)` starts the head at the targets' centre and spread.
    """

    log_scale: nn.Linear

    def law(self, features: Tensor) -> Law:
        """One distribution for each vector of `features` (..., in_features)."""
        raise NotImplementedError

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """The mean of -log p(target), for targets (..., *manifold.shape)."""
        require_paired(self.manifold, features, targets)
        return -self.law(features).log_prob(targets).mean()

    @torch.no_grad()
    def scores(self, features: Tensor, targets: Tensor) -> dict[str, float]:
        """The mean negative log-likelihood, as `nll`."""
        return {"nll": self.loss(features, targets).item()}

    def doubt(self, features: Tensor) -> Tensor:
        """The scale of the predicted distribution."""
        return self._scale(features, at_least_single(features))

    def details(self, features: Tensor) -> dict[str, Tensor]:
        """`concentration`: one over the variance along each direction."""
        return {"concentration": self.doubt(features) ** -2}

    def _scale(self, features: Tensor, like: Tensor) -> Tensor:
        logarithm = self.log_scale(features).squeeze(-1).to(like.real.dtype)
        return logarithm.clamp_max(20).exp() + _LEAST_SCALE

    def _start_scale(self, center: Tensor, targets: Tensor) -> None:
        variance = self.manifold.dist2(center, targets).mean() / self.manifold.dim
        self.log_scale.weight.zero_()
        self.log_scale.bias.copy_(variance.clamp_min(_LEAST_SCALE**2).log() / 2)


class _Projected(ProjectionHead, LikelihoodHead):
    def __init__(self, in_features: int, manifold: Manifold, kind: type[Manifold]) -> None:
        if not isinstance(manifold, kind):
            raise ValueError(
                f"{type(self).__name__} is for targets on {kind.__name__}(n): "
                f"use TangentNormalHead for {manifold}"
            )
        super().__init__(in_features, manifold)
        self.log_scale = zero_linear(in_features, 1, self.linear.bias)

    def _start(self, targets: Tensor) -> None:
        self.start_at(center := self.manifold.project(targets.mean(0)))
        self._start_scale(center, targets)


class VonMisesFisherHead(_Projected):
    """Predicts a von Mises-Fisher distribution: a direction and its concentration.

    `head(features)` is the mode, `law(features)` the distribution, and `loss` the negative
    log-likelihood. Call `initialize(targets)` before training. The scale never falls below 1e-5.

    Args:
        in_features: The number of input features.
        manifold: `Sphere(n)`.

    Examples:
        >>> law = mn.nn.VonMisesFisherHead(8, mn.Sphere(3)).law(torch.randn(4, 8))
        >>> law.loc.shape, law.concentration.shape
        (torch.Size([4, 3]), torch.Size([4]))
    """

    def __init__(self, in_features: int, manifold: Manifold) -> None:
        super().__init__(in_features, manifold, Sphere)

    def law(self, features: Tensor) -> VonMisesFisher:
        """The density ∝ exp(κ μᵀx), with κ = 1 / scale²."""
        loc = self(features)
        return VonMisesFisher(loc, self._scale(features, loc) ** -2)


class MatrixFisherHead(_Projected):
    """Predicts a matrix Fisher distribution: a rotation, and its uncertainty about each axis.

    It is used like `VonMisesFisherHead`. For n > 3 the normalising constant is approximate.

    Args:
        in_features: The number of input features.
        manifold: `SO(n)`.
    """

    def __init__(self, in_features: int, manifold: Manifold) -> None:
        super().__init__(in_features, manifold, SO)

    def law(self, features: Tensor) -> MatrixFisher:
        """The density ∝ exp(tr FᵀX), with F = `ambient` / (2 scale²)."""
        ambient = self.ambient(features)
        return MatrixFisher(ambient / (2 * self._scale(features, ambient)[..., None, None] ** 2))

    def doubt(self, features: Tensor) -> Tensor:
        """The spread of the distribution, from both the scale and the norm of `ambient`."""
        size = self.ambient(features).square().mean((-2, -1)) * self.manifold.shape[0]
        return super().doubt(features) / size.clamp_min(1e-12) ** 0.25


class TangentNormalHead(TangentHead, LikelihoodHead):
    """Predicts a point on any manifold, and a normal distribution of tangents around it.

    The point comes from a `TangentHead`. The head is used like `VonMisesFisherHead`.

    Args:
        in_features: The number of input features.
        manifold: The manifold of the targets.
        pole: As in `TangentHead`; `initialize` fits it if none is given.
        factors: The number of directions with extra variance. 0 is isotropic, and `manifold.dim -
            1` allows any covariance.
        measure: `tangent` gives a density of tangents. `volume` gives a density on the manifold,
            which is comparable with those of other heads. It grows without bound towards the cut
            locus, which training can exploit while the distribution is wide.
    """

    own_loss = True
    loss = LikelihoodHead.loss  # type: ignore[assignment]
    needs_start = LikelihoodHead.needs_start

    def __init__(
        self,
        in_features: int,
        manifold: Manifold,
        pole: Tensor | None = None,
        factors: int = 0,
        measure: Measure = "tangent",
    ) -> None:
        super().__init__(in_features, manifold, pole)
        self.factors, self.measure = size("factors", factors, 0, manifold.dim), measure
        self.log_scale = zero_linear(in_features, 1, self.pole)
        if factors:
            self.directions = zero_linear(in_features, factors * ambient_width(manifold), self.pole)
            # A factor enters as F Fᵀ, which has no gradient at zero.
            nn.init.normal_(self.directions.bias, std=0.3 * ambient_width(manifold) ** -0.5)

    def law(self, features: Tensor) -> TangentNormal:
        """Tangents at the predicted point, of covariance scale² (I + FFᵀ)."""
        manifold, loc, factor = self.manifold, self(features), None
        scale = self._scale(features, loc)
        if self.factors:
            flat = self.directions(features).unflatten(-1, (self.factors, -1))
            base = loc.unsqueeze(features.ndim - 1)
            tangents = manifold.isotropic_tangent(base, as_ambient(manifold, flat))
            factor = manifold.to_coords(base, tangents).mT * scale[..., None, None]
        return TangentNormal(manifold, loc, scale, factor=factor, measure=self.measure)

    def _start(self, targets: Tensor) -> None:
        self._start_scale(self.pole, targets)
