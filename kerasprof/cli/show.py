"""`kerasprof show PATH`."""

import argparse
from typing import Any


def add_to(commands: Any) -> None:
    parser = commands.add_parser("show", help="print a saved profile")
    parser.add_argument("path", help="a .kprof file, or a log directory for its latest one")
    parser.add_argument("--view")
    parser.add_argument("--order-by")
    parser.add_argument("--top")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from kerasprof.loading import load
    from kerasprof.outputs.console import new_console, print_report
    from kerasprof.views import parse_query

    given = {
        key: value for key in ("view", "order_by", "top") if (value := getattr(arguments, key))
    }
    default = [{"view": "layers", "order_by": "time", "top": 20}, {"view": "ops", "top": 10}]
    views = [parse_query(raw, "the options") for raw in ([given] if given else default)]
    print_report(new_console(), load(arguments.path), views)
