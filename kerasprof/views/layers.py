"""The `layers` view: time and FLOPs in the user's own layer names."""

from typing import Any

from kerasprof.profile import Layer, Profile
from kerasprof.views.query import Query
from kerasprof.views.table import Column, Table
from kerasprof.views.view import View, pick, share_of

COLUMNS = [
    Column("path", "Layer", "text", "Its place below the model"),
    Column("name", "Name"),
    Column("type", "Type", "text", "Its class"),
    Column("calls", "Calls", "exact", "How often it was called in a step"),
    Column("time_ms", "Time ms", "ms", "Its share of the wall clock, with the layers inside it"),
    Column("share", "Share", "share", "Its time over the step's"),
    Column("self_ms", "Self ms", "ms", "Its time less that of the layers inside it"),
    Column("self_share", "Self share", "share", "Its self time over the step's"),
    Column("forward_ms", "Forward ms", "ms"),
    Column("backward_ms", "Backward ms", "ms"),
    Column("optimizer_ms", "Optim. ms", "ms", "The updates of its weights"),
    Column("busy_ms", "Busy ms", "ms", "Its ops' raw durations added up, overlaps included"),
    Column("framework_ms", "Python ms", "ms", "In eager mode, Python's time between its ops"),
    Column("flops", "FLOPs", "count", "Forward and backward, as 2 × multiply-accumulates"),
    Column("forward_flops", "Forward FLOPs", "count"),
    Column("backward_flops", "Backward FLOPs", "count"),
    Column(
        "gflops_per_second", "GFLOP/s", "number", "Its FLOPs over its forward and backward time"
    ),
    Column("params", "Params", "count"),
]


def layer_row(layer: Layer, profile: Profile) -> dict[str, Any]:
    row = {column.key: getattr(layer, column.key, None) for column in COLUMNS}
    row["share"] = share_of(layer.time_ms, profile.step_ms)
    row["self_share"] = share_of(layer.self_ms, profile.step_ms)
    if not layer.flops and layer.flops is not None:
        del row["gflops_per_second"]
    row["lower_bound"] = bool(layer.uncounted_ops)
    return row


def _build(profile: Profile, query: Query) -> Table:
    outside = profile.outside_layers
    layers = [*profile.layers, *([outside] if outside.time_ms or outside.flops else [])]
    trains = bool(profile.breakdown["backward"] or profile.breakdown["optimizer"])
    if profile.step_ms is None:
        keys = [
            "type",
            "calls",
            "params",
            "forward_flops",
            *["backward_flops"] * bool(profile.backward_flops),
        ]
    elif trains:
        keys = [
            "time_ms",
            "share",
            "forward_ms",
            "backward_ms",
            "optimizer_ms",
            "flops",
            "gflops_per_second",
        ]
    else:
        keys = ["type", "time_ms", "share", *["framework_ms"] * (profile.mode == "eager")]
        keys += ["flops", "gflops_per_second"]
    return Table(
        "Layers", pick(COLUMNS, "path", *keys), [layer_row(layer, profile) for layer in layers]
    )


VIEW = View("Time and FLOPs by layer", COLUMNS, _build, "layers")
