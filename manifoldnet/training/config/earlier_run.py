"""The finished run that a new one starts from: its settings, its weights, and what it has seen."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from manifoldnet.data import Samples
from manifoldnet.data.formats.reading import DataWarning, group_key, warn_of_data
from manifoldnet.data.splits import TEST, TRAIN, VALIDATION
from manifoldnet.manifolds import Manifold
from manifoldnet.nn import Head
from manifoldnet.training.candidates import OWN, candidate_config
from manifoldnet.training.datamodules.base import ManifoldData, build_data
from manifoldnet.training.datamodules.in_memory import with_own_files
from manifoldnet.training.datamodules.own_files import Files
from manifoldnet.training.datamodules.seen import (
    CALIBRATED,
    LEARNT,
    NEW,
    TESTED,
    VALIDATED,
    Seen,
    deal_around_seen,
)
from manifoldnet.training.inference.checkpoint import HEADER, Checkpoint, read_trusted
from manifoldnet.training.specs import Spec, build, find_class, require_trusted

_OF_ITS_SAMPLES = ("identity", "split", "refit")
_OF_ITS_MACHINE = ("accelerator", "devices", "num_nodes", "strategy", "profiler", "plugins")
_OF_ITS_OUTPUT = ("logger", "enable_progress_bar")


def read_finished(run: str | os.PathLike[str], trust: Iterable[str]) -> Checkpoint:
    """The checkpoint of a finished run, if its model and its data import only what is trusted."""
    checkpoint = read_trusted(run, trust, ["architecture", "data"])
    header = checkpoint[HEADER]
    if "history" not in header:
        raise ValueError(f"{run} is from the middle of a run: finish its training with --resume")
    if missing := {"identity", "seen_groups"} - set(header):
        raise ValueError(f"{run} lacks its {min(missing)}: restore it from a copy")
    header["data"] = with_own_files(header["data"], Path(run))
    return checkpoint


@dataclass
class Start:
    """A finished `run`, with its `checkpoint`. `continued` fills in the other fields.

    `earlier` holds the samples that it learnt from and that the new data lacks, for a head that is
    solved anew. `notes` tells the user what is carried on.
    """

    run: Path
    checkpoint: Checkpoint
    seen: Seen = field(default_factory=Seen)
    earlier: list[Samples] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, run: str | Path, trust: Iterable[str] = ()) -> "Start":
        """From a run's folder or its model.ckpt, if it imports only what is trusted."""
        checkpoint = read_finished(run, trust)
        require_trusted(checkpoint[HEADER].get("init", {}).get("sources"), run, trust)
        return cls(Path(run).resolve(), checkpoint)

    @property
    def header(self) -> dict[str, Any]:
        return self.checkpoint[HEADER]

    @property
    def folder(self) -> Path:
        return self.run if self.run.is_dir() else self.run.parent

    @property
    def chosen(self) -> str:
        return self.header.get("choice", {}).get("chosen", OWN)

    @property
    def solved(self) -> bool:
        """Whether its head was fitted directly, and so has no training to go on with."""
        head = find_class(self.header["architecture"]["head"]["class_path"], object)
        return issubclass(head, Head) and head.solves() and not self.header["history"]

    @property
    def sources(self) -> list[Spec]:
        """The `data` sections of this run and of those that it came from."""
        return [self.header["data"], *self.header.get("init", {}).get("sources", [])]

    def way_of_reading(self) -> dict[str, Any]:
        """The part of its header by which new data gets the same columns, classes and units."""
        known = {key: self.header[key] for key in self.header if key not in _OF_ITS_SAMPLES}
        columns = known.get("columns", {})
        return known | {"columns": {role: columns[role] for role in columns if role != "split"}}

    def settings(self, config: Spec | None, suited: Spec) -> Spec:
        """The new run's defaults, from its `config` and those that are `suited` to the data."""
        parts = {key: self.header["architecture"][key] for key in ("backbone", "head")}
        if config is None:
            return suited | {"model": suited.get("model", {}) | parts | {"loss": None}}
        config = candidate_config(self.chosen, config)
        trainer = {
            key: value
            for key, value in config["trainer"].items()
            if key not in _OF_ITS_MACHINE + _OF_ITS_OUTPUT and "dirpath" not in str(value)
        }
        # Hundreds of epochs suit a small file, and would take days on a large one.
        usual = suited.get("candidate_settings", {}).get(self.chosen, suited).get("trainer", {})
        if 0 < usual.get("max_epochs", math.inf) < (trainer.get("max_epochs") or 0):
            trainer |= {key: usual[key] for key in usual if key != "precision"}
        return {"model": config["model"] | parts, "trainer": trainer}

    def require_same_model(self, config: Spec) -> None:
        """Refuse a `config` for another model than this run's."""
        for part in ("backbone", "head"):
            specs = self.header["architecture"][part], config["model"][part]
            before, now = (find_class(spec["class_path"], object) for spec in specs)
            if before is not now or config["candidates"] != [OWN]:
                raise ValueError(
                    f"--init continues the model of {self.run}, whose {part} is a "
                    f"{before.__name__}: name no other model, or train without it"
                )

    def carry_over(self, header: dict[str, Any]) -> None:
        """Give the new run's `header` the scalings that the weights belong to."""
        before = self.header["architecture"]
        kept = ("scaling", "target_scaling", "bytes_as_pixels")
        header["architecture"] |= {key: before.get(key) for key in kept}
        header["init"] = {"run": str(self.run), "sources": self.sources}
        old, new = self.header.get("input_range"), header["input_range"]
        if old and (old["axis"], old["low"].shape) == (new["axis"], new["low"].shape):
            new |= {"low": new["low"].minimum(old["low"]), "high": new["high"].maximum(old["high"])}

    def load_into(self, model: nn.Module, with_head: bool) -> None:
        """Give `model` the run's weights, scalings and pole."""
        left = ("loss.", "learnt_doubt.", *["head."] * (not with_head))
        state = {k: v for k, v in self.checkpoint["state_dict"].items() if not k.startswith(left)}
        try:
            model.load_state_dict(state, strict=with_head)
        except RuntimeError as error:
            first = str(error).splitlines()[1].strip()
            raise ValueError(
                f"the weights of {self.run} do not fit the model ({first}): keep the sizes of its "
                "backbone and head"
            ) from error

    def continued(self, data: ManifoldData, refit: bool, seed: int = 0) -> ManifoldData:
        """`data` with this start, and split so that nothing it has seen is held out."""
        self._require_same_shapes(data)
        seen = Seen(**self.checkpoint["seen"]) if "seen" in self.checkpoint else self._recall(data)
        if seen.unmarked and not data.splits.train.groups:
            raise ValueError(
                f"{self.run} does not record its samples one by one, so the new test split might "
                f"hold them: put its data back at {self._path}, as it was"
                + ", or label the new samples with their groups"
                * bool(seen.groups)
            )
        start = replace(self, seen=seen, notes=[])
        usual, samples = data.sides(), data.all_samples()
        if usual is None or samples is None:
            data = start._without_seen(data)
        else:  # what is held out from a head that is refitted is not lost to it
            data = data.with_sides(start._sides(samples, usual, self.solved and refit, seed))
        start.earlier = start._missing_samples(data) if self.solved else []
        data.start = start
        return data

    @property
    def _path(self) -> Any:
        return self.header["data"].get("init_args", {}).get("path", "its place")

    def _require_same_shapes(self, data: ManifoldData) -> None:
        architecture, splits = self.header["architecture"], data.splits
        before = tuple(architecture["input_shape"]), build(architecture["manifold"], Manifold)
        now = tuple(splits.train.inputs.shape[1:]), splits.manifold
        if before != now:
            raise ValueError(
                "{} maps shape {} to {}, but the new data has shape {} and targets on {}: give "
                "data like its own, or train without --init".format(self.run, *before, *now)
            )

    def _sides(self, samples: Samples, usual: Tensor, refits: bool, seed: int) -> Tensor:
        freshness = self.seen.freshness_of(samples)
        sides = deal_around_seen(freshness, samples, usual, 1 if refits else 0.5, seed)
        new = int((freshness == NEW).sum())
        if not all((sides == side).any() for side in (TRAIN, TEST, VALIDATION)):
            raise self._nothing_left(f"{len(samples) - new:,} of the {len(samples):,} samples")
        self.notes.append(
            f"Starting from {self.run}: {new:,} of the {len(samples):,} samples are new to it, and "
            f"it has learnt from none of the {int((sides == TEST).sum()):,} test samples"
        )
        return sides

    def _without_seen(self, data: ManifoldData) -> ManifoldData:
        """For splits that are not ours to deal."""
        kept: dict[str, Any] = {}
        for name, level in {"val": VALIDATED, "calibration": CALIBRATED, "test": TESTED}.items():
            if (given := getattr(data.splits, name)) is None:
                continue
            kept[name] = self.seen.at_least(level, given) or None
            if kept[name] is None and name != "calibration":
                raise self._nothing_left(f"every sample of the {name} split")
            if dropped := len(given) - len(kept[name] or ()):
                warn_of_data(
                    f"{self.run} has seen {dropped:,} of the {len(given):,} samples of the {name} "
                    "split, which are left out of it"
                )
        self.notes.append(f"Starting from {self.run}")
        return data.with_splits(data.splits._replace(**kept))

    def _nothing_left(self, seen: str) -> ValueError:
        why = ", as it was refitted on all of its data" * bool(self.header.get("refit"))
        return ValueError(
            f"{self.run} has already seen {seen}{why}, so too few are left to test and validate "
            "on: add new samples (in new groups, if there are groups), or train without --init"
        )

    def _recall(self, data: ManifoldData) -> Seen:
        """For a run that kept no record: from its data if that is found, else from its groups."""
        for old in self._candidates_for_old_data(data):
            with _trying():
                if self._is_its_data(old):
                    return Seen().including(old, bool(self.header.get("refit")))
        names = map(group_key, self.header["seen_groups"])
        return Seen(dict.fromkeys(names, LEARNT), unmarked=True)

    def _is_its_data(self, old: ManifoldData) -> bool:
        if identity := self.header["identity"]:
            return old.identity() == identity
        parts = filter(None, (old.splits.train, old.splits.val, old.splits.calibration))
        if {name for part in parts for name in part.groups} != set(self.header["seen_groups"]):
            return False
        if "fingerprint" in self.header:
            return old.fingerprint() == self.header["fingerprint"]
        return Path(getattr(old, "path", self._path)) == Path(self._path)  # format 1 has no more

    def _candidates_for_old_data(self, data: ManifoldData) -> Iterator[ManifoldData]:
        """It may lie where it was, be the new data, or be the new file's first rows."""
        spec = self.header["data"]
        with _trying():
            yield build_data(spec, self.header)
        if not hasattr(data, "path"):
            return
        with _trying():
            spec = spec | {"init_args": spec["init_args"] | {"path": str(data.path)}}
            yield build_data(spec, self.header)
            for count in self._possible_lengths() if isinstance(data, Files) else ():
                old: Any = build_data(spec, self.header)
                if count < len(arrays := old.arrays):
                    found = {role: each[np.arange(count)] for role, each in arrays.found.items()}
                    old.arrays = replace(arrays, found=found)
                    yield old

    def _possible_lengths(self) -> Iterable[int]:
        if "split" in self.header:
            return [len(self.header["split"]["sides"])]
        # Format 1 tells only how many samples calibrated it.
        held = self.checkpoint["calibration"]["errors"].numel()
        share = self.header["data"]["init_args"]["calibration"]
        return range(int((held - 0.5) / share), int((held + 0.5) / share) + 1) if share else ()

    def _missing_samples(self, data: ManifoldData) -> list[Samples]:
        """From the files of the earlier runs, as far as they are still there."""
        wanted = torch.cat([self.seen.freshness == LEARNT, torch.tensor([False])])  # for place -1
        wanted[self.seen.places(data.all_samples() or data.splits.train)] = False
        found = []
        for source in self.sources:
            with _trying():
                if wanted.any():
                    old = build_data(source, self.way_of_reading() | {"data": source})
                    samples = old.all_samples() or old.splits.train
                    places = self.seen.places(samples)
                    found.append(samples.subset(wanted[places].nonzero()[:, 0]))
                    wanted[places] = False
        count = sum(map(len, found))
        added = f", with {count:,} more training samples from its own data" * bool(count)
        self.notes.append(f"Its head is not trained in epochs, so it is fitted anew{added}")
        if wanted.any() or (self.seen.unmarked and not count):
            warn_of_data(
                f"the head of {self.run} is fitted anew, and forgets the samples that are neither "
                f"in the new data nor still at {self._path}: put them in the new data to keep them"
            )
        return list(filter(len, found))


@contextmanager
def _trying() -> Iterator[None]:
    """Old data may be gone or changed, and what is odd about it was said at the time."""
    with suppress(OSError, ValueError, KeyError), warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        yield
