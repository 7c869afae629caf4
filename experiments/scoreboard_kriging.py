"""The Gaussian process of the scoreboard's rivals. It shares no code with the library's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import linalg, optimize, spatial, special
from sklearn.decomposition import PCA
from sklearn.preprocessing import MinMaxScaler

Array = np.ndarray
Judge = Callable[[Array, Array], float]
"""The mean error of estimates (m, D) of the training samples that have these indices (m,)."""

_FEW_INPUTS, _COMPONENTS, _STEPS = 8, 48, 40
_SEARCHED, _JUDGED = 400, 60  # the samples on which kinds of process are tuned, and compared


def prepared(x: Array, new: Array) -> tuple[Array, Array]:
    """A few inputs scaled to [-1, 1], or the leading principal components of many."""
    x, new = (each.reshape(len(each), -1).astype(float) for each in (x, new))
    if x.shape[1] <= _FEW_INPUTS:
        scaler = MinMaxScaler((-1, 1)).fit(x)
        return scaler.transform(x), scaler.transform(new)
    pca = PCA(min(_COMPONENTS, *x.shape), random_state=0).fit(x)
    spreads = np.sqrt(pca.explained_variance_)
    axes = pca.components_[spreads > 1e-6 * spreads[0]].T / np.linalg.norm(spreads)
    return (x - pca.mean_) @ axes, (new - pca.mean_) @ axes


def squared_exponential(squares: Array) -> tuple[Array, Array]:
    """Like the other kernels: values at squared distances, and their derivatives."""
    values = np.exp(-squares / 2)
    return values, -values / 2


def matern_52(squares: Array) -> tuple[Array, Array]:
    r = np.sqrt(5 * squares)
    decay = np.exp(-r)
    return (1 + r + r * r / 3) * decay, -5 / 6 * (1 + r) * decay


def matern_32(squares: Array) -> tuple[Array, Array]:
    r = np.sqrt(3 * squares)
    decay = np.exp(-r)
    return (1 + r) * decay, -1.5 * decay


@dataclass(frozen=True)
class Process:
    """Ordinary kriging. `settings` are the log noise, each input's log scale, and its warp."""

    kernel: Callable[[Array], tuple[Array, Array]]
    by_likelihood: bool  # or else by the mean leave-one-out distance
    warped: bool
    settings: Array

    def placed(self, x: Array, nudge: float = 0) -> Array:
        logs, warps = self.settings[1:].reshape(2, -1)
        return np.exp(logs) * x * special.exprel((warps + nudge) * x)

    def covariance(self, a: Array, b: Array) -> tuple[Array, Array]:
        return self.kernel(spatial.distance.cdist(self.placed(a), self.placed(b), "sqeuclidean"))

    def solved(self, values: Array) -> tuple[Array, Array, float]:
        """The precision with the unknown mean taken out, that mean's weights, and log det."""
        lower = linalg.cholesky(values + np.exp(self.settings[0]) * np.eye(len(values)), lower=True)
        half = linalg.lapack.dtrtri(lower, lower=True)[0]
        ones = half.sum(1)
        mean = ones @ half / (ones @ ones)
        half = half - np.outer(ones, mean)
        return half.T @ half, mean, 2 * np.log(lower.diagonal()).sum() + np.log(ones @ ones)

    def weights(self, x: Array, new: Array) -> tuple[Array, Array]:
        """Of the training samples: for new inputs, and for each of them when it is left out."""
        precision, mean, _ = self.solved(self.covariance(x, x)[0])
        left_out = np.eye(len(x)) - precision / precision.diagonal()[:, None]
        return self.covariance(new, x)[0] @ precision + mean, left_out

    def loss(self, x: Array, root: Array) -> tuple[float, Array]:
        """With its gradient, for targets whose inner products are root @ root.T."""
        values, slopes = self.covariance(x, x)
        precision, _, log_det = self.solved(values)
        pulls, own = precision @ root, precision.diagonal()
        if self.by_likelihood:
            misfit, count = (pulls * root).sum(), len(x) - 1
            loss = np.log(misfit) + log_det / count
            by_entry = precision / count - pulls @ pulls.T / misfit
        else:
            errors = np.linalg.norm(pulls, axis=1) / own + 1e-300
            loss = np.log(errors.sum())
            mixed = precision / (errors * own**2) @ pulls @ pulls.T
            by_entry = (
                precision * (errors / own) @ precision - (mixed + mixed.T) / 2
            ) / errors.sum()
        links, placed = by_entry * slopes, self.placed(x)
        by_place = 4 * (links.sum(1)[:, None] * placed - links @ placed)
        by_warp = (self.placed(x, 1e-5) - self.placed(x, -1e-5)) / 2e-5
        by_noise = np.exp(self.settings[0]) * by_entry.trace()
        return loss, np.r_[by_noise, (by_place * placed).sum(0), (by_place * by_warp).sum(0)]

    def tuned(self, x: Array, root: Array, steps: int) -> "Process":
        warp = 3 * self.warped
        found = optimize.minimize(
            lambda settings: replace(self, settings=settings).loss(x, root),
            self.settings,
            jac=True,
            bounds=[(-22, 3), *[(-6, 4)] * x.shape[1], *[(-warp, warp)] * x.shape[1]],
            options={"maxiter": steps, "maxfun": 2 * steps},
        )
        return replace(self, settings=found.x)


def _root(targets: Array) -> Array:
    """Centred targets with the same inner products, and no more columns than rows."""
    targets = targets - targets.mean(0)
    if targets.shape[1] <= len(targets):
        return targets
    gram = targets @ targets.T
    return np.linalg.cholesky(gram + 1e-13 * gram.trace() * np.eye(len(gram)))


def regress(x: Array, targets: Array, new: Array, judge: Judge) -> tuple[Array, Array, float]:
    """`Process.weights` of the kind that `judge` likes best when left out, and that error."""
    some, root, size = x[:_SEARCHED], _root(targets[:_SEARCHED]), x.shape[1]
    start, judged = np.r_[-6, np.full(size, -0.7), np.zeros(size)], np.arange(len(x))[:_JUDGED]
    kinds = product(
        [squared_exponential, matern_52, matern_32],
        [True, False],
        [False, True] if size <= _FEW_INPUTS and len(x) <= _SEARCHED else [False],
    )
    tried = [
        Process(kernel, by_likelihood, warped, start).tuned(some, root, _STEPS)
        for kernel, by_likelihood, warped in kinds
    ]
    estimates = (each.weights(some, new[:1])[1][judged] @ targets[:_SEARCHED] for each in tried)
    errors = [judge(each, judged) for each in estimates]
    best = tried[np.argmin(errors)]
    if len(x) > _SEARCHED:
        best = best.tuned(x, _root(targets), 8)
    return *best.weights(x, new), min(errors)
