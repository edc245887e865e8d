"""The `layers` view: time and FLOPs in the user's own layer names."""

from kerasprof.records.profile import ProfileRecord
from kerasprof.tables.cells import Column
from kerasprof.views.parts import columns
from kerasprof.views.parts.layer_rows import layer_rows
from kerasprof.views.parts.query import OP_FILTERS, Query
from kerasprof.views.parts.view import Draft, View

COLUMNS = [
    columns.LAYER,
    Column("name", "Name", "text", "The last part of its path"),
    Column("type", "Type", "text", "Its class"),
    *columns.FIGURES,
    Column(
        "framework_ms", "Between ms", "ms", "The time between its ops: Python's or the executor's"
    ),
    *columns.PARAMS,
    Column("output_shape", "Output shape", "text", "For the batch that ran"),
    Column("fused_into", "Fused into", "text", "The layer whose kernel does its forward work"),
    Column("source", "Source", "text", "The line of your code that called or made it"),
]


def _has_time_between(profile: ProfileRecord) -> bool:
    most = max((layer.framework_ms or 0 for layer in profile.layers), default=0)
    return profile.mode == "eager" or most > 0.05 * (profile.step_ms or 0)


def _build(profile: ProfileRecord, query: Query) -> Draft:
    found = layer_rows(profile, query)
    is_nested = any(row.children for row in found.rows)
    if profile.step_ms is None:
        shown = ["type", "output_shape", "calls", "params", "forward_flops"]
        shown += ["backward_flops"] * bool(profile.backward_flops)
    else:
        trains = bool(profile.breakdown["backward"] or profile.breakdown["optimizer"])
        shown = ["time_ms", "share", *["self_ms"] * is_nested]
        shown = (
            [*shown, "forward_ms", "backward_ms", "optimizer_ms"] if trains else ["type", *shown]
        )
        shown += ["framework_ms"] * (_has_time_between(profile) and not found.workload.is_filtered)
        shown += ["host_ms", "accelerator_ms"] * bool(found.totals["accelerator_ms"])
        shown += ["flops", "gflops_per_second"] * (profile.phase != "imported")
        if profile.phase == "imported" and "type" in shown:
            shown.remove("type")
    spare = ["host_ms", "accelerator_ms", "framework_ms", "self_ms", "calls", "output_shape"]
    return Draft(
        title="Layers",
        rows=found.rows,
        shown=["path", *shown],
        rows_are="layers",
        spare=spare,
        tree=None,
        workload=found.workload,
        totals=found.totals,
    )


VIEW = View("Time and FLOPs by layer", COLUMNS, _build, takes=(*OP_FILTERS, "tree", "fold"))
