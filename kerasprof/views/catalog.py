"""The views by name, and what is done to the rows of each."""

from kerasprof.profile import Profile
from kerasprof.views import layers, ops
from kerasprof.views.query import Query
from kerasprof.views.table import Table
from kerasprof.views.units import share
from kerasprof.views.view import View

VIEWS: dict[str, View] = {
    "layers": layers.VIEW,
    "ops": ops.VIEW,
}


def build_view(profile: Profile, query: Query) -> Table:
    view = VIEWS[query.view]
    table = view.build(profile, query)
    if key := query.order_by:
        known = [row for row in table.rows if row.get(key) is not None]
        known.sort(key=lambda row: row[key], reverse=view.column(key, "").unit != "text")
        table.rows = known + [row for row in table.rows if row.get(key) is None]
    if query.top and len(table.rows) > query.top:
        table.rows, hidden = table.rows[: query.top], table.rows[query.top :]
        shares = [row.get("self_share", row.get("share")) for row in hidden]
        hid = "" if None in shares else f", {share(sum(shares))} of the step"  # type: ignore[arg-type]
        table.notes.insert(0, f"{len(hidden)} more {view.rows_are}{hid}")
    return table
