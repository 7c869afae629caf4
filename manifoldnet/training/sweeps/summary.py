"""The choice among a sweep's trials, which reads their validation errors alone.

One split's validation samples are another's test samples, so each split makes its own choice, and
the test error of a sweep is that of those choices.
"""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

from manifoldnet._core.files import write_atomically
from manifoldnet.training.sweeps.outcome import Outcome
from manifoldnet.training.sweeps.tables import Row, aligned, as_csv, mean_and_spread, spelt
from manifoldnet.training.sweeps.trial import TRIALS, Labels, Role, Trial, grouped

SUMMARY_FILE, TABLE_FILE = "sweep.json", "trials.csv"
FORMAT = 1
_SHOWN, _FEW_SAMPLES = 20, 20


@dataclass(frozen=True)
class Record:
    """A trial, the folder of its run, and what came of it."""

    trial: Trial
    run: Path
    outcome: Outcome


def by_labels(records: Sequence[Record], *roles: Role) -> dict[Labels, list[Record]]:
    return grouped(records, lambda record: record.trial.labelled(*roles))


def finished(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if record.outcome.status == "finished"]


def validation_error(records: Sequence[Record]) -> float:
    """Their mean; infinite unless all have finished, or the luckier seeds alone would count."""
    if len(finished(records)) < len(records):
        return math.inf
    return fmean(record.outcome.validation or 0.0 for record in records)


@dataclass(frozen=True)
class Choice:
    """Among the `records` of one row of the settings that are `compared` side by side.

    `tested` has the runs of the settings that each split chose, and `best` those of the settings
    that did best over all splits.
    """

    compared: Labels
    records: list[Record]
    tested: list[Record]
    best: list[Record]

    @classmethod
    def among(cls, compared: Labels, records: list[Record], searched: bool) -> "Choice":
        tested, eligible = list[Record](), list[Record]()
        for split in by_labels(records, "split").values():
            options = by_labels(split, "chosen").values()
            whole = [each for each in options if validation_error(each) < math.inf]
            tested += min(whole, key=validation_error, default=[])
            eligible += [record for each in whole for record in each]
        # The searches of several splits have only their first, random settings in common.
        options = by_labels(tested if searched else eligible, "chosen").values()
        best = min(options, key=lambda each: (-len(each), validation_error(each)), default=[])
        return cls(compared, records, tested, best)

    @property
    def settings(self) -> dict[str, str]:
        """The value of each key that was chosen."""
        return dict(self.best[0].trial.labelled("chosen"))

    @property
    def run(self) -> Path:
        """The folder of the first run with those settings."""
        return self.best[0].run

    @property
    def test(self) -> list[float]:
        """The test error for each split and seed."""
        return [record.outcome.test or 0.0 for record in self.tested]

    @property
    def had_options(self) -> bool:
        return len(by_labels(self.records, "chosen")) > 1

    def ranking(self) -> list[Row]:
        rows = []
        for labels, records in by_labels(self.records, "chosen").items():
            errors = [record.outcome.validation or 0.0 for record in finished(records)]
            row = {**dict(labels), "validation error": mean_and_spread(errors)}
            place = (dict(labels) != self.settings, fmean(errors or [math.inf]))
            rows.append((place, row | {"runs": _counted(records)}))
        return [row for _, row in sorted(rows, key=lambda each: each[0])]

    def text(self) -> str:
        ranking, splits = self.ranking(), len(by_labels(self.tested, "split"))
        whose = f"what each of {splits} splits chose" if splits > 1 else "that choice"
        lines = [
            *([f"With {spelt(self.compared)}:"] if self.compared else []),
            aligned(ranking[:_SHOWN]),
            *([f"and {len(ranking) - _SHOWN} more in {TABLE_FILE}"] * (len(ranking) > _SHOWN)),
            f"Chose {spelt(self.settings.items())}: {self.run}",
            f"Test error of {whose}: {mean_and_spread(self.test)}",
        ]
        if (count := self.best[0].outcome.validation_samples) < _FEW_SAMPLES:
            lines.append(f"Only {count} validation samples made this choice: set validation_folds")
        return "\n".join(lines)


@dataclass(frozen=True)
class Sweep:
    """The result of `sweep`. `print` shows its choices and their errors.

    Attributes:
        records: For each trial, its `trial` settings, its `run` folder and its `outcome`.
        searched: Whether a search proposed the settings.
    """

    records: list[Record]
    searched: bool = False

    @property
    def choices(self) -> list[Choice]:
        """One for each combination of the settings that are compared side by side.

        Each has the chosen `settings`, the folder of its `run`, and its `test` errors.
        """
        groups = by_labels(self.records, "compared").items()
        found = (Choice.among(labels, records, self.searched) for labels, records in groups)
        return [choice for choice in found if choice.best]

    def rows(self) -> list[Row]:
        """One for each trial, as in trials.csv."""
        tested = {record.run for choice in self.choices for record in choice.tested}
        keys = dict.fromkeys(key for record in self.records for key, *_ in record.trial.labels)
        shown = ("status", "validation", "short", "test", "seconds", "error")
        return [
            keys
            | {key: value for key, value, _ in record.trial.labels}
            | {name: getattr(record.outcome, name) for name in shown}
            | {"chosen": "yes" if record.run in tested else "no", "run": record.run.name}
            for record in self.records
        ]

    def __str__(self) -> str:
        choices = self.choices
        parts = [choice.text() for choice in choices if choice.had_options]
        if len(choices) > len(parts) or len(choices) > 1:
            keys = dict.fromkeys(key for choice in choices for key, _ in choice.compared)
            rows = [
                keys
                | dict(choice.compared)
                | {"test error": mean_and_spread(choice.test), "runs": len(choice.test)}
                for choice in choices
            ]
            parts.append(aligned(rows))
        spread = "; ± is the standard deviation over seeds and splits" * ("±" in "".join(parts))
        names = dict.fromkeys(filter(None, (each.outcome.score_name for each in self.records)))
        lines = [f"The validation error is the {' or the '.join(names)}."] if names else []
        if any("geometric" in name for name in names):
            lines.append("The test error is the mean geodesic distance, so the two do not compare.")
        lines.append(f"Trials: {_counted(self.records)}{spread}")
        return "\n\n".join([*parts, "\n".join(lines)])

    def write(self, out: Path) -> None:
        """Write sweep.json and trials.csv into the folder `out`."""
        trials = [asdict(record) | {"run": record.run.name} for record in self.records]
        content = {"format": FORMAT, "searched": self.searched, "trials": trials}
        write_atomically(out / SUMMARY_FILE, json.dumps(content, indent=1) + "\n")
        write_atomically(out / TABLE_FILE, as_csv(self.rows()))


def read_sweep(folder: Path) -> Sweep:
    """What the sweep in `folder` has found so far."""

    def record(trial: Row, run: str, outcome: Row) -> Record:
        trial["labels"] = tuple(map(tuple, trial["labels"]))
        return Record(Trial(**trial), folder / TRIALS / Path(run).name, Outcome(**outcome))

    file = folder / SUMMARY_FILE
    try:
        content = json.loads(file.read_bytes())
        if content["format"] <= FORMAT:
            return Sweep([record(**each) for each in content["trials"]], content["searched"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{file} is damaged: run the sweep again, which writes it") from error
    raise ValueError(f"{file} is of a later version: upgrade manifoldnet")


def _counted(records: Sequence[Record]) -> str:
    counts = Counter(record.outcome.status for record in records)
    return ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
