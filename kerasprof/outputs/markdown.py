"""Tables and the report as Markdown."""

import re
from collections.abc import Sequence

from kerasprof.profile import Profile
from kerasprof.views import Query, Table, build_view, summary
from kerasprof.views.units import printable


def escape(text: str) -> str:
    """Character references, which every dialect reads as text. An inner underscore is safe as it is."""
    special = r"[\\`*\[\]<>|&~#!$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, lambda found: f"&#{ord(found[0])};", printable(text))


def table_markdown(table: Table) -> str:
    lines = [f"### {escape(table.title)}", ""]
    if table.rows:
        rows = [
            [escape(column.label) for column in table.columns],
            [":--" if column.unit == "text" else "--:" for column in table.columns],
            *([escape(cell) for cell in row] for row in table.cells()),
        ]
        lines += [*(f"| {' | '.join(row)} |" for row in rows), ""]
    return "\n".join([*lines, *(f"{escape(note)}\n" for note in table.notes)])


def report_markdown(profile: Profile, views: Sequence[Query]) -> str:
    tables = [summary.breakdown_table(profile)] if profile.step_ms else []
    tables += [build_view(profile, query) for query in views]
    return "\n".join(
        [
            f"## {escape(summary.what_was_profiled(profile))}\n",
            *(f"{escape(line)}\n" for line in summary.headline(profile)),
            *map(table_markdown, tables),
            *(f"{escape(line)}\n" for line in summary.remarks(profile)),
        ]
    )
