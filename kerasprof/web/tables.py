"""A view's `Table` as a page takes it: each figure as the console's text, and as a number to sort by."""

from collections.abc import Iterable, Sequence
from typing import Any

from kerasprof.profile import Profile
from kerasprof.tables.cells import Column
from kerasprof.tables.table import Table
from kerasprof.tables.units import printable
from kerasprof.views import Query, build_view
from kerasprof.views.parts.reasons import reasons
from kerasprof.web.terms import TERMS

Data = dict[str, Any]


def texts(lines: Iterable[object]) -> list[str]:
    return [printable(line) for line in lines]


def table_data(table: Table) -> Data:
    rows = []
    for row, cells in zip(table.rows, table.cells(indent=""), strict=True):
        values = [None if column.is_text else row.get(column.key) for column in table.columns]
        rows.append({"cells": cells, "values": values})
        if "depth" in row:
            rows[-1] |= {"depth": row["depth"], "path": printable(row[table.columns[0].key])}
    return {
        "title": printable(table.title),
        "lines": texts(table.lines),
        "notes": texts(table.notes),
        "columns": [_column(column) for column in table.columns],
        "rows": rows,
    }


def _column(column: Column) -> Data:
    return {
        "key": column.key,
        "label": column.label,
        "meaning": column.meaning,
        "isText": column.is_text,
        "terms": TERMS.get(column.key, {}),
    }


def view_data(profile: Profile, query: Query) -> tuple[Table, Data]:
    """A view, in which each column with a `?` carries its own reason."""
    table = build_view(profile, query)
    data = table_data(table)
    add_reasons(data, table, profile, query)
    return table, data


def add_reasons(data: Data, table: Table, profile: Profile, query: Query) -> None:
    for column in data["columns"]:
        if any(row.get(column["key"], 0) is None for row in table.rows):
            column["why"] = why_unknown(profile, [column["key"]], query)


def why_unknown(profile: Profile, keys: Sequence[str], query: Query | None = None) -> list[str]:
    return texts(dict.fromkeys(reasons(profile, query or Query(), keys, has_bounds=False)))
