"""`kerasprof diff A B`."""

import argparse
import sys
from typing import Any

from kerasprof.cli.parser import PATH_HELP, silence_stdout
from kerasprof.tables.quantities import positive, quantity


def add_to(commands: Any) -> None:
    summary = "compare two profiles, and tell a regression from noise"
    parser = commands.add_parser("diff", help=summary, description=summary)
    parser.add_argument("a", metavar="A", help=f"the baseline: {PATH_HELP}")
    parser.add_argument("b", metavar="B", help="the profile to hold against it")
    parser.add_argument("--top", metavar="N", default=15, help="how many rows to show (15)")
    parser.add_argument(
        "--fail-above",
        metavar="PERCENT",
        help="exit 1 if B's step is slower by more than this, such as 10%%, and beyond noise",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from kerasprof.comparison import diff
    from kerasprof.outputs.console import new_console, print_table

    given, top = arguments.fail_above, positive(arguments.top, "--top")
    limit = None if given is None else quantity(given, "share", "--fail-above")
    found = diff(arguments.a, arguments.b)
    try:
        print_table(new_console(), found.table(top))
    except BrokenPipeError:
        # `kerasprof diff ... | head` must still fail the build.
        silence_stdout()
    if limit is None or not found.is_slower(limit):
        return 0
    print(
        f"kerasprof: the step is {found.step_ms.relative:.1%} slower, beyond noise and over the "
        f"limit of {limit * 100:g}%.",
        file=sys.stderr,
    )
    return 1
