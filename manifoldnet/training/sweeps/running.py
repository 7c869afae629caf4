"""A sweep from its file to its folder."""

import math
import os
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import filelock
import yaml

from manifoldnet._core.files import require_empty, write_atomically
from manifoldnet._core.messages import names_own_arguments
from manifoldnet.training.keys import flattened
from manifoldnet.training.sweeps.design import Design, read_design
from manifoldnet.training.sweeps.outcome import ECONOMIES, Outcome, stored_outcome
from manifoldnet.training.sweeps.search import Search
from manifoldnet.training.sweeps.summary import Record, Sweep, finished, validation_error
from manifoldnet.training.sweeps.tables import spelt
from manifoldnet.training.sweeps.trial import (
    OUTCOMES,
    Labels,
    Settings,
    Trial,
    as_text,
    grouped,
    slug,
)
from manifoldnet.training.sweeps.workers import Worker, make_workers, run_trials

DESIGN_FILE, BEST_FILE = "sweep.yaml", "best.yaml"
_SHORT, _KEPT, _FEWEST_KEPT = 0.2, 1 / 3, 2
_SECONDS_BETWEEN_SUMMARIES = 5


@names_own_arguments
def sweep(
    config: str | os.PathLike[str] | Settings,
    out: str | os.PathLike[str],
    workers: int | None = None,
    resume: bool = False,
    tell: Callable[[str], object] = lambda _: None,
) -> Sweep:
    """Train a run for each trial of a grid or a search, and choose among them on validation data.

    Called again, it trains only what is missing or has failed.

    Args:
        config: A sweep file, or its content.
        out: The sweep's folder: new, empty, or that of this sweep.
        workers: The trials that run at once, each in a process of its own; 0 runs them in this
            process. By default one for each core, up to 8, or one on a machine with a GPU.
            The results do not depend on it.
        resume: Continue in `out` although the sweep file has changed, with the trials that still
            apply.
        tell: A function such as `print`, called with a line for each finished trial.

    Returns:
        The `records` of all trials, and the `choices`, each with its `settings`, `run` and `test`.

    Examples:
        >>> grid = {"model.optimizer.lr": [1e-3, 1e-2], "seed_everything": [0, 1, 2]}
        >>> design = {"config": "grassmannnet", "grid": grid}
        >>> found = mn.training.sweep(design, "runs/rates")  # doctest: +SKIP
        >>> model = mn.load(found.choices[0].run)  # doctest: +SKIP
    """
    design, out = read_design(config), Path(out)
    contests = grouped(design.cells, _contest)
    searches = {key: Search(design.search) for key in contests if design.search}
    with ExitStack() as stack:
        _begin(design, out, resume, stack)
        pool = make_workers(workers, design.threads, design.cluster, out)
        progress = _Progress(design, out, pool, tell)
        stack.callback(progress.save)
        for worker in pool:
            stack.callback(worker.close)
        if searches:
            progress.search(contests, searches)
        else:
            progress.try_out(design.cells)
    found = progress.summary()
    _require_results(found, out)
    _write_best(found, out)
    return found


def _contest(trial: Trial) -> Labels:
    """Equal for the trials that compete, on one validation split."""
    return trial.labelled("compared", "split")


def _begin(design: Design, out: Path, resume: bool, stack: ExitStack) -> None:
    text = yaml.safe_dump(asdict(design), sort_keys=False, allow_unicode=True)
    if not (out / OUTCOMES).is_dir():
        require_empty(out, "choose another --out")
    (out / OUTCOMES).mkdir(parents=True, exist_ok=True)
    try:
        with suppress(NotImplementedError):  # some network file systems have no locks
            stack.enter_context(filelock.FileLock(out / ".lock", timeout=0))
    except filelock.Timeout:
        raise FileExistsError(f"another sweep is running in {out}: let it finish") from None
    saved = out / DESIGN_FILE
    changed = saved.exists() and saved.read_bytes() != text.encode()
    if changed and not resume and any((out / OUTCOMES).glob("*.json")):
        raise FileExistsError(
            f"{out} holds a sweep with other settings: choose another --out, or add --resume to "
            "keep the trials that still apply"
        )
    write_atomically(saved, text)


@dataclass
class _Progress:
    """The trials so far. What runs next follows from whole batches, never from their timing."""

    design: Design
    out: Path
    workers: list[Worker]
    tell: Callable[[str], object]
    records: dict[str, Record] = field(default_factory=dict)
    warned: set[str] = field(default_factory=set)
    saved_at: float = 0.0

    def summary(self) -> Sweep:
        return Sweep(list(self.records.values()), bool(self.design.search))

    def save(self) -> None:
        self.summary().write(self.out)
        self.saved_at = time.monotonic()

    def search(self, contests: dict[Labels, list[Trial]], searches: dict[Labels, Search]) -> None:
        for done in range(0, self.design.trials, self.design.batch):
            count = min(self.design.batch, self.design.trials - done)
            self.tell(f"Settings {done + 1} to {done + count} of {self.design.trials}")
            batch = {
                key: [_proposed(cells, settings) for settings in searches[key].ask(count)]
                for key, cells in contests.items()
            }
            self.try_out([trial for each in batch.values() for trials in each for trial in trials])
            for key, each in batch.items():
                searches[key].tell(list(map(self._least_error, each)))

    def _least_error(self, trials: list[Trial]) -> float:
        records = [self.records[trial.name] for trial in trials]
        return min(map(validation_error, grouped(records, lambda r: _option(r.trial)).values()))

    def try_out(self, trials: Sequence[Trial]) -> None:
        trials = list({t.name: t for t in trials if t.name not in self.records}.values())
        self.records |= {t.name: Record(t, t.folder(self.out), Outcome()) for t in trials}
        if self.design.prune:
            self._prune(trials)
        waiting = [t for t in trials if self.records[t.name].outcome.status == "waiting"]
        self._run(waiting, 1, lambda trial, outcome: self._note(trial, outcome, keep_short=True))

    def _prune(self, trials: Sequence[Trial]) -> None:
        """Train the first seed of each briefly, and keep those among the best third so far."""
        options = grouped(trials, _option)
        rivals = grouped(options, lambda option: option[0])
        firsts = [
            each[0]
            for (contest, _), each in options.items()
            if self.design.search or len(rivals[contest]) > _FEWEST_KEPT
        ]

        def note(first: Trial, outcome: Outcome) -> None:
            if outcome.status != "failed":
                outcome = Outcome(short=outcome.validation)
            for trial in options[_option(first)]:
                self._note(trial, outcome)

        self._run(firsts, _SHORT, note)
        shorts = {_option(r.trial): r.outcome.short for r in self.records.values()}
        known = [(contest, short) for (contest, _), short in shorts.items() if short is not None]
        errors = {key: sorted(each) for key, each in grouped(known, lambda e: e[0]).items()}
        for trial in trials:
            if (short := shorts[_option(trial)]) is not None:
                ranked = errors[_contest(trial)]
                kept = ranked[: max(_FEWEST_KEPT, math.ceil(_KEPT * len(ranked)))]
                if short > kept[-1][1]:
                    self._note(trial, Outcome("pruned", short=short))

    def _note(self, trial: Trial, outcome: Outcome, keep_short: bool = False) -> None:
        record = self.records[trial.name]
        outcome = replace(outcome, short=record.outcome.short) if keep_short else outcome
        self.records[trial.name] = replace(record, outcome=outcome)

    def _run(
        self, trials: Sequence[Trial], effort: float, note: Callable[[Trial, Outcome], None]
    ) -> None:
        missing = []
        for trial in trials:
            if outcome := stored_outcome(trial, self.out, effort):
                note(trial, outcome)
            else:
                missing.append(trial)
        ended = run_trials(self.workers, missing, self.out, effort)
        for count, (trial, outcome) in enumerate(ended, len(trials) - len(missing) + 1):
            note(trial, outcome)
            self.tell(f"[{count}/{len(trials)}] {_described(trial, outcome, effort)}")
            for message in [each for each in outcome.warnings if each not in self.warned]:
                self.warned.add(message)
                warnings.warn(message, stacklevel=2)
            if time.monotonic() > self.saved_at + _SECONDS_BETWEEN_SUMMARIES:
                self.save()


def _option(trial: Trial) -> tuple[Labels, Labels]:
    """Equal for the seeds of one competitor."""
    return _contest(trial), trial.labelled("chosen")


def _proposed(cells: list[Trial], settings: Settings) -> list[Trial]:
    for key, value in settings.items():
        changes = flattened({key: value})
        cells = [cell.with_settings(changes, (key, as_text(value), "chosen")) for cell in cells]
    return cells


def _described(trial: Trial, outcome: Outcome, effort: float) -> str:
    name = spelt(label[:2] for label in trial.labels)
    if outcome.status == "failed":
        return f"{name}: failed: {outcome.error}"
    figure = "done" if outcome.validation is None else f"validation error {outcome.validation:.4g}"
    return f"{name}: {figure}{' after a short trial' * (effort < 1)} ({outcome.seconds:.1f} s)"


def _require_results(found: Sweep, out: Path) -> None:
    errors = [record.outcome.error for record in found.records if record.outcome.error]
    if not found.choices:
        raise ValueError(f"no setting finished all its trials; the first failed with: {errors[0]}")
    if errors:
        warnings.warn(
            f"{len(errors)} of {len(found.records)} trials failed, and running the sweep again "
            f"retries them; the first: {errors[0]}",
            stacklevel=3,
        )
    for records in grouped(finished(found.records), lambda r: r.trial.data_key).values():
        if len({record.outcome.checksum for record in records}) > 1:
            raise ValueError(
                f"the data has changed since some trials in {out} were trained: use another --out"
            )


def _write_best(found: Sweep, out: Path) -> None:
    """The config of each choice, to train it as `fit` would."""
    chosen = [choice for choice in found.choices if choice.had_options]
    for choice in chosen:
        config = yaml.safe_load((choice.run / "config.yaml").read_bytes())
        for key in ECONOMIES:
            section, _, name = key.rpartition(".")
            config.get(section, config).pop(name, None)
        name = BEST_FILE if len(chosen) == 1 else f"best_{slug(choice.compared)}.yaml"
        write_atomically(out / name, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
