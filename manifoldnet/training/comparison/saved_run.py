"""What a run's folder says of its scores, its settings and the samples that it was tested on."""

import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from manifoldnet.training.config.settings import CONFIG_FILE, read_yaml, says_where
from manifoldnet.training.datamodules.base import build_data
from manifoldnet.training.errors import Errors
from manifoldnet.training.inference.checkpoint import (
    HEADER,
    MODEL_FILE,
    Checkpoint,
    read_checkpoint,
    restore_model,
)
from manifoldnet.training.keys import flattened, is_under
from manifoldnet.training.runs import METRICS_FILE, METRICS_FORMAT
from manifoldnet.training.selection.evaluation import Evaluation
from manifoldnet.training.selection.fitted import Fitted
from manifoldnet.training.selection.sample_errors import ERRORS_FILE, as_arrays, sample_errors
from manifoldnet.training.specs import require_trusted
from manifoldnet.training.sweeps.outcome import ECONOMIES, mean_error
from manifoldnet.training.sweeps.trial import (
    KEEP_THE_SAMPLES,
    Settings,
    as_text,
    digest,
)

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class SavedRun:
    """`errors` are those of `sample_errors`, as far as they are known.

    Runs with another `manifold`, or with two `checksum`s of their data, have other targets. Runs
    with one `test_set` have the same samples in the same rows.
    """

    folder: Path
    metrics: dict[str, Any]
    settings: dict[str, str]
    errors: Arrays
    manifold: str
    checksum: int | None
    test_set: int

    @property
    def error(self) -> float:
        return mean_error(self.metrics["test"])


def read_run(folder: Path, trust: Sequence[str] = ()) -> SavedRun:
    """It needs metrics.json, and uses what else is there."""
    metrics = _read_metrics(folder)
    config = read_yaml(folder / CONFIG_FILE) if (folder / CONFIG_FILE).exists() else {}
    settings = {k: as_text(v) for k, v in flattened(config).items() if _is_shown(k)}
    if "choice" in metrics:
        settings["chosen candidate"] = metrics["choice"]["chosen"]
    if not (folder / MODEL_FILE).exists():
        errors = _read_errors(folder)
        return SavedRun(folder, metrics, settings, errors, "", None, _number(folder.resolve()))
    checkpoint = read_checkpoint(folder)
    header, test = checkpoint[HEADER], metrics["test"]
    errors = _read_errors(folder) or _errors_again(checkpoint, mean_error(test), folder, trust)
    # Later versions describe a manifold with more arguments, which are off by default.
    manifold = {k: v for k, v in flattened(header["architecture"]["manifold"]).items() if _set(v)}
    checksum = None if "format_1" in header else header.get("identity", {}).get("checksum")
    test_set = _number([manifold, test["samples"], _test_set(header, "folds" in test)])
    return SavedRun(folder, metrics, settings, errors, digest(manifold), checksum, test_set)


def _is_shown(key: str) -> bool:
    return not says_where(key) and not is_under(key, "candidate_settings", *ECONOMIES)


def _set(value: Any) -> bool:
    return value is not None and value is not False


def _number(value: Any) -> int:
    return int(digest(value), 16) << 22  # which leaves room to add a row


def _test_set(header: Settings, is_all: bool) -> Any:
    if identity := header.get("identity"):
        sides = header.get("split", {}).get("sides")
        return identity.get("checksum") if is_all else [identity, _set(sides) and sides.tolist()]
    data = flattened(header["data"], "data")
    deciding = {key: value for key, value in data.items() if not is_under(key, *KEEP_THE_SAMPLES)}
    return [deciding, header.get("seen_groups"), header.get("fingerprint")]


def _read_metrics(folder: Path) -> dict[str, Any]:
    file = folder / METRICS_FILE
    if not file.is_file():
        begun = (folder / CONFIG_FILE).exists()
        remedy = "finish it with --resume" if begun else "give the folder of a run or of a sweep"
        raise FileNotFoundError(f"{folder} holds no {METRICS_FILE}: {remedy}")
    try:
        metrics = json.loads(file.read_bytes())
        if metrics["format"] <= METRICS_FORMAT:
            for figures in (metrics["test"], *metrics["baselines"].values()):
                mean_error(figures)
            return metrics
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{file} is damaged, or holds no test error: manifoldnet fit --out {folder} --resume "
            "writes it again"
        ) from error
    raise ValueError(f"{file} is of a later version: upgrade manifoldnet")


def _read_errors(folder: Path) -> Arrays:
    if not (file := folder / ERRORS_FILE).exists():
        return {}
    try:
        with np.load(file, allow_pickle=False) as stored:
            return {name: stored[name] for name in ("error", "row", "unit", "key")}
    except (EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{file} is damaged: remove it, and it is found from the data") from error


def _errors_again(checkpoint: Checkpoint, mean: float, run: Path, trust: Sequence[str]) -> Arrays:
    """From the data, if that still gives the run's score; a model that was refitted kept them."""
    header, held_out = checkpoint[HEADER], checkpoint.get("held_out")
    with suppress(KeyError, OSError, ValueError):  # the data has gone, or is not trusted
        require_trusted([header["architecture"], header["data"]], run, trust)
        Path(header["data"].get("init_args", {}).get("path", ".")).stat()  # or it may be downloaded
        data, model = build_data(header["data"], header), restore_model(checkpoint, run)
        if data.identity() == header["identity"]:
            if held_out:
                return sample_errors(Evaluation.restored(model, data, held_out))
            errors = Fitted(model, data, header).errors(data.splits.test)
            if np.isclose(errors.losses.mean(), mean, rtol=1e-3):
                return sample_errors(Evaluation(model, data, errors, {}))
    return as_arrays(Errors(**held_out["test"])) if held_out else {}
