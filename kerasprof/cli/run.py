"""`kerasprof run script.py [args]`: profile a script that is left unchanged."""

import argparse
import contextlib
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

import kerasprof
from kerasprof.cli.after_import import after_keras_import
from kerasprof.cli.parser import add_query_flags, query_options, views_of
from kerasprof.errors import KerasProfError, warn

_SETTINGS = {
    "steps": ("A-B", "the steps to trace; by default five warm ones"),
    "phase": ("PHASE", "train, evaluate or predict; by default whatever runs"),
    "logdir": ("DIR", "where to write; by default a new folder under logs/"),
}


def add_to(commands: Any) -> None:
    summary = "profile the fit, evaluate and predict calls of an unchanged script"
    parser = commands.add_parser("run", help=summary, description=summary)
    parser.add_argument("--config", metavar="NAME", help="a preset's name or a YAML file")
    for name, (value, meaning) in _SETTINGS.items():
        parser.add_argument(f"--{name}", metavar=value, help=meaning)
    add_query_flags(parser)
    parser.add_argument(
        "command",
        metavar="SCRIPT [ARGS]",
        nargs=argparse.PARSER,
        help="all that follows the script is the script's own",
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from kerasprof.config.schema import load_config

    script, *own = arguments.command[arguments.command[0] == "--" :]
    if not Path(script).is_file():
        raise KerasProfError(f"There is no script at {script}. Check the path.")
    options = {name: value for name in _SETTINGS if (value := getattr(arguments, name))}
    if views_of(arguments):
        options["views"] = [query_options(arguments)]
    # Checked before the script starts, and found from here even if it changes directory.
    logdir = load_config(arguments.config, **options).logdir
    config = arguments.config
    if config and Path(config).is_file():
        config = Path(config).absolute()
    if arguments.logdir:
        options["logdir"] = logdir

    sys.argv = [script, *own]
    sys.path.insert(0, str(Path(script).resolve().parent))
    recorders = []
    with contextlib.ExitStack() as stack:

        def start() -> None:
            recorders.append(stack.enter_context(kerasprof.record(config=config, **options)))

        # The script may choose the backend itself, so it must be the one to import Keras.
        with after_keras_import(start):
            code = _execute(script)
    if not recorders and not code:
        warn(f"{script} never imported Keras, so there is no profile.")
    return code


def _execute(script: str) -> int:
    """The exit code that `python script.py` would give."""
    try:
        runpy.run_path(str(Path(script).absolute()), run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        return 1
    return 0
