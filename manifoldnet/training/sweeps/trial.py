"""One run of a sweep, and the part that each of its settings plays."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

from manifoldnet.training.keys import is_under

Settings = dict[str, Any]
Role = Literal["compared", "chosen", "split", "seed"]
Labels = tuple[tuple[str, str], ...]
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

REPEATS: dict[str, Role] = {"seed_everything": "seed", "data.fold": "split", "data.seed": "split"}
KEEP_THE_SAMPLES = frozenset(
    f"data.{name}"
    for name in (
        *("batch_size", "memory", "standardize", "x_layout", "x_manifold"),
        *("shift", "mirror", "variation", "images", "fix_signs"),
    )
)
"""The settings of the data that change neither the held-out samples nor their targets."""
TRIALS, OUTCOMES = "trials", "outcomes"
_LONGEST_NAME = 80


@dataclass(frozen=True)
class Trial:
    """`settings` override the `configs`. Each label is a key or an axis, its value and its role."""

    configs: tuple[str, ...] = ()
    settings: Settings = field(default_factory=dict)
    labels: tuple[tuple[str, str, Role], ...] = ()
    threads: int = 1
    validation_folds: int = 1

    def with_settings(self, settings: Settings, *labels: tuple[str, str, Role]) -> "Trial":
        return replace(self, settings=self.settings | settings, labels=self.labels + labels)

    def labelled(self, *roles: Role) -> Labels:
        return tuple((key, value) for key, value, role in self.labels if role in roles)

    @cached_property
    def name(self) -> str:
        """That of its folder. It changes with all that decides the result, except the data."""
        texts = [Path(c).read_bytes().hex() if Path(c).is_file() else c for c in self.configs]
        words = slug(label[:2] for label in self.labels)
        return f"{words}_{digest([texts, self.settings, self.threads, self.validation_folds])}"

    @cached_property
    def data_key(self) -> str:
        """Equal for trials that read and split their data alike."""
        data = {key: value for key, value in self.settings.items() if is_under(key, "data", "init")}
        return digest([self.configs, data | {"data.batch_size": None}])

    def overrides(self) -> list[str]:
        """As on the command line, where a class comes before its arguments."""
        keys = sorted(self.settings, key=lambda key: key.count("."))
        return [f"--{key}={as_text(self.settings[key])}" for key in keys]

    def folder(self, out: Path) -> Path:
        return out / TRIALS / self.name

    def outcome_file(self, out: Path, effort: float) -> Path:
        return out / OUTCOMES / f"{self.name}{'' if effort == 1 else f'.short-{effort:g}'}.json"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def slug(labels: Iterable[tuple[str, str]]) -> str:
    """As part of a file's name."""
    words = "_".join(f"{key.rpartition('.')[2]}-{value}" for key, value in labels)
    return re.sub(r"[^A-Za-z0-9._]+", "-", words)[:_LONGEST_NAME].strip("-.")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:10]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
