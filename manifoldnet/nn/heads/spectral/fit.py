"""Fit the spectral model: start small, and grow it while held-out samples gain by that.

Work is counted from the sizes, not timed, so the result does not depend on the machine's load.
"""

from dataclasses import replace

import torch
from torch import Tensor

from manifoldnet.nn.heads.spectral.model import Draw, Model, packed
from manifoldnet.nn.heads.spectral.step import Samples, Spectra, Step, spectra
from manifoldnet.stats.components.span import Span

_MOST_NUMBERS = 8e7  # in the eigenvectors and Jacobians of one step
_TRIAL_STEPS, _LAST_STEPS = 5, 3
_CHANGES = ("metric", "span", "components", "units", "floor")


class ModelSearch:
    """The search for one head's model.

    Args:
        samples: All the samples. The last row of each frame is the length that the span misses.
        levels: The resting levels of the whole span.
        span: The span that the frames are in.
        groups: Numbers (N,) that samples share if they must be held out together.
        effort: The factor on the usual amount of work.
    """

    def __init__(
        self, samples: Samples, levels: Tensor, span: Span, groups: Tensor | None, effort: float
    ) -> None:
        self.draw = Draw(samples.x)
        self.levels, self.missed, (self.n, self.p) = levels, span.missed, span.manifold.shape
        self.all, held = self._shuffled(samples, groups)
        self.train = self.all.take(slice(held, None))
        self.held = self.all.take(slice(held or None))
        # In about seconds of one core.
        self.budget = self.left = effort * min(46, 4.5 * max(1, len(samples.x) / 60) ** 0.75)
        self.damping, self.fitted = 1e-2, 0.0
        self.previous: Tensor | None = None

    def run(self) -> tuple[Model, Spectra]:
        """The model, and its answers for the held-out samples before it saw them."""
        levels = self.levels[: self._first_size()]
        constant = Model.constant(self.all.x.shape[1], levels, self.all.frames.dtype)
        plain, model = spectra(constant, self.held), self._widened(constant, max(32, len(levels)))
        if model.size == self.p or not model.components:
            return constant, plain
        model, held = self._grown(self._trained(model, self.train, self.left / 4, "new"))
        if held.errors.mean() >= plain.errors.mean():
            return constant, plain
        return self._trained(model, self.all, self.left, "last"), held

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
        # A direction that holds hardly more than any other outside the span holds noise.
        left, places = self.missed[:-1].square(), torch.arange(len(self.levels)).to(self.missed)
        signal = -self.missed.square().diff() > 2 * left / (self.n - places)
        size = min(size, max(3 * self.p, int(signal.sum())))
        return min(len(self.levels), max(size, 2 * self.p, self.p + 2))

    def _widened(self, model: Model, count: int) -> Model:
        """With `count` components of the input, if it has so many and the samples allow."""
        x, frames, _ = self.train.take(slice(max(1000, 10**7 // self.all.x.shape[1])))
        corner = frames[:, : min(model.size, 24)]
        count = min(count, max(1, len(x) - 1))
        return model.with_components(x, packed(corner @ corner.mH).flatten(1), count, self.draw)

    def _grown(self, model: Model) -> tuple[Model, Spectra]:
        """Try each change in turn, and keep those that help. After a large gain, try all again."""
        held, waiting = spectra(model, self.held), list(_CHANGES)
        while waiting:
            name = waiting.pop(0)
            if self._spare_steps(model) < _TRIAL_STEPS:
                break
            changed = self._changed(model, name, _typical(held.errors))
            if changed is None or (spare := self._spare_steps(changed)) < _TRIAL_STEPS:
                continue
            state, cost = (self.damping, self.fitted), self._cost(changed, self.train)
            changed = self._trained(changed, self.train, cost * max(spare / 3, _TRIAL_STEPS), name)
            found = spectra(changed, self.held)
            gain = _gain(held.errors, found.errors)
            # A metric can also mimic a larger span, and then hinders growing to one.
            if gain > (0.15 if name == "metric" else 0):
                model, held = changed, found
                waiting = list(_CHANGES) if gain > 0.05 else waiting
            else:
                self.damping, self.fitted = state
        return model, held

    def _changed(self, model: Model, name: str, error: float) -> Model | None:
        """The model after one of `_CHANGES`, or None if there is no room for it."""
        if name == "metric":
            return None if model.has_metric else replace(model, has_metric=True)
        if name == "floor":
            return replace(model, gap_floor=model.gap_floor / 5)
        if name == "units":
            units = min(max(8, 3 * model.units), len(self.train.x) // 4, 128)
            x = self.train.x[:2000]
            return model.with_units(x, units, self.draw) if units > model.units else None
        if name == "components":
            wider = self._widened(model, max(32, min(4 * model.components, 512)))
            return wider if wider.components > model.components else None
        size = min(self._size_for(error / 2), 2 * (model.size + self.p))
        wider = self._widened(model, size) if size >= 1.1 * model.size else model
        while size >= 1.1 * model.size:
            larger = wider.with_size(self.levels[:size])
            if self._spare_steps(larger) >= _TRIAL_STEPS + 1:
                return larger
            size = int(0.96 * size)
        return None

    def _spare_steps(self, model: Model) -> float:
        """How many steps of a trial the budget holds, beside the last ones on all the samples."""
        spare = self.left - _LAST_STEPS * self._cost(model, self.all, True)
        return spare / self._cost(model, self.train)

    def _iterations(self, model: Model, count: int) -> int:
        """Conjugate-gradient iterations in a step: the more, the cheaper they are."""
        return int(min(40, max(8, min(0.15, self.budget / 70) / self._costs(model, count)[1])))

    def _costs(self, model: Model, count: int) -> tuple[float, float]:
        """The work of setting up a step, and of one iteration."""
        entries = model.size**2 * (2.5 if model.metric.is_complex() else 1)
        products = entries * (9e-11 * (len(model.terms) + model.units) + 5.5e-10 * (self.p + 4))
        iteration = count * (products + 2e-6) + 1.5e-8 * entries * len(model.terms) + 6e-4
        each = 8e-8 * entries * max(1, model.size / 150) + 4e-6 * self.p + 3e-8 * len(model.rates)
        return count * each + (2 + model.rate_spread.shape[1] / 2) * iteration + 6e-3, iteration

    def _cost(self, model: Model, samples: Samples, last: bool = False) -> float:
        return self._step_cost(model, self._count(model, samples, last))

    def _step_cost(self, model: Model, count: int) -> float:
        setup, iteration = self._costs(model, count)
        return setup + self._iterations(model, count) * iteration

    def _count(self, model: Model, samples: Samples, last: bool = False) -> int:
        """How many samples a step takes: a trial needs no more than its unknowns call for."""
        numbers = model.size * (3 * model.size + self.p * (8 + model.rate_spread.shape[1]))
        count = min(len(samples.x), max(50, int(_MOST_NUMBERS / (numbers + 4 * len(model.rates)))))
        needed = 3 * len(model.terms) * model.size // self.p
        affordable = int(
            count * self.budget / (15 if last else 120) / self._step_cost(model, count)
        )
        return min(count, max(needed, affordable))

    def _trained(self, model: Model, samples: Samples, work: float, stage: str) -> Model:
        """Gauss-Newton steps until `work` is spent or they gain nothing."""
        new, wider, last = (stage == name for name in ("new", "span", "last"))
        count = self._count(model, samples, last)
        iterations, goal = self._iterations(model, count), self.left - work
        parts = len(samples.x) / count if last else 1
        self.damping, self.previous = min(self.damping, 1e-2), None
        history: list[tuple[Tensor, Tensor]] = []
        for index in range(max(40, int(2 * parts))):
            if index == 0 or parts > 1:
                batch = samples.take((torch.arange(count) + index * count) % len(samples.x))
                known = spectra(model, batch)
            # Far from the answer, only the terms are worth moving, and only roughly.
            early = new and index < 3
            # The predictions do not yet use new directions, and so could not tell how to fit them.
            problem = Step(model, batch, known, self.fitted, early, wider and index < 2, self.draw)
            step = problem.solve(self.damping, iterations // (1 + early), self.previous)
            step *= min(problem.longest(step), 1 / min(index + 1, parts))  # averages the parts
            model, known = self._moved(problem, step, batch, known)
            self.left -= self._step_cost(model, count)
            if self.left - goal < self._step_cost(model, count) / 2 and index >= 6 * new:
                break
            if parts == 1 and not early:
                held = known if last else spectra(model, self.held)
                history.append((known.errors, held.errors))
                if len(history) > 3 and max(map(_gain, history[-4], history[-1])) < 0.02:
                    break
        return model

    def _moved(
        self, problem: Step, step: Tensor, batch: Samples, known: Spectra
    ) -> tuple[Model, Spectra]:
        """Take the step or a part of it, unless the errors grow by more than the prior gains."""
        self.fitted, self.previous = float(problem.freedom.sum()), None
        for part in (step, 0.3 * step):
            model = problem.taken(part)
            found = spectra(model, batch)
            relief = -float(part @ (2 * problem.position + part)) / (2 * problem.count)
            if _gain(known.errors, found.errors) > -0.03 - min(0.3, max(0, relief)):
                self.damping, self.previous = 0.3 * self.damping, step
                if problem.free:
                    spread, reach = problem.likelier_spread(part), problem.likelier_reach(part)
                    model = replace(model, spread=spread, reach=reach)
                return model, found
            self.damping = 6 * max(self.damping, problem.noise)
            self.left -= self._costs(model, len(batch.x))[0] / 2
        return problem.model, known


def _gain(before: Tensor, after: Tensor) -> float:
    """The mean relative fall of errors, in which a flip at a crossing counts little."""
    return float(((before + 1e-5) / (after + 1e-5)).log().clamp(-0.7, 0.7).mean())


def _typical(errors: Tensor) -> float:
    return float(errors.sqrt().mean().square())
