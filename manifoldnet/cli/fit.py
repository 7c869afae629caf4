"""Train a model, score it beside the baselines, and write a report.

--data.path names your own file of arrays, or table, with inputs x, targets y and, optionally, each
sample's group. With no model named, a few that suit the data are tried, and the best is kept.

Any key of the config can be overridden, as in --data.rank 3, --trainer.max_epochs 10 or
--model.optimizer.lr 1e-3; --print_config lists them all.
"""

import os
import shlex
import warnings
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from manifoldnet.cli.console import add_trust, manifold_names, print_errors, quiet_lightning

EXAMPLES = [
    "manifoldnet fit --data.path mine.npz --manifold grassmann --out runs/mine",
    "manifoldnet fit --data.path poses.csv --manifold so --data.quaternion xyzw --out runs/poses",
    "manifoldnet fit --config grassmannnet --out runs/demo",
    "manifoldnet fit --config subject_folders --data.path faces/ --data.rank 3 --out runs/mine",
    "manifoldnet fit --out runs/mine --resume",
    "manifoldnet fit --init runs/mine --data.path more.npz --out runs/more",
]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        help="a YAML file or the name of a shipped config; a later one overrides an earlier one",
    )
    parser.add_argument(
        "--manifold",
        metavar="NAME",
        help=f"where the targets lie: {manifold_names()}, or classes for labels; a list such as "
        "[so,euclidean] for several targets",
    )
    parser.add_argument("--out", type=Path, help="the run's folder, new or empty")
    parser.add_argument(
        "--init",
        metavar="RUN",
        help="start from a finished run and its settings, for more data or more epochs",
    )
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out")
    parser.add_argument("--print_config", action="store_true", help="print every setting and stop")
    add_trust(parser)


def run(options: Namespace, overrides: list[str]) -> None:
    if options.out is None and not options.print_config:
        raise ValueError("--out is missing: name a folder for the run, such as --out runs/mine")
    from manifoldnet.report import write_report
    from manifoldnet.training.config.settings import CONFIG_FILE, dump_config, plan_run
    from manifoldnet.training.runs import (
        fit,
        may_be_later_process,
        require_new_run,
        saved_config,
        stored_header,
    )

    quiet_lightning()
    launched = any(os.environ.get(name, "1") != "1" for name in ("WORLD_SIZE", "SLURM_NTASKS"))
    quiet = launched and may_be_later_process()  # the first one says the same
    if quiet:
        warnings.simplefilter("ignore", UserWarning)
    configs = options.config
    if options.manifold:
        overrides = [*overrides, f"--data.manifold={options.manifold}"]
    if options.init:
        overrides = [*overrides, f"--init={options.init}"]
    if options.resume and options.out and not (configs or options.manifold or options.init):
        configs = [saved_config(options.out, options.trust)]
    if not options.resume and not options.print_config:
        require_new_run(options.out)  # before the data is read, which may take long
    stored = stored_header(options.out) if options.resume and options.out else None
    config, data = plan_run(*configs, overrides=overrides, stored=stored, trust=options.trust)
    if options.print_config:
        print(dump_config(config), end="")
        return
    if not quiet:
        for line in [*data.summary(), *(data.start.notes if data.start else ())]:
            print(line)
        train = (config["refit"] and data.all_samples()) or data.splits.train
        groups = f" in {len(train.groups):,} groups" if len(train.groups) > 1 else ""
        shapes = f"from {data.input_text()} to {data.splits.manifold}"
        print(f"Training on {len(train):,} samples{groups}, {shapes}", flush=True)
    again = f"go on with manifoldnet fit --out {shlex.quote(str(options.out))} --resume"
    try:
        result = fit(config, options.out, options.resume, data, partial(print, flush=True))
        if result.is_first:
            report = write_report(result, options.out)  # first, in case nobody reads the output
            print_errors(result.metrics())
            print("Report:", report)
    except (KeyboardInterrupt, SystemExit):  # Lightning turns Ctrl-C and SIGTERM into an exit
        begun = (options.out / CONFIG_FILE).exists()
        raise SystemExit(f"stopped: {again}" if begun else "stopped") from None
    except OSError as error:
        if isinstance(error, FileExistsError) or not (options.out / CONFIG_FILE).exists():
            raise
        raise OSError(f"{error}; when that is mended, {again}") from error
