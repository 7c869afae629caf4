"""Fit the spectral model: start small, and grow it while held-out samples gain by that.

Work is counted from the sizes, not timed, so the result does not depend on the machine's load.
"""

from dataclasses import replace

import torch
from torch import Tensor

from manifoldnet.nn.spectral_model import Draw, Model, packed
from manifoldnet.nn.spectral_step import Samples, Step, spectra

_MOST_NUMBERS = 4e7  # in the eigenvectors and Jacobians of one step
_LAST_STEPS = 3


class Search:
    """The search for one head's model.

    Args:
        samples: All the samples. The last row of each frame is the length that the span misses.
        levels: The resting levels of the whole span.
        missed: `Span.missed`.
        groups: Numbers (N,) that samples share if they must be held out together.
        effort: The factor on the usual amount of work.
    """

    def __init__(
        self, samples: Samples, levels: Tensor, missed: Tensor, groups: Tensor | None, effort: float
    ) -> None:
        self.draw = Draw(samples.x)
        self.levels, self.missed, self.p = levels, missed, samples.frames.shape[-1]
        self.all, held = self._shuffled(samples, groups)
        self.train = self.all.take(slice(held, None))
        self.held = self.all.take(slice(held or None))
        # In about seconds of one core.
        self.budget = self.left = effort * min(45, 4 * max(1, len(samples.x) / 60) ** 0.75)
        self.damping, self.fitted = 1e-2, 0.0

    def run(self) -> tuple[Model, Tensor, Tensor]:
        """The model, and the eigengaps and errors of the held-out samples before it saw them."""
        model = Model.constant(
            self.all.x.shape[1], self.levels[: self._first_size()], self.all.frames.dtype
        )
        if model.size > self.p:
            model = self._widened(model)
        if model.components:
            model = self._grown(self._trained(model, self.train, 0.25 * self.left, new=True))
        values, _, errors = spectra(model, self.held)
        if model.components:
            model = self._trained(model, self.all, self.left, last=True)
        return model, values, errors

    def _shuffled(self, samples: Samples, groups: Tensor | None) -> tuple[Samples, int]:
        """The samples in a random order, with those to hold out first; and their number."""
        count = len(samples.x)
        held = min(count // 6, 200 + count // 50)
        order = self.draw(count).argsort()
        if groups is None or not held or len(groups.unique()) < 2:
            return samples.take(order), held
        numbers = groups.to(order.device).unique(return_inverse=True)[1]
        ranks = self.draw(count)[numbers][order]
        inside = (ranks <= ranks.kthvalue(held).values) & (ranks < ranks.max())
        inside |= ranks == ranks.min()
        return samples.take(torch.cat([order[inside], order[~inside]])), int(inside.sum())

    def _size_for(self, error: float) -> int:
        """The fewest directions that miss little more than all of them do, beside `error`."""
        enough = self.missed.square() <= self.missed[-1].square() + (0.3 * error) ** 2
        return int(enough.int().argmax())

    def _first_size(self) -> int:
        size = min(self._size_for(0.05 * self.p**0.5), max(32, 4 * self.p))
        return min(len(self.levels), max(size, 2 * self.p, self.p + 2))

    def _widened(self, model: Model) -> Model:
        """With as many components of the input as its size and the samples warrant."""
        x, frames, _ = self.train.take(slice(max(2000, 10**7 // self.all.x.shape[1])))
        corner = frames[:, : min(model.size, 24)]
        count = min(max(32, model.size), max(2, len(x) // 2))
        return model.with_components(x, packed(corner @ corner.mH).flatten(1), count, self.draw)

    def _grown(self, model: Model) -> Model:
        """Try a larger span, more components and more hidden units, and keep what helps."""
        errors = spectra(model, self.held).errors
        tried: set[str] = set()
        while True:
            moves = {
                name: move for name, move in self._moves(model, errors).items() if name not in tried
            }
            if not moves:
                return model
            name, larger = next(iter(moves.items()))
            cost, kept = (
                self._cost(larger, self._count(larger, self.train)),
                (self.damping, self.fitted),
            )
            spare = self.left - _LAST_STEPS * self._cost(
                larger, self._count(larger, self.all, True)
            )
            tried.add(name)
            if spare < 3 * cost:
                continue
            larger = self._trained(larger, self.train, max(spare / 3, min(spare, 5 * cost)))
            found = spectra(larger, self.held).errors
            gain = 1 - _typical(found) / _typical(errors)
            if gain > 0:
                model, errors = larger, found
            else:
                self.damping, self.fitted = kept
            if gain > 0.05:
                tried.clear()

    def _moves(self, model: Model, errors: Tensor) -> dict[str, Model]:
        moves, x = {}, self.train.x[:2000]
        size = min(self._size_for(0.5 * _typical(errors)), 2 * model.size + self.p * 2)
        if size >= 1.1 * model.size:
            while size > 1.25 * model.size and not self._affords(model, size):
                size = int(0.95 * size)
            moves["span"] = self._widened(model.with_size(self.levels[:size]))
        units = min(max(8, 3 * model.units), len(self.train.x) // 4, 128)
        if units > model.units:
            moves["units"] = model.with_units(x, units, self.draw)
        return moves

    def _affords(self, model: Model, size: int) -> bool:
        larger = self._widened(model.with_size(self.levels[:size]))
        return (_LAST_STEPS + 4) * self._cost(larger, self._count(larger, self.all)) <= self.left

    def _iterations(self, model: Model, count: int) -> int:
        """Conjugate-gradient iterations in a step: the more, the cheaper they are."""
        return int(min(40, max(8, self.budget / 80 / self._costs(model, count)[1])))

    def _costs(self, model: Model, count: int) -> tuple[float, float]:
        """The work of setting up a step, and of one iteration."""
        entries = model.size**2 * (2.5 if model.metric.is_complex() else 1)
        products = entries * (7e-11 * (len(model.terms) + model.units) + 2.5e-10 * (self.p + 4))
        iteration = count * (products + 2e-6) + 1.5e-8 * entries * len(model.terms) + 5e-4
        each = 8e-8 * entries * max(1, model.size / 150) + 4e-6 * self.p + 3e-8 * len(model.rates)
        return count * each + (2 + model.rate_spread.shape[1] / 2) * iteration + 4e-3, iteration

    def _cost(self, model: Model, count: int) -> float:
        setup, iteration = self._costs(model, count)
        return setup + self._iterations(model, count) * iteration

    def _count(self, model: Model, samples: Samples, last: bool = False) -> int:
        """How many samples a step takes: a trial needs no more than its unknowns call for."""
        numbers = model.size * (3 * model.size + self.p * (8 + model.rate_spread.shape[1]))
        count = min(
            len(samples.x), max(50, int(_MOST_NUMBERS * 2 / (numbers + 4 * len(model.rates))))
        )
        needed = 3 * len(model.terms) * model.size // self.p
        affordable = int(count * self.budget / (15 if last else 100) / self._cost(model, count))
        return min(count, max(needed, affordable))

    def _trained(
        self, model: Model, samples: Samples, work: float, new: bool = False, last: bool = False
    ) -> Model:
        """Gauss-Newton steps until `work` is spent or they gain nothing."""
        count = self._count(model, samples, last)
        cost, iterations = self._cost(model, count), self._iterations(model, count)
        parts = len(samples.x) // count if last else 1
        steps = min(max(int(work / cost), 6 if new else 1), max(40, 2 * parts))
        losses, previous = [], None
        self.damping = min(self.damping, 1e-2)
        for index in range(steps):
            if index == 0 or (last and count < len(samples.x)):
                batch = samples.take((torch.arange(count) + index * count) % len(samples.x))
                known = spectra(model, batch)
                losses = [_typical(known.errors)]
            early = new and index < 3
            problem = Step(model, batch, known, self.fitted, early, self.draw)
            step = problem.solve(self.damping, iterations // 2 if early else iterations, previous)
            self.left -= cost
            # Steps on different samples are averaged.
            for length in torch.tensor([1, 0.3]) / min(index + 1, parts):
                moved = problem.taken(length * step)
                found = spectra(moved, batch)
                before, after = problem.position, problem.position + length * step
                relief = float(before @ before - after @ after) / (2 * problem.count)
                if _typical(found.errors) < losses[-1] * (1.02 + min(0.3, max(0, relief))):
                    model, known, previous = moved, found, step if parts == 1 else None
                    if not early:
                        model = replace(model, spread=problem.likelier_spread(length * step))
                    self.damping *= 0.3
                    break
                self.damping = 8 * max(self.damping, problem.noise)
                self.left -= self._costs(model, count)[0] / 2
                previous = None
            self.fitted = float(problem.freedom.sum())
            losses.append(_typical(known.errors))
            if losses[-1] < 1e-5 or self.left < cost and index >= 5 * new:
                break
            if len(losses) > (7 if new else 4) and abs(losses[-1] / losses[-4] - 1) < 0.02:
                break
        return model


def _typical(errors: Tensor) -> float:
    """A mean that one sample on the wrong side of a crossing does not sway."""
    return float(errors.sqrt().mean().square()) + 1e-12
