"""A sweep file, checked and unfolded into trials."""

import difflib
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, get_origin

import yaml

from manifoldnet.training.keys import flattened, is_under, plain_key
from manifoldnet.training.sweeps.trial import (
    KEEP_THE_SAMPLES,
    REPEATS,
    Role,
    Settings,
    Trial,
    as_text,
    grouped,
)

MOST_TRIALS = 10_000
_MOST_WORDS = 10**6
_CHANGE_THE_TEST = {"data.rank", "data.manifold", "data.y", "data.mass", "data.folds", *REPEATS}
_ONE_SPLIT = {"refit": False, "cross_validate": None}
"""A trial that is chosen among keeps its validation and test samples apart."""
_DECIDE_THE_SAMPLES = ("data", "config", "init", "refit", "cross_validate")
_KINDS = {dict: "`key: value` lines", list: "a list", int: "a whole number", bool: "true or false"}


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"-?\d+[eE]-?\d+$"), None)


@dataclass(frozen=True)
class Design:
    """The keys of a sweep file, which docs/guides/sweeps.md describes."""

    config: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=dict)
    grid: Settings = field(default_factory=dict)
    compare: list[str] = field(default_factory=list)
    choose: list[str] = field(default_factory=list)
    search: Settings = field(default_factory=dict)
    trials: int = 20
    batch: int = 4
    prune: bool = False
    validation_folds: int = 1
    threads: int = 1
    cluster: Settings = field(default_factory=dict)

    def __post_init__(self) -> None:
        for each in fields(self):
            kind: Any = get_origin(each.type) or each.type
            value = getattr(self, each.name)
            if type(value) is not kind or (kind is int and value < 1):
                least = " of 1 or more" if kind is int else ""
                raise ValueError(f"{each.name} is {as_text(value)}: give {_KINDS[kind]}{least}")
        if not self.grid and not self.search:
            raise ValueError("there is nothing to vary: add a grid or a search")
        if unfair := _CHANGE_THE_TEST.intersection(self.choose):
            raise ValueError(f"{min(unfair)} changes what is tested: remove it from choose")
        for key in self.search:
            if self._role(key, [key]) != "chosen":
                raise ValueError(f"{key} is not chosen by the error: move it from search to grid")
        axes = [key for trial in self.cells for key, *_ in trial.labels]
        if unknown := {*self.compare, *self.choose} - {*axes, *self.search}:
            raise ValueError(f"compare and choose list keys of the grid, but not {min(unknown)}")
        if twice := set(axes) & set(self.search):
            raise ValueError(f"{min(twice)} is in the grid and in the search: keep one")

    @cached_property
    def cells(self) -> list[Trial]:
        """The points of the grid. A search adds its settings to each."""
        base = Trial(
            tuple(self.config), flattened(self.settings), (), self.threads, self.validation_folds
        )
        most = MOST_TRIALS // (self.trials if self.search else 1)
        cells = list(islice(self._unfolded(base, _axes(self.grid)), most + 1))
        if len(cells) > most:
            raise ValueError(f"it has over {MOST_TRIALS:,} trials: list fewer values, or search")
        contests = grouped(cells, lambda trial: trial.labelled("compared", "split", "seed"))
        if not self.search and len(contests) == len(cells):
            return cells
        if used := [key for key in _ONE_SPLIT if any(cell.settings.get(key) for cell in cells)]:
            raise ValueError(
                f"with {used[0]}, a run is scored on the samples that would choose it: leave it "
                "out, set validation_folds or vary data.fold, and refit the winner from best.yaml"
            )
        return [cell.with_settings(_ONE_SPLIT) for cell in cells]

    def _unfolded(self, trial: Trial, axes: list[tuple[str, Any]]) -> Iterator[Trial]:
        if not axes:
            yield trial
            return
        (name, values), *others = axes
        variants = _variants(name, values)
        role = self._role(name, _keys_set(variants.values()))
        for label, variant in variants.items():
            settings = dict(variant)
            inner, configs = _axes(settings.pop("grid", {})), settings.pop("config", None)
            changed = trial.with_settings(flattened(settings), (name, label, role))
            changed = replace(changed, configs=tuple(_listed(configs))) if configs else changed
            yield from self._unfolded(changed, [*inner, *others])

    def _role(self, name: str, keys: Iterable[str]) -> Role:
        """Errors on other samples, or of other targets, say nothing of which setting is better."""
        if name in REPEATS or name in self.compare:
            return REPEATS.get(name, "compared")
        harmless = [*KEEP_THE_SAMPLES, *self.choose]
        others = {
            k for k in keys if is_under(k, *_DECIDE_THE_SAMPLES) and not is_under(k, *harmless)
        }
        if name in self.choose and (unfair := others & _CHANGE_THE_TEST):
            raise ValueError(f"{name} changes {min(unfair)}: remove it from choose")
        return "compared" if others and name not in self.choose else "chosen"


def read_design(source: str | os.PathLike[str] | Settings) -> Design:
    """From a YAML file, whose configs may lie beside it, or from its content."""
    if isinstance(source, dict):
        return _design(source, Path())
    try:
        return _design(yaml.load(Path(source).read_bytes(), _Loader), Path(source).parent)
    except FileNotFoundError:
        raise FileNotFoundError(f"there is no sweep file {source}: give a YAML file") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ValueError(f"{source}: {error}") from error


def _design(content: Any, folder: Path) -> Design:
    if not isinstance(content, dict):
        raise ValueError("it holds no settings: write them as `key: value` lines")
    words = list(islice(json.JSONEncoder(default=str).iterencode(content), _MOST_WORDS))
    if len(words) == _MOST_WORDS:
        raise ValueError("it unfolds into too many settings: remove its aliases")
    content = {key: value for key, value in json.loads("".join(words)).items() if value is not None}
    known = [each.name for each in fields(Design)]
    if unknown := [key for key in content if key not in known]:
        likely = difflib.get_close_matches(unknown[0], known, n=1)
        remedy = f"did you mean {likely[0]}?" if likely else "put a run's settings under settings"
        raise ValueError(f"{unknown[0]} is not one of {', '.join(known)}: {remedy}")
    for name in {"compare", "choose"} & set(content):
        content[name] = list(map(plain_key, _listed(content[name])))
    if isinstance(content.get("search"), dict):
        content = {"prune": True} | content | {"search": dict(_axes(content["search"]))}
    return Design(**_with_configs_found(content, folder))


def _with_configs_found(tree: Settings, folder: Path) -> Settings:
    def found(name: str) -> str:
        files = [file for file in (folder / name, Path(name)) if file.is_file()]
        return str(files[0].resolve()) if files else name  # which may be that of a shipped config

    tree = {
        k: _with_configs_found(v, folder) if isinstance(v, dict) else v for k, v in tree.items()
    }
    return tree | (
        {"config": list(map(found, _listed(tree["config"])))} if "config" in tree else {}
    )


def _listed(names: Any) -> list[str]:
    return list(map(str, names if isinstance(names, list) else [names]))


def _axes(grid: Any, prefix: str = "") -> list[tuple[str, Any]]:
    """Keys may be dotted, or nested as in a config."""
    if not isinstance(grid, dict):
        raise ValueError(f"grid is {as_text(grid)}: give `key: [value, value]` lines")
    axes = []
    for name, values in grid.items():
        key = plain_key(f"{prefix}.{name}")
        section = is_under(key, "data", "model", "trainer") and isinstance(values, dict)
        is_range = section and not {"low", "high"}.isdisjoint(values)
        axes += _axes(values, key) if section and not is_range else [(key, values)]
    return axes


def _variants(name: str, values: Any) -> dict[str, Settings]:
    """The settings behind each label of an axis."""
    if isinstance(values, list) and values:
        return {as_text(value): {name: value} for value in values}
    named = isinstance(values, dict) and {label: each or {} for label, each in values.items()}
    if named and all(isinstance(each, dict) for each in named.values()):
        return named
    raise ValueError(
        f"{name} is {as_text(values)} in the grid: give a list of values, or named groups of "
        "settings; a range belongs under search, and a single value under settings"
    )


def _keys_set(variants: Iterable[Settings]) -> Iterator[str]:
    for variant in variants:
        yield from flattened(variant | {"grid": {}})
        for axis in _axes(variant.get("grid", {})):
            yield from _keys_set(_variants(*axis).values())
