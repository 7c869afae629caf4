"""Write a run's model for use without this package, as torch.export (.pt2) and ONNX (.onnx).

Each file takes batches of raw inputs x and gives points y, and is checked against the model.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from manifoldnet.cli.console import add_run, refuse_unknown

EXAMPLES = [
    "manifoldnet export runs/mine --out model.onnx",
    "manifoldnet export runs/mine   # runs/mine/model.pt2 and runs/mine/model.onnx",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--out", type=Path, help="a .onnx or .pt2 file, or a folder for both; by default the run's"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")


def run(options: Namespace, overrides: list[str]) -> None:
    refuse_unknown("export", overrides)
    from manifoldnet.training.inference.checkpoint import load
    from manifoldnet.training.inference.exporting import (
        SUFFIXES,
        check_exportable,
        export,
        fits_onnx,
    )

    model = load(options.run, trust=options.trust)
    out = options.out or (options.run if options.run.is_dir() else options.run.parent)
    paths = [out]
    if out.is_dir() or not out.suffix:
        paths = [out / f"model{suffix}" for suffix in SUFFIXES]
        if not fits_onnx(model):
            print(f"ONNX has no complex arithmetic, so there is no {paths.pop()}")
    for path in paths:
        check_exportable(model, path, options.overwrite)
    for path in paths:
        difference = export(model, path, options.overwrite)
        print(f"Wrote {path}, which matches the model to {difference:.0e}")
