"""Export a trained model to ONNX (.onnx) or torch.export (.pt2).

The file runs without this package. It takes a batch of unscaled inputs `x` and
returns `y`. It is checked against the model before it is saved.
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
        "--out",
        type=Path,
        help="a .onnx or .pt2 file, or a folder for both (default: the run's folder)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")


def run(options: Namespace, overrides: list[str]) -> None:
    refuse_unknown("export", overrides)
    from manifoldnet.training.inference.checkpoint import load
    from manifoldnet.training.inference.exporting import (
        SUFFIXES,
        check_exportable,
        export,
        onnx_obstacle,
    )

    model = load(options.run, trust=options.trust)
    out = options.out or (options.run if options.run.is_dir() else options.run.parent)
    paths = [out]
    if out.is_dir() or not out.suffix:
        paths = [out / f"model{suffix}" for suffix in SUFFIXES]
        if obstacle := onnx_obstacle(model):
            print(f"Skipping {paths.pop()}. {obstacle}")
    for path in paths:
        check_exportable(model, path, options.overwrite)
    for path in paths:
        difference = export(model, path, options.overwrite)
        print(f"Wrote {path} (largest relative difference from the model: {difference:.0e})")
