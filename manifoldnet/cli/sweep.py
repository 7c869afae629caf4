"""Train a run for each setting of a grid or a search, and choose among them on validation data.

A sweep file names a config and what to vary in it:

  config: base.yaml
  grid:
    model.optimizer.lr: [0.001, 0.003, 0.01]
    seed_everything: [0, 1, 2]

Seeds and folds are averaged, settings that change the targets are shown side by side, and the
others are chosen among. The same command goes on with a sweep that was stopped.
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
    add("--out", type=Path, required=True, help="the sweep's folder: new, empty, or its own")
    add("--workers", type=int, help="trials at once; by default one for each core, up to 8")
    add("--resume", action="store_true", help="go on although the sweep file has changed")


def run(options: Namespace, overrides: list[str]) -> None:
    refuse_unknown("sweep", overrides)
    from manifoldnet.training.sweeps.running import sweep

    tell = partial(print, flush=True)
    try:
        found = sweep(options.config, options.out, options.workers, options.resume, tell)
    except (KeyboardInterrupt, SystemExit):  # Lightning turns Ctrl-C into an exit
        raise SystemExit("stopped: the same command goes on from here") from None
    print(f"\n{found}")
