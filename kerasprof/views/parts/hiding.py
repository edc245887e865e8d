"""Which rows a query leaves to be seen."""

from collections import deque

from kerasprof.views.parts.patterns import check_used, matches
from kerasprof.views.parts.query import Query
from kerasprof.views.parts.view import Row
from kerasprof.views.parts.work import Workload

# A layer's own record has these with its children in them, and no op to take a child out by.
_INDIVISIBLE = ("peak_bytes", "held_bytes", "kept_bytes", "gradient_bytes", "framework_ms")


def roots(rows: list[Row]) -> list[Row]:
    children = {child for row in rows for child in row.children}
    return [row for row in rows if row not in children]


def visible_rows(rows: list[Row], query: Query) -> list[Row]:
    for option in ("start", "trim", "show", "hide"):
        check_used(getattr(query, option), [row.name for row in rows], option)
    if query.start or query.trim or query.depth:
        reached = _reached(rows, query)
        rows = [row for row in rows if row in reached]
    return [
        row
        for row in rows
        if (not query.show or matches(query.show, row.name))
        and not matches(query.hide, row.name)
        and all(_at_least(row.values.get(key), least) for key, least in query.min)
    ]


def _at_least(value: float | None, least: float) -> bool:
    return value is not None and value >= least


def _reached(rows: list[Row], query: Query) -> set[Row]:
    """Breadth first, since in the `graph` view many ways lead to a row, and some go round."""
    tops = roots(rows) or rows[-1:]
    if query.start:
        starts, seen, waiting = [], set(tops), deque(tops)
        while waiting:
            row = waiting.popleft()
            if matches(query.start, row.name):
                starts.append(row)
            else:
                waiting += [child for child in row.children if child not in seen]
                seen.update(row.children)
        tops = starts
    depths, waiting = dict.fromkeys(tops, 1), deque(tops)
    while waiting:
        row = waiting.popleft()
        if depths[row] != query.depth and not matches(query.trim, row.name):
            for child in row.children:
                if child not in depths:
                    depths[child] = depths[row] + 1
                    waiting.append(child)
    return set(depths)


def leave_out_hidden(shown: list[Row], workload: Workload) -> None:
    """Make each row's totals those of the shown rows alone."""
    counts = {id(item) for row in shown for item in row.own}
    for row in shown:
        work = [item for item in row.work if id(item) in counts]
        if len(work) == len(row.work):
            continue
        for key, total in workload.total(work).items():
            if row.values.get(key) is not None and key not in ("calls", "output_bytes"):
                row.values[key] = total
        row.values |= {key: None for key in _INDIVISIBLE if key in row.values}
