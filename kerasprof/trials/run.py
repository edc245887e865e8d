"""What one process of a trial came to."""

import enum
import re
import statistics
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field

from kerasprof.profile import Profile
from kerasprof.settings.situation import Situation
from kerasprof.trial_files import Evidence, Tick
from kerasprof.trials.timing import Timing

_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\x08")
_AN_ERROR = re.compile(r"[\w.]*(Error|Exception|Exit)\w*(:|$)")


class Ending(enum.Enum):
    """How a run ended."""

    DONE = enum.auto()
    CRASHED = enum.auto()
    NO_CALL = enum.auto()
    NO_STEPS = enum.auto()
    OVER_LIMIT = enum.auto()
    OVER_BUDGET = enum.auto()


@dataclass
class Run:
    """One process. It has a `timing` if it is `DONE`, and else a `problem`."""

    ending: Ending | None = None
    problem: str = ""
    last_lines: list[str] = field(default_factory=list)
    situation: Situation | None = None
    ticks: list[Tick] = field(default_factory=list)
    timing: Timing | None = None
    timed_after_seconds: float = 0.0
    """What such a run costs without jobs."""
    seconds: float = 0.0
    first_batch_size: int | None = None
    earlier_dropped: list[str] = field(default_factory=list)
    """The callbacks that were dropped from the calls before the timed one."""
    profile: Profile | None = None
    evidence: Evidence | None = None
    failed_jobs: dict[str, str] = field(default_factory=dict)

    @property
    def step_ms(self) -> float:
        assert self.timing is not None
        return self.timing.step_ms

    @property
    def batch_size(self) -> float | None:
        return (self.situation and self.situation.batch_size) or self.first_batch_size

    @property
    def error_line(self) -> str:
        """The line that names the exception, which isn't always the last."""
        errors = [line for line in self.last_lines if _AN_ERROR.match(line)]
        line = (errors or self.last_lines or [""])[-1]
        return textwrap.shorten(re.sub(r"^(\w+\.)+(?=\w+:)", "", line), 160, placeholder=" ...")


def mean_step_ms(runs: Iterable[Run]) -> float:
    """The mean is geometric, since runs are compared by their ratio."""
    return statistics.geometric_mean(run.step_ms for run in runs)


def last_lines(output: str) -> list[str]:
    """The last traceback, or the last few lines if there is none."""
    lines = [line.rstrip() for line in _COLOURS.sub("", output).splitlines() if line.strip()]
    starts = [index for index, line in enumerate(lines) if line.startswith("Traceback (")]
    return lines[starts[-1] :][-60:] if starts else lines[-10:]
