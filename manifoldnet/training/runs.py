"""A run folder: train into it, resume it, evaluate it."""

import copy
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import torch
from lightning.pytorch.utilities import rank_zero_only

from manifoldnet._core.files import require_empty, write_atomically
from manifoldnet._core.messages import names_own_arguments
from manifoldnet.data.formats.reading import group_key, warn_of_data
from manifoldnet.training.candidates import OWN, candidate_config
from manifoldnet.training.config.earlier_run import read_finished
from manifoldnet.training.config.parser import FILE_SETTINGS
from manifoldnet.training.config.settings import (
    CONFIG_FILE,
    Config,
    data_for,
    dump_config,
    override_data,
    read_saved,
    read_yaml,
    says_where,
)
from manifoldnet.training.datamodules.base import ManifoldData, build_data
from manifoldnet.training.datamodules.seen import TESTED, Seen
from manifoldnet.training.inference.checkpoint import (
    HEADER,
    MODEL_FILE,
    RESUME_FILE,
    Checkpoint,
    read_checkpoint,
    restore_model,
    write_checkpoint,
)
from manifoldnet.training.modules.callbacks import best_epoch
from manifoldnet.training.selection.choice import Selection, Tell
from manifoldnet.training.selection.evaluation import Evaluation, evaluate
from manifoldnet.training.selection.fitting import describe_run, is_first_process
from manifoldnet.training.selection.isolation import isolated
from manifoldnet.training.selection.logs import RunLoggers
from manifoldnet.training.selection.sample_errors import write_sample_errors

METRICS_FILE = "metrics.json"
METRICS_FORMAT = 1

_NOT_EMPTY = "choose another --out, or add --resume to continue the run in it"
# Where a run's data lies, and where and how visibly it trains, may change when it is resumed.
_FREE_ON_RESUME = {*(f"data.init_args.{key}" for key in FILE_SETTINGS), "checkpoint_seconds"}


@dataclass(frozen=True)
class Result:
    """A run's evaluation, with the header of its checkpoint."""

    evaluation: Evaluation
    header: dict[str, Any]
    is_first: bool = True  # of the processes that trained it, the one that writes

    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        history = self.header["history"]
        return {
            "format": METRICS_FORMAT,
            **self.evaluation.metrics(),
            **({"choice": self.header["choice"]} if "choice" in self.header else {}),
            "best_epoch": best_epoch(history) if history else None,
            "history": history,
        }

    def metrics_text(self) -> str:
        return json.dumps(self.metrics(), indent=2) + "\n"

    def write_metrics(self, folder: Path) -> None:
        """Write metrics.json into `folder`."""
        write_atomically(folder / METRICS_FILE, self.metrics_text())

    def write_scores(self, folder: Path) -> None:
        """Write each sample's error and then metrics.json, which shows that a run is finished."""
        write_sample_errors(self.evaluation, folder)
        self.write_metrics(folder)


@names_own_arguments
@isolated()
def fit(
    config: Config,
    out: str | os.PathLike[str],
    resume: bool = False,
    data: ManifoldData | None = None,
    tell: Tell = lambda _: None,
) -> Result:
    """Train a run from a config, as `manifoldnet fit` does. For arrays, use `ManifoldEstimator`.

    It writes config.yaml, model.ckpt, metrics.json and errors.npz. `report.write_report` adds the
    report. With several processes, all get the result and the first writes.

    Args:
        config: What `read_config` returned.
        out: A new or empty folder.
        resume: Continue the run in `out`, if there is one, from its last saved epoch.
        data: The data module of `config`, if you have built it already.
        tell: A function such as `print`, called with each step of model selection.

    Returns:
        The result. Its `metrics()` are those of metrics.json, and its `evaluation` holds each
        sample's error.

    Examples:
        >>> config = mn.training.read_config("grassmannnet")  # doctest: +SKIP
        >>> mn.training.fit(config, "runs/demo").metrics()["test"]  # doctest: +SKIP
    """
    out = Path(out)
    resume = resume and (out / CONFIG_FILE).exists()
    if resume:
        saved = read_yaml(out / CONFIG_FILE)
        if "candidates" not in saved:  # a run of format 1, which trained its network
            config = config | {"candidates": [OWN], "refit": False}
        before = saved["model"]["backbone"].get("init_args", {})
        if before.get("weights") and "lr_factor" not in before:  # all of it learnt at one rate
            config = copy.deepcopy(config)
            config["model"]["backbone"]["init_args"]["lr_factor"] = 1.0
        _require_same({"init": None} | saved, config, out)
    else:
        require_new_run(out)
    stored = stored_header(out) if resume else None
    data = data_for(config, data, stored)
    if data.start and out.resolve().is_relative_to(data.start.folder) and data.start.run.is_dir():
        raise ValueError(f"{out} lies in the run to start from: choose another --out")
    if stored:
        _require_same_data(stored, describe_run(config, data), out)
    if not is_first_process(config):
        return replace(_finish(config, data, out, tell, writes=False), is_first=False)
    with _alone_in(out):
        if not resume:
            require_empty(out, _NOT_EMPTY)  # another process may have been quicker
        result = _finish(config, data, out, tell, writes=True)
        (out / RESUME_FILE).unlink(missing_ok=True)
        result.write_scores(out)
    return result


@isolated()
def fit_in_memory(
    config: Config, data: ManifoldData, tell: Tell = lambda _: None
) -> tuple[Checkpoint, Result]:
    """As `fit`, but with no folder: nothing is written but what loggers and callbacks write."""
    return _train(config, data, None, tell, lambda _: None)


def stored_header(out: Path) -> dict[str, Any] | None:
    """That of the newest checkpoint of the run in `out`, if it has one."""
    file = next((out / name for name in (MODEL_FILE, RESUME_FILE) if (out / name).exists()), None)
    return read_checkpoint(file)[HEADER] if file else None


def may_be_later_process() -> bool:
    """Before a Trainer says so: Lightning starts the others by running the command again."""
    return rank_zero_only.rank != 0 or os.environ.get("NODE_RANK", "0") != "0"  # type: ignore[attr-defined]


def require_new_run(out: Path) -> None:
    if not may_be_later_process():  # the others find what the first has begun
        require_empty(out, _NOT_EMPTY)


@contextmanager
def _alone_in(out: Path) -> Iterator[None]:
    """The system drops the lock when its process ends, so a killed run leaves none behind."""
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(out / ".lock", timeout=0)
    try:
        with suppress(NotImplementedError):  # some network file systems have no locks
            lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"another process is training in {out}: let it finish, or stop it first"
        ) from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            (out / ".lock").unlink(missing_ok=True)
            if is_new:
                out.rmdir()  # only if nothing came of the run


def _finish(config: Config, data: ManifoldData, out: Path, tell: Tell, writes: bool) -> Result:
    if (out / MODEL_FILE).exists():
        checkpoint = read_checkpoint(out)
        chosen = candidate_config(_chosen(checkpoint), config)
        trusted = describe_run(chosen, data)["architecture"]
        for part in ("manifold", "scaling", "backbone", "head", "metric"):
            checkpoint[HEADER]["architecture"][part] = trusted.get(part)
        return _score(checkpoint, data, out, "cpu", is_own=True)
    if not writes:
        return _train(config, data, out, tell, lambda _: None)[1]
    write_atomically(out / CONFIG_FILE, dump_config(config))
    try:
        return _train(config, data, out, tell, partial(write_checkpoint, out / MODEL_FILE))[1]
    except Exception:
        if not any((out / name).exists() for name in (RESUME_FILE, MODEL_FILE)):
            (out / CONFIG_FILE).unlink()  # nothing to keep: free the folder for another try
        raise


def _train(
    config: Config,
    data: ManifoldData,
    out: Path | None,
    tell: Tell,
    keep: Callable[[Checkpoint], None],
) -> tuple[Checkpoint, Result]:
    """`keep` is given the checkpoint before it is scored, which may take long or fail."""
    logs = RunLoggers(config, out)
    logged = config | {"trainer": config["trainer"] | {"logger": logs}}
    selection = Selection(logged, data, out and out / RESUME_FILE, tell)
    checkpoint = selection.run()
    seen = data.start.seen if data.start else Seen()
    checkpoint["seen"] = dict(vars(seen.including(data, bool(checkpoint[HEADER].get("refit")))))
    keep(checkpoint)
    result = _score(checkpoint, data, out or "the run", selection.device, is_own=True)
    if logs.loggers:
        logs.finish(candidate_config(_chosen(checkpoint), logged), result.metrics())
    return checkpoint, result


def _chosen(checkpoint: Checkpoint) -> str:
    return checkpoint[HEADER].get("choice", {}).get("chosen", OWN)


def _require_same_data(stored: dict[str, Any], now: dict[str, Any], out: Path) -> None:
    before, after = (sorted(map(group_key, each.get("seen_groups", ()))) for each in (stored, now))
    if before != after and not now["identity"]:
        raise ValueError(
            f"the subjects have changed since {out} was started, and with them the split: restore "
            "the data, or start a new run"
        )
    moved = stored.get("data") != now["data"] and not now["identity"]
    if stored.get("identity") != now["identity"] or (
        moved and stored.get("fingerprint", now["fingerprint"]) != now["fingerprint"]
    ):
        raise ValueError(
            f"the data has changed since {out} was started: restore it, or start a new run"
        )


def saved_config(out: Path, trust: Iterable[str] = ()) -> Path:
    """The config file of the run in `out`, if it imports only what is trusted."""
    file = out / CONFIG_FILE
    if not file.exists():
        raise FileNotFoundError(f"{out} holds no run to resume: start one without --resume")
    read_saved(file, trust)
    return file


@names_own_arguments
def evaluate_run(
    run: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    trust: Iterable[str] = (),
    device: torch.device | str = "cpu",
) -> Result:
    """Score a finished run beside its baselines, as `manifoldnet evaluate` does.

    Args:
        run: A run's folder, or its model.ckpt.
        overrides: Options that select other data, such as `["--data.path", "new.npz"]`. By
            default the run's own test split is used.
        trust: Packages of your own that the run may import.
        device: Where the model runs.

    Returns:
        The result, as from `fit`.
    """
    checkpoint = read_finished(run, trust)
    header = checkpoint[HEADER]
    data = build_data(override_data(header["data"], overrides), header)
    tested = data.as_test_of(build_data(header["data"], header), header["identity"])
    return _score(checkpoint, tested, run, device, is_own=tested is data)


def _score(
    checkpoint: Checkpoint,
    data: ManifoldData,
    run: object,
    device: torch.device | str,
    is_own: bool,
) -> Result:
    if is_own and "held_out" in checkpoint:  # it has learnt from these samples since they scored it
        evaluation = Evaluation.restored(
            restore_model(checkpoint, run), data, checkpoint["held_out"]
        )
        return Result(evaluation, checkpoint[HEADER])
    if "init" in checkpoint[HEADER]:
        data = _without_seen(data, Seen(**checkpoint["seen"]), run)
    known = set(map(group_key, checkpoint[HEADER]["seen_groups"]))
    seen = [name for name in data.splits.test.groups if group_key(name) in known]
    if seen and not data.test_is_given:  # a protocol may put a subject on both sides
        raise ValueError(
            f"the test split holds {min(seen)}, which {run} was trained or validated on: "
            "keep the run's fold and seed, or rename the subject if it is another one"
        )
    model = restore_model(checkpoint, run)
    if model.scaling and "format_1" in checkpoint[HEADER]:  # baselines see inputs as it does
        data.scaling = copy.deepcopy(model.scaling).float()
    return Result(evaluate(model.to(device), data), checkpoint[HEADER])


def _without_seen(data: ManifoldData, seen: Seen, run: object) -> ManifoldData:
    """The runs that it came from have learnt from samples that its own data need not hold."""
    test, fresh = data.splits.test, seen.at_least(TESTED, data.splits.test)
    if not fresh:
        raise ValueError(f"{run}, or a run that it came from, has seen every test sample")
    if len(fresh) == len(test):
        return data
    warn_of_data(
        f"{run}, or a run that it came from, has seen {len(test) - len(fresh):,} of the "
        f"{len(test):,} test samples, which are left out of the errors"
    )
    return data.with_splits(data.splits._replace(test=fresh))


def _require_same(saved: Config, given: Config, out: Path) -> None:
    now = dict(_by_key(given))
    for key, before in _by_key(saved):
        if now.get(key) != before and key not in _FREE_ON_RESUME and not says_where(key):
            raise ValueError(
                f"{out} was started with {key}={before}, not {now.get(key)}: "
                "resume it with the same settings, or choose another --out"
            )


def _by_key(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _by_key(item, f"{key}.{name}" if key else name)
    else:
        yield key, value
