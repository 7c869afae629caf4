"""How iterative routines report whether they reached their answer."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from torch import Tensor


class ConvergenceWarning(RuntimeWarning):
    """An iterative routine stopped short of its tolerance for some items."""


class Estimate(NamedTuple):
    """A point found by iteration. `converged` and `residual` have one entry per batch item."""

    point: Tensor
    converged: Tensor
    residual: Tensor


def first_item(mask: Tensor) -> str:
    """The index of the first true entry, as it is written after a name: "[2, 0]", or ""."""
    return str(mask.nonzero()[0].tolist()) if mask.ndim else ""


def warn_unconverged(routine: str, converged: Tensor, residual: Tensor, remedy: str) -> None:
    """Warn, naming the first item, unless every item converged."""
    missed = ~converged
    if missed.any():
        where = f" for {int(missed.sum())} of {missed.numel()} items, first {first_item(missed)}"
        warnings.warn(
            f"{routine} did not converge{where if missed.ndim else ''} "
            f"(residual {float(residual[missed][0]):.2g}): {remedy}",
            ConvergenceWarning,
            stacklevel=3,
        )


@contextmanager
def roughly(routine: str = "") -> Iterator[None]:
    """Where any answer near the right one serves: silence `routine`, or by default all of them."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", routine, ConvergenceWarning)
        yield
