"""What the commands print: a table of results, or one line that says what is wrong."""

import re
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

from manifoldnet._core.messages import naming_settings

_VERDICTS = {
    "better": "the model is better",
    "worse": "the model is worse",
    "unclear": "no significant difference",
}
_CLASS_SCORES = {"calibration_error": "Expected calibration error", "nll": "Log loss"}


def run_command(command: Callable[[], None], traceback: bool = False) -> int:
    """Run `command` and return the exit status."""
    try:
        with warnings.catch_warnings(), naming_settings():
            warnings.showwarning = _show_warning
            command()
    except (Exception, KeyboardInterrupt) as error:
        if traceback or not (complaint := _complaint(error)):
            raise
        print("error:", " ".join(complaint.split()), file=sys.stderr)
        return 130 if isinstance(error, KeyboardInterrupt) else 2
    return 0


def _complaint(error: BaseException) -> str | None:
    """None for an error that is not the user's to mend."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, ValueError | OSError | ModuleNotFoundError):
        return str(error) or type(error).__name__
    if isinstance(error, MemoryError) or re.search("out of memory|can't allocate", str(error)):
        return "out of memory: use fewer or smaller samples, or a smaller batch"
    return None


def manifold_names() -> str:
    """The names of the built-in manifolds, read from their source, as importing it is slow."""
    sources = (Path(__file__).parents[1] / "manifolds").rglob("*.py")
    names = []
    for body in "".join(source.read_text("utf-8") for source in sources).split("\nclass "):
        # A class that declares no `names` has its own.
        declared, own = r'\n    names = \("(\w+)"', r"^([A-Z]\w*)\(Manifold\)"
        names += re.findall(declared if re.search(r"\n    names[ :]", body) else own, body)
    return ", ".join(sorted(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower() for name in names))


def refuse_unknown(command: str, words: list[str]) -> None:
    if words:
        raise ValueError(f"{command} has no option {words[0]}: manifoldnet {command} -h lists them")


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, help="the folder that fit wrote, or its model.ckpt")
    add_trust(parser)


def add_trust(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="let the saved run import classes from this package of yours",
    )


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device", type=_device, default="cpu", help="a torch device, such as cuda (default: cpu)"
    )


def _device(name: str) -> str:
    import torch

    try:
        torch.empty(0, device=name)
    except (AssertionError, RuntimeError, ImportError):
        raise ArgumentTypeError(f"there is no device {name} here: use cpu") from None
    return name


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("warning:", " ".join(str(message).split()), file=sys.stderr)


def quiet_lightning() -> None:
    """Hide Lightning's banners, and its advice that does not apply to data held in memory."""
    from manifoldnet.training.selection import isolation  # torch is slow to import

    isolation.quiet_lightning()


def print_errors(metrics: dict[str, Any]) -> None:
    if "targets" in metrics:
        for name, figures in metrics["targets"].items():
            print(f"Target {name}")
            print_errors(figures)
        return
    test = metrics["test"]
    folds = test.get("folds")
    samples = f"samples{{}}, by {folds}-fold cross-validation" if folds else "test samples{}"
    # The verdicts on classes compare accuracies.
    is_classes = all("accuracy" in each for each in [test, *metrics["baselines"].values()])
    title = "Accuracy" if is_classes else "Mean geodesic error ± standard error,"
    groups = test.get("groups", 0)
    of_groups = f" of {groups:,} group{'s' * (groups > 1)}" if groups else ""
    print(f"{title} on {test['samples']:,} {samples.format(of_groups)}")
    verdicts = _VERDICTS | ({"unclear": "too few groups to tell"} if 0 < groups < 5 else {})
    for name, figures in {"model": test, **metrics["baselines"]}.items():
        error = f" ± {figures['standard_error']:.2g}" if figures["standard_error"] else ""
        figure = (
            f"{figures['accuracy']:.2%}" if is_classes else f"{figures['geodesic']:#.4g}{error}"
        )
        verdict = verdicts.get(figures.get("model_is"), "")
        print(f"  {name.replace('_', ' '):<17} {figure:<20}  {verdict}".rstrip())
    if "snapshots_missed" in test:  # a reduced model depends on this more than on the distance
        rivals = {"model": test, **metrics["baselines"]}.items()
        missed = (
            f"{name.replace('_', ' ')} {each['snapshots_missed']:.2g}" for name, each in rivals
        )
        print("Relative projection error of the snapshots' leading modes:", ", ".join(missed))
    if not is_classes and (balls := metrics.get("conformal")):
        size = "{:.4g} to {:.4g}, depending on the input" if "radius_range" in balls else "{:.4g}"
        print(
            f"{balls['nominal']:.0%} error radius: "
            f"{size.format(*balls.get('radius_range', [balls['radius']]))}; "
            f"it covers {balls['coverage']:.1%} of the held-out targets"
        )
        if not balls["enough_data"]:
            print(f"  With so little held-out data, only {balls['promised']:.0%} is guaranteed.")
    for name, title in _CLASS_SCORES.items():
        if name in test:
            print(f"{title}: {test[name]:.4f}")
