"""The one thread on which reports are made, beside training."""

import contextvars
import functools
import os
import threading
from collections import deque
from collections.abc import Callable

from kerasprof.collector import collector_paused
from kerasprof.errors import warn, warnings_to
from kerasprof.faults import not_our_fault


class Background:
    """Runs jobs in order. Their warnings and errors are kept until the user's thread asks for them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget every job. A forked process has neither the thread nor any business with them."""
        self.is_busy = False
        self._jobs: deque[Callable[[], None]] = deque()
        self._news: deque[str | BaseException] = deque()
        self._lock = threading.RLock()
        self._idle = threading.Event()
        self._idle.set()
        self._worker: int | None = None

    def submit(self, job: Callable[[], None]) -> None:
        # A notebook finds the cell to print to in the context.
        in_context = functools.partial(contextvars.copy_context().run, self._run, job)
        with self._lock:
            self._jobs.append(in_context)
            if self.is_busy:
                return
            self.is_busy = True
            self._idle.clear()
        try:
            threading.Thread(target=self._work, name="kerasprof-report", daemon=True).start()
        except RuntimeError:  # No thread can be started, as when the interpreter exits.
            self._work()

    @not_our_fault()
    def wait(self, seconds: float | None = None) -> None:
        """Wait until every job is done, and pass on their news. A job itself never waits."""
        if threading.get_ident() == self._worker:
            return
        if self.is_busy:
            with collector_paused():
                self._idle.wait(seconds)
        self.deliver()

    def deliver(self) -> None:
        """Give the jobs' warnings on this thread, where the user's filters apply to them."""
        while self._news:
            try:
                news = self._news.popleft()
            except IndexError:  # Another thread was quicker.
                return
            if isinstance(news, BaseException):
                raise news
            warn(news)

    def _work(self) -> None:
        self._worker = threading.get_ident()
        while True:
            with self._lock:
                if not self._jobs:
                    self.is_busy, self._worker = False, None
                    self._idle.set()
                    return
            self._jobs.popleft()()

    def _run(self, job: Callable[[], None]) -> None:
        try:
            with warnings_to(self._news.append):
                job()
        except BaseException as error:
            self._news.append(error)


background = Background()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=background.reset)
