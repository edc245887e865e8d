"""`kerasprof.record`: hand-written loops, and blocks with no model in hand."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar

import keras

from kerasprof.backends.patches import Patches
from kerasprof.clocks.run_clock import Compilation
from kerasprof.errors import KerasProfError, warn
from kerasprof.hooks.call import Call
from kerasprof.hooks.callback import KerasProfiler
from kerasprof.hooks.engine import Phase
from kerasprof.hooks.marking import marking
from kerasprof.hooks.wrapper import ProfiledModel, run_with_callbacks
from kerasprof.live_model.layer_registry import layer_with_number, number_of

_T = TypeVar("_T")


def record(model: Any = None, config: Any = None, **options: Any) -> "Recorder":
    """Profile what runs inside a `with` block.

    Args:
        model: A Keras model or layer, or a list of them. With none, every `fit`, `evaluate` and
            `predict` inside the block is profiled.
        config, **options: Those of `KerasProfiler`.
    """
    models = [] if model is None else list(model) if isinstance(model, list | tuple) else [model]
    models = [m.__wrapped__ if isinstance(m, ProfiledModel) else m for m in models]
    wrong = [type(m).__name__ for m in models if not isinstance(m, keras.Layer)]
    if wrong or (model is not None and not models):
        raise KerasProfError(
            f"record takes a Keras model or layer, a list of them, or nothing, not "
            f"{wrong[0] if wrong else 'an empty list'}. Options go by name: "
            'record(model, steps=(2, 10)) or record(config="quick").'
        )
    return Recorder(models, config, **options)


class Recorder(KerasProfiler):
    """Steps come from `iterate`, from `step`, or else from the calls of the first model."""

    def __init__(self, models: list[Any], config: Any, **options: Any) -> None:
        super().__init__(config, **options)
        self.models = models
        self._call_start.take()  # The block sees each call begin.
        self._adopts = not models
        self._patches: Patches | None = None
        self._phases: dict[int, dict[str, Phase]] = {}
        self._reset()

    def _reset(self) -> None:
        self._call: Call | None = None
        self._has_markers = False
        self._depth = 0
        self._epoch = 0
        self._held = False
        self._worked = False
        self._ran_anything = False
        self._boundary_is_fresh = False

    def __enter__(self) -> Self:
        if self._patches is not None:
            raise KerasProfError("This record block is open already. Call record() for another.")
        self._patches = Patches()
        for name, phase in (("fit", "train"), ("evaluate", "evaluate"), ("predict", "predict")):
            self._patches.around(keras.Model, name, functools.partial(self._keras_call, phase))
        marking.add(self)
        marking.put_on()  # They tell the block that a model was called.
        assert self._engine is not None
        for model in self.models:
            self._engine.backend.prepare(model, "custom")
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        assert self._patches is not None and self._engine is not None
        call, ran = self._call, self._ran_anything
        try:
            if call is not None:
                unmarked_last_step = not self._has_markers or self._held
                if kind is None and unmarked_last_step:
                    self._close_step(call)
                call.end(failed=kind is not None)
            elif kind is None and ran and not self._engine.failed:
                self._engine.reporter.no_more_calls(
                    [phase for phases in self._phases.values() for phase in phases.values()]
                )
        finally:
            marking.remove(self)
            self._patches.undo()
            self._patches = None
            self._reset()
        if kind is None and not ran and not (call and call.steps):
            warn(
                "no step was seen in this block, so there is no profile. Mark the steps with "
                "`for batch in profiler.iterate(dataset):` or `with profiler.step():`."
            )

    def iterate(self, batches: Iterable[_T]) -> Iterator[_T]:
        """Yield the same batches. Each is one step, which includes the wait for it."""
        self._check_open("iterate")
        return self._iterate(batches)

    def _iterate(self, batches: Iterable[_T]) -> Iterator[_T]:
        length = None
        with contextlib.suppress(Exception):  # A dataset of unknown length raises.
            length = len(batches)  # type: ignore[arg-type]
        call = None if self._depth else self._marked_call(length)
        if call is None:
            yield from batches
            return
        self._epoch += 1
        call.begin_epoch(self._epoch, length)
        iterator = None
        self._depth += 1
        try:
            while True:
                self._open_step(call)
                try:
                    with call.span("input"):
                        iterator = iter(batches) if iterator is None else iterator
                        batch = next(iterator)
                except StopIteration:
                    call.pause()
                    return
                self._worked = False
                yield batch
                self._close_step(call)
        except GeneratorExit:
            # A `break` or an exception; which one shows when the block ends or goes on.
            self._held = self._worked or call.engine.backend.hides_compiled_calls
            call.hold_step() if self._held else call.pause()
            raise
        finally:
            self._depth -= 1

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """One step. It starts where the one before ended, so it includes fetching its batch."""
        self._check_open("step")
        call = None if self._depth else self._marked_call(None)
        if call is None:
            yield
            return
        if not call.step_is_open:
            self._open_step(call)
        self._depth += 1
        try:
            yield
        except BaseException:
            call.pause()
            raise
        finally:
            self._depth -= 1
        self._close_step(call)
        self._open_step(call)

    def _check_open(self, method: str) -> None:
        if self._patches is None:
            raise KerasProfError(
                f"{method}() works inside `with kerasprof.record(model) as profiler:`."
            )

    def _begin_loop(self, length: int | None) -> Call | None:
        assert self._engine is not None
        if self._call is None and (call := self._engine.begin("custom", self.models, new_run=True)):
            self._call = call
            call.watch()
            call.plan(length, warn_if_short=False)
        return self._call

    def _forget_guessed_steps(self) -> None:
        """What looked like the first step was the model being built or tried out."""
        call = self._call
        if call and not self._has_markers and call.steps < 2 and call.is_on_this_thread:
            call.forget()
            self._call = None

    def _marked_call(self, length: int | None) -> Call | None:
        self._forget_guessed_steps()
        self._has_markers = True
        if self._held and self._call is not None:
            self._close_step(self._call)
        return self._begin_loop(length)

    def _open_step(self, call: Call) -> None:
        if call.step_is_open:
            call.pause()
        call.open_step()

    def _close_step(self, call: Call) -> None:
        self._held = False
        call.close_step(ready=not call.engine.backend.asynchronous)

    # For the marks.

    def compiled(self, compilation: Compilation) -> None:
        self._boundary_is_fresh = False

    def model_called(self, layers: frozenset[int] | None) -> None:
        engine, call = self._engine, self._call
        assert engine is not None
        if engine.call is not call or (call and not call.is_on_this_thread):
            return
        self._worked = True
        if self._has_markers:
            if self._adopts and layers and len(layers) == 1:
                layer = layer_with_number(*layers)
                if isinstance(layer, keras.Model) and not any(layer is m for m in self.models):
                    self.models.append(layer)
            return
        if not self.models or (layers is not None and number_of(self.models[0]) not in layers):
            return
        compiling = engine.backend.is_compiling()
        if compiling and (self._boundary_is_fresh or engine.backend.hides_compiled_calls):
            return
        # A function's first call is seen only when tracing it reaches the model, maybe many times.
        self._boundary_is_fresh = compiling or layers is None or len(layers) > 1
        with engine.backend.outside_compilation():
            if call is not None:
                self._close_step(call)
            if call := self._begin_loop(None):
                call.open_step()

    def _keras_call(
        self, phase: str, original: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        method = functools.partial(original, model)
        self._forget_guessed_steps()
        if not self._adopts and not any(model is m for m in self.models):
            return method(*args, **kwargs)
        self._ran_anything = True
        engine = self._engine
        if engine is not None and engine.call is None:
            # Each model's steps count from 1.
            engine.phases = self._phases.setdefault(number_of(model), {})
        return run_with_callbacks(self, model, method, phase, args, kwargs)
