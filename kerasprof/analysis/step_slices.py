"""When did each step begin and end, and which of its instants went to what?"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from kerasprof.analysis.wall_share import wall_shares
from kerasprof.traces.records import HOST, Event, Span, StepSpan

_T = TypeVar("_T", Event, Span)


@dataclass
class Shared:
    """The shares of one step, in nanoseconds."""

    bounds: StepSpan
    events: list[tuple[Event, float]]
    spans: list[tuple[Span, float]]
    rest: float
    """The time in no event and no span."""


def step_bounds(marked: Sequence[StepSpan], events: Sequence[Event]) -> list[StepSpan]:
    """A step ends when the last op that it launched does, and the next one starts no earlier."""
    marked = sorted(marked, key=lambda step: step.start)
    starts, ends = [step.start for step in marked], [step.end for step in marked]
    for event in events:
        i = bisect_right(starts, event.launch) - 1
        if i >= 0 and event.launch < marked[i].end and event.end > ends[i]:
            ends[i] = event.end
    bounds: list[StepSpan] = []
    for step, end in zip(marked, ends, strict=True):
        start = max(step.start, bounds[-1].end) if bounds else step.start
        bounds.append(StepSpan(step.number, start, max(start, end)))
    return bounds


def share_steps(
    bounds: Sequence[StepSpan], events: Sequence[Event], spans: Sequence[Span]
) -> Iterator[Shared]:
    """`bounds` are in order and don't overlap."""
    pieces = zip(bounds, _by_step(bounds, events), _by_step(bounds, spans), strict=True)
    for step, step_events, step_spans in pieces:
        tiers: list[list[Any]] = [[] for _ in range(9)]
        for event in step_events:
            # An accelerator before the host, and a loop only where none of its ops runs.
            tiers[2 * (event.op.device == HOST) + (event.op.kind == "container")].append(event)
        for span in step_spans:
            rank = {"callbacks": 4, "input": 5, "compile": 6}.get(span.kind, 7 if span.owner else 8)
            tiers[rank].append(span)
        clipped = [
            (
                np.clip(np.array([item.start for item in tier], float), step.start, step.end),
                np.clip(np.array([item.end for item in tier], float), step.start, step.end),
            )
            for tier in [*tiers, [step]]
        ]
        *shares, rest = (share.tolist() for share in wall_shares(clipped))
        paired = [
            list(zip(tier, share, strict=True)) for tier, share in zip(tiers, shares, strict=True)
        ]
        yield Shared(
            step,
            events=[pair for tier in paired[:4] for pair in tier],
            spans=[pair for tier in paired[4:] for pair in tier],
            rest=rest[0],
        )


def _by_step(bounds: Sequence[StepSpan], items: Sequence[_T]) -> list[list[_T]]:
    """An item that crosses a step's end is in both steps."""
    found: list[list[_T]] = [[] for _ in bounds]
    ends = [step.end for step in bounds]
    for item in items:
        i = bisect_right(ends, item.start)
        while i < len(bounds) and bounds[i].start <= item.end >= item.start:
            found[i].append(item)
            i += 1
    return found
