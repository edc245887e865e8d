"""A run of TensorFlow's tracer, whose listing has each step's programs already."""

from kerasprof.analysis.recording import Segment
from kerasprof.capture.capture import Execution
from kerasprof.capture.listings import TensorFlowListing
from kerasprof.traces.marks import Resolver
from kerasprof.traces.program import Program
from kerasprof.traces.xplane import read_xspace


class TensorFlowReader:
    """Reads the runs of one window in order, and keeps the programs that their listings define."""

    def __init__(self, resolve: Resolver) -> None:
        self._resolve = resolve
        self._programs: dict[int, Program] = {}

    def read(self, data: bytes, listing: TensorFlowListing, executions: list[Execution]) -> Segment:
        self._programs |= listing.programs
        programs = {
            number: [self._programs[key] for key in keys]
            for number, keys in listing.by_step.items()
        }
        return Segment(read_xspace(data, self._resolve), executions, programs, listing.mode)
