"""`kerasprof export PATH --format F --output FILE`."""

import argparse
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from kerasprof.cli.parser import PATH_HELP, add_query_flags, views_of
from kerasprof.cli.view import SECOND_HELP, pages_of
from kerasprof.errors import KerasProfError
from kerasprof.outputs.formats import FORMATS, check_view, render
from kerasprof.profile import Profile
from kerasprof.remote.transfers import write_to
from kerasprof.views import Query, build_view


def add_to(commands: Any) -> None:
    summary = "write a saved profile as a report, a table, a timeline or for pprof"
    parser = commands.add_parser("export", help=summary, description=summary)
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("second", metavar="B", nargs="?", help=f"for html, {SECOND_HELP}")
    add_export_flags(parser)
    add_query_flags(parser)
    parser.set_defaults(run=run)


def add_export_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, help="by default, that of FILE's suffix")
    parser.add_argument("--output", "-o", metavar="FILE", help="by default, standard output")


def run(arguments: argparse.Namespace) -> None:
    from kerasprof.loading import load

    views = views_of(arguments)
    output = Path(arguments.output or "-").expanduser()
    paths = [arguments.path, *filter(None, [arguments.second])]
    if output.is_file() and any(Path(path).exists() and output.samefile(path) for path in paths):
        raise KerasProfError(f"{output} is the profile itself. Choose another --output.")
    name = arguments.format or format_of(arguments.output, FORMATS)
    if name == "html":
        write_output(pages_of(paths, views), arguments.output)
    elif arguments.second:
        raise KerasProfError(f"{name} holds one profile. Compare two as html, or with `diff`.")
    else:
        export(load(arguments.path), views, name, arguments.output)


def export(
    profile: Profile, views: list[Query] | None, name: str | None, output: str | None
) -> None:
    name = name or format_of(output, FORMATS)
    for query in views or ():
        check_view(name, query, "--format")
        # A report would note a pattern that matches nothing, and a command must fail on it.
        build_view(profile, query)
    if output in (None, "-") and FORMATS[name].is_binary and sys.stdout.isatty():
        raise KerasProfError(f"{name} isn't text. Add --output profile{FORMATS[name].suffix}.")
    write_output(render(name, profile, views), output)


def write_output(content: bytes, output: str | None) -> None:
    if output is None or output == "-":
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        return
    try:
        write_to(output, content)
    except BrokenPipeError:
        raise
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or "that is no file's name"
        raise KerasProfError(f"Can't write {output}: {why}. Choose another --output.") from None


def format_of(output: str | None, names: Collection[str]) -> str:
    fitting = [name for name in names if (output or "").endswith(FORMATS[name].suffix)]
    if not fitting:
        why = f"The name {output} tells no format. " if output else ""
        raise KerasProfError(f"{why}Say which --format: {', '.join(names)}.")
    return max(fitting, key=lambda name: len(FORMATS[name].suffix))
