"""`kerasprof.tune`."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import yaml

from kerasprof.errors import KerasProfError, one_line
from kerasprof.files import write_whole
from kerasprof.outputs.console import new_console, print_lines
from kerasprof.results.files import TUNING
from kerasprof.scripts import check_script
from kerasprof.settings.reading import FILE_NAME
from kerasprof.tables.terminal import sentence
from kerasprof.tables.units import times
from kerasprof.trials.command import Command
from kerasprof.trials.runner import new_runner
from kerasprof.tuning.answer import Tuning
from kerasprof.tuning.bench import Bench
from kerasprof.tuning.config import load_tune_config
from kerasprof.tuning.layers import save_profiles
from kerasprof.tuning.session import TuneSession

_CALLER = """\
import pickle, sys
sys.path[:0] = {path!r}
with open(sys.argv.pop(), "rb") as file:
    function, arguments = pickle.load(file)
function(*arguments)
"""


def tune(
    script_or_function: str | os.PathLike[str] | Callable[..., Any],
    *arguments: Any,
    config: Any = None,
    **options: Any,
) -> Tuning:
    """Find the settings that make a script's `fit` faster, and confirm the gain.

    Each trial runs in a new process, and ends inside that call. Ctrl-C gives the best so far.

    Args:
        script_or_function: A script's path, or a function that makes a model and trains it. The
            function is sent to each trial with the global values that it uses.
        *arguments: The script's or the function's own.
        config: A preset's name, a YAML file, a dict or a `DictConfig`.
        **options: Keys that override the config's, such as `budget="5min"` or `allow="exact"`.

    Returns:
        What `tuning.json` holds, as an object that prints.

    Raises:
        KerasProfError: If the config is wrong, or the script fails or has nothing to time.
    """
    chosen = load_tune_config(config, **options)
    check_writable(chosen.logdir)
    with new_runner(chosen.limits) as runner:
        command = _command(script_or_function, arguments, runner.scratch)
        call = f"{chosen.call.method}:{chosen.call.number}"
        say(
            f"kerasprof: Each trial runs {command} in a new process, up to its call {call}, and "
            "ends inside that call. Whatever comes before the call runs each time."
        )
        tuning = Tuning(str(command), call, str(chosen.allow), logdir=str(chosen.logdir))
        session = TuneSession(Bench(runner, command, chosen), tuning, say)
        try:
            session.run()
        except KeyboardInterrupt:
            tuning.was_interrupted = True
        session.conclude()
    write_whole(chosen.logdir / FILE_NAME, _settings_file(tuning).encode())
    write_json(chosen.logdir / TUNING, tuning)
    save_profiles(session.profiled_runs(), chosen.logdir)
    return tuning


def say(text: str) -> None:
    """Progress is no reason to stop, where nobody reads it any more."""
    console = new_console()
    with contextlib.suppress(BrokenPipeError):
        print_lines(console, sentence(text, console.width))


def check_writable(logdir: Path) -> None:
    """Minutes of trials must not end in a folder that takes no file."""
    try:
        tempfile.TemporaryFile(dir=next(p for p in (logdir, *logdir.parents) if p.exists())).close()
    except OSError as error:
        raise KerasProfError(
            f"Nothing can be written to {logdir}: {error.strerror}. Give another logdir."
        ) from None


def write_json(path: Path, record: Any) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(record)) + b"\n")


def _command(target: Any, arguments: tuple[Any, ...], scratch: Path) -> Command:
    if isinstance(target, str | os.PathLike):
        check_script(target)
        return Command([os.fspath(target), *map(str, arguments)])
    if not callable(target) or hasattr(target, "fit"):
        raise KerasProfError(
            "tune takes a script's path, or a function that makes a model and calls its fit. "
            f"This is a {type(target).__name__}."
        )
    import cloudpickle

    name = f"{getattr(target, '__name__', 'function')}()"
    try:
        with (scratch / "function.pickle").open("wb") as file:
            cloudpickle.dump((target, arguments), file)
    except Exception as error:
        raise KerasProfError(
            f"{name} can't be sent to another process ({one_line(error)}). Make the model and the "
            "datasets inside the function."
        ) from None
    script = scratch / "function.py"
    script.write_text(_CALLER.format(path=[*map(str, sys.path)]), encoding="utf-8")
    return Command([str(script), str(scratch / "function.pickle")], name=name)


def _settings_file(tuning: Tuning) -> str:
    if tuning.speedup_low is None:
        comment = "The best of a search that was stopped. Its gain is not confirmed."
    elif tuning.rounds:
        comment = (
            f"With these settings, warm steps were {times(tuning.speedup)[:-1]} times as fast."
        )
    else:
        comment = "No setting was shown to make the warm steps faster."
    return f"# {comment}\n{yaml.safe_dump(tuning.settings, sort_keys=False)}"
