"""Run a script until it makes the call that is to be timed, and end the process inside that call."""

import collections
import contextlib
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from kerasprof.hooks.applying import pin
from kerasprof.hooks.overriding import METHODS, named_arguments
from kerasprof.hooks.trial.channel import Channel
from kerasprof.imports import after_import
from kerasprof.patches import Patches
from kerasprof.scripts import print_error, run_script
from kerasprof.settings.situation import ScriptFacts

_NOT_THE_SCRIPT = ("keras", "kerasprof", "keras_hub")


def run_as_trial(folder: Path, command: Sequence[str], started: float) -> int:
    """It returns only if the script ends without making the call."""
    channel = Channel(folder, started)
    interception = _Interception(channel)
    # The settings' patches go on second, so the trial sees a call as they have changed it.
    after_import("keras", interception.install)
    after_import("tensorflow", interception.keep_caches_private)
    pin(channel.order.settings)
    code = run_script(command)
    channel.send("ended", {"code": code, "calls": interception.calls})
    return code


class _Interception:
    """Counts the script's calls, and takes over the one that is ordered."""

    def __init__(self, channel: Channel) -> None:
        self.calls = collections.Counter[str]()
        self._channel = channel
        self._patches = Patches()
        self._is_in_call = False
        self._script = ScriptFacts()
        self._compiled_at: dict[int, str] = {}

    def install(self, keras: Any) -> None:
        self._patches.around(keras.Model, "compile", self._compile)
        for method in METHODS:
            self._patches.around(keras.Model, method, functools.partial(self._call, method))

    def keep_caches_private(self, tf: Any) -> None:
        """A cache file that a trial left half written would fail the script's next real run."""

        def cache(original: Any, dataset: Any, filename: Any = "", name: Any = None) -> Any:
            if isinstance(filename, str) and filename and not Path(f"{filename}.index").exists():
                filename = str(self._channel.folder / f"cache_{abs(hash(filename))}")
            return original(dataset, filename, name)

        self._patches.around(tf.data.Dataset, "cache", cache)

    def _compile(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self._compiled_at[id(args[0])] = _script_line()
        if self._channel.order.experiment == "no_metrics":
            plain = {"metrics": None, "weighted_metrics": None}
            return original(args[0], **named_arguments(original, *args, **kwargs) | plain)
        return original(*args, **kwargs)

    def _call(self, method: str, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_call:
            return original(*args, **kwargs)
        from kerasprof.hooks.trial.call import TrialCall

        order, model = self._channel.order, args[0]
        call = TrialCall(method, original, model, named_arguments(original, *args, **kwargs))
        self.calls[method] += 1
        self._is_in_call = True
        if (method, self.calls[method]) == (order.method, order.number):
            self._script.lines = {
                "call": _script_line(),
                "compile": self._compiled_at.get(id(model), ""),
            }
            self._take_over(call)
        call.add_to(self._script)
        try:
            self._channel.send("dropped", call.dropped_callbacks)
            return original(model, **call.arguments)
        finally:
            self._is_in_call = False

    def _take_over(self, call: Any) -> NoReturn:
        """No exception gets out, so the script reaches no `finally`, `atexit` or `save`."""
        code = 1
        try:
            from kerasprof.hooks.trial.work import time_and_do_jobs

            time_and_do_jobs(call, self._script, self._channel)
            code = 0
        except BaseException as error:
            print_error(error)
        finally:
            with contextlib.suppress(Exception):
                sys.stdout.flush()
                sys.stderr.flush()
            os._exit(code)


def _script_line() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _NOT_THE_SCRIPT:
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
