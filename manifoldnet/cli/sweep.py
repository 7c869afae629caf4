"""Run a grid or hyperparameter search, and choose the best setting.

A sweep file names a config and what to vary in it:

  config: base.yaml
  grid:
    model.optimizer.lr: [0.001, 0.003, 0.01]
    seed_everything: [0, 1, 2]

The choice uses the validation error, averaged over seeds and folds. Settings
that change the targets, such as data.rank, each get their own choice. To resume
an interrupted sweep, run the same command again.
"""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from manifoldnet.cli.console import refuse_unknown

EXAMPLES = [
    "manifoldnet sweep --config sweep.yaml --out runs/sweep",
    "manifoldnet sweep --config wider.yaml --out runs/sweep --resume --workers 4",
]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, required=True, help="the sweep file")
    add("--out", type=Path, required=True, help="a new or empty folder, or a sweep to resume")
    add("--workers", type=int, help="trials to run in parallel (default: one per core, up to 8)")
    add("--resume", action="store_true", help="resume even though the sweep file has changed")


def run(options: Namespace, overrides: list[str]) -> None:
    refuse_unknown("sweep", overrides)
    from manifoldnet.training.sweeps.running import sweep

    tell = partial(print, flush=True)
    try:
        found = sweep(options.config, options.out, options.workers, options.resume, tell)
    except (KeyboardInterrupt, SystemExit):  # Lightning turns Ctrl-C into an exit
        raise SystemExit("stopped: run the same command to resume") from None
    print(f"\n{found}")
