"""A `Table` in a terminal or a pipe. Users' text is never read as markup."""

import io
import shutil
from collections.abc import Iterator
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from kerasprof.views.table import Table
from kerasprof.views.units import printable

_NARROWEST_NAME = 16
_GAP = 2


def renderables(table: Table, width: int) -> Iterator[Any]:
    yield Text(printable(table.title), style="bold")
    if table.rows:
        yield _grid(table, width)
    for note in table.notes:
        yield Text(printable(note), style="dim")


def _grid(table: Table, width: int) -> RichTable:
    cells = list(table.cells())
    widths = [
        max(*(cell_len(row[i]) for row in cells), *map(cell_len, column.label.split()), 1)
        for i, column in enumerate(table.columns)
    ]
    # Figures are never cut. Text gives way, the widest column first.
    texts = [i for i, column in enumerate(table.columns) if column.unit == "text"]
    excess = sum(widths) + _GAP * (len(widths) - 1) - width
    while (
        excess > 0
        and texts
        and widths[widest := max(texts, key=lambda i: widths[i])] > _NARROWEST_NAME
    ):
        widths[widest] -= 1
        excess -= 1
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    if excess > 0:
        grid.width = width + excess
    for column, column_width in zip(table.columns, widths, strict=True):
        justify = "left" if column.unit == "text" else "right"
        grid.add_column(Text(column.label), justify=justify, width=column_width, overflow="fold")  # type: ignore[arg-type]
    for row in cells:
        grid.add_row(*map(Text, row))
    return grid


def as_text(*items: Any, width: int | None = None) -> str:
    console = Console(
        file=io.StringIO(), width=width or shutil.get_terminal_size((100, 24)).columns
    )
    for item in items:
        console.print(item, crop=False)
    return "\n".join(line.rstrip() for line in console.file.getvalue().splitlines())  # type: ignore[attr-defined]
