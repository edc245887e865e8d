"""One `fit`, `evaluate`, `predict` or loop, as the engine sees it: a series of steps."""

import functools
import threading
from collections.abc import Callable
from contextlib import nullcontext
from time import perf_counter
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

import keras

from kerasprof.analysis.recording import Execution
from kerasprof.backends.patches import Patches
from kerasprof.backends.protocol import Scope
from kerasprof.clocks.run_clock import Compilation, RunClock
from kerasprof.clocks.step_timer import StepTimer
from kerasprof.errors import KerasProfWarning
from kerasprof.hooks.marking import marking
from kerasprof.live_model.input_specs import specs_of

if TYPE_CHECKING:
    from kerasprof.hooks.engine import Engine, Phase

_P = ParamSpec("_P")
_NOTHING = nullcontext()


def _never_raises(
    method: Callable[Concatenate["Call", _P], None],
) -> Callable[Concatenate["Call", _P], None]:
    """A fault of ours is one warning, and the end of profiling: never the end of the run."""

    @functools.wraps(method)
    def guarded(call: "Call", /, *args: _P.args, **kwargs: _P.kwargs) -> None:
        if call.ended or call.engine.failed:
            return
        try:
            method(call, *args, **kwargs)
        except KerasProfWarning:
            raise  # The user has made warnings errors.
        except Exception as error:
            call.engine.fail(error)

    return guarded


class Call:
    def __init__(
        self, engine: "Engine", phase: "Phase", models: list[Any], parent: "Call | None" = None
    ) -> None:
        """`parent` is the `fit` that this call validates for."""
        self.engine = engine
        self.phase = phase
        self.models = models
        self.parent = parent
        self.clock: RunClock = parent.clock if parent else phase.clock
        self.thread = threading.get_ident()
        self.ended = False
        self.in_callbacks = False
        self.more_calls_expected = False
        """Whether a window that this call leaves unfinished is likely to go on in another."""
        self.is_wrapped = False
        self.ends_with_its_list = False
        """True where only a callback list tells of this call, and no wrapper is around it."""
        self.on_end: list[Callable[[], object]] = []
        self.has_length = False
        self.was_traced = False
        self.has_marks = True
        self.model_seconds = 0.0
        self.own_seconds = 0.0
        """What reporting took."""
        self.steps = 0
        self._child: Call | None = None
        self._marking = False
        self.epoch: int | None = None
        self._batches = 0
        """Of the step that is open; 0 if none is."""
        self._lead_in = False
        self._began = 0.0
        self._compiled = False
        self._timer = StepTimer(phase.step_times)

    # For the marks.

    def compiled(self, compilation: Compilation) -> None:
        if not self.in_callbacks and self.is_on_this_thread:
            call = self._child or self
            call._compiled = True
            self.clock.add_compilation(compilation, call.phase.name, self.phase.schedule.count + 1)

    def model_called(self, layers: frozenset[int] | None) -> None:
        """Its steps come from elsewhere."""

    @_never_raises
    def watch(self, may_compile: bool = False) -> None:
        """Follow the compiler until the call ends, so that what it compiles has marks."""
        backend = self.engine.backend
        if not self._marking and self.parent is None:
            self._marking = True
            self.has_marks = backend.can_mark(self.models)
            if self.has_marks:
                marking.add(self)
                if backend.needs_marks(self.models, may_compile or not self.phase.schedule.count):
                    marking.put_on()
            else:
                patches = Patches()
                self.on_end.append(patches.undo)
                backend.watch_unmarked(patches, self.compiled)
        # A loop's block has prepared its models already, before the user could warm them up.
        watched = self.phase.is_watched or self.parent is None
        for model in self.models if watched and self.phase.name != "custom" else ():
            backend.prepare(model, self.phase.name)

    # For the hooks.

    @property
    def is_on_this_thread(self) -> bool:
        return threading.get_ident() == self.thread

    @property
    def step_is_open(self) -> bool:
        return self._batches > 0

    @_never_raises
    def plan(
        self,
        length: int | None,
        stride: int = 1,
        epochs: range | None = None,
        warn_if_short: bool = True,
    ) -> None:
        """The call will have `length` steps, if that is known."""
        self.has_length = length is not None
        self.phase.schedule.begin(None, length, stride)
        self.engine.reporter.announce(self, length if warn_if_short else None, epochs)
        if self._batches and length:
            self._batches = min(self._batches, length)

    @_never_raises
    def begin_epoch(self, epoch: int, length: int | None, stride: int = 1) -> None:
        self.epoch = epoch
        self.phase.schedule.begin(epoch, length, stride)

    @_never_raises
    def open_step(self, batches: int = 1) -> None:
        engine, schedule = self.engine, self.phase.schedule
        if engine.triggers and self.parent is None and schedule.add_now(engine.triggers[0]):
            engine.triggers.popleft()
        last = schedule.count + batches
        if last + 1 >= schedule.next_step or engine.tracing.tracer is not None:
            self._trace(schedule.count + 1, last)
        self.clock.switch("validation" if self.parent else "steps")
        self._batches, self._compiled = batches, False
        self._began = perf_counter()

    def pass_step(self, batches: int, ready: bool) -> bool:
        """Close the open step and open one of `batches`, if no window is near. Most steps go here.

        It does in one call what `expect_ready`, `close_step` and `open_step` would.
        """
        engine, phase, done = self.engine, self.phase, self._batches
        schedule = phase.schedule
        first = schedule.count + 1
        if (
            not (done and batches)
            or first == 1
            or first + done + batches >= schedule.next_step
            or engine.tracing.tracer is not None
            or engine.triggers
            or engine.failed
            or self._compiled
        ):
            return False
        self._timer.expect(first, done, self._began)
        if ready:
            self._timer.ready()
        self._began = perf_counter()
        self.steps += done
        phase.clock.steps += done
        schedule.count += done
        self._batches = batches
        return True

    def _trace(self, first: int, last: int) -> None:
        engine, tracing, schedule = self.engine, self.engine.tracing, self.phase.schedule
        self.clock.switch("kerasprof")
        target = schedule.target_of(first, last)
        self._lead_in = False
        if (
            target is None
            and first > 1
            and engine.backend.asynchronous
            and not self.more_calls_expected
        ):
            # Tracing starts from a drained queue. One more step fills it again, unreported.
            target = schedule.target_of(last + 1, last + 1)
            self._lead_in = target is not None
        if tracing.target is not target:
            tracing.stop()
            if target is not None:
                self.watch()
                if (self.parent or self).has_marks:
                    marking.put_on()
                # What is still queued is earlier steps' work, and none of ours.
                self.clock.switch("validation" if self.parent else "steps")
                engine.backend.wait()
                self.clock.switch("kerasprof")
                tracing.start(target)
        tracing.open_step(self.phase.name, first)

    @_never_raises
    def note_batches(self, batches: Any) -> None:
        inputs = [keras.utils.unpack_x_y_sample_weight(batch)[0] for batch in batches]
        self.phase.inputs[self.phase.schedule.count + 1] = [specs_of(x) for x in inputs]

    def span(self, kind: str) -> Scope:
        tracer = self.engine.tracing.tracer
        return tracer.span(kind) if tracer and self.is_on_this_thread else _NOTHING

    @_never_raises
    def expect_ready(self) -> None:
        """The open step's results will be reported by `step_ready`, perhaps on another thread."""
        if self._batches:
            began = self._began if self._is_typical() else None
            self._timer.expect(self.phase.schedule.count + 1, self._batches, began)

    def step_ready(self) -> None:
        if not self._timer.ready() and (child := self._child):
            child.step_ready()

    def _is_typical(self) -> bool:
        return (
            self.engine.tracing.tracer is None
            and not self._compiled
            and self.phase.schedule.count > 0
        )

    @_never_raises
    def hold_step(self) -> None:
        """The open step's work ends here, but whether it counts isn't known yet."""
        if self.engine.tracing.tracer is not None:
            self.engine.backend.wait()
            self.engine.tracing.close_step(None)
        self._compiled = True

    @_never_raises
    def close_step(self, ready: bool, before_report: Callable[[], object] | None = None) -> None:
        """`ready` says that the step's results are there, so that the clock tells its time."""
        if not self._batches:
            return
        engine, phase, tracing = self.engine, self.phase, self.engine.tracing
        first, batches, self._batches = phase.schedule.count + 1, self._batches, 0
        if ready and self._is_typical():
            self._timer.expect(first, batches, self._began)
            self._timer.ready()
        self.steps += batches
        phase.clock.steps += batches
        finished = phase.schedule.advance(batches)
        if tracing.tracer is None and not finished:
            return
        start = perf_counter()
        if tracing.tracer is not None:
            self.was_traced, phase.models = True, self.models
            goes_on = phase.schedule.target_of(first + batches, first + batches) is tracing.target
            if not goes_on:
                engine.backend.wait()
            tracing.close_step(None if self._lead_in else Execution(first, self.epoch, batches))
            if not goes_on:
                self.clock.switch("kerasprof")
                tracing.stop(wait=False)
                if not engine.backend.needs_marks(self.models, first_call=True):
                    marking.take_off(self.parent or self)
        for target in finished:
            self.clock.switch("kerasprof")
            if before_report:
                before_report()
            self._timer.settle()
            engine.reporter.window_ended(phase, target)
        self.own_seconds += perf_counter() - start

    @_never_raises
    def pause(self) -> None:
        """What follows is no step: validation, the end of an epoch, or the end of the call."""
        self._batches = 0
        if self.engine.tracing.tracer is not None:
            self.clock.switch("kerasprof")
            self.engine.tracing.stop()
        self.clock.switch("validation" if self.parent else "other")

    def validation(self) -> "Call":
        self.pause()
        self._child = Call(
            self.engine, self.engine.phase("evaluate", validating=True), self.models, self
        )
        self._child.watch()
        self.clock.switch("validation")
        return self._child

    def forget(self) -> None:
        """End as if it had never begun."""
        self.pause()
        for target in (*self.phase.schedule.targets, *self.engine.tracing.takes):
            if target.only_if_alone or target in self.phase.schedule.targets:
                self.engine.tracing.takes.pop(target, None)
        self.more_calls_expected = True
        self.end()
        del self.engine.phases[self.phase.name]

    def end(self, failed: bool = False) -> None:
        """Safe to call twice. With `failed`, an exception is on its way to the user."""
        if self.ended:
            return
        try:
            if self._child:
                self._child.end(failed)
            self._finish(failed)
        except KerasProfWarning:
            if not failed:
                raise
        finally:
            self.ended = True
            while self.on_end:
                self.on_end.pop()()
            if self.parent:
                self.parent._child = None
                self.clock.switch("other")
            else:
                if self._marking:
                    marking.remove(self)
                self.clock.stop()
                self.engine.release(self)

    @_never_raises
    def _finish(self, failed: bool) -> None:
        self._batches = 0
        self.clock.switch("kerasprof")
        self._timer.settle()
        self.engine.tracing.stop()
        if self.parent is None:
            self.engine.reporter.call_ended(self, failed)
