"""What a view is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kerasprof.errors import unknown_name
from kerasprof.profile import Profile
from kerasprof.views.query import Query
from kerasprof.views.table import Column, Table


@dataclass(frozen=True)
class View:
    summary: str
    columns: Sequence[Column]
    """All that it has, of which it shows a few unless asked."""
    build: Callable[[Profile, Query], Table]
    """Gives every row, in the view's own order. Sorting and cutting come after."""
    rows_are: str = "rows"

    def column(self, name: str, where: str) -> Column:
        """By its key, which may leave out the unit: `time` for `time_ms`."""
        names = {column.key.removesuffix("_ms"): column for column in self.columns}
        found = names.get(name.strip().lower().replace("-", "_").removesuffix("_ms"))
        if found is None:
            raise unknown_name("column", name, names, where)
        return found


def pick(columns: Sequence[Column], *keys: str) -> list[Column]:
    by_key = {column.key: column for column in columns}
    return [by_key[key] for key in keys]


def share_of(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None
