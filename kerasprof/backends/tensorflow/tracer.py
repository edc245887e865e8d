"""One run of TensorFlow's own tracer."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from kerasprof.analysis.recording import Execution, Segment
from kerasprof.backends.native_logs import without_tracer_chatter
from kerasprof.backends.protocol import RawTrace, Tracer, TracerBusy
from kerasprof.backends.tensorflow.eager_recorder import EagerRecorder, StepLog
from kerasprof.backends.tensorflow.step_programs import StepPrograms
from kerasprof.errors import KerasProfError
from kerasprof.traces.marks import SPAN_PREFIX, Resolver
from kerasprof.traces.xplane import read_xspace


class TensorFlowTracer(Tracer):
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="kerasprof-")
        self._recorder = EagerRecorder()
        self._logs: dict[int, StepLog] = {}
        self._data = b""
        try:
            with without_tracer_chatter():
                tf.profiler.experimental.start(self._folder.name)
        except tf.errors.AlreadyExistsError:
            self._folder.cleanup()
            raise TracerBusy from None
        try:
            self._recorder.start()
        except BaseException:
            self.stop(keep=False)
            raise

    @contextmanager
    def step(self, phase: str, number: int) -> Iterator[None]:
        self._recorder.log = self._logs[number] = StepLog()
        # `_r` makes it a step for TensorBoard's own Profile tab too.
        with tf.profiler.experimental.Trace(phase, step_num=number, _r=1):
            yield
        self._recorder.log = None

    @contextmanager
    def span(self, kind: str) -> Iterator[None]:
        log, self._recorder.log = self._recorder.log, None
        try:
            with tf.profiler.experimental.Trace(SPAN_PREFIX + kind):
                yield
        finally:
            self._recorder.log = log

    def stop(self, keep: bool = True) -> RawTrace | None:
        with self._folder as folder:
            try:
                self._recorder.stop()
            finally:
                with without_tracer_chatter():
                    tf.profiler.experimental.stop(save=keep)
            if not keep:
                return None
            written = next(Path(folder).rglob("*.xplane.pb"), None)
            if written is None:
                raise KerasProfError(f"TensorFlow's tracer wrote no trace. Is {folder} full?")
            self._data = written.read_bytes()
        return RawTrace(self._data, ".xplane.pb")

    def read(self, executions: list[Execution], resolve: Resolver) -> Segment:
        trace = read_xspace(self._data, resolve)
        logs = {execution.number: self._logs[execution.number] for execution in executions}
        programs = StepPrograms(trace, logs, resolve, self._recorder.failure)
        eager = any(log.calls for log in logs.values())
        mode = "eager" if eager else "xla" if programs.jit_compiled else "graph"
        return Segment(trace, programs.with_real_batches(executions), programs.by_step, mode)
