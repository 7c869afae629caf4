"""The parsers that check settings against the signatures of the classes that they describe."""

import difflib
import inspect
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

import torch
import yaml
from jsonargparse import ArgumentError, ArgumentParser
from jsonargparse.typing import register_type
from lightning.pytorch import Trainer
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from manifoldnet.nn.layers.scaling import Scaling
from manifoldnet.training.candidates import OWN
from manifoldnet.training.datamodules import (
    labelled_images,  # noqa: F401
    own_files,  # noqa: F401
    synthetic_subjects,  # noqa: F401
)
from manifoldnet.training.datamodules.base import ManifoldData

# The parser knows a class by its bare name, as in --data MNIST, only once it is imported.
from manifoldnet.training.modules import frobenius  # noqa: F401
from manifoldnet.training.specs import find_class

FILE_SETTINGS = ("path", "mass", "test_path", "val_path", "calibration_path")


def _new_parser() -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config")
    return parser


@cache
def data_parser() -> ArgumentParser:
    """For the `data` section, which comes first because it decides the defaults of the rest."""
    parser = _new_parser()
    parser.add_subclass_arguments(ManifoldData, "data")
    return parser


@cache  # a sweep parses a config for each trial
def run_parser() -> ArgumentParser:
    """For every other section."""
    register_type(torch.device, str, fail_already_registered=False)  # a default of some callbacks
    parser = _new_parser()
    parser.add_argument("--seed_everything", type=int, default=0)
    parser.add_argument("--init", type=str | None, default=None)
    parser.add_argument("--candidates", type=list[str], default=[OWN])
    # Plain dicts, or the parser would fill in every argument of the classes that they name.
    parser.add_argument("--candidate_settings", type=dict[str, dict], default={})
    parser.add_argument("--refit", type=bool | Literal["always"], default=False)
    parser.add_argument("--cross_validate", type=int | None, default=None)
    parser.add_argument("--learn_doubt", type=bool, default=True)
    parser.add_argument("--cuda_graph", type=bool, default=False)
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


def parse(parser: ArgumentParser, arguments: Sequence[str]) -> dict[str, Any]:
    try:
        config = yaml.safe_load(
            parser.dump(parser.parse_args(arguments), skip_unset=False, skip_validation=True)
        )
    except ArgumentError as error:
        # A bare name means our class, whatever else is imported: torchvision has an MLP too.
        if ours := re.search(r"avoid ambiguity:.*?(manifoldnet[\w.]*\.(\w+))", str(error)):
            bare = re.compile(rf"""(^|=|: ["']?){ours[2]}(?=["',}}]|$)""", re.MULTILINE)
            if (full := [bare.sub(rf"\g<1>{ours[1]}", each) for each in arguments]) != [*arguments]:
                return parse(parser, full)
        raise ValueError(_explain(" ".join(str(error).split()), parser)) from error
    settings = config.get("data", {}).get("init_args", {})
    for key in FILE_SETTINGS:  # a run is resumed and evaluated from anywhere
        if isinstance(settings.get(key), str):
            settings[key] = absolute(settings[key])
    return config


def absolute(path: str) -> str:
    """With `$VARIABLES` and `~` expanded."""
    return str(Path(os.path.expandvars(path)).expanduser().resolve())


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
        known = ["data", *(action.dest for action in parser._actions)]
    likely = difflib.get_close_matches(key, set(known) - {key}, n=1, cutoff=0.7)
    owner = f" of {section[2]}" if section else ""
    remedy = f"did you mean {prefix}{likely[0]}?" if likely else "--print_config lists them"
    return f"{prefix}{key} is not a setting{owner}: {remedy}"
