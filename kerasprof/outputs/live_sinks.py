"""The sinks that keep a run's charts and its summary current while it goes on."""

from pathlib import Path

import msgspec

from kerasprof.background import Background
from kerasprof.capture.raw_traces import worker_folder
from kerasprof.files import write_new, write_whole
from kerasprof.outputs.sinks import Sink
from kerasprof.records.monitoring import LIVE_FOLDER, SUMMARY_ENDING, Pulse

_MOST_EVENT_BYTES = 256 << 10
"""A remote store takes a file only whole, so a growing one is left for a new one at this size."""


class LiveChartSink(Sink):
    """Writes each pulse for TensorBoard, which follows only the newest event file of a folder."""

    def __init__(self, logdir: Path, thread: Background) -> None:
        self.destination = f"TensorBoard's charts of the run to {logdir}"
        self.thread = thread
        self._folder = logdir / LIVE_FOLDER
        self._path: Path | None = None

    def follow(self, pulse: Pulse) -> None:
        from kerasprof.outputs.tensorboard import write_pulse

        path = write_pulse(pulse, worker_folder(self._folder, pulse), self._path)
        self._path = path if path.stat().st_size < _MOST_EVENT_BYTES else None


class LiveSummarySink(Sink):
    """Keeps the latest pulse in a small file, where `load` finds it if the process is killed.

    To write a whole profile again each time could take seconds.
    """

    def __init__(self, logdir: Path, thread: Background) -> None:
        self.destination = f"the run's summary to {logdir}"
        self.thread = thread
        self._folder = logdir / LIVE_FOLDER
        self._paths: dict[str, Path] = {}

    def follow(self, pulse: Pulse) -> None:
        data = msgspec.json.encode(pulse)
        if path := self._paths.get(pulse.phase):
            write_whole(path, data)
        else:
            wanted = worker_folder(self._folder, pulse) / f"{pulse.phase}{SUMMARY_ENDING}"
            self._paths[pulse.phase] = write_new(wanted, data)
