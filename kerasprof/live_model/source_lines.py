"""Which line of the user's code called a layer, for the `code` view."""

import sys
import weakref
from typing import Any

_LIBRARIES = frozenset({"keras", "kerasprof", "tensorflow", "jax", "jaxlib", "torch", "contextlib"})

wired_at: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
"""For the layers of a functional model that was built while a profiler was watching."""


def user_line() -> str | None:
    """The nearest line outside the frameworks, as `file:line`."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            return _line_of(frame)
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
