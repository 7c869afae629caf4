"""Split-conformal radii: balls around predictions that hold the target with a stated chance."""

from dataclasses import dataclass

import torch
from torch import Tensor

COVERAGE = 0.9


@dataclass(frozen=True)
class Calibration:
    """A model's errors on held-out samples, with the group of each where there are groups."""

    errors: Tensor
    groups: Tensor | None = None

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
            raise ValueError(f"coverage is {coverage}: give a share between 0 and 1, such as 0.9")
        worth = float(len(self.errors))
        if self.groups is not None:
            # The design effect, from how much the groups differ in what the median covers.
            shares = self.covered(float(self.errors.median()))
            variance = float(shares.var()) if len(shares) > 1 else 0.25
            worth = min(worth, len(shares) * max(1, 0.25 / max(variance, 1e-12)))
        return coverage * (worth + 1) / worth
