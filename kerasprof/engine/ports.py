"""What the engine needs from outside. `backends`, `hooks` and the tests' fakes provide it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple, Protocol

from kerasprof.capture.capture import (
    Execution,
    KnownPeaks,
    Layout,
    PythonSamples,
    Setting,
    TracerRun,
)
from kerasprof.capture.model_tree import ModelTree
from kerasprof.clocks.run_clock import Compilation
from kerasprof.errors import KerasProfError
from kerasprof.host.counters import Counters
from kerasprof.traces.program import Program

Scope = AbstractContextManager[Any]


class TracerBusy(KerasProfError):
    """The process has one tracer, and somebody else is using it."""


class TracerListener(Protocol):
    """How a running tracer asks to be stopped."""

    @property
    def is_rehearsing(self) -> bool:
        """Whether its tracer records nothing that will be reported, and this thread can stop it."""

    def give_way(self) -> None:
        """Somebody else is about to start the framework's tracer."""

    def interrupt(self, cause: str) -> None:
        """The tracer must stop at once, and may start again with the next step."""


class Tracer(Protocol):
    """The framework's tracer, for one window. It may be started and stopped many times."""

    stops_on_any_thread: bool
    sees_kernels: bool
    """False if it can't see the device in use, so that only a wait tells when a step ends."""

    def start(self, listener: TracerListener) -> None:
        """Raises `TracerBusy` if somebody else is tracing."""

    def step(self, phase: str, number: int) -> Scope:
        """An annotation around one execution of the step."""

    def span(self, kind: str) -> Scope:
        """An annotation around `callbacks` or `input`. What runs inside isn't the model's work."""

    def stop(self, executions: list[Execution], tree: ModelTree) -> TracerRun:
        """Stop, and keep what was recorded. The tracer is free afterwards, even if this raises."""

    def cancel(self) -> None:
        """Stop if it is running, and keep nothing."""


class Sampler(Protocol):
    """Samples Python's threads from its creation."""

    def stop(self) -> PythonSamples: ...


class DeviceQueue(Protocol):
    """The work that the devices have been asked for."""

    @property
    def asynchronous(self) -> bool:
        """Whether a call can return before its results are ready."""

    def wait(self, result: Any = None) -> None:
        """Wait until the devices have made `result`, or done all that they were asked to."""


class HeapUse(NamedTuple):
    """The process's memory at one moment, and its page faults so far."""

    resident_bytes: int
    page_faults: int
    own_page_faults: int
    """Those of the thread that asks."""


class Heap(Protocol):
    """The C library's heap, where a framework keeps its tensors on a CPU."""

    def use(self) -> HeapUse: ...

    def cpu_seconds(self) -> float:
        """The CPU time that the process has used."""

    def reserve(self, resident_bytes: int, own_share: float) -> None:
        """Touch free memory until the process has this size, and keep it from being given back.

        `own_share` of it is for this thread, and the rest for the threads that run a graph's ops.
        """

    def release(self) -> None:
        """Give all free memory back to the system, the reserved part too."""


class Subject(Protocol):
    """The live models of one call. The engine keeps them only until that call ends."""

    @property
    def numbers(self) -> tuple[int, ...]:
        """A number for each model, which no other model has."""

    @property
    def revision(self) -> object:
        """A value that changes when the user compiles a model again."""

    @property
    def name(self) -> str:
        """That of the first model."""

    @property
    def layout(self) -> Layout:
        """Worker 0 is the one that prints."""

    def dtypes(self) -> set[str]:
        """The dtypes that the models compute in."""

    def watch(self, compiled: Callable[[Compilation], None], may_compile: bool) -> None:
        """Follow the compiler until `release`, so that what it compiles has marks."""

    def prepare(self, phase: str) -> None:
        """See to it that a step which was compiled earlier gets marks, if that is safe."""

    def mark(self) -> None:
        """Put the marks on, because the tracer is about to start."""

    def unmark(self) -> None:
        """The window is over. Take off the marks that only the tracer needed."""

    def describe(self, phase: str) -> tuple[ModelTree, Setting]: ...

    def programs_apart(self, phase: str) -> dict[int, list[Program]]:
        """The ops of the steps since it was last asked, if the compiler hides them."""

    def last_words(self, phase: str) -> list[str]:
        """What is known of the model's memory, if the exception on its way is for lack of that."""

    def release(self) -> None:
        """The call has ended. Undo every patch."""


@dataclass(frozen=True)
class Machine:
    """The tracer, the devices and the clock that a session works with."""

    new_tracer: Callable[[], Tracer]
    devices: DeviceQueue
    measure_peaks: Callable[[Iterable[str], bool], KnownPeaks | None]
    """Gives the peaks for work in these dtypes. The first time on a machine, that takes a second.

    It does so again if the second argument says that a real step has beaten them.
    """
    counters: Counters
    now: Callable[[], float] = perf_counter
    heap: Heap | None = None
    """`None` where tracing doesn't make the heap grow."""
    new_sampler: Callable[[], Sampler] | None = None
    """Starts sampling Python. `None` if the config turns that off."""
