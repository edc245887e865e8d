"""A tracer's raw file, which is too large to keep in memory."""

import os
import tempfile
import weakref
from pathlib import Path
from typing import Self

_temporary: dict[Path, int] = {}
"""The process that made each temporary file, and that alone may delete it."""


class TraceFile:
    """Where a raw trace is. `suffix` is the one that the framework's own viewer expects."""

    def __init__(self, path: Path, suffix: str) -> None:
        self.path = path
        self.suffix = suffix

    @classmethod
    def temporary(cls, suffix: str) -> Self:
        """An empty file that is deleted when nothing refers to it any more."""
        descriptor, name = tempfile.mkstemp(prefix="kerasprof-", suffix=".trace")
        os.close(descriptor)
        file = cls(Path(name), suffix)
        _temporary[file.path] = os.getpid()
        # Not at exit, where the last reports are yet to be made.
        weakref.finalize(file, _delete, file.path).atexit = False
        return file


def _delete(path: Path) -> None:
    if _temporary.pop(path, None) == os.getpid():
        path.unlink(missing_ok=True)


def delete_temporary_traces() -> None:
    for path in list(_temporary):
        _delete(path)
