"""What came of a trial."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from manifoldnet.training.sweeps.trial import Trial

ECONOMIES = {"trainer.enable_progress_bar": False, "checkpoint_seconds": 10, "learn_doubt": False}
"""Settings of every trial, which change no prediction."""


@dataclass
class Outcome:
    """A pruned trial has no error but that of its `short` training. `checksum` is the data's."""

    status: Literal["waiting", "finished", "pruned", "failed"] = "waiting"
    validation: float | None = None
    test: float | None = None
    short: float | None = None
    validation_samples: int = 0
    score_name: str = ""  # what the validation error measures
    seconds: float = 0.0
    checksum: str = ""
    warnings: list[str] = field(default_factory=list)
    error: str = ""
    traceback: str = ""


def stored_outcome(trial: Trial, out: Path, effort: float) -> Outcome | None:
    """None if the trial has to run, as when its folder was removed."""
    if effort == 1 and not (trial.folder(out) / "metrics.json").exists():
        return None
    try:
        return Outcome(**json.loads(trial.outcome_file(out, effort).read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):  # the run itself gives it again
        return None


def mean_error(figures: dict[str, Any]) -> float:
    """Of the figures in metrics.json: the mean distance or, for classes, the error rate."""
    return float(1 - figures["accuracy"] if "accuracy" in figures else figures["geodesic"])
