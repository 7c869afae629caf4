"""What a worker does: train a trial, and score it on its validation split."""

import json
import math
import time
import traceback
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from pathlib import Path

from manifoldnet._core.files import write_atomically
from manifoldnet._core.messages import naming_settings
from manifoldnet._core.state import using_threads
from manifoldnet.data.samples import joined
from manifoldnet.training.candidates import candidate_config
from manifoldnet.training.config.settings import Config
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.errors import Errors
from manifoldnet.training.runs import fit
from manifoldnet.training.selection.fitted import Fitted
from manifoldnet.training.selection.fitting import Training
from manifoldnet.training.selection.folds import Folds
from manifoldnet.training.selection.isolation import isolated
from manifoldnet.training.sweeps.outcome import Outcome, mean_error
from manifoldnet.training.sweeps.planning import Plans
from manifoldnet.training.sweeps.trial import Trial, digest


def run_trial(trial: Trial, out: Path, effort: float, plans: Plans) -> Outcome:
    """With `effort` under 1, it is trained for that share of its length, and leaves no run."""
    started = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught, isolated(), using_threads(trial.threads):
        try:
            outcome = _trained(trial, out, effort, plans)
        except Exception as error:
            message = " ".join(str(error).split())
            known = isinstance(error, ValueError | OSError)
            message = message if known else f"{type(error).__name__}: {message}"
            return Outcome("failed", error=message, traceback=traceback.format_exc())
    outcome.warnings = list(dict.fromkeys(str(each.message) for each in caught))
    outcome.seconds = round(time.perf_counter() - started, 2)
    write_atomically(trial.outcome_file(out, effort), json.dumps(vars(outcome)))
    return outcome


@naming_settings(lambda key: key if "." in key else None)  # as a sweep file spells them
def _trained(trial: Trial, out: Path, effort: float, plans: Plans) -> Outcome:
    config, data = plans.plan(trial)
    if config["trainer"]["devices"] != 1 or config["trainer"]["num_nodes"] != 1:
        raise ValueError("a trial runs on one device: leave out trainer.devices and num_nodes")
    outcome = Outcome("finished", checksum=digest([data.identity(), data.fingerprint()]))
    fits = {name: partial(_fitted, name, config, effort=effort) for name in config["candidates"]}
    if effort == 1:
        result = fit(config, trial.folder(out), resume=True, data=data)
        outcome.test = mean_error(result.metrics()["test"])
        if result.header.get("refit"):  # it has seen its validation split
            return _finite(outcome)
    if trial.validation_folds > 1:
        errors = _cross_validated(fits, data, trial.validation_folds)
    elif effort == 1:
        errors = [Fitted(result.evaluation.model, data, result.header).errors(data.splits.val)]
    else:
        errors = [each(data).errors(data.splits.val) for each in fits.values()]
    outcome.validation = min(each.score() for each in errors)
    outcome.validation_samples, outcome.score_name = len(errors[0].rows), errors[0].score_name
    return _finite(outcome)


def _finite(outcome: Outcome) -> Outcome:
    if not math.isfinite((outcome.validation or 0) + (outcome.test or 0)):
        raise ValueError("its predictions are not finite: lower the optimizer's lr")
    return outcome


def _fitted(name: str, config: Config, data: ManifoldData, effort: float) -> Fitted:
    config = candidate_config(name, config, effort)
    if (steps := config["trainer"]["max_steps"]) > 0:
        config["trainer"]["max_steps"] = math.ceil(effort * steps)
    return Training(config, data, trial=True).fit(effort)


def _cross_validated(
    fits: Mapping[str, Callable[[ManifoldData], Fitted]], data: ManifoldData, count: int
) -> list[Errors]:
    """The errors of each candidate, in folds of all the samples but those of the test."""
    if data.all_samples() is None or not data.can_fold():
        raise ValueError("these samples cannot be cross-validated: leave out validation_folds")
    splits = data.splits
    parts = [part for part in (splits.train, splits.val, splits.calibration) if part]
    folds = Folds(data, joined(parts), count, seed=0)
    for name, _ in product(fits, folds.parts):
        folds.advance(name, fits[name])
    return list(folds.errors().values())
