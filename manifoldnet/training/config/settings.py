"""Read a Lightning-style YAML config and command-line overrides into checked, plain data."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.callbacks import EarlyStopping

from manifoldnet._core.messages import names_own_arguments
from manifoldnet.nn import Head
from manifoldnet.training.candidates import FLATTEN, OWN
from manifoldnet.training.config.earlier_run import Start
from manifoldnet.training.config.parser import absolute, data_parser, parse, run_parser
from manifoldnet.training.datamodules.base import ManifoldData, build_data
from manifoldnet.training.keys import flattened, is_under, plain_key
from manifoldnet.training.modules.augmentation import with_full_path
from manifoldnet.training.specs import find_class, leaves, require_trusted

Config = dict[str, Any]

CONFIG_FILE = "config.yaml"
WHERE_IT_RUNS = {
    f"trainer.{key}"
    for key in ("accelerator", "enable_progress_bar", "logger", "log_every_n_steps")
}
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


@names_own_arguments
def read_config(
    *configs: str | os.PathLike[str], overrides: Sequence[str] = (), trust: Iterable[str] = ()
) -> Config:
    """Build the complete config of a run. This reads the data, because defaults depend on it.

    Args:
        *configs: YAML files or names of built-in configs. A later one overrides an earlier one.
        overrides: Options as on the command line, such as `["--data.rank", "3"]`. They come last.
        trust: Packages of your own that the run named by the setting `init` may import.

    Returns:
        Every setting as nested dicts, as in a run's config.yaml.
    """
    return plan_run(*configs, overrides=overrides, trust=trust)[0]


def plan_run(
    *configs: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    stored: Config | None = None,
    reuse: Callable[[Config, ManifoldData], ManifoldData] = lambda _, data: data,
    trust: Iterable[str] = (),
    objects: Config | None = None,
) -> tuple[Config, ManifoldData]:
    """`read_config`, and the data that it consulted, which then need not be read again.

    `stored` is the header of the run's checkpoint, if it is to be resumed. `reuse` is given the
    `data` section and its unread data, and may answer with the same data, already read. `objects`
    holds arguments of the trainer that are no plain data, such as a logger.
    """
    files = [read_yaml(find_config(config)) for config in configs]
    typed = dict(_typed(overrides))
    typed |= {f"trainer.{key}": value for key, value in (objects or {}).items()}
    named = {key: value for file in files for key, value in flattened(file).items()} | typed
    own, start = {} if named.get("data") else {"data": _FILES}, None
    if named.get("init") not in (None, "null"):
        start = Start.read(absolute(str(named["init"])), trust)
        own, stored = {"data": start.header["data"]}, start.way_of_reading()
    sections = [own, *({"data": file["data"]} for file in files if "data" in file)]
    words, other_words = _apart_from_data(overrides)
    spec = parse(data_parser(), [*_as_arguments(sections), *words])["data"]
    data = reuse(spec, build_data(spec, stored))
    suited = dict(data.settings())
    if start:
        file = start.folder / CONFIG_FILE
        suited = start.settings(read_saved(file, trust) if file.exists() else None, suited)
    described = suited.pop("candidate_settings", {})
    sections = [suited | _left_to_choose(suited, named)]
    sections += [{key: file[key] for key in file if key != "data"} for file in files]
    config = {"data": spec} | parse(run_parser(), [*_as_arguments(sections), *other_words])
    config["trainer"] |= objects or {}
    config["model"]["augmentation"] = list(map(with_full_path, config["model"]["augmentation"]))
    if start:
        alone: Config = {"candidates": [OWN], "candidate_settings": {}, "cross_validate": None}
        config |= {key: alone[key] for key in alone if key not in typed} | {"init": str(start.run)}
        if "refit" not in named:
            again = start.solved and start.header.get("refit") and not _names_split(named)
            config["refit"] = bool(again) and data.sides() is not None
        data = _continued(start, config, data)
    else:
        _suit_head(config["model"], suited, named)
        config["candidate_settings"] = described | config["candidate_settings"]
        _settle_choice(config, data, named, typed)
    _watch_each_epoch(config, named)
    return config, data


def _settle_choice(config: Config, data: ManifoldData, named: Config, typed: Config) -> None:
    """Fill in the candidates, and whether the winner is refitted."""
    if _overruled("candidates", named, typed, _names_model):
        config["candidates"] = (not _names_model(named) and data.candidates()) or [OWN]
    described = config["candidate_settings"]
    config["candidate_settings"] = {n: described[n] for n in config["candidates"] if n in described}
    direct = config["candidates"] != [OWN] or config["model"]["backbone"] == FLATTEN
    if _overruled("refit", named, typed, lambda keys: _names_model(keys) or _names_split(keys)):
        wanted, split = named.get("refit", True), _names_split(typed if "refit" in named else named)
        config["refit"] = (direct or wanted == "always") and not split and wanted


def data_for(config: Config, data: ManifoldData | None, stored: Config | None) -> ManifoldData:
    """That of `config`, which is `data` if that was read as the run needs it."""
    if not config.get("init"):
        if data is None or (stored and not data.stored):
            return build_data(config["data"], stored)
        return data
    if data is not None and data.start:
        return data
    paths = [value for key, value in leaves(config, "the config") if key == "class_path"]
    start = Start.read(config["init"], [path.partition(".")[0] for path in paths])
    return _continued(start, config, build_data(config["data"], start.way_of_reading()))


def _continued(start: Start, config: Config, data: ManifoldData) -> ManifoldData:
    start.require_same_model(config)
    return start.continued(
        data, config["refit"], config["data"].get("init_args", {}).get("seed", 0)
    )


def _watch_each_epoch(config: Config, named: Config) -> None:
    """Early stopping cannot count epochs if the default schedule validates only now and then."""
    given, key = config["trainer"]["callbacks"] or [], "check_val_every_n_epoch"
    classes = [
        find_class(each["class_path"], object) if isinstance(each, dict) else type(each)
        for each in (given if isinstance(given, list) else [given])
    ]
    if f"trainer.{key}" not in named and any(issubclass(each, EarlyStopping) for each in classes):
        config["trainer"][key] = 1
        for name, changes in config["candidate_settings"].items():
            if key in changes.get("trainer", {}):
                trainer = changes["trainer"] | {key: 1}
                config["candidate_settings"][name] = changes | {"trainer": trainer}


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
        if not isinstance(spec, dict)
        or _serves(spec, str(named.get(f"model.{part}") or spec["class_path"]))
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
        and not any(is_under(k, "model.backbone") for k in named)
    ):
        model["backbone"] = dict(FLATTEN)
    default = suited.get("model", {}).get("head", {})
    other = not default or not _serves(default, model["head"]["class_path"])
    if other and model["head"].get("init_args", {}).get("gain", 1) is None:
        model["head"]["init_args"]["gain"] = default.get("init_args", {}).get("gain")


def _names_model(named: Iterable[str]) -> bool:
    """Settings of the trainer ask for a network too, unless they only say where it would run."""
    return any(is_under(key, "model", "trainer") and not says_where(key) for key in named)


def says_where(key: str) -> bool:
    """Whether that setting only says where, or how visibly, a run is trained."""
    return is_under(key.rstrip("+"), *WHERE_IT_RUNS)


def _typed(overrides: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each option's key, as `flattened` has it, and its value."""
    for word, following in zip(overrides, [*overrides[1:], ""], strict=False):
        if word.startswith("--"):
            key, equals, value = word[2:].partition("=")
            yield plain_key(key), value if equals else following


def _apart_from_data(overrides: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words of the options on `data`, and all others."""
    ours, others, on_data = list[str](), list[str](), False
    for word in overrides:
        if word.startswith("--"):
            on_data = is_under(word[2:].partition("=")[0], "data")
        (ours if on_data else others).append(word)
    return ours, others


def _serves(spec: Config, named: str) -> bool:
    return spec["class_path"].rpartition(".")[2] == named.rpartition(".")[2]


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


def read_saved(file: Path, trust: Iterable[str]) -> Config:
    """A run's own config, if it imports only what is trusted."""
    config = read_yaml(file)
    require_trusted(config, file, trust)
    return config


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
    return parse(data_parser(), [*_as_arguments([{"data": data}]), *overrides])["data"]
