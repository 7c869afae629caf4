"""The `manifoldnet` command. It imports torch only after the arguments are parsed."""

import argparse
import atexit
import gc
from collections.abc import Sequence

from manifoldnet import __version__
from manifoldnet.cli import analyze, compare, evaluate, export, fit, predict, sweep
from manifoldnet.cli.console import run_command

COMMANDS = {
    "fit": fit,
    "predict": predict,
    "evaluate": evaluate,
    "export": export,
    "sweep": sweep,
    "compare": compare,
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
        description="Train and use models that predict subspaces, directions, rotations, SPD\n"
        "matrices, shapes or classes. `manifoldnet COMMAND --help` describes a command.",
        epilog=f"examples:\n{examples}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"manifoldnet {__version__}")
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )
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
        subparser.add_argument(
            "--traceback", action="store_true", help="print the traceback of an error"
        )
    options, overrides = parser.parse_known_args(arguments)
    return run_command(lambda: COMMANDS[options.command].run(options, overrides), options.traceback)
