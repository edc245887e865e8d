"""The runs of XLA programs in an XSpace, and their ops on the host."""

from bisect import bisect_right
from typing import Any

from kerasprof.records.resources import HOST
from kerasprof.traces.annotations import ScopeTimeline
from kerasprof.traces.jax_names import FENCE_MODULE
from kerasprof.traces.launches import Launch, Run, contested, match
from kerasprof.traces.records import Event, ProgramRun, Trace
from kerasprof.traces.stretches import outermost
from kerasprof.traces.xplane_ops import OpTable
from kerasprof.traces.xplane_thread import Thread


class XlaRuns:
    """Ties the ops of each run of an XLA program to the call that launched it."""

    def __init__(self, trace: Trace, table: OpTable) -> None:
        self.op_ends: dict[Any, float] = {}
        """A kernel that uses the thread pool returns at once; its end is an event of its own."""
        self._run_ends: dict[Any, float] = {}
        self._done: dict[Any, float] = {}
        self._trace = trace
        self._table = table
        self._main = Thread("")
        self._calls: list[float] = []
        self._device_runs: set[tuple[Any, int]] = set()
        self._launches: dict[tuple[Any, Any], Launch] = {}
        self._foreign = Trace()
        """What other threads than the steps' launched."""

    def end_run(self, run: Any, end: float, is_done: bool) -> None:
        """With `is_done`, all its ops on one device have finished."""
        self._run_ends[run] = end
        if is_done:
            self._done[run] = max(end, self._done.get(run, end))

    def find_launches(self, threads: list[Thread], main: Thread) -> None:
        """Give each run of a JAX program the time and the annotations of its launch."""
        self._main, self._calls = main, _outer_starts(main.dispatches)
        runs = _first_ops(threads)
        if not runs:
            return
        with_ops = {run_id for _, run_id in runs}
        every_run = [*runs.values()]
        every_run += (Run(end, "") for run, end in self._run_ends.items() if run not in with_ops)
        launches = [
            launch
            for thread in threads
            for launch in _launches(thread, main.has_steps and not thread.has_steps)
        ]
        found, in_doubt = match(launches, every_run), contested(launches, every_run)
        for key, run in runs.items():
            launch = self._launches[key] = found.get(run) or self._unseen_launch(run.start)
            if run.module != FENCE_MODULE:
                self._add_run(key[0], launch, launch.function in in_doubt)
        if in_doubt:
            self._trace.notes.append(
                f"Runs of {', '.join(sorted(in_doubt))} can't be told from those of another thread, "
                "or from before the trace began. Their times and bytes may be in the wrong rows."
            )

    def add_ops(self, thread: Thread) -> None:
        for start, end, stats in thread.xla_ops:
            if stats.get("hlo_module") == FENCE_MODULE:
                continue
            program = stats.get("program_id")
            launch = self._launches.get((program, stats.get("run_id"))) or self._unseen_launch(
                start
            )
            op = self._table.xla(program, str(stats["hlo_op"]), launch.scope, HOST)
            end = max(end, self.op_ends.get(stats.get("_p", ""), end))
            # A thread may go on to other work before it notes an op's end.
            if (done := self._done.get(stats.get("run_id"), start)) > start:
                end = min(end, done)
            self._trace_of(launch).events.append(Event(op, start, end, thread.name, launch.start))
            self._trace.compiled = True

    def finish(self) -> None:
        """Other threads are loaders, unless the steps' thread has left the model to them."""
        if self._foreign.events and not any(event.op.owner for event in self._trace.events):
            self._trace.events += self._foreign.events
            self._trace.program_runs += self._foreign.program_runs

    def add_kernel_of(self, program: Any, launch: float, outer: str) -> None:
        """A device's kernels are launched inside the call that runs their program."""
        call = bisect_right(self._calls, launch) - 1
        if call >= 0 and (program, call) not in self._device_runs:
            self._device_runs.add((program, call))
            self._add_run(program, Launch(self._calls[call], "", outer))

    def _add_run(self, program: Any, launch: Launch, is_contested: bool = False) -> None:
        if module := self._table.module(program, launch.scope):
            self._trace_of(launch).program_runs.append(
                ProgramRun(
                    launch=launch.start,
                    program=program,
                    name=module.name,
                    has_products=module.has_products,
                    scope=launch.scope,
                    is_contested=is_contested,
                )
            )

    def _trace_of(self, launch: Launch) -> Trace:
        return self._foreign if launch.is_foreign else self._trace

    def _unseen_launch(self, start: float) -> Launch:
        return Launch(start, "", self._main.scopes.at(start))


def _first_ops(threads: list[Thread]) -> dict[tuple[Any, Any], Run]:
    """The first op of each run, by the ids of the program and of the run."""
    runs: dict[tuple[Any, Any], Run] = {}
    for thread in threads:
        for start, _, stats in thread.xla_ops:
            key = stats.get("program_id"), stats.get("run_id", -1)
            if key[1] != -1 and (key not in runs or start < runs[key].start):
                runs[key] = Run(start, str(stats.get("hlo_module", "")))
    return runs


def _launches(thread: Thread, is_foreign: bool) -> list[Launch]:
    functions = ScopeTimeline(thread.dispatches)
    # Where a version of JAX names its executions differently, each dispatch counts as one.
    return [
        Launch(start, functions.at(start).rpartition("/")[2], thread.scopes.at(start), is_foreign)
        for start in _outer_starts(thread.executions or thread.dispatches)
        if functions
    ]


def _outer_starts(stretches: list[tuple[float, float, str]]) -> list[float]:
    return [start for start, _, _ in outermost(sorted(stretches, key=lambda s: (s[0], -s[1])))]
