"""Start and stop the tracer around a target's steps, and keep what it recorded."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from kerasprof.analysis.recording import Execution
from kerasprof.backends.patches import Patches
from kerasprof.backends.protocol import Backend, RawTrace, Scope, Tracer, TracerBusy
from kerasprof.errors import warn
from kerasprof.hooks.schedule import Target
from kerasprof.records.step_numbers import describe_steps

_one_at_a_time = threading.Lock()


class Take(NamedTuple):
    """One finished run of the tracer."""

    tracer: Tracer
    raw: RawTrace | None
    executions: list[Execution]


class Tracing:
    def __init__(self, backend: Backend) -> None:
        self.takes: dict[Target, list[Take]] = defaultdict(list)
        self.tracer: Tracer | None = None
        self.target: Target | None = None
        self.refused: set[Target] = set()
        """The targets that get no more steps, as when they found the tracer in use."""
        self._backend = backend
        self._executions: list[Execution] = []
        self._step: Scope | None = None
        self._patches = Patches()
        self._has_warned = False

    def start(self, target: Target) -> None:
        if target in self.refused:
            return
        try:
            if not _one_at_a_time.acquire(blocking=False):
                raise TracerBusy
            self._patches.on_undo(_one_at_a_time.release)
            self.tracer, self.target = self._backend.start_tracer(), target
        except TracerBusy:
            self._refuse(target, "another tracer is running")
            return
        finally:
            if self.tracer is None:
                self._patches.undo()
        for holder, name in self._backend.tracer_entry_points():
            self._patches.around(holder, name, self._give_way)

    def _give_way(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Somebody else starts the tracer inside our window. Theirs must work."""
        if (target := self.target) is not None:
            with contextlib.suppress(Exception):
                self.stop()
            self._refuse(target, "another tracer was started")
        return original(*args, **kwargs)

    def _refuse(self, target: Target, why: str) -> None:
        self.refused.add(target)
        if not self._has_warned and not target.only_if_alone:
            self._has_warned = True
            warn(
                f"{why} during {describe_steps(target.numbers)}, so kerasprof leaves those steps "
                "to it. Keras's `profile_batch`, a second profiler and your own tracer each need "
                "steps of their own."
            )

    def open_step(self, phase: str, number: int) -> None:
        if self.tracer is not None:
            self._step = self.tracer.step(phase, number)
            self._step.__enter__()

    def close_step(self, execution: Execution | None) -> None:
        """`None` for a step that isn't to be reported."""
        step, self._step = self._step, None
        if step is not None:
            step.__exit__(None, None, None)
        if execution is not None and self.tracer is not None:
            self._executions.append(execution)

    def stop(self, wait: bool = True) -> None:
        """A step that is still open is given up."""
        tracer, target, executions = self.tracer, self.target, self._executions
        if tracer is None or target is None:
            return
        try:
            self.close_step(None)
            if wait and executions:
                self._backend.wait()
        finally:
            self.tracer, self.target, self._executions = None, None, []
            try:
                raw = tracer.stop(keep=bool(executions))
            finally:
                self._patches.undo()
        if executions:
            self.takes[target].append(Take(tracer, raw, executions))
