"""Step times for a backend with no tracer, such as NumPy or OpenVINO."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from kerasprof.analysis.recording import Execution, Segment
from kerasprof.backends.protocol import Backend, Scope, Tracer
from kerasprof.traces.marks import Resolver
from kerasprof.traces.records import Span, StepSpan, Trace


class ClockTracer(Tracer):
    """Sees steps, callbacks and input by Python's clock, and no op."""

    def __init__(self, why: str) -> None:
        self._trace = Trace(blind=why)

    @contextmanager
    def step(self, phase: str, number: int) -> Iterator[None]:
        start = time.perf_counter_ns()
        yield
        self._trace.steps.append(StepSpan(number, start, time.perf_counter_ns()))

    @contextmanager
    def span(self, kind: str) -> Iterator[None]:
        start = time.perf_counter_ns()
        yield
        self._trace.spans.append(Span(kind, start, time.perf_counter_ns()))

    def stop(self, keep: bool = True) -> None:
        return None

    def read(self, executions: list[Execution], resolve: Resolver) -> Segment:
        return Segment(self._trace, executions)


class UntraceableBackend(Backend):
    def __init__(self, name: str) -> None:
        self.name = name

    def versions(self) -> dict[str, str]:
        return {}

    def wants_marks(self) -> bool:
        return False

    def scope(self, name: str, tag: int | str) -> Scope:
        return nullcontext()

    def start_tracer(self) -> Tracer:
        return ClockTracer(f"the {self.name} backend has no tracer; use tensorflow, jax or torch")
