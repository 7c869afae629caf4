"""Compare the test errors of several runs or sweeps.

It shows the settings that differ, and each run's difference from a reference
with a paired 95% confidence interval.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from manifoldnet.cli.console import add_trust, refuse_unknown

EXAMPLES = [
    "manifoldnet compare runs/small runs/large --out table.html",
    "manifoldnet compare runs/sweep --across data.rank --out table.csv",
]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN", help="the folder of a run or of a sweep")
    add(
        "--out",
        type=Path,
        action="append",
        default=[],
        help="a .html or .csv file; may be repeated",
    )
    add("--overwrite", action="store_true", help="replace --out if it exists")
    add("--across", metavar="KEY", help="add a table with a column for each value of this setting")
    add(
        "--reference",
        metavar="NAME",
        help="compare with the run whose name contains this (default: the first)",
    )
    add(
        "--every_setting",
        action="store_true",
        help="also show the settings that a sweep did not choose",
    )
    add_trust(parser)


def run(options: Namespace, overrides: list[str]) -> None:
    from manifoldnet._core.files import require_new, write_folder

    refuse_unknown("compare", overrides)
    for file in options.out:
        if file.suffix.lower() not in (".html", ".csv"):
            raise ValueError(f"--out is {file}: name a file that ends in .html or .csv")
        require_new(file, options.overwrite)
    from manifoldnet.training.comparison.comparing import compare

    names = ("across", "reference", "every_setting", "trust")
    comparison = compare(*options.runs, **{name: getattr(options, name) for name in names})
    for file in options.out:  # first, in case nobody reads the output
        if file.suffix.lower() == ".csv":
            write_folder(file.parent, {file.name: comparison.csv()})
        else:
            from manifoldnet.report.comparison import write_comparison

            write_comparison(comparison, file)
    print(comparison)
    for file in options.out:
        print("Wrote", file)
