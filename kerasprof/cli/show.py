"""`kerasprof show PATH`."""

import argparse
from typing import Any

from kerasprof.cli.parser import PATH_HELP, add_query_flags, views_of
from kerasprof.profile import Profile
from kerasprof.views import Query, build_view
from kerasprof.views.report.contents import report_of


def add_to(commands: Any) -> None:
    summary = "print a saved profile's report, or one view of it"
    parser = commands.add_parser("show", help=summary, description=summary)
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    add_query_flags(parser)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from kerasprof.loading import load

    views = views_of(arguments)
    show(load(arguments.path), views)


def show(profile: Profile, views: list[Query] | None) -> None:
    from kerasprof.outputs.console import new_console, print_report, print_view

    if views is None:
        print_report(new_console(), report_of(profile))
    for query in views or ():
        print_view(new_console(), profile, build_view(profile, query))
