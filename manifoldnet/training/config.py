"""Read a Lightning-style YAML config and command-line overrides into checked, plain data."""

import difflib
import inspect
import os
import re
from collections.abc import Iterator, Sequence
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

# The parser knows a class by its bare name, as in --data MNIST, only once it is imported.
from manifoldnet.training import baselines, labelled_images, own_files, synthetic_subjects  # noqa: F401
from manifoldnet.training.datamodule import ManifoldData
from manifoldnet.training.specs import build, find_class, leaves

Config = dict[str, Any]

_FILES = {"class_path": "manifoldnet.training.Files"}
_PLAIN_PARTS = {
    "backbone": {"class_path": "manifoldnet.nn.ConvNet", "init_args": {"standardize": False}},
    "head": {"class_path": "manifoldnet.nn.TangentHead"},
    "optimizer": {"class_path": "torch.optim.AdamW"},
}
_PACKAGE = Path(__file__).parents[1]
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
    *configs: str | os.PathLike[str], overrides: Sequence[str] = (), stored: Config | None = None
) -> tuple[Config, ManifoldData]:
    """`read_config`, and the data that it consulted, which then need not be read again.

    `stored` is the header of the run's checkpoint, if it is to be resumed.
    """
    given = [read_yaml(find_config(config)) for config in configs]
    own = {} if _named(["data"], given, overrides) else {"data": _FILES}
    sections = [own, *({"data": config["data"]} for config in given if "data" in config)]
    settings = _parse(_data_parser(), [*_as_arguments(sections), *_of_data(overrides)])
    data = build_data(settings["data"], stored)
    suited = data.settings()
    parts = _PLAIN_PARTS | suited.get("model", {})
    for part, spec in list(parts.items()):
        named = _named(["model", part], given, overrides)
        if named and not _serves(spec, named):
            del parts[part]  # or the parser would hand its arguments on to the other class
    if "trainer" in suited:  # validating only now and then could miss the end of another length
        precision = {key: value for key, value in suited["trainer"].items() if key == "precision"}
        if _named(["trainer", "max_epochs"], given, overrides):
            suited["trainer"] = precision
        elif _named(["trainer", "max_steps"], given, overrides):
            suited["trainer"] = {"max_epochs": -1, **precision}
    arguments = _as_arguments([own | suited | {"model": parts}, *given])
    config = _parse(_run_parser(), [*arguments, *overrides])
    head = find_class(config["model"]["head"]["class_path"], object)
    if getattr(head, "own_loss", hasattr(head, "loss")) and not _named(
        ["model", "loss"], given, overrides
    ):
        config["model"]["loss"] = None
    gain = suited.get("model", {}).get("head", {}).get("init_args", {}).get("gain")
    if "head" not in parts and config["model"]["head"].get("init_args", {}).get("gain", 1) is None:
        config["model"]["head"]["init_args"]["gain"] = gain
    return config, data


def _named(key: list[str], configs: Sequence[Config], overrides: Sequence[str]) -> str:
    """The class or the value that the user's last word on `key` names, or nothing."""
    named = ""
    for value in configs:
        section: Any = value
        for name in key:
            section = section.get(name) if isinstance(section, dict) else None
        named = (section.get("class_path") if isinstance(section, dict) else section) or named
    option = re.escape("--" + ".".join(key))
    typed = re.findall(rf"^{option}(?:\.class_path)?[=\n](.+)", "\n".join(overrides), re.MULTILINE)
    return str(typed[-1] if typed else named)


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


def _of_data(overrides: Sequence[str]) -> Iterator[str]:
    """The `--data` options among `overrides`, with their values."""
    wanted = False
    for word in overrides:
        wanted = bool(re.match(r"--data\b", word)) if word.startswith("--") else wanted
        if wanted:
            yield word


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


def _run_parser() -> ArgumentParser:
    register_type(torch.device, str, fail_already_registered=False)  # a default of some callbacks
    parser = _data_parser()
    parser.add_argument("--seed_everything", type=int, default=0)
    parser.add_argument("--model.pole", type=str, default="frechet")
    # Skipped arguments are not settings: they come from the data or from another part.
    for key, base, skip in [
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
        config = yaml.safe_load(parser.dump(parser.parse_args(arguments), skip_unset=False))
    except ArgumentError as error:
        raise ValueError(_explain(" ".join(str(error).split()), parser)) from error
    settings = config["data"].get("init_args", {})
    if isinstance(settings.get("path"), str):  # a run is resumed and evaluated from anywhere
        settings["path"] = str(Path(os.path.expandvars(settings["path"])).expanduser().resolve())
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
