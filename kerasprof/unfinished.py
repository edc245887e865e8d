"""Finish the captures that a killed process has left in a log directory."""

import contextlib
import os
from pathlib import Path

from kerasprof.analysis.from_capture import profile_of
from kerasprof.capture import WINDOW_FILE
from kerasprof.capture.raw_traces import RawTrace, worker_folder
from kerasprof.capture.saved import SavedCapture
from kerasprof.errors import KerasProfError, one_line
from kerasprof.files import write_new
from kerasprof.profile import Profile
from kerasprof.records import storage


def read_capture(folder: Path) -> Profile:
    """The profile of a saved capture, which is left as it is."""
    try:
        return Profile.of(profile_of(SavedCapture(folder).read()))
    except Exception as error:
        raise KerasProfError(
            f"The capture in {folder} can't be read: {one_line(error)}. Record it again, and "
            "delete that folder."
        ) from error


def finish_capture(folder: Path) -> Path | None:
    """Put the profile's file in the place of the capture, and return its path.

    `None` if a living process has the capture, or if the directory can't be written.
    """
    saved = SavedCapture(folder)
    if not saved.claim():
        return None
    try:
        if not (folder / WINDOW_FILE).exists():  # Another process has just finished it.
            saved.remove()
            return None
        profile, captured = read_capture(folder), (folder / WINDOW_FILE).stat().st_mtime_ns
        stem = storage.file_stem(profile)
        with contextlib.suppress(OSError):
            if saved.keeps_raw_trace:
                logdir = worker_folder(folder.parent, profile)
                RawTrace(saved.read().traces).write(stem, logdir)
            path = write_new(folder.parent / f"{stem}{storage.SUFFIX}", storage.encode(profile))
            # It is as old as its steps, and so doesn't hide the profile of a later run.
            os.utime(path, ns=(captured, captured))
            saved.remove()
            return path
        return None
    finally:
        saved.release()
