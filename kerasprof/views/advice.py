"""The `advice` view: what to change, with the largest saving first."""

from kerasprof.profile import Profile
from kerasprof.views.query import Query
from kerasprof.views.table import Column
from kerasprof.views.view import Draft, Row, View

COLUMNS = [
    Column("rule", "Rule", "text", "The rule that fired"),
    Column("saving_ms", "Saves ms", "ms", "The most that it could save in a step"),
    Column("message", "Advice", "text", "The evidence and the change to make"),
]


def _build(profile: Profile, query: Query) -> Draft:
    rows = [Row(a.rule, {"saving_ms": a.saving_ms, "message": a.message}) for a in profile.advice]
    lines = [] if rows else ["No rule found anything to change."]
    return Draft("Advice", rows, [column.key for column in COLUMNS], "rules", lines=lines)


VIEW = View("What to change, with the largest saving first", COLUMNS, _build)
