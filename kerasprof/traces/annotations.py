"""Eager ops have no scope of their own: theirs is the annotations open when they were launched."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from kerasprof.traces.marks import Resolver
from kerasprof.traces.records import Span

# An annotation that starts so holds its whole scope, whatever is open around it.
WHOLE_SCOPE = "gradient_tape/"


class ScopeTimeline:
    """One thread's nested annotations, as the full scope that is open at each instant."""

    def __init__(self, annotations: Iterable[tuple[float, float, str]] = ()) -> None:
        self._times: list[float] = [float("-inf")]
        self._scopes: list[str] = [""]
        stack: list[tuple[float, str]] = []
        for start, end, name in sorted(annotations, key=lambda a: (a[0], -a[1])):
            self._close_until(start, stack)
            scope = name if not stack or name.startswith(WHOLE_SCOPE) else f"{stack[-1][1]}/{name}"
            stack.append((min(end, stack[-1][0]) if stack else end, scope))
            self._times.append(start)
            self._scopes.append(scope)
        self._close_until(float("inf"), stack)

    def _close_until(self, time: float, stack: list[tuple[float, str]]) -> None:
        while stack and stack[-1][0] <= time:
            self._times.append(stack.pop()[0])
            self._scopes.append(stack[-1][1] if stack else "")

    def __bool__(self) -> bool:
        return len(self._times) > 1

    def at(self, time: float) -> str:
        return self._scopes[bisect_right(self._times, time) - 1]

    def spans(self, resolve: Resolver) -> Iterator[Span]:
        """The time inside annotations, which is the framework's where no op runs."""
        for start, end, scope in zip(self._times, self._times[1:], self._scopes, strict=False):
            if scope and end > start:
                yield Span("framework", start, end, resolve(scope))


def join(outer: str, name: str) -> str:
    return f"{outer}/{name}" if outer and name else outer or name
