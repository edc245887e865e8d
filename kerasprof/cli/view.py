"""`kerasprof view PATH [B]`."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from kerasprof.cli.parser import PATH_HELP
from kerasprof.errors import KerasProfError

SECOND_HELP = "a second profile, to compare with PATH as its baseline"


def add_to(commands: Any) -> None:
    summary = "open a profile in the browser"
    parser = commands.add_parser("view", help=summary, description=summary)
    parser.add_argument("path", metavar="PATH", help=PATH_HELP)
    parser.add_argument("second", metavar="B", nargs="?", help=SECOND_HELP)
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    import tempfile
    import webbrowser

    from kerasprof.loading import load
    from kerasprof.outputs.html import render

    first = load(arguments.path)
    if arguments.second is None:
        content = render(first, None)
    else:
        content = render(load(arguments.second), None, baseline=first)
    try:
        # It outlives the command, since the browser reads it later. Only its owner can read it.
        handle, name = tempfile.mkstemp(prefix="kerasprof-", suffix=".html")
        with os.fdopen(handle, "wb") as file:
            file.write(content)
    except OSError as error:
        raise KerasProfError(
            f"Can't write the report to a temporary folder: {error.strerror}. "
            "Choose a place with `kerasprof export PATH --output report.html`."
        ) from None
    print(f"The report is in {name}", flush=True)
    if not (_has_browser() and webbrowser.open(Path(name).as_uri())):
        print("No browser could be opened here. Copy that one file to a machine that has one.")


def _has_browser() -> bool:
    """With no screen, Python would start a text browser, which can't run the page."""
    return sys.platform in ("darwin", "win32") or any(
        os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    )
