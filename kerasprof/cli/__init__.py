"""The `kerasprof` command. Each subcommand imports what it needs only when it runs."""

import argparse
import os
import sys
from collections.abc import Sequence

from kerasprof import __version__
from kerasprof.cli import show
from kerasprof.errors import KerasProfError

_COMMANDS = (show,)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="kerasprof", description="The profiler for Keras 3.")
    parser.add_argument("--version", action="version", version=f"kerasprof {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_to(commands)
    arguments = parser.parse_args(argv)
    try:
        return arguments.run(arguments) or 0
    except KerasProfError as error:
        from kerasprof.views.units import printable

        print(f"kerasprof: {printable(error)}", file=sys.stderr)
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
