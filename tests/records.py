"""Made-up traces, for testing the analysis on plain records. Times are in milliseconds."""

from kerasprof.analysis.build import build_profile
from kerasprof.analysis.model_tree import LayerInfo, ModelTree
from kerasprof.analysis.recording import Execution, Recording, Segment
from kerasprof.traces.marks import owner_of
from kerasprof.traces.records import HOST, DeviceInfo, Event, Span, StepSpan, Trace, TracedOp

MS = 1e6


def tree(*paths):
    """Layers are numbered from 1, in the order given."""
    number = {path: i for i, path in enumerate(paths, 1)}
    layers = [
        LayerInfo(
            i, path, path.split("/")[-1], "Dense", number.get(path.rpartition("/")[0]), params=0
        )
        for path, i in number.items()
    ]
    return ModelTree(LayerInfo(0, "", "model", "Model", None, params=0), layers)


def event(scope, start, end, device=HOST, kind="compute", launch=None, op_type="MatMul", **fields):
    op = TracedOp(scope, op_type, owner_of(scope), device, kind, source=scope, **fields)
    return Event(op, start * MS, end * MS, device, (start if launch is None else launch) * MS)


def span(kind, start, end):
    return Span(kind, start * MS, end * MS)


def profile_of(
    layers, events, steps=((0, 10),), spans=(), programs=(), first=1, hand_written=False
):
    numbers = range(first, first + len(steps))
    bounds = [
        StepSpan(n, start * MS, end * MS) for n, (start, end) in zip(numbers, steps, strict=True)
    ]
    devices = {e.op.device: DeviceInfo() for e in events if e.op.device != HOST}
    trace = Trace(list(events), list(spans), bounds, devices=devices)
    segment = Segment(trace, [Execution(n, 1) for n in numbers], dict.fromkeys(numbers, programs))
    return build_profile(Recording("train", layers, [segment], hand_written))
