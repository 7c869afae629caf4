"""Choosing a kernel's lengths, warps, roughness and noise from the samples.

The leave-one-out error has a closed form (Rasmussen and Williams, 2006, section 5.4.2), but a dozen
scales can overfit it on a few samples. So they minimise it together with the negative marginal
likelihood and a prior.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet._core.state import using_threads
from manifoldnet.stats.regression.gaussian_process.kernel import Kernel, own_table, warped

_MOST_LENGTHS = 100  # inputs with a length and a warp each
_MOST_MIXED = 24
_LEAVE_ONE_OUT_SHARE = 0.15
_PRICE = 1.0  # in log-likelihood, for each further scale
_ALIKE = 1e-3  # the share of the variance under which a group's targets count as one
_MOST_OUTPUTS = 4  # correlated outputs are never worth more than so many independent ones


class Prior(NamedTuple):
    mean: float
    deviation: float
    low: float
    high: float


# Of logarithms, but for the last two.
_PRIORS = {
    "rate": Prior(-1, 3, -10, 12),
    "rough": Prior(-2, 4, -18, 6),
    "roughest": Prior(-8, 6, -25, 4),
    "trend": Prior(-2, 4, -16, 6),
    "noise": Prior(-8, 12, -23, 7),
    "shared_noise": Prior(-5, 8, -23, 7),
    "lengths": Prior(0, 1.5, -8, 4),
    "warps": Prior(0, 2, -9, 9),
    "mixing": Prior(0, 0.3, -3, 3),
}
_RATE, _NOISE, _SHARED_NOISE, _COMMON = 0, 4, 5, 6


class Solution(NamedTuple):
    """What follows from the covariance K of the samples.

    `whitener` is the inverse of its Cholesky factor. For each sample, `residuals` is its value less
    the prediction without it and its group, and `variances` is what the model expects of that.
    """

    whitener: Tensor
    coefficients: Tensor
    residuals: Tensor
    variances: Tensor


class Noise(NamedTuple):
    """Its variance `own` in each sample, times `shape` (N,); and `shared` by each of `groups`."""

    own: Tensor
    shared: Tensor
    shape: Tensor
    groups: Tensor | None

    def together(self) -> Tensor | None:
        """Whether two samples are in one group, (N, N)."""
        return None if self.groups is None else self.groups.unsqueeze(1) == self.groups

    def added(self, table: Tensor) -> Tensor:
        """The covariance of noisy samples."""
        table = table + torch.diag(self.own * self.shape)
        return table if (together := self.together()) is None else table + self.shared * together


def solve(table: Tensor, noise: Noise, values: Tensor) -> Solution:
    """Regress centred `values` (N, D) on samples whose covariances are `table` (N, N)."""
    lower = factor(noise.added(table))
    whitener = torch.linalg.solve_triangular(lower, torch.eye(len(lower)).to(lower), upper=False)
    coefficients = torch.cholesky_solve(values, lower)
    if noise.groups is None:
        variances = whitener.square().sum(0).reciprocal()
        return Solution(whitener, coefficients, coefficients * variances.unsqueeze(1), variances)
    residuals, variances = torch.empty_like(values), table.new_empty(len(table))
    for members in noise.groups.argsort().split(
        noise.groups.unique(return_counts=True)[1].tolist()
    ):
        columns = whitener[:, members]
        spread = torch.cholesky_inverse(factor(columns.mT @ columns))
        residuals[members], variances[members] = spread @ coefficients[members], spread.diagonal()
    return Solution(whitener, coefficients, residuals, variances)


def factor(table: Tensor) -> Tensor:
    """The Cholesky factor, after the least jitter that rounding makes necessary."""
    for jitter in (0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6):
        lower, failed = torch.linalg.cholesky_ex(table + torch.diag(jitter * table.diagonal()))
        if not failed:
            return lower
    raise ValueError("the inputs or targets are too large for double precision: rescale them")


class ScaleSearch:
    """The scales for inputs (N, F) and real values (N, D), which `improve` makes better.

    Args:
        inputs: In double precision.
        values: Coordinates in which errors are measured.
        bounds: The least and the largest value of each input, (2, F).
        groups: Numbers (N,) that samples share if they must be left out together.
    """

    def __init__(
        self, inputs: Tensor, values: Tensor, bounds: Tensor, groups: Tensor | None
    ) -> None:
        count, width = inputs.shape
        self.inputs, self.groups, self.noise_shape = inputs, groups, inputs.new_ones(count)
        self.values = compact(values - values.mean(0))
        self.shares_noise = groups is not None and _varies_within(self.values, groups)
        strengths = torch.linalg.svdvals(self.values)
        outputs = float((strengths.sum() ** 2 / strengths.square().sum()).nan_to_num(1))
        self.evidence = count * min(outputs, _MOST_OUTPUTS)

        self.low, extent = bounds[0], bounds[1] - bounds[0]
        self.varies = inputs.amax(0) - inputs.amin(0) > 1e-12 * bounds.abs().amax(0)
        self.width = extent.where(self.varies, 1)
        self.shares = (inputs - self.low) / self.width
        self.active = max(1, int(self.varies.sum()))
        self.own = width if width <= _MOST_LENGTHS and self.active < count else 0
        self.mixed = self.own if 1 < self.active <= min(_MOST_MIXED, count // 3) else 0

        sizes = [1] * _COMMON + [self.own, self.own, self.mixed**2]
        self.priors: Any = Prior(*np.repeat(list(_PRIORS.values()), sizes, 0).T)
        self.stages = np.repeat([0] * _COMMON + [1, 2, 3], sizes)
        self.settings, self.reached = np.array(self.priors.mean), dict[int, np.ndarray]()
        own, pairs = self.active * bool(self.own), math.comb(self.active, 2) * bool(self.mixed)
        self.counts, self.stage = [2, max(0, own - 1), own, pairs], 0
        self._start()

    @using_threads(1)
    def _start(self) -> None:
        """The best of a coarse grid. Inputs without a length each also choose their units."""
        deviations = self.shares.std(0, correction=0).where(self.varies, 1)
        found = []
        for units in [1 / deviations] if self.own else [1 / deviations, self.width]:
            total = (units * deviations * self.varies).square().sum().sqrt()
            self.units = (units * self.varies / total).nan_to_num(0)
            places = (self.shares - self.shares.mean(0)) * self.units
            self.products = places @ places.mT
            for rate, noise in itertools.product((-3, -1, 1, 3, 5), (-12, -5, -1)):
                settings = self.settings.copy()
                settings[[_RATE, _NOISE]] = rate, noise
                table = own_table(torch.from_numpy(settings[:_NOISE]).exp(), self.products)
                cost = self._cost(torch.from_numpy(settings), table)[0]
                found.append((cost, settings, self.units, self.products))
        _, self.settings, self.units, self.products = min(found, key=lambda each: each[0])

    def improve(self, stages: int, steps: int) -> None:
        """Free the common scales, the lengths, the warps and the mixing, up to so many `stages`.

        A stage makes about `steps` evaluations, and is kept only if its gain pays for its scales.
        """
        if not self.values.any():
            return
        best, reached, counts = math.inf, self.settings, np.cumsum(self.counts)
        for stage in range(stages):
            if not self.counts[stage]:
                continue
            start = self.reached.get(stage, reached)
            cost, reached = self._descend(start, self.stages <= stage, steps)
            self.reached[stage] = reached
            if (cost := cost + _PRICE * counts[stage] / self.evidence) < best:
                best, self.settings, self.stage = cost, reached, stage

    def resume(self, steps: int) -> None:
        """Descend further with the scales that were kept, after a change of `noise_shape`."""
        self.settings = self._descend(self.settings, self.stages <= self.stage, steps)[1]

    @property
    def optimism(self) -> float:
        """By what factor new errors exceed those on which the scales were chosen, after Akaike."""
        return math.exp(min(sum(self.counts[: self.stage + 1]) / self.evidence, 1))

    @using_threads(1)  # on small matrices, torch's threads and SciPy's only wait for each other
    def _descend(self, start: np.ndarray, free: np.ndarray, steps: int) -> tuple[float, np.ndarray]:
        from scipy.optimize import minimize

        # In these units the cost curves about equally along all settings.
        units, settings = np.minimum(self.priors.deviation, 4)[free], start.copy()

        def cost_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            settings[free] = scaled * units
            cost, gradient = self._cost_and_gradient(settings, bool(free[_COMMON:].any()))
            return cost, gradient[free] * units

        found = minimize(
            cost_and_gradient,
            settings[free] / units,
            jac=True,
            method="L-BFGS-B",
            bounds=np.stack([self.priors.low[free] / units, self.priors.high[free] / units], 1),
            options={"maxfun": steps, "maxls": 8, "maxcor": 20, "ftol": 0.002 / self.evidence},
        )
        settings[free] = found.x * units
        return found.fun, settings

    def kernel(self, settings: Tensor | None = None) -> Kernel:
        """The kernel that the scales give."""
        settings = torch.from_numpy(self.settings) if settings is None else settings
        lengths, warps, mixing = settings[_COMMON:].split([self.own, self.own, self.mixed**2])
        warps = warps + 1e-4 * (warps.detach().abs() < 5e-5)
        bent = warped(self.shares, warps)
        center, scale = bent.mean(0), self.units
        if self.own:
            variances = (bent - center).square().mean(0).where(self.varies, 1)
            scale = lengths.exp() * self.varies * (self.active * variances).rsqrt()
        mixing = mixing.view(self.mixed, self.mixed) + torch.eye(self.mixed).to(mixing)
        return Kernel(self.low, self.width, warps, center, scale, mixing, settings[:_NOISE].exp())

    def noise(self, settings: Tensor | None = None) -> Noise:
        """The noise that the scales give, relative to the variance of the smooth kernel."""
        settings = torch.from_numpy(self.settings) if settings is None else settings
        shared = settings[_SHARED_NOISE].exp() * self.shares_noise
        return Noise(settings[_NOISE].exp(), shared, self.noise_shape, self.groups)

    def _cost_and_gradient(self, values: np.ndarray, moves: bool) -> tuple[float, np.ndarray]:
        settings, products = torch.tensor(values, requires_grad=True), self.products
        with torch.enable_grad():
            if moves:
                places = self.kernel(settings).place(self.inputs)
                products = places @ places.mT
            return self._cost(settings, own_table(settings[:_NOISE].exp(), products))

    def _cost(self, settings: Tensor, table: Tensor) -> tuple[float, np.ndarray]:
        """And its gradient, if `settings` ask for one."""
        noise = self.noise(settings)
        table = noise.added(table)
        lower = factor(table.detach())
        precision = torch.cholesky_inverse(lower).requires_grad_(settings.requires_grad)
        coefficients = precision @ self.values
        if (together := noise.together()) is None:
            residuals = coefficients / precision.diagonal().unsqueeze(1)
        else:
            residuals = torch.linalg.solve(precision * together, coefficients)
        error = (residuals.square().sum(1) + 1e-24).sqrt().mean().log()
        misfit = 0.5 * (coefficients * self.values).sum().clamp_min(1e-24).log()
        share = _LEAVE_ONE_OUT_SHARE
        fit = share * error + (1 - share) * (misfit + lower.diagonal().log().mean())
        offsets = (settings.detach().numpy() - self.priors.mean) / self.priors.deviation
        cost = fit.item() + 0.5 * float(offsets @ offsets) / self.evidence
        gradient = offsets / self.priors.deviation / self.evidence
        if settings.requires_grad:  # by hand through the inverse, which halves the work
            (pull,), inverse = torch.autograd.grad(fit, precision), precision.detach()
            pull = (1 - share) / (2 * len(table)) * inverse - inverse @ pull @ inverse
            gradient += torch.autograd.grad(table, settings, pull)[0].numpy()
        return cost, gradient


def compact(values: Tensor) -> Tensor:
    """Rows of about length 1 and at most N columns, with the inner products of `values` (N, D)."""
    values = (values / values.abs().max()).nan_to_num(0)
    if values.shape[1] > len(values):
        values = torch.linalg.qr(values.mT, mode="r").R.mT
    return (values * math.sqrt(len(values)) / values.norm()).nan_to_num(0)


def _varies_within(values: Tensor, groups: Tensor) -> bool:
    """If each group has one target, noise that its samples share would explain everything."""
    _, index, sizes = groups.unique(return_inverse=True, return_counts=True)
    sums = values.new_zeros(len(sizes), values.shape[1]).index_add(0, index, values)
    within = (values - (sums / sizes[:, None])[index]).square().sum()
    return bool(within / max(1, len(values) - len(sizes)) > _ALIKE * values.square().sum(1).mean())
