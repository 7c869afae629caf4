"""From samples to a posterior: choose the space and the scales on a few, then learn from all."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.blocks import block_length
from manifoldnet._core.dtypes import as_real
from manifoldnet._core.seeding import host_noise
from manifoldnet.linalg import full_precision
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.components.covariance import tangent_coords
from manifoldnet.stats.regression.gaussian_process.kernel import Kernel, Process, own_table
from manifoldnet.stats.regression.gaussian_process.posterior import Posterior, difficulty_factors
from manifoldnet.stats.regression.gaussian_process.scales import (
    Noise,
    ScaleSearch,
    compact,
    factor,
    solve,
)
from manifoldnet.stats.regression.gaussian_process.spaces import (
    Errors,
    Sample,
    Space,
    Targets,
    check_space,
)

_SEARCHED = 400  # samples on which the scales are searched
_CENTERS, _FEWEST_CENTERS = 2000, 256
_NUMBERS = 1 << 24  # in the inputs or the coefficients of all the centres
_PRODUCTS = 6e10  # multiplications spent on the samples that are no centres
_TRIAL_STEPS, _STEPS = 10, 20
_CONTENDER = 1.5  # times the best error, within which a space is searched further
_ENOUGH_FOR_DIFFICULTY = 50


class Fit(NamedTuple):
    """The posterior, the space that was chosen, and the mean leave-one-out error of each."""

    posterior: Posterior
    space: str
    errors: dict[str, float]


def fit_posterior(
    manifold: Manifold,
    inputs: Tensor,
    points: Tensor,
    space: str = "auto",
    weights: Tensor | None = None,
    snapshots: Tensor | None = None,
    groups: Tensor | None = None,
    effort: float = 1.0,
) -> Fit:
    """Regress points (N, *shape) on inputs (N, F). The result is repeatable, and on the host."""
    check_space(manifold, space)
    _check(manifold, inputs, points, weights, snapshots, groups, effort)
    # The search takes gradients, whatever mode the caller is in.
    with torch.inference_mode(False), torch.no_grad(), full_precision(points), torch.device("cpu"):
        targets = Targets(manifold, points, weights, snapshots)
        return _Problem(inputs.cpu(), targets, groups, effort).fit(space)


class _Trial(NamedTuple):
    space: Space
    values: Tensor
    search: ScaleSearch


class _Problem:
    """Samples are shuffled once; each stage takes as many of the first as it can afford."""

    def __init__(
        self, inputs: Tensor, targets: Targets, groups: Tensor | None, effort: float
    ) -> None:
        self.inputs, self.targets, self.effort = inputs, targets, effort
        self.groups = None if groups is None else groups.cpu().unique(return_inverse=True)[1]
        self.bounds = torch.stack(inputs.aminmax(dim=0)).double()
        order = torch.randperm(len(inputs), generator=torch.Generator().manual_seed(0))
        self.size = max(inputs.shape[1], math.prod(targets.inner.shape))
        side = min(effort, 8) ** (1 / 3)  # the work grows with the cube of the samples
        centers = int(side * min(_CENTERS, max(_FEWEST_CENTERS, _NUMBERS // self.size)))
        centers = max(centers, 32)
        self.used = self._without_copies(order[: self._affordable(centers, self.size)])
        self.centers = self.used[:centers]
        self.searched = self.centers[: max(32, int(side * _SEARCHED))]
        self.sample = targets.take(self.searched)

    def _affordable(self, centers: int, size: int) -> int:
        """How many samples of `size` numbers there is time to regress on so many centres."""
        return max(centers, int(self.effort * _PRODUCTS / (centers * (1.5 * centers + size))))

    def _without_copies(self, index: Tensor) -> Tensor:
        """One sample for each input whose repeats all have one target, which would hide noise."""
        generator = torch.Generator().manual_seed(0)
        mixture = torch.rand(self.inputs.shape[1], generator=generator, dtype=torch.float64)
        mixture = mixture / (self.bounds[1] - self.bounds[0]).clamp_min(1e-300)
        blocks = index.split(block_length(self.inputs, len(mixture)))
        keys = torch.cat([((self.inputs[i] - self.bounds[0]) * mixture).sum(1) for i in blocks])
        kinds, places = keys.unique(return_inverse=True)[1], torch.arange(len(index))
        firsts = places.scatter_reduce(0, kinds, places, "amin", include_self=False)[kinds]
        repeats, points = places[firsts != places], self.targets.points
        differs = torch.zeros(len(index), dtype=torch.bool)
        for part in repeats.split(block_length(points, *points.shape[1:])):
            own, first = points[index[part]], points[index[firsts[part]]]
            gaps2 = self.targets.manifold.chordal_dist2(own, first)
            rounding2 = (32 * torch.finfo(points.dtype).eps) ** 2
            apart = gaps2 > rounding2 * self.targets.manifold.chordal_norm2(own)
            differs[kinds[part[apart.cpu()]]] = True
        return index[(firsts == places) | differs[kinds]]

    def _groups(self, index: Tensor) -> Tensor | None:
        """None where leaving a group out would leave nothing, or is the same as leaving one out."""
        if self.groups is None or len(self.groups[index].unique()) in (1, len(index)):
            return None
        return self.groups[index]

    def _search(self, values: Tensor) -> ScaleSearch:
        inputs = self.inputs[self.searched].double()
        return ScaleSearch(inputs, values, self.bounds, self._groups(self.searched))

    def _steps(self, steps: int) -> int:
        return max(4, round(steps * min(self.effort, 4) ** 0.5))

    def fit(self, wanted: str) -> Fit:
        trials, errors = {}, {}
        for space in self.targets.spaces(wanted, self.sample, len(self.centers)):
            values = space.encode(self.sample)
            search = self._search(self._measured(space, values, self.sample))
            search.improve(2, self._steps(_TRIAL_STEPS))
            trials[space.name] = trial = _Trial(space, values, search)
            errors[space.name] = self._left_out(trial)[0]
        scores = {name: found.score() for name, found in errors.items()}
        for name in sorted(scores, key=scores.__getitem__)[:2]:
            if scores[name] <= _CONTENDER * min(scores.values()):
                trials[name].search.improve(4, self._steps(_STEPS))
                errors[name] = self._left_out(trials[name])[0]
        best = min(errors, key=lambda name: errors[name].score())
        means = {name: float(found.distances.mean()) for name, found in errors.items()}
        return Fit(self._finish(trials[best]), best, means)

    def _measured(self, space: Space, values: Tensor, sample: Sample) -> Tensor:
        """Real coordinates of `values`; in a tangent space they follow the manifold's metric."""
        inner = self.targets.inner
        if space.name != "tangent" or getattr(type(inner).inner, "is_steady", False):
            return _flat(values)
        return tangent_coords(inner, space.chart.pole, sample.points)

    def _left_out(self, trial: _Trial) -> tuple[Errors, Tensor]:
        """The geodesic error of each searched sample when it is left out, and its variance."""
        kernel, values = trial.search.kernel(), trial.values
        places = kernel.place(self.inputs[self.searched])
        found = solve(kernel.table(places, places), trial.search.noise(), _centered(values))
        guesses = values - _shaped(found.residuals, values)
        return self.targets.errors(trial.space, guesses, self.sample), found.variances

    def _difficulty(self, trial: _Trial) -> Process:
        """A regression of the errors' logarithms, if it predicts them better than a constant."""
        empty = torch.empty(0, dtype=torch.float64)
        none = Process(Kernel(*[empty] * len(Kernel._fields)), empty, empty, empty)
        if len(self.searched) < _ENOUGH_FOR_DIFFICULTY:
            return none
        errors, variances = self._left_out(trial)
        ratios = errors.distances / variances.sqrt()
        if not ratios.median() > 0:
            return none
        logs = _centered((ratios + 0.02 * ratios.median()).log())
        search = self._search(logs)
        search.improve(2, self._steps(_TRIAL_STEPS))
        kernel = search.kernel()
        places = kernel.place(self.inputs[self.searched])
        found = solve(kernel.table(places, places), search.noise(), logs)
        gains = logs.square() - found.residuals.square()
        if not gains.mean() > 2.5 * gains.std() / math.sqrt(len(gains)):
            return none
        return Process(kernel, places, found.coefficients[:, 0], logs.new_zeros(()))

    def _factors(self, difficulty: Process, index: Tensor) -> Tensor:
        return difficulty_factors(difficulty, self.inputs[index])

    def _finish(self, trial: _Trial) -> Posterior:
        space, values, search = trial
        difficulty = self._difficulty(trial)
        factors = self._factors(difficulty, self.searched)
        if difficulty.centers.numel():  # noisier samples count for less
            search.noise_shape = factors.square()
            search.resume(self._steps(_STEPS))
        kernel, noise, sample = search.kernel(), search.noise(), self.sample
        places = kernel.place(self.inputs[self.centers])
        products = places @ places.mT
        if len(self.centers) > len(self.searched):
            sample = self.targets.take(self.centers)
            values = space.encode(sample)
            shape = self._factors(difficulty, self.centers).square()
            noise = noise._replace(shape=shape, groups=self._groups(self.centers))
            kernel, noise = self._refined(
                kernel, noise, products, self._measured(space, values, sample)
            )
        offset, table = values.mean(0), own_table(kernel.parts, products)
        found = solve(table, noise, _centered(values))

        judged = slice(len(self.searched))
        guesses = values[judged] - _shaped(found.residuals[judged], values)
        errors = self.targets.errors(space, guesses, self.sample)
        variances = (found.variances - noise.own * noise.shape)[judged].clamp_min(0) + noise.own
        ratios = errors.distances / (variances.sqrt() * factors)
        unit = torch.linalg.vector_norm(ratios) / math.sqrt(len(ratios)) * search.optimism

        process = Process(kernel, places, _shaped(found.coefficients, values), offset)
        self.used = self.used[: self._affordable(len(places), offset.numel())]
        if len(self.used) > len(self.centers):
            process = self._from_all(process, space, table, noise, difficulty)
        total = noise.own + noise.shared
        return Posterior(process, space.chart, found.whitener, total, unit, difficulty)

    def _refined(
        self, kernel: Kernel, noise: Noise, products: Tensor, values: Tensor
    ) -> tuple[Kernel, Noise]:
        """More samples may bear a shorter length and another noise than the search saw."""
        values = values - values.mean(0)
        if values.shape[1] > 64:  # a random projection keeps the ratios of errors
            values = values @ host_noise((values.shape[1], 64), values)
        values = compact(values)

        def error(kernel: Kernel, noise: Noise) -> float:
            residuals = solve(own_table(kernel.parts, products), noise, values).residuals
            return float(residuals.norm(dim=1).mean())

        least = error(kernel, noise)
        for rate, level in [(1, 0.2), (1, 5), (2.5, 1)]:
            for _ in range(2):
                closer = kernel._replace(parts=kernel.parts * products.new_tensor([rate, 1, 1, 1]))
                other = noise._replace(own=noise.own * level)
                if not (tried := error(closer, other)) < 0.995 * least:
                    break
                least, kernel, noise = tried, closer, other
        return kernel, noise

    def _from_all(
        self, process: Process, space: Space, table: Tensor, noise: Noise, difficulty: Process
    ) -> Process:
        """The coefficients of the centres that fit all samples best: the subset of regressors."""
        kernel, count = process.kernel, len(table)
        lower = factor(table + 1e-11 * torch.eye(count).to(table))
        width = _flat(process.offset.unsqueeze(0)).shape[1]
        moments = table.new_zeros(count, count + width)
        groups = self._groups(self.used)
        groups = self.used * 0 if groups is None else groups.unique(return_inverse=True)[1]
        sums = table.new_zeros(int(groups.max()) + 1, count + width)
        totals, missed = sums.new_zeros(len(sums)), sums.new_zeros(())
        length = max(256, block_length(table, count + self.size + width))
        for part, members in zip(self.used.split(length), groups.split(length), strict=True):
            places = kernel.place(self.inputs[part])
            near = kernel.table(places, process.centers)
            features = torch.linalg.solve_triangular(lower.mT, near, upper=True, left=False)
            missed += kernel.variance(places).sum() - features.square().sum()
            values = _flat(space.encode(self.targets.take(part)) - process.offset)
            precisions = self._factors(difficulty, part).pow(-2)
            rows = torch.cat([features, values], 1) * precisions.unsqueeze(1)
            totals.index_add_(0, members, precisions)
            moments.addmm_(features.mT, rows)
            sums.index_add_(0, members, rows)
        if noise.shared > 0:  # or the groups' offsets would absorb what the centres cannot express
            noise = noise._replace(own=noise.own + missed.clamp_min(0) / len(self.used))
        # The inverse of noise that a group shares takes away a part of the group's sum.
        shares = noise.shared / (noise.own + noise.shared * totals)
        moments -= (sums[:, :count] * shares.unsqueeze(1)).mT @ sums
        normal = factor(moments[:, :count] + noise.own * torch.eye(count).to(table))
        weights = torch.cholesky_solve(moments[:, count:], normal)
        coefficients = torch.linalg.solve_triangular(lower.mT, weights, upper=True)
        return process._replace(coefficients=_shaped(coefficients, process.coefficients))


def _flat(values: Tensor) -> Tensor:
    return as_real(values).reshape(len(values), -1)


def _centered(values: Tensor) -> Tensor:
    return _flat(values - values.mean(0))


def _shaped(flat: Tensor, like: Tensor) -> Tensor:
    """The inverse of `_flat`."""
    if like.is_complex():
        flat = torch.complex(flat[:, 0::2], flat[:, 1::2])
    return flat.reshape(len(flat), *like.shape[1:]).contiguous()


def _check(
    manifold: Manifold,
    inputs: Tensor,
    points: Tensor,
    weights: Tensor | None,
    snapshots: Tensor | None,
    groups: Tensor | None,
    effort: float,
) -> None:
    count = len(inputs)
    if not 0 < effort < math.inf:
        raise ValueError(f"effort must be positive, not {effort}")
    if count < 2:
        raise ValueError(f"a Gaussian process needs at least 2 samples, but got {count} sample(s)")
    given = {
        "targets": (points, (count, *manifold.shape)),
        "groups": (groups, (count,)),
        "weights": (weights, (count, *manifold.shape[-1:])),
        "inputs": (inputs, (count, max(1, inputs.shape[-1]))),
    }
    if snapshots is not None:
        columns = max((*manifold.shape[-1:], *snapshots.shape[-1:]))
        given["snapshots"] = (snapshots, (count, *manifold.shape[:1], columns))
    for name, (values, shape) in given.items():
        if values is None:
            continue
        if values.shape != shape:
            raise ValueError(f"{name} have shape {tuple(values.shape)}, but must have {shape}")
        if not all(v.isfinite().all() for v in values.split(block_length(values, *shape[1:]))):
            raise ValueError(f"{name} hold NaN or infinity: drop or repair those samples")
    if weights is not None and (weights < 0).any():
        raise ValueError("weights are singular values, which cannot be negative")
