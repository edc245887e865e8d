"""The untraced calls of `generate`, by the kind of their inputs."""

from collections import deque
from collections.abc import Hashable

from kerasprof.records.generation import GenerateCall

_MOST_KINDS, _MOST_CALLS = 32, 100


class TokenClock:
    """Keeps the latest calls of the latest kinds."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, deque[GenerateCall]] = {}

    def add(self, kind: Hashable, call: GenerateCall) -> None:
        calls = self._calls[kind] = self._calls.pop(kind, deque(maxlen=_MOST_CALLS))
        calls.append(call)
        if len(self._calls) > _MOST_KINDS:
            del self._calls[next(iter(self._calls))]

    def mean(self, kind: Hashable) -> GenerateCall | None:
        return GenerateCall.mean_of(list(self._calls.get(kind, ())))
