"""A trial's end of its folder."""

import json
import os
import time
from pathlib import Path
from typing import Any

from kerasprof.trials.protocol import EVENTS, JOBS, ORDER, Jobs, Order, read_json


class Channel:
    """Sends events to the process that started the trial, and reads what that asks for."""

    def __init__(self, folder: Path, started: float) -> None:
        self.folder = folder
        self.order = Order(**read_json(folder / ORDER))
        self._started = started
        self._events = os.open(folder / EVENTS, os.O_WRONLY | os.O_APPEND)
        self._said: set[str] = set()

    @property
    def age_seconds(self) -> float:
        return time.perf_counter() - self._started

    def send(self, kind: str, value: Any = None) -> None:
        os.write(self._events, f"{json.dumps([kind, value])}\n".encode())

    def send_once(self, kind: str, value: Any = None) -> None:
        if (key := repr((kind, value))) not in self._said:
            self._said.add(key)
            self.send(kind, value)

    def has_jobs(self) -> bool:
        return (self.folder / JOBS).exists()

    def wait_for_jobs(self) -> Jobs:
        while not self.has_jobs():
            time.sleep(0.02)
        return Jobs(**read_json(self.folder / JOBS))
