"""Score a trained model and its baselines on test data.

By default it uses the run's own test split. With --data.path FILE it tests on
all of another file. If the run's data has moved, give its new path there.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from manifoldnet.cli.console import add_device, add_run, print_errors

EXAMPLES = [
    "manifoldnet evaluate runs/mine",
    "manifoldnet evaluate runs/mine --data.path new.npz --out runs/mine-on-new",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--out", type=Path, help="a new folder for metrics.json and report.html")
    add_device(parser)


def run(options: Namespace, overrides: list[str]) -> None:
    from manifoldnet._core.files import require_empty, write_folder

    if options.out:
        require_empty(options.out, "choose another --out")
    from manifoldnet.training.runs import METRICS_FILE, evaluate_run

    result = evaluate_run(options.run, overrides, options.trust, options.device)
    for line in result.evaluation.data.summary():
        print(line)
    print_errors(result.metrics())
    if options.out:
        from manifoldnet.report.page import REPORT_FILE, report_page

        page = report_page(result, options.out)
        write_folder(options.out, {METRICS_FILE: result.metrics_text(), REPORT_FILE: page})
        print("Report:", options.out / REPORT_FILE)
