"""Time manifoldnet beside its peers, and rewrite its tables in docs/reference."""

import argparse
import re
import time
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path

from experiments.benchmarks import groups, results, tables
from experiments.benchmarks.row import Entry, describe
from experiments.benchmarks.timing import Clock
from manifoldnet._core.files import write_atomically

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "performance.md"
TABLES = "benchmark-tables.md"


def run(rows: Sequence[tuple[str, Entry]], clock: Clock, path: Path | None, limit: float) -> int:
    """Measure, print and save each row in turn. Returns how many failed."""
    found, start, failures = results.blank(clock.device), time.monotonic(), 0
    warnings.filterwarnings("ignore", module="scipy|torch.jit")  # set off by peers
    if path:
        results.merge(found, path)  # a refusal should come before the work
    for done, (group, row) in enumerate(rows):
        if time.monotonic() - start > limit:
            print(f"Out of time, with {len(rows) - done} rows left.")
            break
        try:
            record = row.measure(clock)
        except Exception as error:
            traceback.print_exc(-2)
            record, failures = {"failed": describe(error)}, failures + 1
        for line in tables.lines(row, record, clock.device):
            (_, name), *cells = line.items()
            text = " | ".join([name, *(f"{key}: {cell}" for key, cell in cells if cell)])
            print(f"{time.monotonic() - start:4.0f}s {text.replace('**', '')}", flush=True)
        if path:
            results.merge(found | {"groups": {group: {row.name: record}}}, path)
    return failures


def render() -> None:
    from experiments.benchmarks import chart  # matplotlib is slow to import

    runs = [results.read(path) for path in sorted(results.FOLDER.glob("*.json"))]
    write_atomically(PAGE, tables.short_page(PAGE.read_text(encoding="utf-8"), runs))
    write_atomically(PAGE.with_name(TABLES), tables.full_page(runs))
    chart.draw(runs, PAGE.parents[1] / "images" / "performance.png")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m experiments.benchmarks", description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", help=f"any of {', '.join(groups.names())}; all by default")
    add("--only", metavar="PATTERN", default="", help="the rows whose names match this expression")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--results", type=Path, metavar="PATH", help="save here, and leave the pages as they are")
    add("--minutes", type=float, default=float("inf"), help="start no row after this long")
    add("--quick", action="store_true", help="only check that rows run and agree, on a few items")
    add("--render", type=Path, nargs="*", metavar="PATH", help="time nothing; merge these files in")
    options = parser.parse_args(arguments)

    if options.render is not None:
        for saved in map(results.read, options.render):
            results.merge(saved, results.FOLDER / f"{saved['device']}.json")
        render()
        return 0
    if unknown := set(options.groups) - set(groups.names()):
        parser.error(f"no group {', '.join(unknown)}: choose from {', '.join(groups.names())}")
    if options.quick and options.results:
        parser.error("the figures of --quick mean nothing, so they cannot be saved")
    rows = [
        (name, row)
        for name in options.groups or groups.names()
        for row in groups.load(name).ROWS
        if re.search(options.only, row.name, re.IGNORECASE)
    ]
    if not rows:
        parser.error(f"no row's name matches {options.only!r}")
    publish = not (options.quick or options.results)
    path = results.FOLDER / f"{options.device}.json" if publish else options.results
    failures = run(rows, Clock(options.device, options.quick), path, 60 * options.minutes)
    if publish:
        render()
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
