"""`kerasprof compare "COMMAND A" "COMMAND B"`."""

import argparse
import sys
from typing import Any

from kerasprof.cli.parser import silence_stdout
from kerasprof.tables.quantities import quantity


def add_to(commands: Any) -> None:
    summary = "run two scripts, commits or environments in turns, and compare their warm steps"
    parser = commands.add_parser("compare", help=summary, description=summary)
    parser.add_argument("a", metavar="A", help='the baseline, in quotes: "python train.py"')
    parser.add_argument("b", metavar="B", help="the command to hold against it")
    parser.add_argument(
        "--fail-above",
        metavar="PERCENT",
        help="exit 1 if B is slower by more than this, such as 10%%, and beyond noise",
    )
    parser.add_argument("--budget", metavar="TIME", default="10min", help="at most this (10min)")
    parser.add_argument("--call", default="fit", help="such as fit:2 or predict (the first fit)")
    parser.add_argument("--logdir", metavar="DIR", help="write comparison.json and the profiles")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from kerasprof.config.schema import parse_logdir
    from kerasprof.trials.command import parse_command
    from kerasprof.trials.runner import Limits, parse_call
    from kerasprof.tuning.compare import compare, print_comparison

    given = arguments.fail_above
    limit = None if given is None else quantity(given, "share", "--fail-above")
    found = compare(
        parse_command(arguments.a),
        parse_command(arguments.b),
        parse_call(arguments.call),
        Limits(quantity(arguments.budget, "seconds", "--budget")),
        limit,
        arguments.logdir and parse_logdir(arguments.logdir),
    )
    try:
        print_comparison(found)
    except BrokenPipeError:
        # `kerasprof compare ... | head` must still fail the build.
        silence_stdout()
    if found.was_interrupted:
        return 130
    if limit is None or found.change <= limit:
        return 0
    over = f"B is {found.change:.1%} slower, over the limit of {limit * 100:g}%"
    if found.verdict != "slower":
        print(f"kerasprof: {over}, but that may be noise. Raise --budget.", file=sys.stderr)
        return 0
    print(f"kerasprof: {over} and beyond noise.", file=sys.stderr)
    return 1
