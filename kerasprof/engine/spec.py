"""What kind of call the engine is following."""

from dataclasses import dataclass
from enum import Enum, auto


class Ending(Enum):
    """What tells the engine that a call is over."""

    CALLBACKS = auto()
    """Keras's list of callbacks, which is all that a lone `KerasProfiler` sees."""
    RETURN = auto()
    """The return of a `fit`, `evaluate` or `predict` that kerasprof is wrapped around."""
    ONE_STEP = auto()
    """The end of its only step, as for `train_on_batch`. More such calls are expected."""
    BLOCK = auto()
    """The end of the `record` block around a hand-written loop."""


@dataclass(frozen=True)
class CallSpec:
    """The facts of one call. A call of Keras's learns its length only as its first step nears."""

    phase: str
    """`train`, `evaluate`, `predict`, or `custom` for a hand-written loop."""
    ending: Ending
    stride: int = 1
    """How many batches run at a time."""
    length: int | None = None
    """How many steps it has, if that is known."""
    epochs: range | None = None
    """The epochs that it will run, counted from 1."""

    @property
    def starts_run(self) -> bool:
        """Whether it is a run of its own. Other calls add up to one run."""
        return self.phase in ("train", "custom") and self.ending is not Ending.ONE_STEP

    def is_one_of_many(self, steps: int) -> bool:
        """Whether a window that it leaves unfinished after `steps` is likely to go on in another."""
        if self.ending is Ending.ONE_STEP:
            return True
        is_served = self.ending is Ending.RETURN and self.length is not None
        return self.phase in ("predict", "evaluate") and (steps == 1 or is_served)
