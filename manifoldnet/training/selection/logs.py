"""What Lightning's loggers are told of a run: its settings, one learning curve, and its scores."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from lightning.pytorch.loggers.logger import DummyLogger

from manifoldnet.training.config.settings import Config
from manifoldnet.training.keys import flattened
from manifoldnet.training.specs import build_nested


class RunLoggers:
    """The loggers that `trainer.logger` describes, made once and shared by all models of a run.

    A network that has no rival writes to them as it trains. Of several candidates only the winner
    does, when it is known.
    """

    def __init__(self, config: Config, folder: Path | None = None) -> None:
        given = build_nested(config["trainer"]["logger"])
        if given is True or given is None:  # Lightning's default
            has_board = find_spec("tensorboard") or find_spec("tensorboardX")
            given = (TensorBoardLogger if has_board else CSVLogger)(folder or Path.cwd())
        self.loggers: list[Logger] = given if isinstance(given, list) else [given] * bool(given)
        self.live, self.started = len(config["candidates"]) == 1, False

    def __deepcopy__(self, _: object) -> Self:
        return self

    def for_training(self, trial: bool) -> list[Logger]:
        """Those for a Trainer. Some callbacks need one even where nothing is to be kept."""
        return self.loggers if self.live and not trial else [DummyLogger()] * bool(self.loggers)

    def finish(self, config: Config, metrics: dict[str, Any]) -> None:
        """Log the content of metrics.json, for the model that `config` describes."""
        sections = {name: metrics.get(name, {}) for name in ("test", "baselines", "conformal")}
        sections["conformal"] = sections["conformal"] | {"by_group": None}
        sections["candidates"] = metrics.get("choice", {}).get("validation", {})
        scores = {
            key.replace(".", "/"): float(value)
            for key, value in flattened(sections).items()
            if isinstance(value, int | float)
        }
        for logger in self.loggers:
            if not self.started:
                logger.log_hyperparams(hyperparameters(config))
                for row in metrics["history"]:
                    logger.log_metrics(row, row["epoch"])
            # TensorBoard's table of settings shows this one figure.
            shown = {"hp_metric": scores["test/geodesic"]}
            logger.log_metrics(scores | shown if isinstance(logger, TensorBoardLogger) else scores)
            logger.save()
            logger.finalize("success")


def hyperparameters(config: Config) -> dict[str, Any]:
    """Each setting that has a value, as plain data under the key of the command line."""
    shown: Config = config | {
        "candidate_settings": {},
        "trainer": config["trainer"] | {"logger": None},
    }
    return {
        key: value if isinstance(value, str | int | float) else str(value)
        for key, value in flattened(shown).items()
        if value is not None
    }
