"""Write what `tune` or `compare` found, without replacing a file and without a secret."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from kerasprof.errors import KerasProfError
from kerasprof.files import new_folder, write_whole
from kerasprof.records import storage
from kerasprof.redaction import scrubbed
from kerasprof.trials.command import Command
from kerasprof.trials.run import Run

_PROSE = ("reason", "last_lines", "notes")
"""The fields that may quote what a script printed."""


def check_writable(logdir: Path) -> None:
    """Minutes of trials must not end in a folder that takes no file."""
    try:
        tempfile.TemporaryFile(dir=next(p for p in (logdir, *logdir.parents) if p.exists())).close()
    except OSError as error:
        raise KerasProfError(
            f"Nothing can be written to {logdir}: {error.strerror}. Give another logdir."
        ) from None


def free_folder(logdir: Path, names: Iterable[str], prefix: str) -> Path:
    """Return `logdir`, or a new folder in it if one of `names` is taken there."""
    if not any(os.path.lexists(logdir / name) for name in names):
        return logdir
    return new_folder(logdir / f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S}")


def write_record(path: Path, record: Any, commands: Iterable[Command] = ()) -> None:
    words = [word for command in commands for word in (*command.words, "&&")]

    def clean(value: Any, is_prose: bool = False) -> Any:
        if isinstance(value, dict):
            return {key: clean(item, key in _PROSE) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [clean(item, is_prose) for item in value]
        return scrubbed(value, words) if is_prose and isinstance(value, str) else value

    data = msgspec.json.encode(clean(msgspec.to_builtins(record)))
    write_whole(path, msgspec.json.format(data) + b"\n")


def write_profiles(folder: Path, runs: Mapping[str, Run]) -> None:
    for name, run in runs.items():
        if run.profile:
            write_whole(folder / f"{name}.kprof", storage.encode(run.profile))


def why_unsaved(error: OSError, folder: Path) -> str:
    return f"Not all of the result could be written to {folder}: {error.strerror}."
