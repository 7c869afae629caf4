"""Sequential Monte Carlo on any manifold."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet._core.seeding import noise
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import prepare
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.components.covariance import TangentCovariance, tangent_covariance
from manifoldnet.stats.sample import Points, as_tensor, checked_sample

Spread = float | Sequence[float] | Tensor


class ParticleFilter:
    """A particle filter, which tracks a moving point through noisy observations.

    Call `predict` and `update` in turn. Each particle has a velocity, which is a tangent that moves
    with it by parallel transport.

    Args:
        manifold: Where the state lies.
        particles: Samples (..., N, *shape) of the prior. Leading axes are independent filters.
        velocities: The first velocities, which broadcast to the particles. Zero by default.
        resample_below: `predict` first resamples the particles if the effective sample size is
            under this fraction of N.
        generator: The source of the noise and of the resampling.

    Attributes:
        particles: The current particles (..., N, *shape).
        velocities: Their velocities (..., N, *shape), or None while there are none.
        log_weights: The logarithms (..., N) of `weights`.

    Examples:
        A standard normal prior and an observation of 2 with unit noise give a posterior mean of 1:

        >>> tracker = mn.stats.ParticleFilter(mn.Euclidean(1), torch.randn(20000, 1))
        >>> evidence = tracker.update(-0.5 * (tracker.particles[:, 0] - 2) ** 2)
        >>> round(tracker.mean().item(), 1)
        1.0
    """

    def __init__(
        self,
        manifold: Manifold,
        particles: Points,
        velocities: Points | None = None,
        *,
        resample_below: float = 0.5,
        generator: torch.Generator | None = None,
    ) -> None:
        if not 0 <= resample_below <= 1:
            raise ValueError(f"resample_below is a share of N, from 0 to 1, not {resample_below}")
        self.manifold, self.resample_below, self.generator = manifold, resample_below, generator
        self.particles = checked_sample(manifold, particles, "particles")
        self.velocities = None
        if velocities is not None:
            (velocities,) = prepare(manifold, ["velocities"], [as_tensor(velocities)])
            velocities = velocities.to(self.particles).expand_as(self.particles)
            self.velocities = manifold.to_tangent(self.particles, velocities)
        shape = self.particles.shape[: self.particles.ndim - len(manifold.shape)]
        self.log_weights = self.particles.real.new_full(shape, -math.log(shape[-1]))

    @property
    def weights(self) -> Tensor:
        """The weights (..., N) of the particles, which sum to 1."""
        return self.log_weights.exp()

    @property
    def effective_samples(self) -> Tensor:
        """The effective sample size 1 / Σw², of shape (...)."""
        return 1 / self.weights.square().sum(-1)

    def predict(
        self,
        diffusion: Spread | None = None,
        acceleration: Spread | None = None,
        *,
        dt: float = 1.0,
        motion: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """Move the particles forward in time.

        Args:
            diffusion: The standard deviation of the random step over a unit of time. Give one
                number, or one for each coordinate of `to_coords`.
            acceleration: The same for the random change of the velocity.
            dt: The time that passes.
            motion: Your own known or random motion, from points to points. It is applied last.
        """
        if not 0 <= dt < math.inf:
            raise ValueError(
                f"dt must be zero or more, not {dt}: put observations in order of time"
            )
        spreads = self._spread("diffusion", diffusion), self._spread("acceleration", acceleration)
        self._resample(self.effective_samples < self.resample_below * self.log_weights.shape[-1])
        manifold, x, velocities = self.manifold, self.particles, self.velocities
        step, kick = (None if s is None else self._noise(s * math.sqrt(dt)) for s in spreads)
        if kick is not None:
            velocities = kick if velocities is None else velocities + kick
        if velocities is not None:
            step = dt * velocities if step is None else step + dt * velocities
        # Projecting sheds the rounding that would add up over a long track.
        y = x if step is None else manifold.project(manifold.exp(x, step))
        if motion is not None:
            y = motion(y)
            if y.shape != x.shape:
                raise ValueError(f"motion must return {tuple(x.shape)}, not {tuple(y.shape)}")
            manifold.validate(y, "the result of motion")
        if velocities is not None:
            velocities = manifold.to_tangent(y, manifold.transport(x, y, velocities))
        self.particles, self.velocities = y, velocities

    def update(self, log_likelihood: Points) -> Tensor:
        """Reweight the particles by an observation. After an error, the filter is unchanged.

        Args:
            log_likelihood: log p(observation | particle), of shape (..., N).

        Returns:
            log p(observation | earlier observations), of shape (...). Its sum over time is the
                log-likelihood of the model.
        """
        log_likelihood = as_tensor(log_likelihood, self.log_weights)
        if log_likelihood.shape != self.log_weights.shape:
            raise ValueError(
                f"log_likelihood has shape {tuple(log_likelihood.shape)}, but needs one number "
                f"for each particle: {tuple(self.log_weights.shape)}"
            )
        # Without its peak, a huge common level cannot swamp the old weights.
        peak = log_likelihood.detach().amax(-1, keepdim=True)
        joint = self.log_weights + (log_likelihood - peak).to(self.log_weights)
        evidence = joint.logsumexp(-1, keepdim=True)
        if (bad := ~evidence[..., 0].isfinite()).any():
            raise ValueError(
                f"log_likelihood{first_item(bad)} holds NaN or infinity, or rules out every "
                "particle: skip this observation, or allow for outliers in the likelihood"
            )
        self.log_weights = joint - evidence
        return (evidence + peak)[..., 0]

    def resample(self) -> None:
        """Draw N equally weighted particles by systematic resampling."""
        self._resample(torch.ones_like(self.log_weights[..., 0], dtype=torch.bool))

    def mean(self) -> Tensor:
        """The Karcher mean (..., *shape) of the posterior."""
        return karcher_mean(self.manifold, self.particles, self.weights).point

    def covariance(self) -> TangentCovariance:
        """The mean and covariance of the posterior, as `tangent_covariance` returns them."""
        return tangent_covariance(self.manifold, self.particles, self.weights, correction=0)

    def _resample(self, chosen: Tensor) -> None:
        if not chosen.any():
            return
        count, chosen = self.log_weights.shape[-1], chosen.unsqueeze(-1)
        totals = self.weights.detach().cumsum(-1, dtype=torch.float64)
        own = torch.arange(count, device=totals.device)
        marks = (own + noise(torch.rand, chosen.shape, totals, self.generator)) * (
            totals[..., -1:] / count
        )
        index = torch.searchsorted(totals, marks, right=True).clamp_max(count - 1)
        index, axis = self.manifold.per_point(index.where(chosen, own)), self.manifold.sample_axis
        self.particles = self.particles.take_along_dim(index, axis)
        if self.velocities is not None:
            self.velocities = self.velocities.take_along_dim(index, axis)
        self.log_weights = self.log_weights.masked_fill(chosen, -math.log(count))

    def _spread(self, name: str, value: Spread | None) -> Tensor | None:
        if value is None:
            return None
        like, dim = self.log_weights, self.manifold.dim
        spread = torch.as_tensor(value, dtype=like.dtype, device=like.device)
        if spread.shape not in [(), (dim,)] or not ((spread >= 0) & spread.isfinite()).all():
            raise ValueError(f"{name} must be one number or {dim}, none negative, not {value}")
        return spread

    def _noise(self, spread: Tensor) -> Tensor:
        shape = (*self.log_weights.shape, self.manifold.dim)
        coords = noise(torch.randn, shape, self.particles, self.generator)
        return self.manifold.from_coords(self.particles, coords * spread)
