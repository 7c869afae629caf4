"""Keep a run from changing its caller's global state, and Lightning from talking."""

import logging
import os
import random
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

_LOGS = ("lightning", "lightning.pytorch", "lightning.fabric")
_ADVICE = (
    "does not have many workers|LeafSpec|smaller than the logging interval"
    "|in eval mode at the start of training"  # as a frozen backbone is, on purpose
)


def quiet_lightning() -> None:
    """Hide Lightning's banners, and its advice that does not apply to data held in memory."""
    import lightning  # noqa: F401  # it sets its log level on import

    for name in _LOGS:
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", message=f".*({_ADVICE})")


@contextmanager
def isolated() -> Iterator[None]:
    """Quieten Lightning; then put back the random states and the switches that a run sets."""
    cudnn, cuda = torch.backends.cudnn, torch.cuda
    with ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        undo.enter_context(torch.random.fork_rng(range(cuda.device_count()), device_type="cuda"))
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(_set_strictness, *_strictness())
        for name in ("deterministic", "benchmark"):
            undo.callback(setattr, cudnn, name, getattr(cudnn, name))
        for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
            undo.callback(_set_variable, name, os.environ.get(name))
        for log in map(logging.getLogger, _LOGS):
            undo.callback(log.setLevel, log.level)
        quiet_lightning()
        yield


def _strictness() -> tuple[bool, bool]:
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), warn_only


def _set_strictness(strict: bool, warn_only: bool) -> None:
    if _strictness() != (strict, warn_only):  # the call imports the compiler, which is slow
        torch.use_deterministic_algorithms(strict, warn_only=warn_only)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
