"""Predict the targets of new inputs, each with an error radius.

The output holds the predictions as `y`, and as `radius` the distance within
which each true target lies with probability --coverage. A classifier also
writes `label` and `probabilities`.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from manifoldnet.cli.console import add_device, add_run, refuse_unknown

EXAMPLES = [
    "manifoldnet predict runs/mine --data.path new.npz --out pred.npz",
    "manifoldnet predict runs/mine --data.path images/ --coverage 0.95 --out pred.csv",
]


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--data.path",
        dest="path",
        type=Path,
        required=True,
        help="the new inputs, in any format that fit reads",
    )
    parser.add_argument(
        "--data.x",
        dest="x",
        metavar="NAMES",
        help="the input arrays or columns, such as a,b,c (default: as in training)",
    )
    parser.add_argument(
        "--data.sample_axis",
        dest="sample_axis",
        choices=["first", "last"],
        help="the axis along which samples are stacked (default: first; detected in .mat files)",
    )
    parser.add_argument("--out", type=Path, required=True, help="a .npz, .csv, .h5 or .mat file")
    parser.add_argument(
        "--coverage", type=float, default=0.9, help="the probability for the radius (default: 0.9)"
    )
    parser.add_argument(
        "--rank", type=int, help="predict subspaces of another dimension (spectral models only)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    add_device(parser)


def run(options: Namespace, overrides: list[str]) -> None:
    refuse_unknown("predict", overrides)
    from manifoldnet.training.inference.prediction import predict

    count = predict(
        options.run,
        options.path,
        options.out,
        x=options.x and options.x.strip("[]"),
        sample_axis=options.sample_axis,
        coverage=options.coverage,
        device=options.device,
        trust=options.trust,
        overwrite=options.overwrite,
        rank=options.rank,
        tell=print,
    )
    print(f"Wrote {count:,} predictions to {options.out}")
