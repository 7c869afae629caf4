"""Split-conformal radii: balls around predictions that hold the target with a stated chance."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

COVERAGE = 0.9
_FEWEST_TO_SCALE = 30
_SURE = 3  # standard errors by which a power must exceed zero


@dataclass(frozen=True)
class Calibration:
    """A model's errors on held-out samples, with the group of each where there are groups.

    If measures of doubt foretell the errors, a radius is multiplied by each to its one of `powers`,
    from a `floor` up, and `scaled` holds the errors divided likewise.
    """

    errors: Tensor
    groups: Tensor | None = None
    powers: Tensor | None = None
    floor: Tensor | None = None
    scaled: Tensor | None = None

    @classmethod
    def fitted(cls, errors: Tensor, groups: Tensor | None, doubts: Tensor) -> Any:
        """With those of the logarithms of `doubts` (N, k) that clearly rise with the errors'.

        The errors (N, K) and doubts (N, K, k) of several targets give `Calibrations`.
        """
        if errors.ndim > 1:
            pairs = zip(errors.unbind(1), doubts.unbind(1), strict=True)
            return Calibrations([cls.fitted(own.clone(), groups, logs) for own, logs in pairs])
        plain, doubts, logs = cls(errors, groups), doubts.double(), log_errors(errors)
        if len(errors) < _FEWEST_TO_SCALE or not (
            logs.isfinite().all() and doubts.isfinite().all()
        ):
            return plain
        used = (doubts.std(0) > 1e-6).nonzero()[:, 0].tolist()
        while used:
            slopes, sureness, without_each = _regression(doubts[:, used], logs, groups)
            if sureness.min() >= _SURE:
                powers = doubts.new_zeros(doubts.shape[1])
                powers[used] = slopes
                # Each error is scaled by the fit that never saw it, as a new one will be.
                centered = doubts[:, used] - doubts[:, used].mean(0)
                factors = (centered * without_each).sum(1) + doubts.mean(0) @ powers
                return cls(errors, groups, powers, doubts.amin(0), errors.double() / factors.exp())
            del used[int(sureness.argmin())]
        return plain

    @property
    def uses_learnt_doubt(self) -> bool:
        return self.powers is not None and bool(self.powers[-1])

    def to_store(self) -> Any:
        return dict(vars(self))

    def radii(self, doubts: Tensor, coverage: float = COVERAGE) -> Tensor:
        """The radius (N,) for each input, from the logarithms of its `doubts` (N, k)."""
        doubts = doubts.cpu().double()
        if self.scaled is None or self.powers is None or self.floor is None:
            return doubts.new_full([len(doubts)], self.radius(coverage))
        factors = (doubts.maximum(self.floor) @ self.powers).exp()
        return Calibration(self.scaled, self.groups).radius(coverage) * factors

    def radius(self, coverage: float = COVERAGE) -> float:
        """The ⌈coverage (n + 1)⌉-th smallest of n errors; the largest if there are too few.

        With groups, each has the same weight, and n is the number of independent samples that
        they are worth: between the number of groups and that of samples.
        """
        errors, order = self.errors.nan_to_num(torch.inf).sort()
        reached = self._weights()[order].cumsum(0)
        place = torch.searchsorted(reached, self._level(coverage) - 1e-12)
        return float(errors[place.clamp_max(len(errors) - 1)])

    def suffices(self, coverage: float = COVERAGE) -> bool:
        """Whether there are samples, or groups, enough to promise that coverage."""
        return coverage <= self._most() + 1e-9

    def promised(self, coverage: float = COVERAGE) -> float:
        """The coverage that `radius(coverage)` can promise, which is less on too little data."""
        if self.suffices(coverage):
            return coverage
        return self._most() * self.covered(self.radius(coverage)).mean().item()

    def _most(self) -> float:
        """The chance that a new sample, or group, is not the worst of all."""
        units = len(self.errors if self.groups is None else self.groups.unique())
        return units / (units + 1)

    def covered(self, radius: float) -> Tensor:
        """The share of each group's errors, or of each sample's, that lies within `radius`."""
        inside = (self.errors <= radius).double()
        if self.groups is None:
            return inside
        _, index, sizes = self.groups.unique(return_inverse=True, return_counts=True)
        return index.bincount(inside) / sizes

    def _weights(self) -> Tensor:
        if self.groups is None:
            return torch.full(self.errors.shape, 1 / len(self.errors), dtype=torch.float64)
        _, index, sizes = self.groups.unique(return_inverse=True, return_counts=True)
        return 1 / (len(sizes) * sizes[index].double())

    def _level(self, coverage: float) -> float:
        if not 0 < coverage < 1:
            raise ValueError(
                f"coverage is {coverage}: give a probability between 0 and 1, such as 0.9"
            )
        worth = float(len(self.errors))
        if self.groups is not None:
            # The design effect, from how much the groups differ in what the median covers.
            shares = self.covered(float(self.errors.median()))
            variance = float(shares.var()) if len(shares) > 1 else 0.25
            worth = min(worth, len(shares) * max(1, 0.25 / max(variance, 1e-12)))
        return coverage * (worth + 1) / worth


@dataclass(frozen=True)
class Calibrations:
    """One for each of several targets, from the same samples. Each radius holds on its own."""

    each: list[Calibration]

    @property
    def uses_learnt_doubt(self) -> bool:
        return any(one.uses_learnt_doubt for one in self.each)

    def to_store(self) -> Any:
        return [one.to_store() for one in self.each]

    def radii(self, doubts: Tensor, coverage: float = COVERAGE) -> Tensor:
        """The radii (N, K), from `doubts` (N, K, k)."""
        return torch.stack([c.radii(doubts[:, k], coverage) for k, c in enumerate(self.each)], 1)

    def radius(self, coverage: float = COVERAGE) -> list[float]:
        return [one.radius(coverage) for one in self.each]

    def suffices(self, coverage: float = COVERAGE) -> bool:
        return self.each[0].suffices(coverage)

    def promised(self, coverage: float = COVERAGE) -> float:
        return min(one.promised(coverage) for one in self.each)


def restore_calibration(stored: Any) -> Any:
    """The inverse of `to_store`."""
    if isinstance(stored, list):
        return Calibrations(list(map(restore_calibration, stored)))
    return Calibration(**stored | {"errors": stored["errors"].flatten()})


def log_errors(errors: Tensor) -> Tensor:
    """Relative to their median, with a floor that keeps a lucky hit from being an outlier."""
    return (errors.double() / errors.double().median(0).values + 0.01).log()


def _regression(x: Tensor, y: Tensor, groups: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The least-squares slopes, in units of their standard errors too, and without each sample."""
    x, y = x - x.mean(0), y - y.mean()
    weights = x @ torch.linalg.pinv(x.T @ x, hermitian=True)
    slopes = y @ weights
    leverage = (weights * x).sum(1, keepdim=True) + 1 / len(x)
    influence = weights * (y - x @ slopes)[:, None] / (1 - leverage).clamp_min(1e-6)
    shared = influence
    if groups is not None:
        index = groups.unique(return_inverse=True)[1]
        shared = influence.new_zeros(int(index.max()) + 1, x.shape[1]).index_add(
            0, index, influence
        )
    spread = torch.maximum(influence.norm(dim=0), shared.norm(dim=0))
    return slopes, (slopes / spread).nan_to_num(0), slopes - influence
