"""Writes the page of all tables, and the tables of the short page, from the result files."""

import re
from collections.abc import Iterator, Sequence

from experiments.benchmarks import groups
from experiments.benchmarks.row import Entry, Record, Row, fastest
from experiments.benchmarks.timing import duration, figure

_OPENING = """# Benchmark tables

`python -m experiments.benchmarks --render` generates this page, so do not edit it.
[Performance](performance.md) gives the machines and the method. A ratio is the fastest peer's time
over ours."""


def lines(row: Entry, record: Record, device: str) -> list[dict[str, str]]:
    if "failed" in record:
        return [{"": row.name, "Note": f"failed ({record['failed']})"}]
    return row.lines(record, device)


def markdown(cells: Sequence[dict[str, str]]) -> str:
    """A table without its empty columns. The key "" stands for the first heading."""
    if not cells:
        return "Not measured."
    headings = list(dict.fromkeys(key for line in sorted(cells, key=len)[::-1] for key in line))
    cells = [{key or headings[0]: cell for key, cell in line.items()} for line in cells]
    headings = [key for key in headings if any(line.get(key) for line in cells)]
    body = [[line.get(key, "").replace("|", r"\|") for key in headings] for line in cells]
    rows = [headings, ["---"] * len(headings), *body]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def full_page(runs: Sequence[Record]) -> str:
    """A section for each group, with its docstring as title and text."""
    parts = [_OPENING]
    for name in groups.names():
        parts.append(f"## {(groups.load(name).__doc__ or name).strip()}")
        for run in runs:
            device, measured = run["device"], _measured(run, name)
            if cells := [line for row, record in measured for line in lines(row, record, device)]:
                parts.append(f"{device.upper()}:\n\n{markdown(cells)}")
    return "\n\n".join(parts) + "\n"


def short_page(page: str, runs: Sequence[Record]) -> str:
    """The hand-written page, with each of its `<!-- table NAME -->` blocks filled."""
    tables = {
        "machines": [_machine(run) for run in runs],
        "headlines": _headlines(runs),
        "counts": [_counts(run) for run in runs],
        "losses": [line for run in runs if run["device"] == "cpu" for line in _losses(run)],
    }
    return re.sub(
        r"<!-- table (\w+) -->.*?<!-- end -->",
        lambda block: f"<!-- table {block[1]} -->\n\n{markdown(tables[block[1]])}\n\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


def _measured(run: Record, group: str) -> list[tuple[Entry, Record]]:
    records = run["groups"].get(group, {})
    return [(row, records[row.name]) for row in groups.load(group).ROWS if row.name in records]


def _races(run: Record, group: str) -> Iterator[tuple[float, str, Row, Record]]:
    """The ratio and the fastest peer of each row that has one."""
    for row, record in _measured(run, group):
        if isinstance(row, Row):
            peer, ratio = fastest(record)
            if peer:
                yield ratio, peer, row, record


def _machine(run: Record) -> dict[str, str]:
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    return {"Device": run["device"].upper(), "Machine": run["machine"], "Software": versions}


def _headlines(runs: Sequence[Record]) -> list[dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for run in runs:
        for ratio, peer, row, _ in _races(run, "headline"):
            line = found.setdefault(row.name, {"Work": row.name})
            line[run["device"].upper()] = f"**{figure(ratio)}x** {peer}"
    return list(found.values())


def _counts(run: Record) -> dict[str, str]:
    ratios = [race[0] for group in groups.names() for race in _races(run, group)]
    return {
        "Device": run["device"].upper(),
        "At least twice as fast": str(sum(ratio >= 2 for ratio in ratios)),
        "Up to twice as fast": str(sum(1 <= ratio < 2 for ratio in ratios)),
        "Slower": str(sum(ratio < 1 for ratio in ratios)),
    }


def _losses(run: Record) -> list[dict[str, str]]:
    """The worst row of each group, if a peer wins it."""
    races = (sorted(_races(run, group), key=lambda race: race[0]) for group in groups.names())
    worst = sorted((each[0] for each in races if each), key=lambda race: race[0])
    return [
        {"Work": row.name, "Ours": duration(record["ours"]), "Ratio": f"{figure(ratio)}x {peer}"}
        for ratio, peer, row, record in worst
        if ratio < 1
    ]
