"""The spread of any number of durations, in memory that doesn't grow with them."""

import heapq
import itertools
import math
import statistics
from bisect import bisect_left
from collections import Counter, deque

from kerasprof.run_summary import Spread

_BUCKETS_PER_E = 100
_CHUNKS = 64
_NEARBY = 10


class TimeSeries:
    def __init__(self) -> None:
        self.count = 0
        self._total = 0.0
        self._buckets: Counter[int] = Counter()
        self._slowest: list[tuple[float, int]] = []
        # Evenly spaced samples of the whole series: every other one goes when the list is full.
        self._samples: list[tuple[int, float]] = []
        self._stride = 1
        self._recent: deque[float] = deque(maxlen=_NEARBY)
        self._nearby: list[list[float]] = []

    def add(self, number: int, seconds: float) -> None:
        ms = max(seconds * 1e3, 1e-6)
        self._total += ms
        self._buckets[round(math.log(ms) * _BUCKETS_PER_E)] += 1
        if len(self._slowest) < 5:
            heapq.heappush(self._slowest, (ms, number))
        elif ms > self._slowest[0][0]:
            heapq.heapreplace(self._slowest, (ms, number))
        if self.count % self._stride == 0:
            self._samples.append((number, ms))
            if len(self._samples) >= 4 * _CHUNKS:
                self._samples, self._stride = self._samples[::2], self._stride * 2
        self.count += 1
        self._recent.append(ms)
        if self._nearby:
            for times in self._nearby:
                times.append(ms)
            self._nearby = [times for times in self._nearby if len(times) < 2 * _NEARBY]

    def nearby(self) -> list[float]:
        """The last few times, in a list that the next few will join."""
        self._nearby = [*self._nearby[-_CHUNKS:], list(self._recent)]
        return self._nearby[-1]

    def after(self, number: int) -> list[float]:
        """A sample of the times of later steps."""
        return [ms for at, ms in self._samples if at > number]

    def spread(self) -> Spread | None:
        if not self.count:
            return None
        times = [ms for _, ms in self._samples]
        quarter = len(times) // 4
        drift = None
        if quarter >= 5:
            drift = statistics.median(times[-quarter:]) / statistics.median(times[:quarter]) - 1
        p50, p90, p99 = map(self._percentile, (0.5, 0.9, 0.99))
        slowest = [(number, ms) for ms, number in sorted(self._slowest, reverse=True)]
        return Spread(self.count, self._total / self.count, p50, p90, p99, slowest, drift)

    def _percentile(self, share: float) -> float:
        buckets, counts = zip(*sorted(self._buckets.copy().items()), strict=True)
        ranks = list(itertools.accumulate(counts))
        bucket = buckets[bisect_left(ranks, share * ranks[-1])]
        return min(math.exp(bucket / _BUCKETS_PER_E), max(self._slowest)[0])
