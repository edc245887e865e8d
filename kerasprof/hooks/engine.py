"""The one engine behind the callback, the wrapper and the loop."""

import atexit
import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

from kerasprof.backends import current_backend
from kerasprof.clocks.run_clock import RunClock
from kerasprof.clocks.time_series import TimeSeries
from kerasprof.config.schema import Config
from kerasprof.config.windows import Window
from kerasprof.errors import one_line, warn
from kerasprof.hooks.call import Call
from kerasprof.hooks.reporter import Reporter
from kerasprof.hooks.schedule import Schedule
from kerasprof.hooks.tracing import Tracing

_NEAR_A_WINDOW = 50
_LONGEST_WAIT_SECONDS = 5


class Phase:
    """What a profiler keeps about one phase from call to call."""

    def __init__(self, name: str, windows: Sequence[Window]) -> None:
        self.name = name
        self.schedule = Schedule(windows)
        self.clock = RunClock()
        self.missed = 0
        """Calls on other threads that went by unfollowed, and are yet to be counted as steps."""
        self.models: list[Any] = []
        """Those of its last traced call."""
        self.loader: dict[str, str] = {}
        self.inputs: dict[int, list[Any]] = {}
        """The shapes of traced steps' batches, for a model that can't be marked."""

    @property
    def step_times(self) -> TimeSeries:
        return self.clock.step_times

    @property
    def is_watched(self) -> bool:
        """Whether any window is still to come."""
        return bool(self.schedule.targets or self.schedule.waiting)


class Engine:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.backend = current_backend()
        self.tracing = Tracing(self.backend)
        self.reporter = Reporter(config, self.backend, self.tracing)
        self.phases: dict[str, Phase] = {}
        self.triggers: deque[int] = deque()
        self.failed = False
        self.call: Call | None = None
        self._busy = threading.Lock()
        self._too_slow: Call | None = None
        _engines.add(self)

    def phase(self, name: str, validating: bool = False) -> Phase:
        windows = self.config.windows
        if validating and not any(window.phase == name for window in windows):
            return Phase(name, ())
        if name not in self.phases:
            # A hand-written loop is taken for training, unless the config speaks only of others.
            phases = {window.phase for window in windows}
            wanted = name
            if name == "custom":
                wanted = "train" if phases & {"train", None} else str(windows[0].phase)
            self.phases.setdefault(
                name, Phase(name, [w for w in windows if w.phase in (None, wanted)])
            )
        return self.phases[name]

    def begin(
        self, phase_name: str, models: list[Any], new_run: bool = False, since: float | None = None
    ) -> Call | None:
        """`None` if the engine is off or follows another call, in which case this one just runs."""
        if self.failed:
            return None
        if not self._busy.acquire(blocking=False) and not self._wait_for_turn(phase_name):
            return None
        phase = self.phase(phase_name)
        if phase.models and phase.models[0] not in models:
            self._change_model(phase)
        if new_run:
            phase.clock = RunClock()
        if phase.missed:
            room = phase.schedule.next_step - phase.schedule.count - _NEAR_A_WINDOW
            phase.schedule.count += int(max(0, min(phase.missed, room)))
            phase.missed = 0
        phase.clock.start(since)
        self.call = Call(self, phase, models)
        return self.call

    def _change_model(self, phase: Phase) -> None:
        try:
            self.reporter.cut_windows(phase)
        except Exception as error:
            self.fail(error)
        phase.models = []

    def _wait_for_turn(self, phase_name: str) -> bool:
        """Near a window, short calls from several threads take turns, so that a trace has one call."""
        other = self.call
        if other is not None and other.is_on_this_thread:
            return False
        phase = self.phase(phase_name)
        schedule = phase.schedule
        near = schedule.waiting or schedule.next_step - schedule.count <= _NEAR_A_WINDOW
        is_short = other is None or other.more_calls_expected or other.phase.name == "predict"
        if near and is_short and not (other and other is self._too_slow):
            if self._busy.acquire(timeout=_LONGEST_WAIT_SECONDS):
                return True
            self._too_slow = self.call
        phase.missed += 1
        if target := self.tracing.target:
            self.reporter.disturbed.add(target)
        return False

    def release(self, call: Call) -> None:
        if self.call is call:
            self.call = None
            self._busy.release()

    def fail(self, error: Exception) -> None:
        self.failed = True
        with contextlib.suppress(Exception):
            self.tracing.stop(wait=False)
        self.tracing.takes.clear()
        warn(
            f"profiling stopped, and the run goes on. This fault is kerasprof's: {one_line(error)}"
        )


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()


@atexit.register
def _close_engines() -> None:
    """Windows that waited for more calls will get none."""
    for engine in list(_engines):
        with contextlib.suppress(Exception):
            if engine.call:
                engine.call.end(failed=True)
            if not engine.failed:
                engine.reporter.no_more_calls(list(engine.phases.values()))
