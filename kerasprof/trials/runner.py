"""Run trials one after another, within a budget of time."""

import contextlib
import dataclasses
import json
import os
import pickle
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from kerasprof.errors import KerasProfError
from kerasprof.files import write_whole
from kerasprof.host.limits import free_memory
from kerasprof.loading import load
from kerasprof.settings.situation import Situation
from kerasprof.tables.units import duration, plural, size
from kerasprof.trial_files import EVIDENCE, JOBS, ORDER, PROFILE, Jobs, Order, Tick
from kerasprof.trials.command import Command
from kerasprof.trials.process import TrialProcess
from kerasprof.trials.run import Ending, Run, last_lines
from kerasprof.trials.timing import Timing, timing_of, timing_of_all

_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 12.0
"""How long a run waits for a busy machine to turn quiet. It halves each time that it doesn't."""

JobsFor = Callable[[Run], Jobs]
"""Chooses a trial's jobs, once it is timed."""


@dataclass(frozen=True)
class Limits:
    """What the trials may take."""

    budget_seconds: float
    timed_seconds: float = 1.5
    """For how long warm steps are timed at least."""
    trial_seconds: float | None = None
    """Left out, a minute or five times the longest first run, whichever is more."""
    memory_bytes: float | None = None
    """Left out, nine tenths of what is free."""


def parse_call(text: Any) -> Order:
    found = re.fullmatch(
        r"(fit|evaluate|predict)(?:\s*:\s*([1-9]\d{0,8}))?", str(text).strip().lower()
    )
    if not found:
        raise KerasProfError(
            f"call must be fit, evaluate or predict, with a number if it isn't the script's first, "
            f"such as fit:2. It is {text!r}."
        )
    return Order(found[1], int(found[2] or 1))


@contextlib.contextmanager
def new_runner(limits: Limits) -> Iterator["Runner"]:
    if os.name != "posix":
        raise KerasProfError("tune and compare need Linux or macOS. On Windows, use WSL.")
    with tempfile.TemporaryDirectory(prefix="kerasprof-", ignore_cleanup_errors=True) as scratch:
        yield Runner(limits, Path(scratch))


class Runner:
    """Starts each trial, decides when it has been timed enough, and gathers what it leaves."""

    def __init__(self, limits: Limits, scratch: Path) -> None:
        self.limits = limits
        self.scratch = scratch
        self._start = time.monotonic()
        self._patience = _PATIENCE_SECONDS
        self._usual_seconds = 0.0

    @property
    def seconds_used(self) -> float:
        return time.monotonic() - self._start

    @property
    def seconds_left(self) -> float:
        return self.limits.budget_seconds - self.seconds_used

    def first_run(self, command: Command, order: Order, jobs: JobsFor) -> Run:
        """A script as it is. If that can't be timed, the error is the user's to read."""
        run = self._run(command, order, jobs, None, self.seconds_left, self.limits.trial_seconds)
        if run.ending is not Ending.DONE:
            advice = " Raise --budget." * (run.ending is Ending.OVER_BUDGET)
            if run.earlier_dropped and run.ending is Ending.CRASHED:
                advice = f" Its earlier calls ran without {', '.join(run.earlier_dropped)}."
            raise script_error(command, run, advice)
        self._usual_seconds = max(self._usual_seconds, run.seconds)
        return run

    def run(
        self,
        command: Command,
        order: Order,
        jobs: JobsFor = lambda run: Jobs(),
        rival_ms: float | None = None,
        reserve_seconds: float = 0.0,
    ) -> Run:
        """A run whose step is clearly longer than `rival_ms` is ended early."""
        limit = self.limits.trial_seconds or max(60, 5 * self._usual_seconds)
        return self._run(command, order, jobs, rival_ms, self.seconds_left - reserve_seconds, limit)

    def _run(
        self,
        command: Command,
        order: Order,
        jobs: JobsFor,
        rival_ms: float | None,
        budget_seconds: float,
        limit_seconds: float | None,
    ) -> Run:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        (folder / ORDER).write_text(json.dumps(dataclasses.asdict(order)))
        memory_limit = self.limits.memory_bytes or 0.9 * free_memory()
        watch = _Watch(order, self.limits.timed_seconds, rival_ms, self._patience)
        run, start = watch.run, time.monotonic()
        process = TrialProcess(command, folder, self.scratch)
        try:
            while run.ending is None:
                time.sleep(_POLL_SECONDS)
                code, run.seconds = process.exit_code(), time.monotonic() - start
                watch.take(process.new_events(), process.others_share)
                if watch.has_just_been_timed():
                    wanted = jobs(run)
                    write_whole(folder / JOBS, json.dumps(dataclasses.asdict(wanted)).encode())
                    run.ending = Ending.DONE if wanted == Jobs() else None
                if run.ending:
                    break
                if code is not None:
                    watch.end(Ending.CRASHED, _exit_in_words(code))
                elif run.seconds > budget_seconds:
                    watch.end(Ending.OVER_BUDGET, "was still running when the budget was used up")
                elif limit_seconds and run.seconds > limit_seconds:
                    limit = duration(1000 * limit_seconds)
                    watch.end(Ending.OVER_LIMIT, f"went over the time limit of {limit}")
                elif process.uses_more_than(memory_limit):
                    watch.end(
                        Ending.OVER_LIMIT, f"went over the memory limit of {size(memory_limit)}"
                    )
        finally:
            process.kill()
        if run.ending in (Ending.CRASHED, Ending.OVER_LIMIT):
            run.last_lines = last_lines(process.last_output())
        if run.timing:
            self._patience = self._patience / 2 if run.timing.is_busy else _PATIENCE_SECONDS
        _collect(run, folder, watch.is_done)
        return run


def script_error(command: Command, run: Run, advice: str = "") -> KerasProfError:
    """Its notes are the last lines that the script printed."""
    error = KerasProfError(f"{command} {run.problem}.{advice}")
    for line in run.last_lines:
        error.add_note(line)
    return error


class _Watch:
    """Fills a `Run` from a trial's events."""

    def __init__(
        self, order: Order, seconds: float, rival_ms: float | None, patience: float
    ) -> None:
        self.run = Run()
        self.is_done = False
        self._order, self._seconds, self._rival_ms = order, seconds, rival_ms
        self._patience = patience
        self._is_exhausted = False
        self._ticks_judged = 0

    def take(self, events: list[tuple[str, Any]], others_share: Callable[[], float]) -> None:
        run = self.run
        share = others_share() if any(kind == "tick" for kind, _ in events) else 0.0
        for kind, value in events:
            if kind == "tick" and run.timing is None:
                run.ticks.append(Tick(*value)._replace(others_share=share))
            elif kind == "situation":
                run.situation = msgspec.convert(value, Situation)
            elif kind == "batch_size":
                run.first_batch_size = value
            elif kind == "dropped":
                run.earlier_dropped = [*dict.fromkeys(run.earlier_dropped + value)]
            elif kind == "job_failed":
                run.failed_jobs[value[0]] = value[1]
            elif kind == "exhausted":
                self._is_exhausted = True
            elif kind == "done":
                run.ending, self.is_done = Ending.DONE, True
            elif kind == "ended":
                code, calls = value["code"], value["calls"]
                problem = _exit_in_words(code) if code else _no_such_call(self._order, calls)
                self.end(Ending.CRASHED if code else Ending.NO_CALL, problem)

    def has_just_been_timed(self) -> bool:
        run = self.run
        is_new = len(run.ticks) > self._ticks_judged or self._is_exhausted
        if run.timing or run.ending or not is_new:
            return False
        self._ticks_judged, timing = len(run.ticks), self._timing()
        if self._is_exhausted and not (timing := timing or timing_of_all(run.ticks)):
            self.end(Ending.NO_STEPS, "has nothing to time: its data ran out within three steps")
        elif timing and (self._is_exhausted or self._suffices(timing)):
            run.timing, run.timed_after_seconds = timing, run.seconds
        return run.timing is not None

    def _timing(self) -> Timing | None:
        situation = self.run.situation or Situation()
        return timing_of(
            self.run.ticks, situation.queue_batches, situation.epoch_batches, self._seconds
        )

    def _suffices(self, timing: Timing) -> bool:
        if timing.is_busy and timing.seconds < self._patience * 2 / 3:
            return False
        has_lost = self._rival_ms is not None and timing.has_lost_to(self._rival_ms)
        return timing.is_enough or (has_lost and timing.seconds >= self._seconds / 3)

    def end(self, ending: Ending, problem: str) -> None:
        """A run that was timed and then lost its jobs still counts as timed."""
        if self.run.timing:
            ending = Ending.DONE
            self.run.failed_jobs = dict.fromkeys(
                ("profile", "loader", "replay"), f"the trial {problem}"
            )
        self.run.ending, self.run.problem = ending, problem


def _collect(run: Run, folder: Path, is_done: bool) -> None:
    if (folder / PROFILE).exists():
        run.profile = load(folder / PROFILE)
    if is_done and (folder / EVIDENCE).exists():
        run.evidence = pickle.loads((folder / EVIDENCE).read_bytes())
    shutil.rmtree(folder, ignore_errors=True)


def _exit_in_words(code: int) -> str:
    if code < 0:
        return f"was killed ({signal.strsignal(-code)})"
    return f"failed with exit code {code}" if code else "ended its process before it was timed"


def _no_such_call(order: Order, calls: dict[str, int]) -> str:
    if not calls:
        return "never called Keras's fit, evaluate or predict, so there is nothing to time"
    made = " and ".join(f"{plural(count, 'call')} of {method}" for method, count in calls.items())
    return (
        f"has no call {order.number} of {order.method}. It made {made}. Name one of those, as in "
        f"--call {next(iter(calls))}"
    )
