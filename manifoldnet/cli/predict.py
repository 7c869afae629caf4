"""Write a run's predictions y for new inputs, each with the radius that holds its target."""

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
        help="inputs x in any format that fit reads, or a folder of images",
    )
    parser.add_argument(
        "--data.x", dest="x", metavar="NAMES", help="their names, if not those of training: a,b,c"
    )
    parser.add_argument(
        "--data.sample_axis",
        dest="sample_axis",
        choices=["first", "last"],
        help="where samples lie",
    )
    parser.add_argument("--out", type=Path, required=True, help="a .npz, .csv, .h5 or .mat file")
    parser.add_argument(
        "--coverage", type=float, default=0.9, help="the share of targets within the radius: 0.9"
    )
    parser.add_argument("--rank", type=int, help="the columns of each frame, for a spectral head")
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
