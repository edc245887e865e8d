"""`KerasProfiler`, the callback."""

import threading
import weakref
from typing import Any, Self

import keras

from kerasprof.backends.patches import Patches
from kerasprof.config.schema import Config, load_config
from kerasprof.config.windows import parse_window
from kerasprof.hooks.batches import CallStart
from kerasprof.hooks.call import Call
from kerasprof.hooks.callback_list import callback_model, catch_next_list
from kerasprof.hooks.engine import Engine
from kerasprof.hooks.schedule import DEFAULT_STEPS, end_of
from kerasprof.profile import Profile


class KerasProfiler(keras.callbacks.Callback):
    """Profiles the `fit`, `evaluate` and `predict` calls that have it among their callbacks.

    Args:
        config: A preset's name, a YAML file, a dict or a `DictConfig`. Every key has a default.
        **options: Keys that override the config's, such as `steps=(300, 301)` or `logdir="logs"`.

    Raises:
        KerasProfError: If the config is wrong. Nothing is raised once training has started.
    """

    # Keras keeps dispatching callbacks without waiting for the device.
    async_safe = True

    def __init__(self, config: Any = None, **options: Any) -> None:
        super().__init__()
        self._engine: Engine | None = Engine(load_config(config, **options))
        self._catching = Patches()
        self._handed = threading.local()
        self._call_start = CallStart()
        weakref.finalize(self, self._call_start.patches.undo)

    @classmethod
    def from_config(cls, config: Any, **options: Any) -> Self:
        """For a Hydra app's `cfg.get("profiler")`. With `None`, the callback does nothing."""
        profiler = cls(config, **options)
        if config is None:
            profiler._engine = None
            profiler._call_start.take()
        return profiler

    @property
    def profiles(self) -> list[Profile]:
        """One for each finished window."""
        return self._engine.reporter.profiles if self._engine else []

    @property
    def profile(self) -> Profile | None:
        """The latest profile."""
        return next(reversed(self.profiles), None)

    def last_step(self, phase: str = "train", steps_per_epoch: int | None = None) -> int | None:
        """How many steps of `phase` a run needs for every window to finish.

        0 if no window is for that phase. `None` if one repeats without end, or is in an epoch
        and `steps_per_epoch` isn't given.
        """
        windows = self._engine.config.windows if self._engine else ()
        ends = [
            end_of(window, steps_per_epoch) for window in windows if window.phase in (None, phase)
        ]
        return None if None in ends else max(filter(None, ends), default=0)

    def trigger(self, steps: int = DEFAULT_STEPS) -> None:
        """Trace the next `steps` steps, or those after the window that is under way.

        It only leaves a note, so any thread and any signal handler may call it.
        """
        size = len(parse_window({"steps": (1, steps)}, "trigger's ").numbers)
        if self._engine is not None:
            self._engine.triggers.append(size)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as KerasTuner makes for each trial, has the same config and starts afresh."""
        return _with_config, (self._engine and self._engine.config,)

    def set_model(self, model: Any) -> None:
        super().set_model(model)
        if self._engine is not None and not self._engine.failed:
            self._catching.undo()
            self._catching = catch_next_list(self, self._begin)
            self._undo_when_dropped()

    def _undo_when_dropped(self) -> None:
        if finalizer := getattr(self, "_finalizer", None):
            finalizer.detach()
        self._finalizer = weakref.finalize(self, self._catching.undo)

    def _begin(self, phase: str) -> Call | None:
        engine = self._engine
        assert engine is not None
        if hasattr(self._handed, "call"):
            return vars(self._handed).pop("call")
        stale = engine.call
        if (
            stale
            and stale.thread == threading.get_ident()
            and stale.ends_with_its_list
            and not stale.in_callbacks
        ):
            stale.end(failed=True)
        call = engine.begin(
            phase, [callback_model(self)], phase == "train", self._call_start.take()
        )
        if call:
            call.ends_with_its_list = True
        return call

    # Keras calls these once a step's results are on the host, on a pool's thread if it can.

    def _results_ready(self, batch: int, logs: Any = None) -> None:
        if self._engine is not None and (call := self._engine.call) is not None:
            call.step_ready()

    on_train_batch_end = _results_ready
    on_test_batch_end = _results_ready
    on_predict_batch_end = _results_ready


def _with_config(config: Config | None) -> KerasProfiler:
    profiler = KerasProfiler()
    profiler._engine = None if config is None else Engine(config)
    return profiler
