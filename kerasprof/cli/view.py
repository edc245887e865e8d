"""`kerasprof view PATH [B]`."""

import argparse
from typing import Any

from kerasprof.cli.parser import PATH_HELP

SECOND_HELP = "a second profile, to compare with PATH as its baseline"


def add_to(commands: Any) -> None:
    summary = "open a profile in the browser"
    parser = commands.add_parser("view", help=summary, description=summary)
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("second", metavar="B", nargs="?", help=SECOND_HELP)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from kerasprof.loading import load
    from kerasprof.outputs.showing import show_pages

    *baseline, profile = map(load, filter(None, [arguments.path, arguments.second]))
    show_pages(profile, *baseline)
