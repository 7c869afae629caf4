"""Regularised Fisher discriminants, and the leave-one-out position of each item.

The discriminants span the ridge regression of the class indicators on the data, and for ridge
regression the effect of leaving an item out has a closed form. So a search can judge a projection
by how it treats new items, with no data held back.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet._core.blocks import block_slices, in_blocks
from manifoldnet.oca.spectrum import Spectrum

_RIDGES = [10 ** (power / 2) for power in range(-10, 5)]
_CAUTION = 3  # neighbours suffer more than least squares from a ridge that is too small
_SMOOTH_RIDGE = 3  # gains follow only the broad features of an item
_JUDGES = 2048  # rows whose left-out error is summed


class Discriminant(NamedTuple):
    """Coordinates in which the within-class covariance plus the ridge is the identity.

    They are `scores @ whitening`, and the first `rank` are the discriminants, best first.
    `shifts` (N, rank) take an item to its leave-one-out position, and `deviations` (rank,) say
    how far from its class that is.
    """

    whitening: Tensor
    inverse: Tensor
    shifts: Tensor
    deviations: Tensor

    @property
    def rank(self) -> int:
        return self.shifts.shape[1]


class ClassRegression:
    """Of the class indicators on the scores. Every class number must occur among `labels`.

    `ridge` is a share of the mean variance; by default it follows from the left-out error.
    """

    def __init__(self, spectrum: Spectrum, labels: Tensor, ridge: float | None = None) -> None:
        self.scores, self.variances, self.labels = spectrum.scores, spectrum.variances, labels
        self.unit = float(self.variances.mean()) or 1.0
        self.shares = labels.bincount().to(self.scores.dtype).unsqueeze(1) / len(labels)
        self.moments = self._moments(self.scores)
        self.ridge = ridge or _CAUTION * self.least_left_out_error()[1]
        self.slack = in_blocks(
            lambda scores: self._slack(scores.square(), self.ridge),
            len(self.variances),
            self.scores,
        )

    def least_left_out_error(self, ridges: list[float] = _RIDGES) -> tuple[float, float]:
        """That error, and the ridge that gives it."""
        judges = _judges(self.labels)
        scores, labels = self.scores[judges], self.labels[judges].unsqueeze(1)
        squares = scores.square()

        def error(ridge: float) -> float:
            errors = scores @ (self.moments * self._precisions(ridge)).T + self.shares.T
            errors.scatter_(1, labels, errors.gather(1, labels) - 1)
            return float((errors / self._slack(squares, ridge)).square().sum())

        return min((error(ridge), ridge) for ridge in ridges)

    def gains(self) -> Tensor:
        """How strongly each item (N, 1) shows its class: little in a dark image, for instance."""
        weights = self.moments * self._precisions(self.ridge)
        fitted = in_blocks(
            lambda scores, own: (scores * weights[own]).sum(1, keepdim=True),
            2 * len(self.variances),
            self.scores,
            self.labels,
        )
        left_out = (1 - (1 - self.shares[self.labels] - fitted) / self.slack).clamp(0.02, 2)
        excess = left_out / self._class_means(left_out) - 1
        trend = self.scores.T @ excess / len(excess) * self._precisions(_SMOOTH_RIDGE).unsqueeze(1)
        return (1 + self.scores @ trend).clamp_min(0.05)

    def discriminant(self, gains: Tensor | None = None) -> Discriminant:
        """Fisher's, where a class is a point; or a ray, along which `gains` place its items."""
        moments = self.moments if gains is None else self._moments(self.scores, gains)
        gains = torch.ones_like(self.slack) if gains is None else gains
        sizes, scale = self._moments(gains.square()).sqrt(), self._precisions(self.ridge).sqrt()
        left, correlations, right = torch.linalg.svd(moments / sizes * scale, full_matrices=False)
        count = int((correlations > 1e-6).sum())
        left, correlations, right = left[:, :count], correlations[:count], right[:count].T

        within = (1 - correlations.square()).clamp_min(1e-14).sqrt()
        rest = torch.linalg.qr(right, mode="complete")[0][:, count:]
        whitening = scale.unsqueeze(1) * torch.cat([right / within, rest], 1)
        inverse = torch.cat([right * within, rest], 1).T / scale

        features = self.scores @ whitening[:, :count]
        targets = gains * (left / (sizes * correlations * within))[self.labels]
        shifts = (targets - targets.mean(0) - features) * (1 - 1 / self.slack)
        return Discriminant(whitening, inverse, shifts, self._deviations(features + shifts, gains))

    def _deviations(self, features: Tensor, gains: Tensor) -> Tensor:
        """About each class's own line, along which the gain varies."""
        features, gains = (each - self._class_means(each) for each in (features, gains))
        slopes = self._class_means(features * gains) / (self._class_means(gains.square()) + 1e-12)
        return (features - slopes * gains).square().mean(0).sqrt()

    def _moments(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """Each class's part of the mean of `values` (N, k) times `weights` (N, 1)."""
        sums = values.new_zeros(len(self.shares), values.shape[1])
        for rows in block_slices(len(values), values, values.shape[1]):
            part = values[rows] if weights is None else values[rows] * weights[rows]
            sums.index_put_((self.labels[rows],), part, accumulate=True)
        return sums / len(values)

    def _class_means(self, values: Tensor) -> Tensor:
        return (self._moments(values) / self.shares)[self.labels]

    def _precisions(self, ridge: float) -> Tensor:
        return 1 / (self.variances + ridge * self.unit)

    def _slack(self, squares: Tensor, ridge: float) -> Tensor:
        """1 - leverage, from squared scores: leaving an item out divides its residual by this."""
        leverage = (1 + squares @ self._precisions(ridge)) / len(self.labels)
        return (1 - leverage).clamp_min(1e-14).unsqueeze(1)


def feature_units(rows: Tensor, labels: Tensor) -> Tensor | None:
    """The range of each feature, or None if the given units clearly classify better.

    They do for principal components, say. The standard deviation would inflate rare pixels.
    """
    low, high = rows.aminmax(dim=0)
    varies = high - low > 8 * torch.finfo(rows.dtype).eps * high.abs()
    units = torch.where(varies, high - low, torch.where(high == 0, 1, high.abs()))
    if not varies.any() or units[varies].max() < 4 * units[varies].min():
        return units
    judges = _judges(labels)
    rows, labels = rows[judges], labels[judges].unique(return_inverse=True)[1]
    given, scaled = (ClassRegression(Spectrum.of(each), labels, 1) for each in (rows, rows / units))
    # A tiny ridge would hide bad units from the regression, but not from the searches.
    error = given.least_left_out_error([ridge for ridge in _RIDGES if ridge >= 0.01])[0]
    return None if error < 0.96 * scaled.least_left_out_error()[0] else units


def _judges(labels: Tensor) -> Tensor:
    """Rows taken evenly from every class."""
    return labels.argsort(stable=True)[:: math.ceil(len(labels) / _JUDGES)]
