"""The phases of each model that one profiler follows."""

from collections.abc import Iterator, Sequence

from kerasprof.config.windows import Window
from kerasprof.engine.phase import Phase
from kerasprof.engine.ports import Machine


class Phases:
    """Makes each phase when it first runs, with the config's windows for it.

    Models that count their steps apart, as those of a sweep do, are in groups of their own.
    """

    def __init__(self, windows: Sequence[Window], machine: Machine) -> None:
        self.windows = windows
        self._machine = machine
        self._groups: dict[int | None, dict[str, Phase]] = {}

    def __iter__(self) -> Iterator[Phase]:
        return iter([phase for group in self._groups.values() for phase in group.values()])

    def get(self, name: str, group: int | None) -> Phase:
        phases = self._groups.setdefault(group, {})
        if name not in phases:
            # A hand-written loop is taken for training, unless the config speaks only of others.
            wanted = name
            if name == "custom":
                named = {window.phase for window in self.windows}
                wanted = "train" if named & {"train", None} else str(self.windows[0].phase)
            windows = [window for window in self.windows if window.phase in (None, wanted)]
            phases.setdefault(name, Phase(name, windows, self._machine))
        return phases[name]

    def validation(self, group: int | None) -> Phase:
        """Validation inside `fit` is traced only by a window that names its phase."""
        if any(window.phase == "evaluate" for window in self.windows):
            return self.get("evaluate", group)
        return Phase("evaluate", (), self._machine)

    def beside(self, phase: Phase) -> dict[str, Phase]:
        """The phases in the group of `phase`, by name."""
        return next((g for g in self._groups.values() if g.get(phase.name) is phase), {})
