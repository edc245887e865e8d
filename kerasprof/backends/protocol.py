"""What the hooks need from a framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from kerasprof.analysis.recording import Execution, Segment
from kerasprof.backends.patches import Patches
from kerasprof.clocks.run_clock import Compilation
from kerasprof.errors import KerasProfError
from kerasprof.traces.marks import Resolver
from kerasprof.traces.program import Program

Scope = AbstractContextManager[Any]
StaticRun = Callable[[Any, list[tuple[Any, Any]]], Any]
"""Calls the model on tensors, with values that stand in for some of its variables."""


class TracerBusy(KerasProfError):
    """The framework has one tracer, and somebody else is using it."""


class RawTrace(NamedTuple):
    data: bytes
    suffix: str


class Observer(Protocol):
    """How a backend tells the hooks what it sees outside any window."""

    def layer_names(self) -> set[str]:
        """Those of the models that are being profiled."""

    def owner_number(self, weight: Any) -> int:
        """The number of the layer that owns a weight; 0 if none does."""

    def compiling(self) -> None:
        """The compiler is about to read the user's Python, which must have its marks by then."""

    def compiled(self, compilation: Compilation) -> None: ...

    def compiled_call(self, layers: frozenset[int] | None) -> None:
        """A compiled function that calls these layers is about to run; `None` if it isn't known which."""


class Tracer(ABC):
    """One run of the framework's tracer. Creating it starts it, or raises `TracerBusy`."""

    @abstractmethod
    def step(self, phase: str, number: int) -> Scope:
        """An annotation around one execution of the step."""

    @abstractmethod
    def span(self, kind: str) -> Scope:
        """An annotation around `callbacks` or `input`. What runs inside isn't the model's work."""

    @abstractmethod
    def stop(self, keep: bool = True) -> RawTrace | None:
        """Releases the tracer, even if it then raises."""

    @abstractmethod
    def read(self, executions: list[Execution], resolve: Resolver) -> Segment:
        """After `stop`."""


class Backend(ABC):
    name: str
    hides_compiled_calls = False
    """Whether a compiled function runs without `Observer.compiled_call` hearing of it."""

    @property
    def asynchronous(self) -> bool:
        """Whether a call can return before its results are ready."""
        return False

    @abstractmethod
    def versions(self) -> dict[str, str]: ...

    def accelerators(self) -> dict[str, str]:
        """What each is, by short name, such as `GPU:0`."""
        return {}

    def worker(self, models: Sequence[Any]) -> tuple[int, int]:
        """This process's rank, and the number of workers."""
        return 0, 1

    def replicas(self, models: Sequence[Any]) -> int:
        """Among how many devices of all workers a batch is split."""
        return 1

    def figures_for(self, workers: int, replicas: int) -> str:
        """Whose batch a process's program has, among several replicas."""
        return "global" if workers == 1 else "replica" if workers == replicas else "worker"

    def runs_on_accelerator(self, models: Sequence[Any]) -> bool:
        """Asked only if there is one."""
        return True

    def optimizer_state(self, models: Sequence[Any]) -> dict[int, int]:
        """The bytes that the framework's own optimizers keep, by the id of the Keras weight."""
        return {}

    # Marks

    def can_mark(self, models: Sequence[Any]) -> bool:
        """False where marks would change how the framework compiles these models."""
        return True

    def watch_unmarked(self, patches: Patches, compiled: Callable[[Compilation], None]) -> None:  # noqa: B027
        """Report compilations where `can_mark` is false, and so `watch` isn't called."""

    def watch(self, patches: Patches, observer: Observer) -> None:  # noqa: B027
        """Tell the observer of compilations. This lasts for a whole call, so it must cost little."""

    def install(self, patches: Patches, observer: Observer) -> None:  # noqa: B027
        """Add what this framework needs to keep marks in its ops, for as long as they are on."""

    def needs_marks(self, models: Sequence[Any], first_call: bool) -> bool:
        """Whether they must be on outside a window, before `watch` has asked for them."""
        return first_call

    def prepare(self, model: Any, phase: str) -> None:  # noqa: B027
        """See to it that what `model` runs next is compiled with marks."""

    def bypasses_hooks(self) -> bool:
        """True while a compiler reads the hooks' own Python, which must then do nothing."""
        return False

    @abstractmethod
    def wants_marks(self) -> bool:
        """False where a mark would go nowhere, as in an eager step outside a window."""

    @abstractmethod
    def scope(self, name: str, tag: int | str) -> Scope:
        """Mark the ops that are made inside."""

    def layer_called(self, inputs: list[Any], outputs: list[Any], source: str | None) -> None:  # noqa: B027
        """Note a layer's call, inside its `scope`."""

    def is_compiling(self) -> bool:
        """Whether Python's calls are being recorded into a program, and not run."""
        return False

    def outside_compilation(self) -> Scope:
        return nullcontext()

    # Measuring

    @abstractmethod
    def start_tracer(self) -> Tracer: ...

    def tracer_entry_points(self) -> list[tuple[Any, str]]:
        """The functions by which others start the framework's tracer, so that ours can give way."""
        return []

    def wait(self, result: Any = None) -> None:  # noqa: B027
        """Until the device has made `result`, or done all that it was asked to. Never between windows."""

    def static_program(self, run: StaticRun, inputs: Any, model: Any, training: bool) -> Program:
        """The ops of `run` on `inputs`, a nest of `KerasTensor`s, and with `training` of its gradients."""
        raise KerasProfError(
            f"kerasprof can't list ops on the {self.name} backend. "
            "Set KERAS_BACKEND to tensorflow, jax or torch: the counts are the same on each."
        )
