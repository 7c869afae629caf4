"""The tables of a comparison."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from statistics import fmean, stdev

from manifoldnet._core.messages import names_own_arguments
from manifoldnet.training.comparison.entries import Difference, Entry
from manifoldnet.training.comparison.saved_run import read_run
from manifoldnet.training.keys import plain_key
from manifoldnet.training.sweeps.summary import (
    SUMMARY_FILE,
    Record,
    Sweep,
    by_labels,
    finished,
    read_sweep,
)
from manifoldnet.training.sweeps.tables import Row, aligned, as_csv, mean_and_spread, spelt
from manifoldnet.training.sweeps.trial import grouped

MOST_ENTRIES = 200
_CHOSEN = {"settings": "as chosen"}


@names_own_arguments
def compare(
    *runs: str | os.PathLike[str],
    across: str | None = None,
    reference: str | None = None,
    every_setting: bool = False,
    trust: Iterable[str] = (),
) -> "Comparison":
    """Compare the test errors of finished runs and sweeps. Their data is not needed.

    A run without errors.npz is scored again from its data. If that is gone too, its mean error is
    compared without an interval.

    Args:
        *runs: Their folders. A sweep gives a row for each of its choices, over seeds and folds.
        across: A setting, such as data.rank, whose values become the columns of an overview.
        reference: A part of the name of the rows that the others are compared with. By default
            each is compared with the first that was tested on its samples.
        every_setting: Also give rows to the settings that a sweep did not choose, as happens
            anyway where there would be just one row.
        trust: Packages of your own that a run may import, if it has to be scored again.

    Returns:
        A comparison to `print`, with its `rows()` and `csv()`; `report.write_comparison` makes
        its page.

    Examples:
        >>> print(mn.training.compare("runs/small", "runs/large"))  # doctest: +SKIP
    """
    folders = list(dict.fromkeys(map(Path, runs)))
    if not folders:
        raise ValueError("there is nothing to compare: give the folders of runs or sweeps")
    names = [folder.resolve().name for folder in folders]
    names = names if len(set(names)) == len(names) else list(map(str, folders))
    listed, notes = list[tuple[str, list[Path], dict[str, str]]](), list[str]()
    for name, folder in zip(names, folders, strict=True):
        if not (folder / SUMMARY_FILE).exists():
            listed.append((name, [folder], {}))
            continue
        found = read_sweep(folder)
        alone = len(folders) == 1 and len(found.choices) == 1
        for labels, records in _rows_of(found, every_setting or alone):
            labels = labels if len(folders) == 1 and labels else {"sweep": name} | labels
            listed.append((_name(labels), [record.run for record in records], labels))
        notes += _notes_on(found, name)
    if not 0 < len(listed) <= MOST_ENTRIES:
        raise ValueError(f"{len(listed)} runs or settings have finished: give 1 to {MOST_ENTRIES}")
    read = cache(partial(read_run, trust=list(trust)))
    entries = [Entry(name, list(map(read, paths)), labels) for name, paths, labels in listed]
    return Comparison(entries, across and plain_key(across), reference, notes)


def _rows_of(found: Sweep, every_setting: bool) -> Iterator[tuple[dict[str, str], list[Record]]]:
    for choice in found.choices:
        others = by_labels(finished(choice.records), "chosen") if every_setting else {}
        runs = {record.run for record in choice.tested}
        own = next((key for key, each in others.items() if {r.run for r in each} == runs), ())
        mark = _CHOSEN if others and choice.had_options else {}
        yield dict(choice.compared + own) | mark, choice.tested
        yield from (
            (dict(choice.compared + labels), records)
            for labels, records in others.items()
            if labels != own
        )


def _name(labels: dict[str, str]) -> str:
    """The value of a setting needs its key, but a name stands alone."""
    words = (f"{k.rpartition('.')[2]} {v}" if "." in k else v for k, v in labels.items())
    return ", ".join(words)


def _notes_on(found: Sweep, name: str) -> Iterator[str]:
    if any(choice.had_options for choice in found.choices):
        yield f"In {name}, each split chose its settings on its own validation samples."
    lacking = sum(record.outcome.status in ("waiting", "failed") for record in found.records)
    if lacking:
        yield f"In {name}, {lacking} of {len(found.records)} trials have failed or have yet to run."


@dataclass
class Comparison:
    """The result of `compare`. `print` shows its tables.

    Attributes:
        entries: One for each row: a run, or the runs of one setting of a sweep.
        across: The setting whose values are the columns of the overview, if any.
        reference: A part of the name of the rows that the others are compared with.
        remarks: Notes on the sweeps among them.
    """

    entries: list[Entry]
    across: str | None = None
    reference: str | None = None
    remarks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.reference and not any(self.reference in entry.name for entry in self.entries):
            raise ValueError(f"no row's name holds {self.reference}, as in {self.entries[0].name}")
        if self.across and not any(self.across in e.settings | e.labels for e in self.entries):
            known = ", ".join(self.differing) or "none"
            raise ValueError(f"no run has a setting {self.across}; those that differ are: {known}")

    @cached_property
    def test_sets(self) -> dict[Entry, int]:
        """Entries that were tested on the same samples and targets have one number, from 1."""
        firsts, numbers = list[Entry](), {}
        for entry in self.entries:
            first = next(filter(entry.has_the_samples_of, firsts), entry)
            firsts += [entry] * (first is entry)
            numbers[entry] = firsts.index(first) + 1
        return numbers

    @cached_property
    def differences(self) -> dict[Entry, tuple[Entry, Difference]]:
        """For each entry that has a reference: that, and by how much its own error is greater."""
        order = sorted(self.entries, key=lambda entry: (self.reference or "") not in entry.name)
        found = {}
        for place, entry in enumerate(order):
            for other in sorted(order[:place], key=lambda e: not self._tested_alike(e, entry)):
                if difference := entry.minus(other):
                    found[entry] = other, difference
                    break
        return {entry: found[entry] for entry in self.entries if entry in found}

    def _tested_alike(self, one: Entry, other: Entry) -> bool:
        return self.test_sets[one] == self.test_sets[other]

    @cached_property
    def differing(self) -> list[str]:
        """The keys of the settings that differ. Where classes do, their arguments need not."""
        pairs = dict.fromkeys(pair for entry in self.entries for pair in entry.settings.items())
        return [key for key, each in grouped(pairs, lambda p: p[0]).items() if len(each) > 1]

    def caution(self) -> str:
        """A warning that the runs were tested on different samples; empty if they were not."""
        count = max(self.test_sets.values())
        if count == 1:
            return ""
        return (
            f"These runs were tested on different samples or targets, in {count} test sets. Errors "
            "compare only within one; a difference across two uses the samples that both have."
        )

    def notes(self) -> list[str]:
        """The sentences that explain the tables."""
        notes = list(self.remarks)
        if any("accuracy" in entry.runs[0].metrics["test"] for entry in self.entries):
            notes.append("For classes, the error is the misclassification rate.")
        if any(len(entry.runs) > 1 for entry in self.entries):
            notes.append("± is the standard deviation over seeds and folds.")
        if self.differences:
            notes.append(
                "A difference is the row's error minus its reference's, sample by sample. Its 95% "
                "interval allows for groups of samples, and for seeds where there are several."
            )
        if unknown := [entry.name for entry in self.entries if not entry.by_content]:
            notes.append(
                f"The test samples of {'; '.join(unknown)} were not stored and could not be read "
                "again, so they are known by their settings alone, and an interval may be missing."
            )
        return notes

    def tables(self) -> dict[str, list[Row]]:
        """The rows of each table by its title, with every figure as text."""
        settings = [{"run": entry.name} | self._own_settings(entry) for entry in self.entries]
        tables = {
            f"Test error by {self.across}": self.across and self._overview(self.across),
            "Test errors": list(map(self._errors, self.entries)),
            "Settings that differ": self.differing and settings,
        }
        return {title: rows for title, rows in tables.items() if rows}

    def _own_settings(self, entry: Entry) -> dict[str, str]:
        return {key: entry.settings.get(key, "") for key in self.differing}

    def _errors(self, entry: Entry) -> Row:
        test = entry.runs[0].metrics["test"]
        error = "accuracy" not in test and test.get("standard_error")  # it is that of the distance
        row = {
            "#": self.entries.index(entry) + 1,
            "run": entry.name,
            "test set": self.test_sets[entry] if self.caution() else "",
            "samples": f"{entry.samples:,}",
            "runs": len(entry.runs) if any(len(e.runs) > 1 for e in self.entries) else "",
            "error": mean_and_spread(entry.errors),
            "standard error": f"{error:.2g}" if error and len(entry.runs) == 1 else "",
        }
        if entry not in self.differences:
            return row
        other, gap = self.differences[entry]
        shared = "" if self._tested_alike(entry, other) else f", on {gap.samples:,} shared samples"
        return row | {
            "against": f"#{self.entries.index(other) + 1}{shared}",
            "difference": f"{gap.mean:+.3g}",
            "95% interval": "" if gap.low is None else f"{gap.low:+.3g} to {gap.high:+.3g}",
            "verdict": gap.verdict,
        }

    def _overview(self, across: str) -> list[Row]:
        """A block of rows for each series of test sets, with its baselines."""

        def name(entry: Entry) -> str:
            own = entry.labels or self._own_settings(entry)
            left_out = (across, *_CHOSEN) if across in entry.labels else (across,)
            others = {key: value for key, value in own.items() if key not in left_out}
            return (_name(others) if entry.labels else spelt(others.items())) or "model"

        def row(title: str, cells: Sequence[tuple[Entry, list[float]]]) -> Row:
            columns = grouped(cells, lambda c: (c[0].settings | c[0].labels).get(across, "none"))
            texts = {k: [mean_and_spread(errors) for _, errors in v] for k, v in columns.items()}
            return {"run": title} | {key: "; ".join(each) for key, each in texts.items()}

        rows, lines = [], grouped(self.entries, name).values()
        for block in grouped(lines, lambda line: tuple(self.test_sets[e] for e in line)).values():
            rows += [row(name(line[0]), [(e, e.errors) for e in line]) for line in block]
            scored = {entry: entry.baselines() for entry in block[0]}
            for baseline in dict.fromkeys(key for each in scored.values() for key in each):
                cells = [(entry, each.get(baseline, [])) for entry, each in scored.items()]
                rows.append(row(f"baseline: {baseline.replace('_', ' ')}", cells))
        return rows

    def rows(self) -> list[Row]:
        """One for each entry, with its figures as numbers."""
        rows = []
        for entry in self.entries:
            errors, (other, gap) = entry.errors, self.differences.get(entry, (None, None))
            paired = dict(zip(("difference", "paired_samples", "low", "high"), gap or [None] * 4))  # noqa: B905
            rows.append(
                {"run": entry.name, "test_set": self.test_sets[entry], "samples": entry.samples}
                | {"runs": len(errors), "error": fmean(errors)}
                | {"spread": stdev(errors) if len(errors) > 1 else None}
                | {"against": other and other.name, **paired, "verdict": gap and gap.verdict}
                | {f"baseline_{name}": fmean(each) for name, each in entry.baselines().items()}
                | self._own_settings(entry)
            )
        return rows

    def csv(self) -> str:
        """The `rows` as the text of a CSV file."""
        return as_csv(self.rows())

    def __str__(self) -> str:
        tables = (f"{title}\n{aligned(rows)}" for title, rows in self.tables().items())
        return "\n\n".join(filter(None, [self.caution(), *tables, "\n".join(self.notes())]))
