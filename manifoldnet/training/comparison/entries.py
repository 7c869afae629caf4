"""A row of a comparison: one run, or the runs of one setting over seeds and folds."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, variance
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import stdtrit

from manifoldnet.training.comparison.saved_run import SavedRun
from manifoldnet.training.errors import standard_error
from manifoldnet.training.sweeps.outcome import mean_error
from manifoldnet.training.sweeps.trial import grouped

_CONFIDENCE = 0.975


class Pooled(NamedTuple):
    """The sorted `keys` of the test samples, and each one's error, averaged over the runs."""

    keys: np.ndarray
    errors: np.ndarray
    units: np.ndarray


class Difference(NamedTuple):
    """Of two mean errors, on the `samples` that they share, with its 95% interval if known."""

    mean: float
    samples: int
    low: float | None = None
    high: float | None = None

    @property
    def verdict(self) -> str:
        if self.low is None or self.high is None:
            return ""
        return "better" if self.high < 0 else "worse" if self.low > 0 else "no clear difference"


@dataclass(eq=False)
class Entry:
    """`labels` are its place in a sweep."""

    name: str
    runs: list[SavedRun]
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def errors(self) -> list[float]:
        """The mean test error of each run."""
        return [run.error for run in self.runs]

    @cached_property
    def settings(self) -> dict[str, str]:
        pairs = dict.fromkeys(pair for run in self.runs for pair in run.settings.items())
        by_key = grouped(pairs, lambda pair: pair[0])
        return {key: " | ".join(value for _, value in each) for key, each in by_key.items()}

    def baselines(self) -> dict[str, list[float]]:
        """The error of each baseline on each test set."""
        found = [runs[0].metrics["baselines"] for runs in self._by_test_set.values()]
        names = [name for name in found[0] if all(name in each for each in found)]
        return {name: [mean_error(each[name]) for each in found] for name in names}

    def curve(self, key: str) -> dict[int, float]:
        """A figure of the history by epoch, averaged over the runs, as far as all have it."""
        histories = (run.metrics.get("history", ()) for run in self.runs)
        curves = [{row["epoch"]: row[key] for row in rows if key in row} for rows in histories]
        epochs = [epoch for epoch in curves[0] if all(epoch in curve for curve in curves)]
        return {epoch: fmean(curve[epoch] for curve in curves) for epoch in epochs}

    @property
    def samples(self) -> int:
        if self.by_content:
            return len(self.by_content.keys)
        return sum(runs[0].metrics["test"]["samples"] for runs in self._by_test_set.values())

    def has_the_samples_of(self, other: "Entry") -> bool:
        if not self._has_the_targets_of(other):
            return False
        if self.by_content and other.by_content:
            return np.array_equal(self.by_content.keys, other.by_content.keys)
        return set(self._by_test_set) == set(other._by_test_set)

    def _has_the_targets_of(self, other: "Entry") -> bool:
        one, another = self.runs[0], other.runs[0]
        checksums = {one.checksum, another.checksum} - {None}
        return one.manifold == another.manifold and len(checksums) < 2

    def minus(self, other: "Entry") -> Difference | None:
        """A paired t-interval, in which the samples of a group count as one.

        The variance between the seeds of either is added. None if they share no sample.
        """
        mine, theirs = self.by_content, other.by_content
        if not (mine and theirs):
            mine, theirs = self.by_row, other.by_row
        if not (mine and theirs and self._has_the_targets_of(other)):
            gap = Difference(fmean(self.errors) - fmean(other.errors), self.samples)
            return gap if self.has_the_samples_of(other) else None
        _, here, there = np.intersect1d(mine.keys, theirs.keys, return_indices=True)
        if not len(here):
            return None
        gaps, units = mine.errors[here] - theirs.errors[there], mine.units[here]
        mean, error = float(gaps.mean()), standard_error(torch.tensor(gaps), torch.tensor(units))
        if error is None:
            return Difference(mean, len(gaps))
        parts = [(error**2, len(np.unique(units)) - 1), *self._of_seeds(), *other._of_seeds()]
        total = sum(part for part, _ in parts)
        # Welch and Satterthwaite's degrees of freedom
        freedom = 1 / sum((part / total) ** 2 / count for part, count in parts) if total else 1
        margin = math.sqrt(total) * float(stdtrit(freedom, _CONFIDENCE))
        return Difference(mean, len(gaps), mean - margin, mean + margin)

    def _of_seeds(self) -> list[tuple[float, int]]:
        """Each test set's share in the variance of the mean, and its degrees of freedom."""
        sets = [[run.error for run in runs] for runs in self._by_test_set.values()]
        return [(variance(s) / len(s) / len(sets) ** 2, len(s) - 1) for s in sets if len(s) > 1]

    @cached_property
    def _by_test_set(self) -> dict[int, list[SavedRun]]:
        return grouped(self.runs, lambda run: run.test_set)

    @cached_property
    def by_content(self) -> Pooled | None:
        known = all("key" in run.errors for run in self.runs)
        return self._pooled([run.errors["key"] for run in self.runs]) if known else None

    @cached_property
    def by_row(self) -> Pooled | None:
        known = all(run.errors for run in self.runs)
        return self._pooled([r.test_set + r.errors["row"] for r in self.runs]) if known else None

    def _pooled(self, keys: list[np.ndarray]) -> Pooled:
        units = []
        for run, own in zip(self.runs, keys, strict=True):
            # Each run numbers its units anew, so they go by the key of their first sample.
            _, first, index = np.unique(run.errors["unit"], return_index=True, return_inverse=True)
            units.append(own[first][index])
        distinct, first, index = np.unique(np.hstack(keys), return_index=True, return_inverse=True)
        sums = np.bincount(index, np.hstack([run.errors["error"] for run in self.runs]))
        return Pooled(distinct, sums / np.bincount(index), np.hstack(units)[first])
