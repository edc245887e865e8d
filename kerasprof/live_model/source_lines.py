"""Which line of the user's code called a layer, for the `code` view."""

import re
import sys
import weakref
from typing import Any

_FRAMEWORKS = ("tensorflow", "jax", "jaxlib", "torch", "optree", "wrapt", "flax")
_KERAS = ("keras", "keras_hub", "keras_cv", "keras_nlp", "keras_rs", "keras_tuner", "kerasprof")
_LIBRARIES = frozenset({*_FRAMEWORKS, *_KERAS, "contextlib", "functools", "threading"})
_RUNS_THE_MODEL = re.compile(r"(tf__)?(fit|evaluate|predict|generate|\w+_on_batch|\w+_step)")

wired_at: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
"""For the layers of a functional model that was built while a profiler was watching."""


def user_line() -> str | None:
    """The nearest line outside the frameworks, as `file:line`.

    `None` if Keras itself calls the model, because the line of `fit` says nothing of a layer.
    """
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            return _line_of(frame)
        if _RUNS_THE_MODEL.fullmatch(frame.f_code.co_name):
            return None
        frame = frame.f_back
    return None


def _line_of(frame: Any) -> str:
    file, line = frame.f_code.co_filename, frame.f_lineno
    if "__autograph_generated_file" in file:
        # AutoGraph runs a rewritten copy, and keeps a map back to what the user wrote.
        caller = frame.f_back
        while caller is not None and "converted_f" not in caller.f_locals:
            caller = caller.f_back
        origins = getattr(caller and caller.f_locals["converted_f"], "ag_source_map", {})
        if origin := next((o for at, o in origins.items() if tuple(at) == (file, line)), None):
            file, line = origin.loc.filename, origin.loc.lineno
    return f"{file}:{line}"
