"""Two contenders that take turns, so that a machine's drift falls on both alike."""

from collections.abc import Callable
from dataclasses import dataclass, field

from kerasprof.comparison.noise import Ratio, mean_ratio
from kerasprof.trial_files import Jobs, Order
from kerasprof.trials.command import Command
from kerasprof.trials.run import Ending, Run, mean_step_ms
from kerasprof.trials.runner import JobsFor, Runner

_FEWEST_FAIR_ROUNDS = 2


@dataclass
class Contender:
    """One side, with the runs that it has had."""

    command: Command
    order: Order
    run_seconds: float
    """What one run is expected to cost."""
    batch_size: float = 1.0
    """The sides are compared by the sample, as their batches may differ."""
    first_jobs: JobsFor = lambda run: Jobs()
    runs: list[Run] = field(default_factory=list)


@dataclass
class Rounds:
    """In each round both run once, and the one that went second goes first in the next."""

    a: Contender
    b: Contender
    failure: tuple[Contender, Run] | None = None

    def play(self, runner: Runner, goes_on: Callable[["Rounds"], bool]) -> None:
        """`goes_on` is asked before each round. The budget or a failure ends them too."""
        while goes_on(self) and runner.seconds_left > self.a.run_seconds + self.b.run_seconds:
            for side in (self.b, self.a) if len(self.a.runs) % 2 else (self.a, self.b):
                jobs = (lambda run: Jobs()) if side.runs else side.first_jobs
                run = runner.run(side.command, side.order, jobs)
                if run.ending is not Ending.DONE:
                    self.failure = None if run.ending is Ending.OVER_BUDGET else (side, run)
                    return
                side.runs.append(run)

    @property
    def played(self) -> int:
        return min(len(self.a.runs), len(self.b.runs))

    @property
    def pairs(self) -> list[tuple[Run, Run]]:
        """The rounds that count. One in which the machine was busy for one side alone doesn't."""
        pairs = list(zip(self.a.runs, self.b.runs, strict=False))
        quiet = [pair for pair in pairs if not any(map(_is_busy, pair))]
        alike = [(a, b) for a, b in pairs if _is_busy(a) == _is_busy(b)]
        return next((some for some in (quiet, alike) if len(some) >= _FEWEST_FAIR_ROUNDS), pairs)

    @property
    def was_busy(self) -> bool:
        return any(_is_busy(run) for pair in self.pairs for run in pair)

    @property
    def speedup(self) -> Ratio:
        """Of B over A. It needs one round."""
        scale = self.b.batch_size / self.a.batch_size
        return mean_ratio([scale * a.step_ms / b.step_ms for a, b in self.pairs])

    def step_ms(self, side: Contender) -> float:
        return mean_step_ms(pair[side is self.b] for pair in self.pairs)


def _is_busy(run: Run) -> bool:
    return run.timing is not None and run.timing.is_busy


def profile_steps(run: Run) -> tuple[int, int]:
    """Warm steps to trace: fewer and sooner where a step is slow."""
    group = run.situation.steps_per_execution if run.situation else 1
    if group > 1:
        return 2 * group + 1, 4 * group
    return (3, 7) if run.step_ms > 200 else (21, 30)
