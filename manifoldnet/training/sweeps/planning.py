"""The config and the data of a trial, from what its worker has parsed and read for earlier ones."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any

from manifoldnet.training.config.settings import Config, plan_run
from manifoldnet.training.datamodules.base import ManifoldData, build_data
from manifoldnet.training.keys import flattened, is_under
from manifoldnet.training.sweeps.outcome import ECONOMIES
from manifoldnet.training.sweeps.trial import Settings, Trial, digest

_KEPT_NUMBERS = 1 << 27


@dataclass
class Plans:
    """Data keeps its mean and the errors of its baselines, which take longer than a small trial."""

    configs: dict[str, Config] = field(default_factory=dict)
    data: dict[str, ManifoldData] = field(default_factory=dict)

    def plan(self, trial: Trial) -> tuple[Config, ManifoldData]:
        """What `plan_run` gives. No default depends on a seed or on a number in the model."""
        numbers = {
            key: value
            for key, value in trial.settings.items()
            if is_under(key, "model", "seed_everything") and type(value) in (int, float)
        }
        key = digest([trial.configs, trial.settings | {k: type(v) for k, v in numbers.items()}])
        config = copy.deepcopy(self.configs.get(key, {}))
        if config and not config.get("init") and _put(numbers, config):
            return config, self._reused(config["data"], build_data(config["data"]))
        overrides = Trial(settings=ECONOMIES | trial.settings).overrides()
        config, data = plan_run(*trial.configs, overrides=overrides, reuse=self._reused)
        self.configs[key] = copy.deepcopy(config)
        return config, data

    def _reused(self, spec: Config, unread: ManifoldData) -> ManifoldData:
        key = digest([flattened(spec) | {"batch_size": None}, unread.stored])
        data = self.data.pop(key, unread)
        while sum(map(_size, self.data.values())) > _KEPT_NUMBERS:
            del self.data[next(iter(self.data))]
        data.batch_size = unread.batch_size
        _ = data.splits  # what cannot be read is not kept
        return self.data.setdefault(key, data)


def _put(numbers: Settings, config: Config) -> bool:
    """Whether each found its place, in the type that the parser gave the number before it."""
    for key, value in numbers.items():
        *sections, name = key.split(".")
        part: Any = config
        for section in sections:
            part = part.get(section) or {}
            part = part.get("init_args", part)
        if type(part.get(name)) not in (float, type(value)):
            return False
        part[name] = type(part[name])(value)
    return True


def _size(data: ManifoldData) -> int:
    train = data.splits.train
    return math.prod(train.inputs.shape) + math.prod(train.points.shape)
