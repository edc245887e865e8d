"""Start and stop the tracer around a target's steps, and keep what it recorded."""

from collections import defaultdict
from typing import NamedTuple

from kerasprof.analysis.recording import Execution
from kerasprof.backends.protocol import Backend, RawTrace, Scope, Tracer, TracerBusy
from kerasprof.errors import warn
from kerasprof.hooks.schedule import Target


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
        """The targets that found the tracer in use."""
        self._backend = backend
        self._executions: list[Execution] = []
        self._step: Scope | None = None

    def start(self, target: Target) -> None:
        if target in self.refused:
            return
        self._backend.wait()
        try:
            self.tracer, self.target = self._backend.start_tracer(), target
        except TracerBusy:
            first = not any(not t.only_if_alone for t in self.refused)
            self.refused.add(target)
            if first and not target.only_if_alone:
                warn(
                    f"another tracer is running at step {target.numbers[0]}, so this window is "
                    "skipped. Keras's `profile_batch`, a second profiler and your own tracer need "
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
            raw = tracer.stop(keep=bool(executions))
        if executions:
            self.takes[target].append(Take(tracer, raw, executions))
