"""Tell quickly whether an instant, or an interval, lies in any of many intervals."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from kerasprof.traces.records import Trace


class Stretches:
    """A set of intervals that tells quickly whether a time lies in any of them."""

    def __init__(self, intervals: Iterable[Sequence[Any]]) -> None:
        """Each interval begins with its start and its end."""
        ordered = sorted((interval[0], interval[1]) for interval in intervals)
        self._starts = [start for start, _ in ordered]
        self._reach = list(accumulate((end for _, end in ordered), max, initial=float("-inf")))

    def __contains__(self, time: float) -> bool:
        return self._reach[bisect_right(self._starts, time)] > time

    def contain(self, times: Sequence[float]) -> list[bool]:
        """`in`, for many at once."""
        reach = np.array(self._reach)[np.searchsorted(self._starts, times, "right")]
        return (reach > np.array(times)).tolist()


def outermost(ordered: Iterable[tuple[float, float, str]]) -> Iterator[tuple[float, float, str]]:
    """Those of one thread's sorted events that begin inside no earlier one."""
    busy_until = float("-inf")
    for event in ordered:
        if event[0] >= busy_until:
            busy_until = event[1]
            yield event


def spans_of(trace: Trace, *kinds: str) -> Stretches:
    return Stretches((span.start, span.end) for span in trace.spans if span.kind in kinds)
