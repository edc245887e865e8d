"""A `Table` as lines for a terminal or a pipe. Users' text is never read as markup.

Rich's own table takes seconds over a model's thousands of ops, so the cells are padded here.
"""

import itertools
import re
import shutil
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.cells import cell_len, chop_cells

from kerasprof.tables.cells import Cells
from kerasprof.tables.units import printable

_NARROWEST_TEXT = 12
_ROOMY_TEXT = 26
_GAP = "  "


class Line(NamedTuple):
    """One line for a terminal, with the style that it has there."""

    text: str = ""
    style: str = ""


def terminal_width() -> int:
    return shutil.get_terminal_size((100, 24)).columns


def as_text(lines: Iterable[Line]) -> str:
    return "\n".join(line.text for line in lines)


def sentence(text: str, width: int, style: str = "") -> list[Line]:
    return [Line(line, style) for line in _wrap(printable(text), width, 2, (" ",))]


def table_lines(table: Cells, width: int, rule: str = "─", brief: bool = False) -> Iterator[Line]:
    """`brief` doesn't name the columns that there was no room for."""
    yield from sentence(table.title, width, "bold")
    for line in table.lines:
        yield from sentence(line, width)
    if table.rows:
        yield from [Line()] * bool(table.lines)
        yield from _grid(table, width, rule, brief)
    for note in table.notes:
        yield from sentence(note, width, "dim")


def _grid(table: Cells, width: int, rule: str, brief: bool) -> Iterator[Line]:
    cells = list(table.cells())
    columns = table.columns
    widths = {
        i: max(*(cell_len(row[i]) for row in cells), *map(cell_len, column.label.split()), 1)
        for i, column in enumerate(columns)
    }

    def excess(text_width: int) -> int:
        needed = (min(n, text_width) if columns[i].is_text else n for i, n in widths.items())
        return sum(needed) + len(_GAP) * (len(widths) - 1) - width

    left_out = []
    for key in table.spare:
        if excess(_ROOMY_TEXT) > 0:
            del widths[[column.key for column in columns].index(key)]
            left_out.append(key.removesuffix("_ms").removesuffix("_bytes"))
    # Figures are never cut. Text gives way, the widest column first.
    text_width = min(max(widths.values()), width)
    while text_width > _NARROWEST_TEXT and excess(text_width) > 0:
        text_width -= 1
    widths = {i: min(n, text_width) if columns[i].is_text else n for i, n in widths.items()}

    def joined(wrapped: list[list[str]]) -> Iterator[str]:
        for texts in itertools.zip_longest(*wrapped, fillvalue=""):
            padded = []
            for (i, n), text in zip(widths.items(), texts, strict=True):
                padding = " " * (n - cell_len(text))
                padded.append(text + padding if columns[i].is_text else padding + text)
            yield _GAP.join(padded).rstrip()

    labels = [_wrap(columns[i].label, n) for i, n in widths.items()]
    height = max(map(len, labels))
    for text in joined([[""] * (height - len(label)) + label for label in labels]):
        yield Line(text, "bold")
    yield Line(rule * (width + excess(text_width)), "dim")
    hangs = [int(i == 0) for i in range(len(columns))]
    for row in cells:
        yield from map(Line, joined([_wrap(row[i], n, hangs[i]) for i, n in widths.items()]))
    if left_out and not brief:
        yield from sentence(f"No room for the columns: {', '.join(left_out)}", width, "dim")


def _wrap(
    text: str, width: int, hang: int = 0, breaks: tuple[str, ...] = (" /", "_,")
) -> list[str]:
    """Breaks after one of the first `breaks` where it can, and else after one of the next."""
    if cell_len(text) <= width:
        return [text]
    words = text.lstrip(" ")
    indent = min(len(text) - len(words), width // 2)
    room = max(width - indent - hang, 2)
    pieces = [words]
    for marks in breaks:
        split = re.compile(f"[^{marks}]*[{marks}]+|[^{marks}]+").findall
        pieces = [p for q in pieces for p in (split(q) if cell_len(q.rstrip()) > room else [q])]
    lines = [" " * indent]
    for piece in pieces:
        for part in chop_cells(piece, room) if cell_len(piece.rstrip()) > room else [piece]:
            if lines[-1].strip() and cell_len(lines[-1] + part.rstrip()) > width:
                lines.append(" " * (indent + hang))
            lines[-1] += part
    return [line.rstrip() for line in lines]
