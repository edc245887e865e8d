"""`kerasprof.load`: open a saved profile."""

import os
from pathlib import Path

from kerasprof import storage
from kerasprof.errors import KerasProfError
from kerasprof.profile import Profile


def load(path: str | os.PathLike[str]) -> Profile:
    """Open a `.kprof` file, or the latest one in or below a folder."""
    if not isinstance(path, str | os.PathLike):
        raise KerasProfError(f"load takes a path, not a {type(path).__name__}.")
    path = Path(path).expanduser()
    try:
        if path.is_dir():
            found = [file for file in path.rglob(f"*{storage.SUFFIX}") if file.is_file()]
            if not found:
                raise KerasProfError(
                    f"There is no profile in {path}. Train with KerasProfiler(logdir=...) to make one."
                )
            path = max(found, key=lambda file: file.stat().st_mtime_ns)
        return storage.decode(path.read_bytes(), path)
    except OSError as error:
        raise KerasProfError(f"Can't read {path}: {error.strerror}. Check the path.") from None
