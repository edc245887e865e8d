"""The epochs, validations or windows of a run, in memory that doesn't grow with it."""

from kerasprof.records.run import Landmark

MOST_LANDMARKS = 128


class Landmarks:
    """Keeps every so many, and the latest. When it has too many, it drops every other one."""

    def __init__(self) -> None:
        self._kept: list[Landmark] = []
        self._latest: Landmark | None = None
        self._seen, self._stride = 0, 1

    def add(self, step: int, value: float) -> None:
        if self._latest is not None:
            self._kept += [self._latest] * (self._seen % self._stride == 0)
            self._seen += 1
        if len(self._kept) >= MOST_LANDMARKS:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._latest = Landmark(step, value)

    def add_stretch(self, first: int, last: int) -> None:
        """Steps that follow the latest stretch at once join it."""
        if self._latest is not None and self._latest.value == first - 1:
            self._latest = self._latest._replace(value=last)
        else:
            self.add(first, last)

    def summary(self) -> list[Landmark]:
        return [*self._kept, *filter(None, [self._latest])]
