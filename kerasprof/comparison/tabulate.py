"""A `Diff` as a `Table`, which every output can show."""

from collections.abc import Callable
from typing import Any

from kerasprof.comparison.changes import Change, Changes, LayerChange
from kerasprof.tables.cells import Column
from kerasprof.tables.quantities import positive
from kerasprof.tables.table import Table
from kerasprof.tables.units import count, duration, format_value, plural, size

_TIMES = [
    Column("a_ms", "A ms", "ms", "Its self time in A"),
    Column("b_ms", "B ms", "ms", "Its self time in B"),
    Column("change_ms", "Change ms", "ms_change", "B less A"),
    Column("noise_ms", "Noise ms", "ms", "The change that the spread between steps explains"),
]
_COUNTS = [
    Column("flops_change", "FLOPs change", "count_change", "Of its own FLOPs"),
    Column("params_change", "Params change", "count_change", "Of its own parameters"),
    Column("memory_change", "Memory change", "bytes_change", "Of weights, state and outputs"),
]


def diff_table(diff: Changes, top: int | None) -> Table:
    rows = [_row(layer) for layer in diff.layers]
    is_timed = diff.step_ms.difference is not None
    if not is_timed:
        rows = [row for row in rows if row["verdict"] or any(row[c.key] for c in _COUNTS)]
    shown = rows[: None if top is None else positive(top, "top")]
    columns = [
        Column("path", "Layer", "text", "Its path, or in parentheses a part of the step"),
        *_TIMES * is_timed,
        *(column for column in _COUNTS if any(row[column.key] for row in shown)),
        Column("verdict", "Verdict", "text", "Added, removed, slower, faster, or noise"),
    ]
    notes = [_hidden(rows[len(shown) :], is_timed)] if len(shown) < len(rows) else []
    if is_timed:
        notes.append("All times are those of the traced steps.")
    if is_timed and diff.step_ms.noise is None:
        notes.append("? noise unknown: it takes two or more steps in each profile.")
    return Table(
        f"From A ({diff.a}) to B ({diff.b})",
        columns,
        shown,
        notes=notes + diff.notes,
        lines=_lines(diff),
        spare=[c.key for c in columns if c.key in ("noise_ms", "a_ms")][::-1],
    )


def _verdict(time: Change) -> str:
    if not time.difference or time.beyond_noise is None:
        return ""
    return ("slower" if time.difference > 0 else "faster") if time.beyond_noise else "noise"


def _row(layer: LayerChange) -> dict[str, Any]:
    time = layer.time_ms
    return {
        "path": layer.path,
        "a_ms": time.a,
        "b_ms": time.b,
        "change_ms": time.difference,
        "noise_ms": time.noise,
        "flops_change": layer.flops.difference,
        "params_change": layer.params.difference,
        "memory_change": layer.memory_bytes.difference,
        "verdict": _verdict(time) if layer.status == "both" else layer.status,
    }


def _hidden(rows: list[dict[str, Any]], is_timed: bool) -> str:
    note = plural(len(rows), "more row")
    changes = [row["change_ms"] for row in rows]
    if is_timed and None not in changes:
        note += f", {format_value(sum(changes), 'ms_change')} ms together"
    return note


def _line(name: str, change: Change, show: Callable[[float | None], str]) -> str:
    if change.difference == 0:
        return f"{name}: {show(change.a)} in both"
    relative = "" if change.relative is None else f" ({change.relative:+.1%})"
    return f"{name}: {show(change.a)} to {show(change.b)}{relative}"


def _lines(diff: Changes) -> list[str]:
    figures: list[tuple[str, Change, Callable[[float | None], str]]] = [
        ("Step", diff.step_ms, duration),
        ("FLOPs", diff.flops, count),
        ("Parameters", diff.params, count),
        ("Estimated peak memory", diff.estimated_peak_bytes, size),
        ("Measured peak memory", diff.measured_peak_bytes, size),
    ]
    lines = [_line(name, c, show) for name, c, show in figures if (c.a, c.b) != (None, None)]
    if (beyond := diff.step_ms.beyond_noise) is not None:
        lines[0] += f", {'beyond' if beyond else 'within'} noise of ±{duration(diff.step_ms.noise)}"
    statuses = [layer.status for layer in diff.layers]
    if "added" in statuses or "removed" in statuses:
        lines.append(
            f"Layers: {statuses.count('added')} added, {statuses.count('removed')} removed"
        )
    if diff.settings:
        differences = (f"{key} ({a} to {b})" for key, (a, b) in diff.settings.items())
        lines.append(f"The runs differ in {', '.join(differences)}")
    return lines
