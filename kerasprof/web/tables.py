"""A view's `Table` as a page takes it: each figure as the console's text, and as a number to sort by."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

from kerasprof.profile import Profile
from kerasprof.tables.cells import Column
from kerasprof.tables.table import Table
from kerasprof.tables.units import printable
from kerasprof.views import Query, build_view
from kerasprof.views.parts.reasons import reasons
from kerasprof.web.terms import TERMS

Data = dict[str, Any]

MANY_OPS = 50_000
"""With more than these, what a page can do without is left out, or fetched when it is wanted."""


def texts(lines: Iterable[object]) -> list[str]:
    given = list(map(str, lines))
    whole = "".join(given)
    return given if whole.isprintable() else list(map(printable, given))


def layer_paths(profile: Profile) -> set[str]:
    return {layer.path for layer in (*profile.layers, profile.outside_layers)}


def table_data(table: Table, layers: Container[str] = ()) -> Data:
    """A row that names one of `layers` leads to it."""
    rows = []
    for row, cells in zip(table.rows, table.cells(indent=""), strict=True):
        values = [None if column.is_text else row.get(column.key) for column in table.columns]
        rows.append({"cells": cells, "values": values})
        if (layer := row.get("layer") or row.get("path")) and layer in layers:
            rows[-1]["opens"] = {"layer": printable(layer)}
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
    data = table_data(table, layer_paths(profile))
    add_reasons(data, table, profile, query)
    return table, data


def add_reasons(data: Data, table: Table, profile: Profile, query: Query) -> None:
    for column in data["columns"]:
        if any(row.get(column["key"], 0) is None for row in table.rows):
            column["why"] = why_unknown(profile, [column["key"]], query)


def why_unknown(profile: Profile, keys: Sequence[str], query: Query | None = None) -> list[str]:
    return texts(dict.fromkeys(reasons(profile, query or Query(), keys, has_bounds=False)))
