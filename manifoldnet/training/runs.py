"""A run folder: train into it, resume it, evaluate it."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.utilities import rank_zero_only

from manifoldnet.training.callbacks import best_epoch
from manifoldnet.training.checkpoint import (
    HEADER,
    MODEL_FILE,
    RESUME_FILE,
    Checkpoint,
    read_checkpoint,
    read_trusted,
    restore_model,
    write_checkpoint,
)
from manifoldnet.training.config import Config, build_data, dump_config, override_data, read_yaml
from manifoldnet.training.datamodule import ManifoldData
from manifoldnet.training.evaluation import Evaluation, calibrate, evaluate
from manifoldnet.training.files import require_empty, write_atomically
from manifoldnet.training.fitting import Training
from manifoldnet.training.specs import require_trusted

CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.json"
METRICS_FORMAT = 1

# Where and how visibly a run trains may change when it is resumed.
_FREE_ON_RESUME = {"trainer.accelerator", "trainer.enable_progress_bar"}


@dataclass(frozen=True)
class Result:
    """A run's evaluation, with the header of its checkpoint."""

    evaluation: Evaluation
    header: dict[str, Any]

    def metrics(self) -> dict[str, Any]:
        """The content of metrics.json."""
        history = self.header["history"]
        return {
            "format": METRICS_FORMAT,
            **self.evaluation.metrics(),
            "best_epoch": best_epoch(history),
            "history": history,
        }

    def metrics_text(self) -> str:
        return json.dumps(self.metrics(), indent=2) + "\n"

    def write_metrics(self, folder: Path) -> None:
        """Write metrics.json into `folder`."""
        write_atomically(folder / METRICS_FILE, self.metrics_text())


def fit(
    config: Config,
    out: str | os.PathLike[str],
    resume: bool = False,
    data: ManifoldData | None = None,
) -> Result:
    """Train as `config` says, and write config.yaml, model.ckpt and metrics.json into `out`.

    With `resume`, a run that `out` already holds goes on from its last saved epoch. `data` is that
    of `config`, if it is at hand. Of several processes, all get the result and the first writes.
    """
    out = Path(out)
    if resume and (out / CONFIG_FILE).exists():
        _require_same(read_yaml(out / CONFIG_FILE), config, out)
    else:
        require_new_run(out)
    data = data or build_data(config["data"])
    training = Training(config, data, out / RESUME_FILE)
    device = training.trainer.strategy.root_device
    if (out / MODEL_FILE).exists():
        checkpoint = read_checkpoint(out)
        checkpoint[HEADER]["architecture"] = training.header["architecture"]  # the trusted one
        if checkpoint[HEADER].get("identity") != training.header["identity"]:
            raise ValueError(f"the data has changed since {out} was trained: choose another --out")
    else:
        data.warn_about(training.regressor.head)
        checkpoint = _train_into(out, training, config)
        held_out = calibrate(restore_model(checkpoint, out).to(device), data)
        checkpoint["calibration"] = {"errors": held_out.errors, "groups": held_out.groups}
        if is_first_process():
            write_checkpoint(out / MODEL_FILE, checkpoint)
    result = _score(checkpoint, data, out, device)
    if is_first_process():
        (out / RESUME_FILE).unlink(missing_ok=True)
        result.write_metrics(out)
    return result


def is_first_process() -> bool:
    """Also before Lightning has started the others, which it does by running the command again."""
    return rank_zero_only.rank == 0 and os.environ.get("NODE_RANK", "0") == "0"  # type: ignore[attr-defined]


def require_new_run(out: Path) -> None:
    if is_first_process():  # the others find what the first has begun
        require_empty(out, "choose another --out, or add --resume to go on with the run in it")


def _train_into(out: Path, training: Training, config: Config) -> Checkpoint:
    if not is_first_process():
        return training.run()
    out.mkdir(parents=True, exist_ok=True)
    write_atomically(out / CONFIG_FILE, dump_config(config))
    try:
        return training.run()
    except Exception:
        if not (out / RESUME_FILE).exists():  # nothing to keep: free the folder for another try
            (out / CONFIG_FILE).unlink()
        raise


def saved_config(out: Path, trust: Iterable[str] = ()) -> Path:
    """The config file of the run in `out`, if it imports only what is trusted."""
    file = out / CONFIG_FILE
    if not file.exists():
        raise FileNotFoundError(f"{out} holds no run to resume: start one without --resume")
    require_trusted(read_yaml(file), file, trust)
    return file


def evaluate_run(
    run: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    trust: Iterable[str] = (),
    device: torch.device | str = "cpu",
) -> Result:
    """Score a finished run on its own data, or on the data that `--data.*` overrides select."""
    checkpoint = read_trusted(run, trust, ["architecture", "data"])
    if "history" not in checkpoint[HEADER]:
        raise ValueError(f"{run} is from the middle of a run: finish its training with --resume")
    if missing := {"identity", "seen_groups"} - set(checkpoint[HEADER]):
        raise ValueError(f"{run} lacks its {min(missing)}: restore it from a copy")
    own = build_data(checkpoint[HEADER]["data"])
    data = build_data(override_data(checkpoint[HEADER]["data"], overrides))
    data = data.as_test_of(own, checkpoint[HEADER]["identity"])
    return _score(checkpoint, data, run, device)


def _score(
    checkpoint: Checkpoint, data: ManifoldData, run: object, device: torch.device | str
) -> Result:
    if seen := set(data.splits.test.groups) & set(checkpoint[HEADER]["seen_groups"]):
        raise ValueError(
            f"the test split holds {min(seen)}, which {run} was trained or validated on: "
            "keep the run's fold and seed, or rename the subject if it is another one"
        )
    return Result(evaluate(restore_model(checkpoint, run).to(device), data), checkpoint[HEADER])


def _require_same(saved: Config, given: Config, out: Path) -> None:
    now = dict(_by_key(given))
    for key, before in _by_key(saved):
        if now.get(key) != before and key not in _FREE_ON_RESUME:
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
