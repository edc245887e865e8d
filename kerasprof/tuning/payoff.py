"""What a faster step is worth over a script's real length, once its start is paid for."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from kerasprof.trials.run import Run, mean_step_ms
from kerasprof.tuning.bench import Candidate

_START_NOISE_SECONDS = 1.0


@dataclass(frozen=True)
class Cost:
    """The time of a script until the end of its call: so much to start, and so much a step."""

    start_seconds: float
    step_seconds: float
    """With its share of the time between epochs."""
    steps: int | None

    @classmethod
    def of(cls, runs: Sequence[Run]) -> Self:
        timings, situation = [run.timing for run in runs if run.timing], runs[0].situation
        assert situation is not None
        batches = situation.epoch_batches or _counted_batches(runs[0])
        gap_ms = statistics.fmean(each.gap_ms for each in timings) / (batches or math.inf)
        return cls(
            start_seconds=statistics.median(each.start_seconds for each in timings),
            step_seconds=(mean_step_ms(runs) + gap_ms) / 1000,
            steps=batches and batches * situation.epochs,
        )

    def seconds(self, steps: float) -> float:
        return self.start_seconds + steps * self.step_seconds


def _counted_batches(run: Run) -> int | None:
    """The length of an epoch that Keras doesn't know, if the trial saw one end."""
    batches = 0
    for tick in run.ticks:
        batches += tick.batches
        if tick.ends_epoch:
            return batches if tick.batches else None
    return None


def saved_seconds(before: Cost, after: Cost, batch_ratio: float) -> float | None:
    """`batch_ratio` is how many times larger a batch is afterwards."""
    if before.steps is None:
        return None
    return before.seconds(before.steps) - after.seconds(before.steps / batch_ratio)


def paying_step(before: Cost, after: Cost, batch_ratio: float) -> int | None:
    """The step of the unchanged script from which the tuned one is ahead; `None` if it never is."""
    gain = before.step_seconds - after.step_seconds / batch_ratio
    if gain <= 0:
        return None
    return max(math.ceil((after.start_seconds - before.start_seconds) / gain), 1)


def pays(baseline: Candidate, candidate: Candidate) -> bool:
    ratio = candidate.batch_size / baseline.batch_size
    saved = saved_seconds(Cost.of(baseline.runs), Cost.of(candidate.runs), ratio)
    return saved is None or saved > -_START_NOISE_SECONDS
