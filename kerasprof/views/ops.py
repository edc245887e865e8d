"""The `ops` view: time by op type."""

from collections import defaultdict

from kerasprof.profile import Op, Profile
from kerasprof.views.query import Query
from kerasprof.views.table import Column, Table
from kerasprof.views.view import View, share_of

COLUMNS = [
    Column("type", "Op type"),
    Column("time_ms", "Time ms", "ms", "Its share of the wall clock"),
    Column("share", "Share", "share", "Its time over the step's"),
    Column("busy_ms", "Busy ms", "ms", "Raw durations added up, overlaps included"),
    Column("calls", "Calls", "exact", "Runs in a step"),
]


def _build(profile: Profile, query: Query) -> Table:
    by_type: dict[str, list[Op]] = defaultdict(list)
    for op in profile.ops:
        by_type[op.type].append(op)
    rows = []
    for op_type, ops in by_type.items():
        totals = {
            key: sum(getattr(op, key) for op in ops) for key in ("time_ms", "busy_ms", "calls")
        }
        rows.append(
            {"type": op_type, **totals, "share": share_of(totals["time_ms"], profile.step_ms)}
        )
    return Table("Op types", COLUMNS, sorted(rows, key=lambda row: -row["time_ms"]))


VIEW = View("Time by op type", COLUMNS, _build, "op types")
