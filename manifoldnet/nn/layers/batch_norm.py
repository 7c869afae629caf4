"""Batch normalisation of points, with statistics for each subject, session or other domain."""

import math
from contextlib import ExitStack
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from manifoldnet._core.messages import require_one_of
from manifoldnet._core.state import evaluating
from manifoldnet._ops.precision import free_to_read
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.arguments import size
from manifoldnet.nn.layers.centers import RunningMeans, displaced, overwrite
from manifoldnet.nn.pole import WithPole
from manifoldnet.stats.centers.karcher import karcher_mean
from manifoldnet.stats.sample import as_tensor, shaped_sample

Output = Literal["points", "features"]


class ManifoldBatchNorm(WithPole):
    """Batch normalisation of points (N, ..., *shape), with separate statistics for each domain.

    The layer takes logarithms at a domain's running mean, transports them to the pole, and scales
    them to a root-mean-square length of `spread`. On SPD matrices that is (M^-½ X M^-½)^s.

    In training, the logarithms are first centred and scaled by the batch's own statistics, and the
    running mean moves along their average. So a step costs one logarithm for each point and no
    search for a mean, and the output depends a little on how far the running mean lags. A domain
    with only one point in the batch is normalised by its running statistics, as all are in
    evaluation. On the CPU, evaluating a domain without statistics raises an error: see `adapt`.

    Args:
        manifold: The manifold of the inputs.
        domains: The number of domains, such as people or sessions, including those to adapt later.
        pole: The mean of the outputs; by default the identity, or the manifold's first axes. On a
            compact manifold give a point near the data, since transport from far away is unstable.
        spread: The root-mean-square distance of the outputs from the pole. `None` only centres. On
            a compact manifold, keep it well under the manifold's diameter.
        affine: Whether to learn a factor on the spread and, for points, an offset from the pole.
        momentum: The fraction of the way that the running statistics move to each batch's.
        eps: Added to the mean squared distance.
        output: `points`, or their `features` (N, ..., dim) as `TangentFeatures` gives them at the
            pole. Features save an exponential and a logarithm for each point.

    Examples:
        >>> M = mn.SPD(4)
        >>> points = mn.nn.ManifoldBatchNorm(M, affine=False)(100 * M.random(32))
        >>> M.dist2(torch.eye(4), points).mean().round(decimals=3)
        tensor(1.)
    """

    variances: Tensor

    def __init__(
        self,
        manifold: Manifold,
        domains: int = 1,
        pole: Tensor | None = None,
        spread: float | None = 1.0,
        affine: bool = True,
        momentum: float = 0.1,
        eps: float = 1e-5,
        output: Output = "points",
    ) -> None:
        super().__init__()
        require_one_of("output", output, get_args(Output))
        if spread is not None and not 0 < spread < math.inf:
            raise ValueError(f"spread must be a positive number or None, not {spread}")
        self.manifold, self.domains = manifold, size("domains", domains)
        self.spread, self.eps, self.output = spread, eps, output
        self._register_pole(pole)
        self.running = RunningMeans(manifold, self.pole, domains, momentum)
        self.register_buffer("variances", torch.ones(domains))
        self.log_scale = nn.Parameter(torch.zeros(())) if affine else None
        shifts = affine and output == "points"
        self.offset = nn.Parameter(torch.zeros(manifold.dim)) if shifts else None

    def forward(self, points: Tensor, domains: Tensor | int | None = None) -> Tensor:
        """Normalise `points` (N, ..., *shape).

        `domains` are integers from 0 that broadcast with the batch axes, such as (N,). For points
        (N, channels, *shape), `torch.arange(channels)` normalises each channel separately.
        """
        manifold, pole = self.manifold, self.pole_for(points)
        domains = self._domains(points, domains)
        if not self.training:
            self._require_statistics(domains)
        # A copy, as the buffer changes before backward. One domain stays one point, not N.
        means = self.running.pole_for(points)[domains.reshape(-1)].unflatten(0, domains.shape)
        logs = manifold.log(means, points)
        if self.training:
            logs, variances = self._by_batch(means, logs, domains)
        else:
            variances = self.variances.to(logs.real.dtype)[domains]
        scale = torch.ones_like(variances)
        if self.spread is not None:
            scale = self.spread * (variances + self.eps).rsqrt()
        if self.log_scale is not None:
            scale = scale * self.log_scale.exp()
        logs = manifold.transport(means, pole, logs) * manifold.per_point(scale)
        if self.output == "features":
            return manifold.to_coords(pole, logs)
        if self.offset is None:
            return manifold.bounded_exp(pole, logs)
        center = displaced(manifold, pole, self.offset)
        return manifold.bounded_exp(center, manifold.transport(pole, center, logs))

    @torch.no_grad()
    def adapt(self, points: Tensor, domains: Tensor | int | None = None) -> None:
        """Set the statistics of each of `domains` to those of its `points`; others keep theirs.

        It needs no labels, but the classes should occur about as often as they did in training.
        """
        manifold = self.manifold
        domains = self._domains(points, domains).expand(self._batch(points))
        manifold.validate(points, "points")
        present, counts = domains.unique(return_counts=True)
        if (counts < 2).any():
            raise ValueError(f"domain {present[counts < 2][0]} has one point: give at least two")
        for domain in present.tolist():
            own = points[domains == domain]
            mean = karcher_mean(manifold, own).point
            self.running.settle(domain, mean)
            self.variances[domain] = manifold.dist2(mean, own).mean()

    def _by_batch(self, means: Tensor, logs: Tensor, domains: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithms less their domain's mean, and its variance. Updates the running ones."""
        manifold, index = self.manifold, domains.expand(self._batch(logs)).reshape(-1)
        counts = index.new_zeros(self.domains).index_add(0, index, torch.ones_like(index))
        # A domain's only point would become the pole, so it is treated as in evaluation.
        enough, sizes = counts > 1, counts.clamp_min(1)
        sums = logs.new_zeros(self.domains, *manifold.shape)
        sums = sums.index_add(0, index, logs.reshape(-1, *manifold.shape))
        mean_logs = sums * manifold.per_point(enough) / manifold.per_point(sizes)
        logs = logs - mean_logs[domains]
        rate = self.running.follow(mean_logs.detach(), enough)
        running = self.variances.to(logs.real.dtype, copy=True)
        if self.spread is None:
            return logs, running[domains]
        squares = manifold.inner(means, logs, logs).reshape(-1)
        variances = squares.new_zeros(self.domains).index_add(0, index, squares) / sizes
        unbiased = variances.detach() * sizes / (sizes - 1)
        overwrite(self, "variances", running.lerp(unbiased, rate).where(rate > 0, running))
        return logs, variances.where(enough, running)[domains]

    def _batch(self, points: Tensor) -> torch.Size:
        return points.shape[: points.ndim - len(self.manifold.shape)]

    def _domains(self, points: Tensor, domains: Tensor | int | None) -> Tensor:
        """As integers with at least one axis, checked where that makes no device wait."""
        shaped_sample(self.manifold, points)
        if domains is None:
            if self.domains > 1:
                raise ValueError(f"{self.domains} domains are kept: pass the domain of each point")
            return points.new_zeros(1, dtype=torch.long)
        domains = torch.tensor(domains) if isinstance(domains, int) else as_tensor(domains)
        domains, batch = domains.reshape(domains.shape or (1,)), self._batch(points)
        pairs = zip(reversed(domains.shape), reversed(batch), strict=False)
        fits = domains.ndim <= len(batch) and all(own == 1 or own == its for own, its in pairs)
        if domains.is_floating_point() or not fits:
            raise ValueError(
                f"domains are {domains.dtype} {tuple(domains.shape)}: give integers that "
                f"broadcast to the batch axes {tuple(batch)}"
            )
        if free_to_read(domains) and (bad := (domains < 0) | (domains >= self.domains)).any():
            raise ValueError(
                f"there is no domain {domains[bad][0]}: number them from 0 to {self.domains - 1}, "
                "or make the layer with more domains"
            )
        return domains.to(points.device, torch.long, non_blocking=points.is_cuda)

    def _require_statistics(self, domains: Tensor) -> None:
        seen = self.running.batches > 0
        if free_to_read(seen) and seen.any() and not seen[domains].all():
            raise ValueError(
                f"domain {domains[~seen[domains]][0]} has no statistics yet: take them from its "
                "unlabelled inputs with mn.nn.adapt_batch_norm(model, inputs, domains)"
            )

    def extra_repr(self) -> str:
        return f"{self.manifold}, spread={self.spread}, output={self.output!r}"


@torch.no_grad()
def adapt_batch_norm(model: nn.Module, *inputs: Any, **keywords: Any) -> None:
    """Adapt every `ManifoldBatchNorm` of a model to unlabelled inputs from a new domain.

    The model runs once in evaluation mode. Each layer takes the exact mean and spread of its
    inputs, for the domains that it is given. Weights, other domains and the model's mode do not
    change. In a model with a single domain, that domain's statistics are replaced.

    Args:
        model: Any module that holds such layers.
        *inputs: The arguments of `model`, with all the new domain's inputs as one batch.
        **keywords: Its keyword arguments.

    Examples:
        >>> layer = mn.nn.ManifoldBatchNorm(mn.SPD(4), output="features").eval()
        >>> points = 100 * mn.SPD(4).random(20)
        >>> mn.nn.adapt_batch_norm(layer, points)
        >>> bool(layer(points).mean(0).norm() < 1e-3)
        True
    """
    layers = [each for each in model.modules() if isinstance(each, ManifoldBatchNorm)]
    if not layers:
        raise ValueError(f"{type(model).__name__} holds no ManifoldBatchNorm to adapt")
    with evaluating(model), ExitStack() as undo:
        for layer in layers:
            undo.enter_context(layer.register_forward_pre_hook(_adapt, with_kwargs=True))
        model(*inputs, **keywords)


def _adapt(layer: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    layer.adapt(*inputs, **keywords)
