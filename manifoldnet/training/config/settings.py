"""Read a Lightning-style YAML config and command-line overrides into checked, plain data."""

import difflib
import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import ArgumentError, ArgumentParser
from jsonargparse.typing import register_type
from lightning.pytorch import Trainer
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from manifoldnet.manifolds import Manifold
from manifoldnet.nn import Head
from manifoldnet.nn.layers.scaling import Scaling
from manifoldnet.training.candidates import FLATTEN, OWN
from manifoldnet.training.datamodules import (
    labelled_images,  # noqa: F401
    own_files,  # noqa: F401
    synthetic_subjects,  # noqa: F401
)
from manifoldnet.training.datamodules.base import ManifoldData

# The parser knows a class by its bare name, as in --data MNIST, only once it is imported.
from manifoldnet.training.modules import frobenius  # noqa: F401
from manifoldnet.training.modules.augmentation import with_full_path
from manifoldnet.training.specs import build, find_class, leaves

Config = dict[str, Any]

WHERE_IT_RUNS = ("accelerator", "enable_progress_bar", "logger", "log_every_n_steps")
"""The settings of the trainer that do not change what is learnt."""
_SHARES = ("fold", "folds", "validation", "calibration")
_FILES = {"class_path": "manifoldnet.training.Files"}
_PLAIN_PARTS = {
    "backbone": {"class_path": "manifoldnet.nn.ConvNet", "init_args": {"standardize": False}},
    "head": {"class_path": "manifoldnet.nn.TangentHead"},
    "optimizer": {"class_path": "torch.optim.AdamW"},
}
_PACKAGE = Path(__file__).parents[2]
# A wheel carries the configs inside the package; a checkout has them beside it.
_SHIPPED = [_PACKAGE / "configs", _PACKAGE.parent / "configs" / "train"]


def find_config(name: str | os.PathLike[str]) -> Path:
    """A YAML file by its path, or a shipped config by its name."""
    shipped = {file.stem: file for folder in _SHIPPED for file in folder.glob("*.yaml")}
    if Path(name).is_file():
        return Path(name)
    if str(name) in shipped:
        return shipped[str(name)]
    raise FileNotFoundError(
        f"there is no config {name}: give a YAML file, or one of {', '.join(sorted(shipped))}"
    )


def read_config(*configs: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Config:
    """Every setting of a run: those that suit its data, then each config, then `overrides`."""
    return plan_run(*configs, overrides=overrides)[0]


def plan_run(
    *configs: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    stored: Config | None = None,
    reuse: Callable[[Config, ManifoldData], ManifoldData] = lambda _, data: data,
) -> tuple[Config, ManifoldData]:
    """`read_config`, and the data that it consulted, which then need not be read again.

    `stored` is the header of the run's checkpoint, if it is to be resumed. `reuse` is given the
    `data` section and its unread data, and may answer with the same data, already read.
    """
    files = [read_yaml(find_config(config)) for config in configs]
    typed = dict(_typed(overrides))
    named = {key: value for file in files for key, value in by_key(file)} | typed
    own = {} if named.get("data") else {"data": _FILES}
    sections = [own, *({"data": file["data"]} for file in files if "data" in file)]
    words = [
        f"--{key}={value}" for key, value in _typed(overrides, plain=False) if _under(key, "data")
    ]
    spec = _parse(_data_parser(), [*_as_arguments(sections), *words])["data"]
    data = reuse(spec, build_data(spec, stored))
    suited = dict(data.settings())
    described = suited.pop("candidate_settings", {})
    defaults = own | suited | _left_to_choose(suited, named)
    config = _parse(_run_parser(), [*_as_arguments([defaults, *files]), *overrides])
    _suit_head(config["model"], suited, named)
    config["model"]["augmentation"] = list(map(with_full_path, config["model"]["augmentation"]))
    if _overruled("candidates", named, typed, _names_model):
        config["candidates"] = (not _names_model(named) and data.candidates()) or [OWN]
    described = described | config["candidate_settings"]
    config["candidate_settings"] = {n: described[n] for n in config["candidates"] if n in described}
    direct = config["candidates"] != [OWN] or config["model"]["backbone"] == FLATTEN
    if _overruled("refit", named, typed, lambda keys: _names_model(keys) or _names_split(keys)):
        config["refit"] = direct and not _names_split(typed if "refit" in named else named)
        config["refit"] &= named.get("refit", True)
    return config, data


def _overruled(
    key: str, named: Config, typed: Config, outdates: Callable[[Iterable[str]], bool]
) -> bool:
    """Whether it is left to the defaults: by no word on it, or by options after a file's."""
    return key not in named or (key not in typed and outdates(typed))


def _names_split(named: Iterable[str]) -> bool:
    return not {f"data.{key}" for key in _SHARES}.isdisjoint(named)


def _left_to_choose(suited: Config, named: dict[str, Any]) -> Config:
    """The default `model` and `trainer`, without what the user's own settings outdate."""
    # The parser would hand a default's arguments on to another class.
    parts = {
        part: spec
        for part, spec in (_PLAIN_PARTS | suited.get("model", {})).items()
        if _serves(spec, str(named.get(f"model.{part}") or spec["class_path"]))
    }
    if named.get("model.backbone"):  # it gets the inputs as the data scales them
        parts.pop("scaling", None)
    trainer = suited.get("trainer", {})
    if trainer and (named.get("trainer.max_epochs") or named.get("trainer.max_steps")):
        # Validating only now and then could miss the end of another length.
        trainer = trainer | {"max_epochs": -1, "check_val_every_n_epoch": 1}
    return {"model": parts, **({"trainer": trainer} if trainer else {})}


def _suit_head(model: Config, suited: Config, named: dict[str, Any]) -> None:
    """Complete `model` for a head that the user named."""
    head = find_class(model["head"]["class_path"], object)
    if getattr(head, "own_loss", hasattr(head, "loss")) and not named.get("model.loss"):
        model["loss"] = None
    if (
        issubclass(head, Head)
        and head.solves()
        and not any(_under(k, "model.backbone") for k in named)
    ):
        model["backbone"] = dict(FLATTEN)
    default = suited.get("model", {}).get("head", {})
    other = not default or not _serves(default, model["head"]["class_path"])
    if other and model["head"].get("init_args", {}).get("gain", 1) is None:
        model["head"]["init_args"]["gain"] = default.get("init_args", {}).get("gain")


def _names_model(named: Iterable[str]) -> bool:
    """Settings of the trainer ask for a network too, unless they only say where it would run."""
    return any(
        (_under(key, "model") or _under(key, "trainer")) and not says_where(key) for key in named
    )


def says_where(key: str) -> bool:
    """Whether that setting only says where, or how visibly, a run is trained."""
    return any(_under(key.rstrip("+"), f"trainer.{name}") for name in WHERE_IT_RUNS)


def _under(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")


def by_key(config: Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under the key that the command line gives it; a class is its part's value."""
    for name, value in config.items():
        key = prefix if name in ("class_path", "init_args") else f"{prefix}.{name}".lstrip(".")
        yield from by_key(value, key) if isinstance(value, dict) else [(key, value)]


def _typed(overrides: Sequence[str], plain: bool = True) -> Iterator[tuple[str, str]]:
    """Each option's key and value; with `plain`, the key as `by_key` has it."""
    for word, following in zip(overrides, [*overrides[1:], ""], strict=False):
        if word.startswith("--"):
            key, equals, value = word[2:].partition("=")
            bare = key.replace(".init_args", "").removesuffix(".class_path")
            yield bare if plain else key, value if equals else following


def _serves(spec: Config, named: str) -> bool:
    return spec["class_path"].rpartition(".")[2] == named.rpartition(".")[2]


def build_data(spec: Config, stored: Config | None = None) -> ManifoldData:
    data = build(spec, (ManifoldData, Manifold))
    if not isinstance(data, ManifoldData):
        raise ValueError(f"{spec['class_path']} is not a class that can be used here")
    data.stored = stored
    return data


def _as_arguments(configs: Sequence[Config]) -> list[str]:
    return [f"--config={dump_config(config)}" for config in configs if config]


def read_yaml(file: Path) -> Config:
    try:
        with file.open("rb") as stream:
            content = yaml.safe_load(stream)
    except yaml.YAMLError as error:
        raise ValueError(f"{file} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{file} holds no settings: write them as `key: value` lines")
    leaves(content, file)  # it refuses endless aliases
    return _without_empty_sections(content)


def _without_empty_sections(config: Config) -> Config:
    """A heading with nothing under it, as when its lines were commented out, says nothing."""
    return {
        key: _without_empty_sections(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if value is not None or key not in ("data", "model", "trainer", "init_args")
    }


def dump_config(config: Config) -> str:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True)


def override_data(data: Config, overrides: Sequence[str]) -> Config:
    """The `data` section of a config, after overrides such as `--data.path`."""
    return _parse(_data_parser(), [*_as_arguments([{"data": data}]), *overrides])["data"]


def _data_parser() -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config")
    parser.add_subclass_arguments(ManifoldData, "data")
    return parser


@cache  # a sweep parses a config for each trial
def _run_parser() -> ArgumentParser:
    register_type(torch.device, str, fail_already_registered=False)  # a default of some callbacks
    parser = _data_parser()
    parser.add_argument("--seed_everything", type=int, default=0)
    parser.add_argument("--candidates", type=list[str], default=[OWN])
    parser.add_argument("--candidate_settings", type=dict[str, dict[str, Any]], default={})
    parser.add_argument("--refit", type=bool, default=False)
    parser.add_argument("--learn_doubt", type=bool, default=True)
    parser.add_argument("--checkpoint_seconds", type=float, default=0.0)
    parser.add_argument("--model.pole", type=str, default="frechet")
    # Plain dicts: the parser would turn a bare number into text where torchvision takes any Number.
    parser.add_argument("--model.augmentation", type=list[dict], default=[])
    # Skipped arguments are not settings: they come from the data or from another part.
    for key, base, skip in [
        ("model.scaling", Scaling, {"input_shape"}),
        ("model.backbone", nn.Module, {"input_shape"}),
        ("model.head", nn.Module, {"in_features", "manifold", "pole"}),
        ("model.loss", nn.Module, {"manifold", "pole", "reduction"}),
        ("model.optimizer", Optimizer, {"params"}),
        ("model.scheduler", LRScheduler, {"optimizer"}),
    ]:
        parser.add_subclass_arguments(base, key, skip=skip)
    parser.add_class_arguments(
        Trainer,
        "trainer",
        skip={"default_root_dir", "enable_checkpointing", "use_distributed_sampler"},
    )
    parser.set_defaults(
        {
            "trainer.max_epochs": 30,
            "trainer.devices": 1,
            "trainer.logger": False,
            "trainer.enable_model_summary": False,
            "trainer.num_sanity_val_steps": 0,
        }
    )
    return parser


def _parse(parser: ArgumentParser, arguments: Sequence[str]) -> Config:
    try:
        config = yaml.safe_load(
            parser.dump(parser.parse_args(arguments), skip_unset=False, skip_validation=True)
        )
    except ArgumentError as error:
        raise ValueError(_explain(" ".join(str(error).split()), parser)) from error
    settings = config["data"].get("init_args", {})
    for key in ("path", "mass"):  # a run is resumed and evaluated from anywhere
        if isinstance(settings.get(key), str):
            settings[key] = str(Path(os.path.expandvars(settings[key])).expanduser().resolve())
    return config


def _explain(message: str, parser: ArgumentParser) -> str:
    """The parser's complaint, in terms of the key that was typed and with the likely one."""
    section = re.match(r'Parser key "(.+?)".*?class_path \'(.+?)\':\s*', message)
    prefix, rest = (f"{section[1]}.", message[section.end() :]) if section else ("", message)
    if missing := re.match(r"the following arguments are required: (\w+)", rest):
        if missing[1] == "manifold":
            return "--manifold is missing: name the targets' manifold, such as grassmann or so"
        return f"{prefix}{missing[1]} is missing: give --{prefix}{missing[1]}, or another --config"
    if bare := re.search(r'key "(.+?)".*Expected a dot import path string: (\S+)', message):
        return f"{bare[1]}: there is no class {bare[2]}: give its full path, with its module"
    unknown = re.search(
        r"(?:Group '(.+?)' .*)?[Oo]ption '(.+?)'|unrecognized arguments: --([\w.]+)", rest
    )
    if not unknown:
        nested = re.match(r'Parser key "(.+?)":(.*)', rest)
        return f"{prefix}{nested[1]}:{nested[2]}" if nested else message
    key = ".".join(filter(None, unknown.groups()))
    if section:
        classes = [
            cls for cls in find_class(section[2], object).__mro__ if "__init__" in vars(cls)
        ][:-1]
        known = [name for cls in classes for name in inspect.signature(cls).parameters]
    else:
        known = [action.dest for action in parser._actions]
    likely = difflib.get_close_matches(key, set(known) - {key}, n=1, cutoff=0.7)
    owner = f" of {section[2]}" if section else ""
    remedy = f"did you mean {prefix}{likely[0]}?" if likely else "--print_config lists them"
    return f"{prefix}{key} is not a setting{owner}: {remedy}"
