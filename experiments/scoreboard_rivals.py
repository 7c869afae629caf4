"""What a skilled user would write in place of `fit`, with NumPy, SciPy and scikit-learn."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg, spatial

from experiments.scoreboard_kriging import prepared, regress
from experiments.scoreboard_problems import Array, Known, Problem, angles, distances, leading

Found = dict[str, Array]

_WIDEST_SPAN, _PROJECTOR_ENTRIES = 300, 6e7


def common_span(y: Array) -> Array:
    """The leading directions of all the targets' columns, in which the rivals work."""
    count, n, m = y.shape
    most = min(_WIDEST_SPAN, int((_PROJECTOR_ENTRIES / count) ** 0.5))
    scales = np.array([np.linalg.norm(each) for each in y], float)[:, None, None]

    def rows(start: int) -> Array:  # in blocks, to hold no second copy of y
        return np.hstack(list(y[:, start : start + 4096] / scales))

    starts, tall = range(0, n, 4096), n > count * m
    blocks = map(rows, starts) if tall else [np.vstack([rows(start) for start in starts]).T]
    energies, axes = np.linalg.eigh(sum(block.T @ block for block in blocks))
    axes = axes[:, energies > 1e-14 * energies[-1]][:, ::-1][:, :most]
    return np.linalg.qr(np.vstack([rows(start) @ axes for start in starts])).Q if tall else axes


class Subspaces:
    """Each method gives frames for the new inputs, as coordinates in the common span."""

    def __init__(self, x: Array, y: Array, new: Array, rank: int | None) -> None:
        self.x, self.new = prepared(x, new)
        self.rank, self.span = rank or y.shape[-1], common_span(y)
        self.columns = np.stack([self.span.T @ each for each in y])
        self.frames = leading(self.columns, self.rank)

    def _regressed(self, lifted: Array, to_frames: Callable[[Array], Array]) -> tuple[float, Array]:
        flat, shape = lifted.reshape(len(lifted), -1), (-1, *lifted.shape[1:])

        def judge(estimates: Array, rows: Array) -> float:
            return distances(to_frames(estimates.reshape(shape)), self.frames[rows]).mean()

        weights, _, error = regress(self.x, flat, self.new, judge)
        return error, to_frames((weights @ flat).reshape(shape))

    def tangent(self) -> Array:
        columns = np.hstack(list(self.frames))
        pole = leading(columns @ columns.T, self.rank)
        turn, cosines, back = np.linalg.svd(pole.T @ self.frames)
        away = self.frames @ back.swapaxes(1, 2) - pole @ turn * cosines[:, None]
        stretch = 1 / np.sinc(np.arccos(cosines.clip(max=1)) / np.pi)

        def exp(tangents: Array) -> Array:
            ways, sizes, back = np.linalg.svd(tangents, full_matrices=False)
            sizes = sizes[:, None]
            return pole @ back.swapaxes(1, 2) * np.cos(sizes) + ways * np.sin(sizes)

        return self._regressed(away * stretch[:, None] @ turn.swapaxes(1, 2), exp)[1]

    def projectors(self) -> Array:
        top = (self.span.shape[1] - self.rank, self.span.shape[1] - 1)

        def eigenspaces(matrices: Array) -> Array:
            return np.stack([linalg.eigh(each, subset_by_index=top)[1] for each in matrices])

        return self._regressed(self.frames @ self.frames.swapaxes(1, 2), eigenspaces)[1]

    def snapshots(self) -> Array:
        """As they are, or each solve scaled to norm 1, whichever does better when left out."""
        unit = self.columns / np.linalg.norm(self.columns, axis=(1, 2), keepdims=True)
        to_frames = partial(leading, rank=self.rank)
        found = [self._regressed(each, to_frames) for each in (self.columns, unit)]
        return min(found, key=lambda each: each[0])[1]

    def nearest(self) -> Array:
        return self.frames[spatial.distance.cdist(self.new, self.x).argmin(1)]

    def global_basis(self, factor: int = 1) -> Array:
        return np.tile(np.eye(self.span.shape[1])[:, : factor * self.rank], (len(self.new), 1, 1))


class Directions:
    """A process on unit vectors, with 90% radii from its leave-one-out errors."""

    def __init__(self, x: Array, y: Array, new: Array) -> None:
        self.x, self.new = prepared(x, new)
        weights, left_out, _ = regress(
            self.x, y, self.new, lambda estimates, rows: angles(estimates, y[rows]).mean()
        )
        self.y, self.errors = weights @ y, angles(left_out @ y, y)

    def one_radius(self) -> Found:
        return {"y": self.y, "radius": np.full(len(self.y), np.quantile(self.errors, 0.9))}

    def scaled_radius(self) -> Found:
        """A second process predicts the logarithm of the error."""
        logs = np.log(self.errors)[:, None]
        weights, left_out, _ = regress(
            self.x, logs, self.new, lambda estimates, rows: abs(estimates - logs[rows]).mean()
        )
        margin = np.quantile(logs - left_out @ logs, 0.9)
        return {"y": self.y, "radius": np.exp(weights @ logs + margin)[:, 0]}


class Rivals:
    """The methods that suit a problem. What they share is computed when the first one needs it."""

    def __init__(self, problem: Problem, load: Callable[[], Known]) -> None:
        self.problem, self.load = problem, load
        self.methods: dict[str, Callable] = dict(problem.scripts)
        if self.methods:
            return
        if problem.manifold == "sphere":
            self.methods["Process, one radius"] = Directions.one_radius
            self.methods["Process, scaled radius"] = Directions.scaled_radius
            return
        self.methods["Tangent process"] = Subspaces.tangent
        self.methods["Projector process"] = Subspaces.projectors
        if problem.rank:
            self.methods["Interpolated snapshots"] = Subspaces.snapshots
        self.methods["Nearest sample"] = Subspaces.nearest
        self.methods["Global basis"] = Subspaces.global_basis
        if problem.takes_wider_bases:
            for k in (2, 8):
                wider: Any = partial(Subspaces.global_basis, factor=k)
                self.methods[f"Global basis, {k}p"] = wider

    @cached_property
    def _shared(self) -> Known | Subspaces | Directions:
        if self.problem.scripts:
            return self.load()
        if self.problem.manifold == "grassmann":
            return Subspaces(*self.load()[:3], self.problem.rank)
        return Directions(*self.load()[:3])

    def predict(self, method: str) -> Found:
        found = self.methods[method](self._shared)
        return {"y": self._shared.span @ found} if isinstance(self._shared, Subspaces) else found
