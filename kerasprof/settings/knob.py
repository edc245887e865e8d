"""What the declaration of a setting holds."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kerasprof.settings.situation import Situation

Settings = dict[str, Any]
"""Values by the name of their knob."""


class Level(enum.IntEnum):
    """How much of the result a setting may change."""

    EXACT = 0
    ROUNDING = 1
    TRAINING = 2

    def __str__(self) -> str:
        return self.name.lower()


class Place(enum.Enum):
    """Where in a script a setting is written. The last three are set call by call."""

    SHELL = "In front of the command"
    TOP = "Just before the first framework is imported"
    SETUP = "Before the model is made"
    MAPS = "In each map of tf.data"
    LOADER = "In the loader"
    COMPILE = "In compile"
    CALL = "In the call"


@dataclass(frozen=True)
class Knob:
    """One setting: where it applies, what to try, how it is set and how it is written in code."""

    name: str
    level: Level
    place: Place
    kind: type | tuple[str, ...]
    """`bool`, `int` for a count of 1 or more, or the words that it takes."""
    values: Callable[[Situation], Sequence[Any]]
    """What is worth trying. Of several counts, the next is tried only if the one before gained."""
    why_not: Callable[[Situation], str] = lambda situation: ""
    """Why it does nothing in this situation; empty where it applies."""
    code: Callable[[Any, Situation], str] | None = None
    """The lines that have its effect in a script. Left out, they are `name=value`."""
    environment: Callable[[Any], Mapping[str, str]] | None = None
    """Variables that a framework reads as it starts."""
    on_import: Mapping[str, Callable[[Any, Any], object]] = field(default_factory=dict)
    """By a module's name, a function that is given the imported module and the value."""
    brings: Callable[[Any, Situation], Settings] = lambda value, situation: {}
    """Other settings that it needs in order to help."""
    why_changed: Callable[[Any, Situation], str] = lambda value, situation: ""
    """How this value would change the training, where that is known without a trial."""
    reach: float = 1.0
    """The gain that it often has. It is also tried on a runner-up that is no further behind."""
    lowest: int = 1

    @property
    def is_for_the_process(self) -> bool:
        """Whether it reaches all of a script, and can't be kept to some models."""
        return self.place not in (Place.LOADER, Place.COMPILE, Place.CALL)

    def written(self, value: Any, situation: Situation) -> str:
        return self.code(value, situation) if self.code else f"{self.name}={value!r}"
