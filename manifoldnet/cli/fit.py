"""Train a model, compare it with baselines, and write a report.

Give a file of inputs and targets with --data.path, and the kind of target with
--manifold. Unless you name a model, fit tries several and keeps the best.

Any setting of a config is an option too, such as --trainer.max_epochs 10 or
--model.optimizer.lr 1e-3. --print_config lists them all.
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
    "manifoldnet fit --data.path photos/ --manifold classes --out runs/photos",
    "manifoldnet fit --config grassmannnet --out runs/demo",
    "manifoldnet fit --config subject_folders --data.path faces/ --data.rank 3 --out runs/mine",
    "manifoldnet fit --out runs/mine --resume",
    "manifoldnet fit --init runs/mine --data.path more.npz --out runs/more",
]
# The parser of the config reads these, but it needs torch, so they are only described here.
DATA_OPTIONS = """\
--data.path PATH      a .npz, .mat, .h5, .pt or .parquet file; a .csv or .xlsx
                      table, which may name a file for each sample; or a folder
--data.x NAMES        the input arrays or columns, such as a,b or 'acc_*'
                      (default: x, or x0, x1, ...)
--data.y NAMES        the target arrays or columns (default: y, or y0, y1, ...)
--data.group NAME     the column whose samples must stay together in a split
                      (default: group or subject, if there is one)
--data.variables NAMES
                      the columns or array to read from each sample's own file
--data.rank P         reduce each matrix of snapshots to its P leading modes
--data.mass FILE      the mass matrix that defines the inner product
--data.quaternion {xyzw,wxyz}
                      the component order of quaternions
--data.size N         resize images to N x N
--data.length N       cut or repeat each recording's file to N steps
--data.test_path PATH
                      your own test set (default: a random split)
--data.skip_bad true  skip invalid samples instead of stopping"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument_group("data options", DATA_OPTIONS)
    parser.add_argument(
        "--manifold",
        metavar="NAME",
        help=f"the manifold of the targets: {manifold_names()}; classes for labels; or a list "
        "such as [so,euclidean] for several targets",
    )
    parser.add_argument(
        "--out", type=Path, metavar="FOLDER", help="a new or empty folder for the run"
    )
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        help="a YAML file, or the name of a built-in config; if repeated, the later one overrides",
    )
    parser.add_argument(
        "--init",
        metavar="RUN",
        help="fine-tune a finished run, on more data or for more epochs",
    )
    parser.add_argument("--resume", action="store_true", help="resume the interrupted run in --out")
    parser.add_argument("--print_config", action="store_true", help="print every setting and exit")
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
        targets = f"{len(data.classes):,} classes" if data.classes else data.splits.manifold
        shapes = f"from inputs of {data.input_text()} to {targets}"
        print(f"Training on {len(train):,} samples{groups}, {shapes}", flush=True)
    again = f"resume with manifoldnet fit --out {shlex.quote(str(options.out))} --resume"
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
        raise OSError(f"{error}; when that is fixed, {again}") from error
