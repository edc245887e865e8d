"""The callback that times a trial. It never makes the training thread wait for a device."""

import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

import keras

from kerasprof.hooks.trial.call import TrialCall
from kerasprof.hooks.trial.channel import Channel
from kerasprof.trial_files import Tick

_TICK_SECONDS = 0.2


class TrialClock(keras.callbacks.Callback):
    """Sends a `Tick` every so often, and stops the call once the trial has other jobs.

    A step ends when Keras has its results. The time between two epochs belongs to no step.
    """

    def __init__(
        self, call: TrialCall, channel: Channel, on_start: Callable[[int | None], object]
    ) -> None:
        super().__init__()
        self.async_safe = not call.waits_for_each_step
        self.executions = 0
        self.is_stopped = False
        self._call, self._channel, self._on_start = call, channel, on_start
        self._lock = threading.Lock()
        self._tick_start = self._last_end = perf_counter()
        self._batches = 0
        self._gap_seconds = 0.0
        self._latest: tuple[int, float] | None = None
        """The latest execution's batches and end. It is held back, as it may be its epoch's last."""

    def begin_call(self) -> None:
        self._tick_start = perf_counter()

    def set_params(self, params: dict[str, Any]) -> None:
        super().set_params(params)
        self._group = int(self._call.model.steps_per_execution)
        if not self.executions:
            self._on_start(params.get("steps"))

    def on_train_begin(self, logs: Any = None) -> None:
        self._is_first_epoch = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._tick_start = perf_counter()
        self._gap_seconds = 0.0 if self._is_first_epoch else self._tick_start - self._last_end
        self._is_first_epoch = False

    def _end_batch(self, batch: int, logs: Any = None) -> None:
        now, length = perf_counter(), self.params.get("steps")
        first = batch - batch % self._group
        with self._lock:
            self.executions += 1
            if self._latest:
                self._batches += self._latest[0]
                if self._latest[1] - self._tick_start >= _TICK_SECONDS or self.executions <= 3:
                    self._send(self._latest[1])
            self._previous_end = self._latest[1] if self._latest else self._tick_start
            self._last_end = max(now, self._last_end)
            self._latest = (
                min(self._group, length - first if length else self._group),
                self._last_end,
            )

    def _end_epoch(self, *args: Any, **kwargs: Any) -> None:
        with self._lock:
            if not self._latest:
                return
            if self._batches:
                self._send(self._previous_end)
            (self._batches, end), self._latest = self._latest, None
            if self._group > 1 and not self.params.get("steps"):
                # Nothing says how many batches this last group had.
                self._batches, self._tick_start = 0, end
            self._send(end, ends_epoch=True)

    def _send(self, end: float, ends_epoch: bool = False) -> None:
        age = end - self._channel.started
        tick = Tick(self._batches, end - self._tick_start, ends_epoch, self._gap_seconds, age)
        self._channel.send("tick", tick)
        self._batches, self._tick_start, self._gap_seconds = 0, end, 0.0
        if self._channel.has_jobs():
            self.is_stopped = True
            self._call.stop()

    on_train_batch_end = on_test_batch_end = on_predict_batch_end = _end_batch
    on_epoch_end = on_test_end = on_predict_end = _end_epoch
