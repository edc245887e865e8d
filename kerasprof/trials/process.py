"""A trial's process with all that it starts. None of them outlives the process that made this."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

import psutil

from kerasprof.host.counters import busy_seconds
from kerasprof.host.limits import allowed_cores
from kerasprof.trial_files import EVENTS, OUTPUT
from kerasprof.trials.command import Command

# Its input ends only when we die, however that happens. It then kills the group that it leads.
_GUARD = 'read line; rm -rf -- "$0"; kill -s KILL 0'
_TAIL_BYTES = 8_000


class TrialProcess:
    """Starts a trial, and watches its events, its memory and the machine's other load."""

    def __init__(self, command: Command, folder: Path, scratch: Path) -> None:
        """`scratch` is removed if this process is killed."""
        self._folder = folder
        self._events = (folder / EVENTS).open("w+b")
        self._unread = b""
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        with (folder / OUTPUT).open("wb") as output:
            self._process = subprocess.Popen(
                command.arguments(folder),
                cwd=command.folder,
                # A window of matplotlib's would wait to be closed.
                env={**os.environ, "MPLBACKEND": "agg", **command.variables},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._guard.pid,
            )
        self._root = psutil.Process(self._process.pid)
        self._load = self._others_seconds(), time.monotonic()
        self._share = 0.0

    def exit_code(self) -> int | None:
        return self._process.poll()

    def new_events(self) -> list[tuple[str, Any]]:
        *lines, self._unread = (self._unread + self._events.read()).split(b"\n")
        return [json.loads(line) for line in lines]

    def last_output(self) -> str:
        with (self._folder / OUTPUT).open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return file.read().decode(errors="replace")

    def _family(self) -> list[psutil.Process]:
        try:
            return [self._root, *self._root.children(recursive=True)]
        except psutil.Error:
            return []

    def uses_more_than(self, limit_bytes: float) -> bool:
        """Workers share most of their pages with the trial. Telling which takes time, so it comes last."""
        with contextlib.suppress(psutil.Error):
            family = self._family()
            if sum(each.memory_info().rss for each in family) > limit_bytes:
                own = sum(worker.memory_full_info().uss for worker in family[1:])
                return bool(family[0].memory_info().rss + own > limit_bytes)
        return False

    def others_share(self) -> float:
        """The share of the cores that other processes took since this was last asked."""
        before, since = self._load
        # The system counts in hundredths of a second, so a shorter stretch says little.
        if (now := time.monotonic()) - since >= 0.15:
            self._load = self._others_seconds(), now
            self._share = (self._load[0] - before) / (now - since) / len(allowed_cores())
        return max(self._share, 0.0)

    def _others_seconds(self) -> float:
        ours = time.process_time()
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                ours += sum(process.cpu_times()[:4])
        return (busy_seconds(allowed_cores()) or ours) - ours

    def kill(self) -> None:
        family = self._family()
        with contextlib.suppress(OSError):
            os.killpg(self._guard.pid, signal.SIGKILL)
        for process in family:  # One of them may have left the group.
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._process.wait()
        self._guard.communicate()
        self._events.close()
