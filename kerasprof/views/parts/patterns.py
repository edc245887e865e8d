"""Match a query's patterns against names."""

import difflib
from collections.abc import Collection

from kerasprof.errors import KerasProfError
from kerasprof.views.parts.query import Patterns


def matches(patterns: Patterns, name: str) -> bool:
    return any(pattern.search(name) for pattern in patterns)


def check_used(patterns: Patterns, names: Collection[str], option: str) -> None:
    """A pattern that matches nothing is a slip, and an empty table wouldn't say so."""
    for pattern in patterns:
        if names and not any(pattern.search(name) for name in names):
            words = {word.lower(): word for name in names for word in (name, *name.split("/"))}
            nearest = difflib.get_close_matches(pattern.pattern.lower(), words, n=1, cutoff=0)
            raise KerasProfError(
                f"Nothing matches {option} {pattern.pattern!r}. Did you mean {words[nearest[0]]!r}?"
            )
