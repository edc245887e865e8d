"""The columns and rows of a table, and the text of each cell."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kerasprof.tables.units import format_value, printable

_GROWS_WITH_FLOPS = ("compute_ms", "lower_ms", "upper_ms", "intensity", "compute_efficiency")
_GROWS_WITH_BYTES = ("moved_bytes", "memory_ms", "lower_ms", "upper_ms", "memory_efficiency")


@dataclass(frozen=True)
class Column:
    """One column of a table. Its unit decides how its cells are written."""

    key: str
    """Its name in a row and in an export, with its unit: `time_ms`."""
    label: str
    unit: str = "text"
    """A key of `units.format_value`."""
    meaning: str = ""

    @property
    def is_text(self) -> bool:
        return self.unit == "text"


@dataclass(repr=False)
class Cells:
    """What a table holds. `Table` adds the ways to show it."""

    title: str
    columns: list[Column]
    """Those to show."""
    rows: list[dict[str, Any]]
    """A row may hold more figures than are shown. In a tree it has `depth` and a short `label`."""
    notes: list[str] = field(default_factory=list)
    """Below the rows: what was hidden, and why anything is unknown."""
    lines: list[str] = field(default_factory=list)
    """Above the rows: what they come to."""
    totals: dict[str, Any] = field(default_factory=dict)
    """Figures for the whole view, hidden rows included."""
    spare: list[str] = field(default_factory=list)
    """The columns that a narrow terminal may leave out."""

    def cells(self, indent: str = "  ") -> Iterator[list[str]]:
        """The shown columns of each row, as text."""
        for row in self.rows:
            cells = [self._cell(row, column) for column in self.columns]
            if "label" in row:
                cells[0] = indent * (row["depth"] - 1) + printable(row["label"])
            if row.get("folded", 1) > 1:
                cells[0] += f" ×{row['folded']}"
            yield cells

    @staticmethod
    def _cell(row: dict[str, Any], column: Column) -> str:
        if column.key not in row:
            return ""
        text = format_value(row[column.key], column.unit)
        of_flops = "flops" in column.key or column.key in _GROWS_WITH_FLOPS
        is_bound = (of_flops and row.get("lower_bound")) or (
            column.key in _GROWS_WITH_BYTES and row.get("bytes_lower_bound")
        )
        return f">={text}" if is_bound and row[column.key] is not None else text

    def field_names(self) -> list[str]:
        """The keys of the shown columns, then of all else that the rows hold."""
        held = (key for row in self.rows for key in row if key != "label")
        return list(dict.fromkeys([*(column.key for column in self.columns), *held]))
