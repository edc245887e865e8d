"""What the tracers of all frameworks share: a process has only one, and others may want it."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from kerasprof.capture.capture import Execution, TracerRun
from kerasprof.capture.model_tree import ModelTree
from kerasprof.engine.ports import Scope, Tracer, TracerBusy, TracerListener
from kerasprof.patches import Patches

_one_at_a_time = threading.Lock()


class FrameworkTracer(Tracer, ABC):
    """Takes the process's tracer, gives way to others, and frees it whatever happens."""

    stops_on_any_thread = True
    sees_kernels = True
    _listener: ClassVar[TracerListener | None] = None
    """That of the tracer which is running."""

    def __init__(self) -> None:
        self._patches = Patches()
        """These are undone when the tracer stops."""
        self._process: int | None = None
        """The process in which it is running, if it is."""

    def start(self, listener: TracerListener) -> None:
        def give_way(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            listener.give_way()
            return original(*args, **kwargs)

        if (other := FrameworkTracer._listener) and other.is_rehearsing:
            other.give_way()
        if not _one_at_a_time.acquire(blocking=False):
            raise TracerBusy
        try:
            self._start(listener)
        except BaseException:
            self._free()
            raise
        self._process, FrameworkTracer._listener = os.getpid(), listener
        for holder, name in self._entry_points():
            self._patches.around(holder, name, give_way)

    def stop(self, executions: list[Execution], tree: ModelTree) -> TracerRun:
        self._process = None
        try:
            self._patches.undo()
            return self._stop(executions, tree)
        finally:
            self._free()

    def cancel(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            try:
                self._patches.undo()
                self._cancel() if process == os.getpid() else self._cancel_in_child()
            finally:
                self._free()

    def _free(self) -> None:
        self._patches.undo()
        FrameworkTracer._listener = None
        _one_at_a_time.release()

    @abstractmethod
    def step(self, phase: str, number: int) -> Scope: ...

    @abstractmethod
    def span(self, kind: str) -> Scope: ...

    @abstractmethod
    def _start(self, listener: TracerListener) -> None:
        """Start the framework's tracer, or raise `TracerBusy`."""

    @abstractmethod
    def _stop(self, executions: list[Execution], tree: ModelTree) -> TracerRun:
        """Stop it before anything else that can raise."""

    @abstractmethod
    def _cancel(self) -> None: ...

    def _cancel_in_child(self) -> None:
        """A forked process lacks the tracer's threads, so by default it is left alone there."""

    def _entry_points(self) -> list[tuple[Any, str]]:
        """The functions by which others start the framework's tracer."""
        return []
