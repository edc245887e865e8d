"""One mean step as a pprof profile: a stack for each op, with its time and its FLOPs."""

import gzip
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kerasprof.errors import KerasProfError
from kerasprof.profile import PASSES, Profile
from kerasprof.views import Query, summary
from kerasprof.views.code import NO_LINE
from kerasprof.views.units import printable
from kerasprof.views.work import Work, Workload, grouped, step_index, workload_of

# A figure, pprof's name and unit for it, and how many of that unit make one of ours.
_SAMPLE_TYPES = (
    ("time_ms", "time", "nanoseconds", 1e6),
    ("busy_ms", "busy", "nanoseconds", 1e6),
    ("flops", "flops", "count", 1),
    ("requested_bytes", "requested", "bytes", 1),
)


class _Frame(NamedTuple):
    name: str
    file: str = ""
    line: int = 0


def render(profile: Profile, views: Sequence[Query] | None) -> bytes:
    query = views[0] if views else Query()
    workload = workload_of(profile, query)
    types = [kind for kind in _SAMPLE_TYPES if workload.nothing[kind[0]] is not None]
    if not types:
        raise KerasProfError("This profile has neither op times nor FLOPs for pprof. Use json.")
    samples = {}
    items = [*workload.items, *_time_without_ops(profile, query, workload)]
    for stack, same in grouped(items, lambda item: _stack(profile, query.view, item)).items():
        values = [round(sum(w.figures.get(key) or 0 for w in same) * n) for key, _, _, n in types]
        if any(values):
            samples[stack] = values
    step_ns = round((workload.step_ms or 0) * 1e6)
    comments = [summary.what_was_profiled(profile)]
    comments += ["FLOPs are lower bounds."] * bool(profile.uncounted_ops)
    return gzip.compress(_encode([t[1:3] for t in types], samples, step_ns, comments), mtime=0)


def _time_without_ops(profile: Profile, query: Query, workload: Workload) -> Iterator[Work]:
    """With these, pprof's total is the step and its percentages are ours."""
    if query.op_types or query.devices:
        return
    index = step_index(profile, query)
    breakdown = profile.breakdown if index is None else profile.steps[index].breakdown
    by_part = grouped(workload.items, lambda item: item.part)
    for part, time in breakdown.items():
        in_ops = sum(item.figures.get("time_ms") or 0 for item in by_part.get(part, ()))
        if time and time > in_ops + 1e-4 and part in (query.part or [part]):
            yield Work({"time_ms": time - in_ops}, part=part)


def _stack(profile: Profile, view: str, item: Work) -> tuple[_Frame, ...]:
    """Outermost first."""
    part = _Frame(f"[{item.part}]")
    if not item.name:
        return (part,)
    if view == "scope":
        segments = item.name.split("/")
        return tuple(_Frame("/".join(segments[: i + 1])) for i in range(len(segments)))
    frames = []
    for position in item.chain if item.part in PASSES and view != "ops" else ():
        layer = profile.layers[position]
        file, _, line = (layer.source or "").rpartition(":")
        number = int(line) if line.isdecimal() else 0
        if view == "types":
            frames.append(_Frame(layer.type or layer.name))
        else:
            name = layer.path if view == "layers" else layer.source or NO_LINE
            frames.append(_Frame(name, file, number))
    return (part, *frames, *[_Frame(f"op {item.type}")] * (view in ("layers", "ops")))


def _encode(
    types: Sequence[tuple[str, str]],
    samples: dict[tuple[_Frame, ...], list[int]],
    duration_ns: int,
    comments: list[str],
) -> bytes:
    """The field numbers are those of pprof's profile.proto."""
    strings = {"": 0}
    frames: dict[_Frame, int] = {}

    def string(text: str) -> int:
        return strings.setdefault(printable(text), len(strings))

    fields = [_field(1, _field(1, string(name)) + _field(2, string(unit))) for name, unit in types]
    for stack, values in samples.items():
        ids = [frames.setdefault(frame, len(frames) + 1) for frame in reversed(stack)]
        packed = [b"".join(map(_varint, numbers)) for numbers in (ids, values)]
        fields.append(_field(2, _field(1, packed[0]) + _field(2, packed[1])))
    for frame, number in frames.items():
        line = _field(1, number) + _field(2, frame.line)
        fields.append(_field(4, _field(1, number) + _field(4, line)))
        names = _field(2, string(frame.name)) + _field(4, string(frame.file))
        fields.append(_field(5, _field(1, number) + names))
    fields += [_field(10, duration_ns), _field(14, string(types[0][0]))]
    fields += [_field(13, string(comment)) for comment in comments]
    return b"".join([*fields, *(_field(6, text.encode()) for text in strings)])


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
