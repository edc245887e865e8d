"""A run of PyTorch's profiler, whose trace has each op with its shapes."""

from bisect import bisect_left
from typing import Any

from kerasprof.analysis.flops import has_formula
from kerasprof.analysis.recording import Segment
from kerasprof.capture.capture import Execution
from kerasprof.capture.listings import TorchListing
from kerasprof.traces.kineto import HostOp, read_kineto
from kerasprof.traces.kineto_nodes import nodes_of
from kerasprof.traces.marks import Resolver
from kerasprof.traces.program import Program
from kerasprof.traces.stretches import spans_of


class TorchReader:
    """Reads the runs of one window, and makes one program of all steps that are alike."""

    def __init__(self, resolve: Resolver) -> None:
        self._resolve = resolve
        self._made: dict[Any, Program] = {}

    def read(self, data: bytes, listing: TorchListing, executions: list[Execution]) -> Segment:
        found = read_kineto(data, self._resolve)
        trace = found.trace
        not_the_model = spans_of(trace, "callbacks", "input")
        ops = sorted((op for op in found.host_ops if _start(op) not in not_the_model), key=_start)
        programs = {}
        for step in trace.steps:
            first, past = (bisect_left(ops, time, key=_start) for time in (step.start, step.end))
            nodes = [node for op in ops[first:past] for node in nodes_of(op, has_formula)]
            calls = listing.calls.get(step.number, [])
            key = *((node.name, node.type, node.inputs, id(node.attrs)) for node in nodes), *calls
            if key not in self._made:
                gaps = ["torch.compile hides its ops; kerasprof.analyze counts them"]
                self._made[key] = Program(
                    nodes,
                    calls,
                    has_dataflow=False,
                    is_one_piece=False,
                    gaps=gaps if trace.compiled else [],
                )
            programs[step.number] = [self._made[key]]
        return Segment(trace, executions, programs, "compiled" if trace.compiled else "eager")


def _start(op: HostOp) -> float:
    return op.event.start
