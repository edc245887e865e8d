"""What every view returns, and every output shows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kerasprof.errors import KerasProfError
from kerasprof.views.units import format_value


@dataclass(frozen=True)
class Column:
    key: str
    """Its name in a row and in an export, with its unit: `time_ms`."""
    label: str
    unit: str = "text"
    """A key of `units.format_value`."""
    meaning: str = ""


@dataclass
class Table:
    title: str
    columns: list[Column]
    """Those to show. A row may hold more."""
    rows: list[dict[str, Any]]
    notes: list[str] = field(default_factory=list)
    """What was hidden, and why anything is unknown."""

    def cells(self) -> Iterator[list[str]]:
        """The shown columns of each row, as text."""
        for row in self.rows:
            yield [self._cell(row, column) for column in self.columns]

    @staticmethod
    def _cell(row: dict[str, Any], column: Column) -> str:
        if column.key not in row:
            return ""
        text = format_value(row[column.key], column.unit)
        is_bound = row.get("lower_bound") and "flops" in column.key and row[column.key] is not None
        return f">={text}" if is_bound else text

    def to_pandas(self) -> Any:
        """Every figure of every row, unrounded."""
        try:
            import pandas
        except ImportError:
            raise KerasProfError("to_pandas() needs pandas: pip install pandas") from None
        keys = dict.fromkeys(
            [*(c.key for c in self.columns), *(k for row in self.rows for k in row)]
        )
        return pandas.DataFrame(self.rows, columns=list(keys))

    def __rich_console__(self, console: Any, options: Any) -> Iterator[Any]:
        from kerasprof.views.terminal import renderables

        yield from renderables(self, options.max_width)

    def __str__(self) -> str:
        from kerasprof.views.terminal import as_text

        return as_text(self)

    __repr__ = __str__
