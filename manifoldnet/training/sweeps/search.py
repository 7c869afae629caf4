"""Settings proposed by Optuna, a batch at a time, so that they do not depend on who finishes first.

Nothing is stored: a sweep that goes on asks again, gets the same answers, and finds those trials.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from manifoldnet.training.sweeps.trial import Settings, as_text

_RANDOM_AT_FIRST = 8


@contextmanager
def _quietly() -> Iterator[None]:
    """Optuna logs its every step."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.INFO))
    try:
        yield
    finally:
        logging.disable(before)


class Search:
    """`space` gives each key a list of values, or `low`, `high` and optionally `log` or `step`."""

    def __init__(self, space: Settings) -> None:
        try:
            import optuna
        except ImportError as error:
            raise ValueError(
                "a search needs Optuna: run pip install '.[sweep]' in a clone"
            ) from error
        self.space, self.asked = space, list[Any]()
        self.distributions = {key: _distribution(key, each) for key, each in space.items()}
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=_RANDOM_AT_FIRST)
        with _quietly():
            self.study = optuna.create_study(sampler=sampler)

    def ask(self, count: int) -> list[Settings]:
        self.asked = [self.study.ask(self.distributions) for _ in range(count)]
        return [{key: self._value(key, t.params[key]) for key in self.space} for t in self.asked]

    def _value(self, key: str, drawn: Any) -> Any:
        if isinstance(self.space[key], list):
            return self.space[key][drawn]
        return float(f"{drawn:.6g}") if isinstance(drawn, float) else drawn

    def tell(self, errors: list[float]) -> None:
        """Those of the last batch; infinity steers away from what was pruned or failed."""
        with _quietly():
            for trial, error in zip(self.asked, errors, strict=True):
                self.study.tell(trial, error)


def _distribution(key: str, values: Any) -> Any:
    from optuna import distributions

    if isinstance(values, list) and values:  # by their places, as a value may be a list or a class
        return distributions.CategoricalDistribution(range(len(values)))
    try:
        if all(isinstance(value, int) for value in values.values()):
            return distributions.IntDistribution(**values)
        return distributions.FloatDistribution(**values)
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            f"{key} is {as_text(values)} in the search: give a list of values, or low and a "
            "greater high with either step or, if they are positive, log: true"
        ) from error
