"""The figures that don't add up, worked out from those that do."""

from typing import Any

from kerasprof.records.profile import gflops_per_second

OVERHEAD_FACTOR = 10
"""Work that takes this many times its upper bound is bound by overhead."""


def share_of(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def add_ratios(values: dict[str, Any], step_ms: float | None) -> None:
    """A ratio with nothing to divide by doesn't apply, so it is left out and not unknown."""
    if "time_ms" not in values:
        return
    for key in (
        "gflops_per_second",
        "intensity",
        "compute_efficiency",
        "memory_efficiency",
        "bound",
    ):
        values.pop(key, None)
    time = values["time_ms"]
    values["share"] = share_of(time, step_ms)
    values["self_share"] = share_of(values.get("self_ms", time), step_ms)
    if "flops" not in values:
        return
    flops = values["flops"]
    values["lower_bound"] = bool(values["uncounted"])
    values["bytes_lower_bound"] = bool(values["unsized"])
    passes_ms = time and time - (values["optimizer_ms"] or 0)
    if flops != 0 and passes_ms != 0:
        values["gflops_per_second"] = gflops_per_second(flops, passes_ms)
    kinds = [values[key] for key in ("flops", "extra_flops", "elementwise_flops")]
    values["all_flops"] = None if None in kinds else sum(kinds)
    if values["unsized"]:
        values["intensity"] = None
    elif values["moved_bytes"] != 0:
        values["intensity"] = share_of(values["all_flops"], values["moved_bytes"])
    if time != 0:
        values["compute_efficiency"] = share_of(values["compute_ms"], time)
        values["memory_efficiency"] = share_of(values["memory_ms"], time)
    upper = values["upper_ms"]
    if upper is None or values["uncounted"] or values["unsized"]:
        values["bound"] = None
    elif time and time > OVERHEAD_FACTOR * upper:
        values["bound"] = "overhead"
    elif upper and time != 0:
        values["bound"] = "compute" if values["compute_ms"] >= values["memory_ms"] else "memory"
