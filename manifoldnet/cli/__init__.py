"""The `manifoldnet` command. It imports torch only after the arguments are parsed."""

import argparse
import atexit
import gc
from collections.abc import Sequence

from manifoldnet.cli import analyze, compare, evaluate, export, fit, predict, sweep
from manifoldnet.cli.console import run_command

COMMANDS = {
    "fit": fit,
    "sweep": sweep,
    "compare": compare,
    "evaluate": evaluate,
    "predict": predict,
    "export": export,
    "analyze": analyze,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default that of the command line, and return its exit status."""
    if arguments is None:  # the process is ours
        # Searching the libraries' objects for garbage would take a third of a short command.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    examples = "".join(f"  {command.EXAMPLES[0]}\n" for command in COMMANDS.values())
    parser = argparse.ArgumentParser(
        prog="manifoldnet",
        description="Train and evaluate networks whose answers are points of a manifold.",
        epilog=f"examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        description = command.__doc__ or ""
        subparser = commands.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            epilog="examples:\n" + "".join(f"  {line}\n" for line in command.EXAMPLES),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.add_arguments(subparser)
        subparser.add_argument("--traceback", action="store_true", help="show where an error arose")
    options, overrides = parser.parse_known_args(arguments)
    return run_command(lambda: COMMANDS[options.command].run(options, overrides), options.traceback)
