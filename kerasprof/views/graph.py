"""The `graph` view: layers by dataflow. Below a layer are the layers that feed it."""

from kerasprof.profile import Profile
from kerasprof.views import columns
from kerasprof.views.layer_rows import layer_rows
from kerasprof.views.layer_types import FIGURES
from kerasprof.views.query import OP_FILTERS, Query
from kerasprof.views.reasons import stated, unknown_line
from kerasprof.views.table import Column
from kerasprof.views.view import Draft, View, row_of


def _feeds(profile: Profile) -> dict[int, list[int]]:
    """For each layer with forward ops of its own, in the order they ran: those that it reads."""
    feeds: dict[int, list[int]] = {}
    origins: dict[int, list[int]] = {}
    for position, op in enumerate(profile.counted_ops):
        if op.part != "forward":
            continue
        read = list(dict.fromkeys(row for source in op.reads for row in origins.get(source, ())))
        # An op outside any layer hands on what it read.
        origins[position] = [op.chain[-1]] if op.chain else read
        if op.chain:
            known = feeds.setdefault(op.chain[-1], [])
            known += [row for row in read if row != op.chain[-1] and row not in known]
    return feeds


def _upstream(start: int, feeds: dict[int, list[int]]) -> set[int]:
    found, waiting = {start}, [start]
    while waiting:
        fresh = [row for row in feeds.get(waiting.pop(), ()) if row not in found]
        found.update(fresh)
        waiting += fresh
    return found


def _build(profile: Profile, query: Query) -> Draft:
    timed = profile.step_ms is not None
    shown = ["self_ms", "time_ms", "share"] if timed else ["self_flops", "flops"]
    draft = Draft("Dataflow", [], ["path", "inputs", *shown], "layers")
    feeds = _feeds(profile)
    if not feeds:
        draft.notes = stated(profile, "flops") or [
            unknown_line("dataflow", "this profile doesn't record which op reads which")
        ]
        return draft
    found = layer_rows(profile, query)
    workload = found.workload
    rows = {}
    others = [i for i, row in enumerate(found.rows) if i not in feeds and row.own]
    for position in (*feeds, *others):
        layer = found.rows[position]
        work = [item for i in sorted(_upstream(position, feeds)) for item in found.rows[i].own]
        inputs = ", ".join(found.rows[i].name for i in feeds.get(position, ()))
        row = rows[position] = row_of(workload, layer.name, work, layer.own, inputs=inputs)
        for key in ("calls", "output_bytes"):
            row.values.pop(key)
        row.values |= {
            k: layer.values[k] for k in ("type", "calls", "output_bytes") if k in layer.values
        }
        if any(other.values["optimizer_ms"] is None for other in found.rows):
            row.values["optimizer_ms"] = None
    for position, sources in feeds.items():
        rows[position].children = [rows[source] for source in sources]
    draft.rows, draft.workload, draft.totals = list(rows.values()), workload, found.totals
    draft.lines = ["Self is the layer's own ops. The rest includes all that it depends on."]
    return draft


VIEW = View(
    "Layers by dataflow, each with all that it depends on",
    [
        columns.LAYER,
        Column("type", "Type", "text", "Its class"),
        Column("inputs", "Reads from", "text", "The layers whose outputs it takes"),
        *FIGURES,
    ],
    _build,
    takes=OP_FILTERS,
)
