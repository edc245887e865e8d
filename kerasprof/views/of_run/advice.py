"""The `advice` view: what to change, with the largest saving first."""

from kerasprof.advisor import advise
from kerasprof.records.profile import ProfileRecord
from kerasprof.tables.cells import Column
from kerasprof.views.parts.query import Query
from kerasprof.views.parts.view import Draft, Row, View

COLUMNS = [
    Column("rule", "Rule", "text", "The rule that fired"),
    Column("saving_ms", "Saves ms", "ms", "The most that it could save in a step"),
    Column("message", "Advice", "text", "The evidence and the change to make"),
]


def _build(profile: ProfileRecord, query: Query) -> Draft:
    rows = [Row(a.rule, {"saving_ms": a.saving_ms, "message": a.message}) for a in advise(profile)]
    lines = [] if rows else ["No rule found anything to change."]
    return Draft("Advice", rows, [column.key for column in COLUMNS], "rules", lines=lines)


VIEW = View("What to change, with the largest saving first", COLUMNS, _build)
