"""What a trial's process and the process that started it tell each other, through one folder.

The trial may run in another environment, so this module needs only the standard library.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

ORDER = "order.json"
EVENTS = "events.jsonl"
JOBS = "jobs.json"
"""Once this file is there, the trial stops timing."""
OUTPUT = "output.txt"
PROFILE = "profile.kprof"
EVIDENCE = "evidence.pickle"


@dataclass(frozen=True)
class Order:
    """What a trial is to time."""

    method: str = "fit"
    number: int = 1
    """Which of the script's calls of that method, from 1."""
    settings: dict[str, Any] = field(default_factory=dict)
    experiment: str | None = None


@dataclass(frozen=True)
class Jobs:
    """What a trial is to do once it is timed."""

    count_samples: bool = False
    profile_steps: tuple[int, int] | None = None
    start_file: str | None = None
    """Gather evidence from the weights and batches in this file. The first trial writes it."""
    check_loader: bool = False


class Tick(NamedTuple):
    """Some steps in a row."""

    batches: int
    seconds: float
    ends_epoch: bool = False
    """If so, it holds the epoch's last execution alone."""
    gap_seconds: float = 0.0
    """The time between the end of the epoch before and the start of this tick's."""
    age_seconds: float = 0.0
    """The time from the start of the process to the end of this tick."""
    others_share: float = 0.0
    """The share of the cores that other processes used. The trial itself doesn't know it."""


@dataclass
class Attempt:
    """What a model did from given weights on given batches. The arrays are NumPy's."""

    outputs: list[Any]
    losses: list[float]
    updates: dict[tuple[int, str], Any]
    """The change of each weight, by its number and its path."""


@dataclass
class LoaderEvidence:
    """What a loader gave when it was asked as Keras asks it."""

    batches: int
    distinct_batches: int
    distinct_draws: int | None = None
    """How many different answers it gave when it was asked for one batch again and again."""
    mixes_up: bool = False
    """Whether work that ran at the same time gave other results than it gives in turn."""
    shuffles: bool = False
    is_stream: bool = False
    epoch_samples: int | None = None
    """Counted only for a stream, and only if its epoch is short."""


@dataclass
class Evidence:
    """What shows whether a trial trains as the baseline does."""

    attempts: list[Attempt]
    """Two from the same start, which differ only if something random is still on."""
    loaders: dict[str, LoaderEvidence]
    """By the name of the call's argument. Arrays and generators, which no setting reaches, have none."""
    nudged: Attempt | None = None
    """The baseline's attempt from weights that are off by a rounding error."""


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
