"""Runs on arrays: Python's arguments become a config, and the outcome an ordinary run folder."""

import difflib
import inspect
import json
import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from manifoldnet._core.files import require_empty, write_folder
from manifoldnet.data.formats.reading import abridged
from manifoldnet.data.user_files.roles import quaternion_order
from manifoldnet.manifolds import Manifold
from manifoldnet.stats.columns import column_names
from manifoldnet.training.config.earlier_run import Start
from manifoldnet.training.config.parser import absolute, run_parser
from manifoldnet.training.config.settings import CONFIG_FILE, Config, dump_config, plan_run
from manifoldnet.training.datamodules.base import ManifoldData
from manifoldnet.training.datamodules.in_memory import GivenArrays, InMemory
from manifoldnet.training.datamodules.own_files import Files
from manifoldnet.training.inference.checkpoint import (
    HEADER,
    MODEL_FILE,
    Checkpoint,
    write_checkpoint,
)
from manifoldnet.training.runs import Result
from manifoldnet.training.specs import describe, public_path

_OF_FILES = {"path", "x", "y", "group", "size", "sample_axis", "variables", "length"}
_OPTIMIZER = {name: f"model.optimizer.{name}" for name in ("lr", "weight_decay")}
NOT_EMPTY = "choose another folder"


@cache
def _keys() -> dict[str, str]:
    """The key in a config of each setting that has a name of its own."""
    options = [action.dest for action in run_parser()._actions if "help" not in action.dest]
    keys = [key for key in options if key != "config"] + ["model", "trainer"]
    data = [name for name in inspect.signature(Files).parameters if name not in _OF_FILES]
    keys += [f"data.{name}" for name in data if not name.endswith("_path")]
    return {key.rpartition(".")[2]: key for key in keys} | _OPTIMIZER


def config_key(name: str) -> str:
    """That of an argument: `rank` is data.rank, and `optimizer__eps` is model.optimizer.eps."""
    first, *rest = name.replace("__", ".").split(".")
    if first == "data" and rest:
        return ".".join([config_key(rest[0]), *rest[1:]])
    if first not in _keys():
        likely = difflib.get_close_matches(first, [*_keys(), "random_state"], n=1, cutoff=0.7)
        remedy = f"did you mean {likely[0]}?" if likely else "the manual's estimator page has them"
        raise ValueError(f"{name} is not a setting: {remedy}")
    return ".".join([_keys()[first], *rest])


def argument_name(key: str) -> str | None:
    """The reverse of `config_key`."""
    for section in ("data.", "model.", "trainer."):
        key = key.removeprefix(section)
    return {"group": "groups", "out": "folder"}.get(key, key.replace(".", "__"))


def plan_on_arrays(
    x: Any, y: Any, groups: Any, settings: Mapping[str, Any], trust: Iterable[str] = ()
) -> tuple[Config, ManifoldData, GivenArrays]:
    """The config and the data of a run, from `settings` by their names in Python."""
    chosen = dict(_by_config_key(settings))
    mass, manifold = chosen.pop("data.mass", None), chosen.get("data.manifold")
    if isinstance(mass, str | os.PathLike):
        chosen["data.mass"], mass = mass, None
    if getattr(manifold, "mass", None) is not None:  # a config holds no matrix, but its file does
        chosen["data.manifold"], mass = "grassmann", manifold.mass  # type: ignore[union-attr]
    if order := quaternion_order([str(name) for name in column_names(y) or ["y"]]):
        chosen.setdefault("data.quaternion", order)
    if chosen.get("init"):
        header = Start.read(absolute(os.fspath(chosen["init"])), trust).header
        if len(columns := header.get("columns", {}).get("x", [])) > 1:
            given_names = list(x) if isinstance(x, Mapping) else column_names(x) or columns
            if isinstance(x, Mapping) and set(x) == set(columns):
                x = {name: x[name] for name in columns}
            elif given_names != columns:
                raise ValueError(
                    f"x must have the columns of init, in its order: {abridged(columns)}"
                )
    given = GivenArrays.of(x, y, groups, mass, chosen.get("data.rank") is not None)
    chosen |= {f"data.{key}": value for key, value in given.settings(Path()).items()}
    objects = {
        key.removeprefix("trainer."): chosen.pop(key)
        for key, value in dict(chosen).items()
        if key.startswith("trainer.") and _is_live(value)
    }
    words = [f"--{key}={_as_text(key, value)}" for key, value in sorted(chosen.items())]
    config, data = plan_run(
        overrides=words,
        reuse=lambda spec, unread: InMemory(given, spec["init_args"], unread.stored),
        trust=trust,
        objects=objects,
    )
    return config, data, given


def _by_config_key(settings: Mapping[str, Any], section: str = "") -> Iterable[tuple[str, Any]]:
    for name, value in settings.items():
        if name in ("data", "model", "trainer") and not section and isinstance(value, Mapping):
            yield from _by_config_key(value, f"{name}.")
        else:
            yield config_key(section + name), value


def _is_live(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_live, value))
    return not isinstance(value, str | int | float | dict | np.generic | os.PathLike | None)


def _as_text(key: str, value: Any) -> str:
    def plain(item: Any) -> Any:
        if isinstance(item, Manifold):
            return describe(item)
        if isinstance(item, type):
            return public_path(item)
        if isinstance(item, np.ndarray | np.generic | Tensor):
            return item.tolist()
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        trained = ", or save_run for a model that you trained" * isinstance(item, nn.Module)
        raise ValueError(
            f"{argument_name(key)} is an instance of {type(item).__name__}, but each fit makes its "
            f"own: give the class, and its arguments as {argument_name(key)}__NAME{trained}"
        )

    text = json.dumps(value, default=plain)
    return json.loads(text) if text.startswith('"') else text


def without_objects(config: Config) -> Config:
    """`config` as plain data: a logger or a callback that was given as an object is left out."""
    trainer = {key: None if _is_live(value) else value for key, value in config["trainer"].items()}
    return config | {"trainer": trainer | {"logger": trainer["logger"] or False}}


def write_run(
    folder: str | os.PathLike[str],
    config: Config,
    checkpoint: Checkpoint,
    result: Result,
    given: GivenArrays,
) -> Path:
    """Write what `fit` would have written, and the arrays as the file that it would have read."""
    require_empty(out := Path(folder), NOT_EMPTY)
    settings = config["data"]["init_args"] | given.settings(out.resolve())
    data = {"data": config["data"] | {"init_args": settings}}
    write_folder(out, {**given.files(), CONFIG_FILE: dump_config(config | data)})
    write_checkpoint(out / MODEL_FILE, checkpoint | {HEADER: checkpoint[HEADER] | data})
    result.write_scores(out)
    return out
