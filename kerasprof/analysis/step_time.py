"""Where did the time of each step go: to which op, which layer and which part?"""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from kerasprof.analysis.graph_owners import correct_owners
from kerasprof.analysis.model_tree import Placement
from kerasprof.analysis.recording import Execution, Recording, Segment
from kerasprof.analysis.step_slices import Shared, share_steps, step_bounds
from kerasprof.analysis.wall_share import union_length
from kerasprof.profile import PARTS, Device, Op, Slice, Step, Timeline
from kerasprof.traces.marks import Owner
from kerasprof.traces.records import HOST, Event, StepSpan, TracedOp
from kerasprof.traces.stretches import spans_of

TIMELINE_SLICES = 60_000
"""A saved timeline takes no further step once it has this many slices."""

_MS = 1e-6


@dataclass
class _DeviceTotals:
    kernel_ns: float = 0
    copy_ns: float = 0
    idle_ns: float = 0
    kernels: int = 0
    communication_ns: float = 0
    exposed_ns: float = 0


@dataclass
class StepTimes:
    """Totals over a window, which `finish` turns into means."""

    recording: Recording
    placement: Placement
    steps: list[Step] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    devices: dict[str, Device] = field(default_factory=dict)
    timeline: Timeline = field(default_factory=Timeline)
    framework_ms: dict[tuple[int, ...], float] = field(default_factory=lambda: defaultdict(float))
    """Python's time between ops, by the chain of layers that it was in."""
    fused_into: dict[int, int | None] = field(default_factory=dict)
    """For a row with forward work inside another's kernel: that row."""
    shared_updates: list[TracedOp] = field(default_factory=list)
    positions: dict[TracedOp, int] = field(default_factory=dict)
    """Where in `ops` each traced op went."""
    bounds: list[tuple[Segment, StepSpan]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._by_key: dict[tuple[object, ...], int] = {}
        self._per_step: list[dict[int, float]] = []
        self._device_totals: dict[str, _DeviceTotals] = defaultdict(_DeviceTotals)
        self._tracks: dict[str, int] = {}
        self._elapsed_ns = 0.0
        for segment in self.recording.segments:
            for device in segment.trace.devices:
                self._device_totals[device] = _DeviceTotals()
        for segment in self.recording.segments:
            self._add_segment(segment)
        self._finish()

    def _add_segment(self, segment: Segment) -> None:
        trace = segment.trace
        programs = dict.fromkeys(p for ran in segment.programs.values() for p in ran)
        corrected = {}
        if segment.mode == "graph":
            corrected = correct_owners({event.op: None for event in trace.events}, programs)
        events = self._own_events(segment, corrected)
        executions = {execution.number: execution for execution in segment.executions}
        # A step that was begun and given up can leave an earlier span with the same number.
        latest = {step.number: step for step in step_bounds(trace.steps, events)}
        bounds = sorted(
            (s for s in latest.values() if s.number in executions), key=lambda s: s.start
        )
        for shared in share_steps(bounds, events, trace.spans):
            self._add_step(executions[shared.bounds.number], shared)
            self.bounds.append((segment, shared.bounds))
        self.positions.update(
            {old: self.positions[new] for old, new in corrected.items() if new in self.positions}
        )

    def _own_events(self, segment: Segment, corrected: dict[TracedOp, TracedOp]) -> list[Event]:
        """Without the host ops that a callback, a loader or the compiler ran for itself."""
        inside = {kind: spans_of(segment.trace, kind) for kind in ("callbacks", "input", "compile")}
        events = []
        lent: dict[tuple[TracedOp, str], TracedOp] = {}
        for event in segment.trace.events:
            op = corrected.get(event.op, event.op)
            kind = None
            if event.launch in inside["callbacks"]:
                kind = "callbacks"
            elif not self.placement.place(op.owner)[1] and event.launch in inside["input"]:
                kind = "input"
            elif op.owner is None and event.launch in inside["compile"]:
                kind = "compile"
            if kind and op.device == HOST and event.launch == event.start:
                continue
            if kind:
                op = lent.setdefault((op, kind), replace(op, owner=Owner(kind), inferred=False))
            events.append(event if op is event.op else event._replace(op=op))
        return events

    def _position(self, traced: TracedOp) -> int:
        placement = self.placement
        part, chain = placement.place(traced.owner)
        if traced.shared_update:
            chain = ()
            self.shared_updates.append(traced)
        for owner in traced.fused:
            fused_part, fused_chain = placement.place(owner)
            if fused_part == "forward" and fused_chain and fused_chain != chain:
                self.fused_into.setdefault(fused_chain[-1], chain[-1] if chain else None)
        name = placement.readable(traced.name)
        key = name, traced.type, part, chain, traced.device, traced.kind
        if key not in self._by_key:
            self._by_key[key] = len(self.ops)
            self.ops.append(
                Op(
                    *(name, traced.type, placement.path(chain), part, 0, 0, 0, chain),
                    device=traced.device,
                    kind=traced.kind,
                    inferred=traced.inferred,
                    source=placement.readable(traced.source),
                )
            )
        self.positions[traced] = self._by_key[key]
        return self._by_key[key]

    def _add_step(self, execution: Execution, shared: Shared) -> None:
        start = shared.bounds.start
        wall = shared.bounds.end - start
        parts = dict.fromkeys(PARTS, 0.0)
        places = dict.fromkeys(("host_ms", "accelerator_ms", "copy_ms"), 0.0)
        shares: dict[int, float] = defaultdict(float)
        for event, share in shared.events:
            position = self.positions.get(event.op)
            if position is None:
                position = self._position(event.op)
            op = self.ops[position]
            shares[position] += share
            if op.kind == "container":
                op.busy_ms += share * _MS
            if event.start >= start:
                op.calls += 1
                op.busy_ms += 0 if op.kind == "container" else (event.end - event.start) * _MS
        for position, share in shares.items():
            op = self.ops[position]
            parts[op.part] += share
            if op.part not in ("input", "callbacks"):
                place = (
                    "copy" if op.kind == "copy" else "host" if op.device == HOST else "accelerator"
                )
                places[f"{place}_ms"] += share
        for span, share in shared.spans:
            parts[span.kind if span.kind in parts else "framework"] += share
            if span.owner:
                self.framework_ms[self.placement.place(span.owner)[1]] += share * _MS
        parts["user_code" if self.recording.hand_written else "framework"] += shared.rest

        scale = _MS / execution.batches
        for number in range(execution.number, execution.number + execution.batches):
            self._per_step.append({position: share * scale for position, share in shares.items()})
            self.steps.append(
                Step(
                    number,
                    execution.epoch,
                    wall * scale,
                    breakdown={part: time * scale for part, time in parts.items()},
                    **{place: time * scale for place, time in places.items()},  # type: ignore[arg-type]
                )
            )
        self._add_devices(shared)
        if len(self.timeline.slices) < TIMELINE_SLICES:
            self._add_to_timeline(execution, shared)
        self._elapsed_ns += wall

    def _add_devices(self, shared: Shared) -> None:
        step = shared.bounds
        by_device: dict[str, list[Event]] = defaultdict(list)
        for event, _ in shared.events:
            if event.op.kind != "container":
                by_device[event.op.device].append(event)

        def covered(events: list[Event]) -> float:
            times = np.clip(
                np.array([(e.start, e.end) for e in events], float), step.start, step.end
            )
            return union_length(times[:, 0], times[:, 1]) if events else 0.0

        for device in {HOST, *self._device_totals}:
            totals, events = self._device_totals[device], by_device[device]
            for event in (e for e in events if e.start >= step.start):
                if event.op.kind == "copy":
                    totals.copy_ns += event.end - event.start
                else:
                    totals.kernel_ns += event.end - event.start
                    totals.kernels += 1
            totals.idle_ns += step.end - step.start - covered(events)
            if collectives := [event for event in events if event.op.kind == "collective"]:
                compute = [event for event in events if event.op.kind == "compute"]
                totals.communication_ns += covered(collectives)
                totals.exposed_ns += covered(collectives + compute) - covered(compute)

    def _add_to_timeline(self, execution: Execution, shared: Shared) -> None:
        step = shared.bounds

        def place(start: float, end: float) -> tuple[float, float]:
            start, end = max(start, step.start), min(end, step.end)
            return round((start - step.start + self._elapsed_ns) / 1e3, 3), round(
                (end - start) / 1e3, 3
            )

        def track(name: str) -> int:
            return self._tracks.setdefault(name, len(self._tracks))

        self.timeline.steps.append((execution.number, *place(step.start, step.end)))
        self.timeline.slices += [
            Slice(self.positions[event.op], track(event.track), *place(event.start, event.end))
            for event, _ in shared.events
        ]
        self.timeline.slices += [
            Slice(-1, track(span.kind), *place(span.start, span.end), span.kind)
            for span, share in shared.spans
            if span.kind != "framework" and share > 0
        ]

    def _finish(self) -> None:
        count = max(len(self.steps), 1)
        for position, op in enumerate(self.ops):
            times = [shares.get(position, 0.0) for shares in self._per_step]
            op.time_ms, op.step_ms = sum(times) / count, tuple(round(time, 6) for time in times)
            op.busy_ms /= count
            op.calls = whole(op.calls / count)
        for chain in self.framework_ms:
            self.framework_ms[chain] /= count
        self.timeline.tracks = list(self._tracks)
        descriptions = {
            name: info.description
            for segment in self.recording.segments
            for name, info in segment.trace.devices.items()
        }
        scale = _MS / count
        self.devices = {
            name: Device(
                *(totals.kernel_ns * scale, totals.copy_ns * scale, totals.idle_ns * scale),
                kernels=whole(totals.kernels / count),
                description=descriptions.get(name, ""),
                communication_ms=totals.communication_ns * scale,
                exposed_ms=totals.exposed_ns * scale,
            )
            for name, totals in sorted(self._device_totals.items())
        }


def whole(number: float) -> int | float:
    """An `int` if a mean of whole numbers is one, but for rounding."""
    nearest = round(number)
    return nearest if abs(number - nearest) <= 1e-12 * abs(number) else number
