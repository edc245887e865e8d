"""Print what `tune` found."""

import itertools
import shlex
from collections.abc import Sequence
from pathlib import Path

from kerasprof.outputs.console import new_console, print_lines, rule_for, shortest
from kerasprof.results.records import Findings
from kerasprof.results.words import gain_lines, layer_table, trial_table, tuning_notes
from kerasprof.settings.reading import FILE_NAME
from kerasprof.tables.notebook import paragraph
from kerasprof.tables.table import Table
from kerasprof.tables.terminal import Line, as_text, sentence, table_lines, terminal_width
from kerasprof.tables.units import printable, times

Block = Table | list[str] | list[Line]
"""A table, sentences to wrap, or lines to be copied as they are."""


class Tuning(Findings):
    """What `kerasprof.tune` returns. It has the fields of `tuning.json`, and prints as its report."""

    def __repr__(self) -> str:
        return as_text(block_lines(_blocks(self), terminal_width()))

    def _repr_html_(self) -> str:
        return "".join(
            block._repr_html_()
            if isinstance(block, Table)
            else paragraph([line if isinstance(line, str) else line.text for line in block])
            for block in _blocks(self)
        )


def print_answer(findings: Findings) -> None:
    print_blocks(_blocks(findings))


def print_blocks(blocks: Sequence[Block]) -> None:
    console = new_console()
    print_lines(console, [Line(), *block_lines(blocks, console.width, rule_for(console))])


def block_lines(blocks: Sequence[Block], width: int, rule: str = "─") -> list[Line]:
    lines: list[Line] = []
    for block in blocks:
        if isinstance(block, Table):
            lines += [*table_lines(block, width, rule), Line()]
        elif block:
            for line in block:
                lines += sentence(line, width) if isinstance(line, str) else [line]
            lines.append(Line())
    return lines[:-1]


def _blocks(found: Findings) -> list[Block]:
    layers: list[Block] = [layer_table(found.layers, "Before", "After")] if found.layers else []
    return [
        trial_table(found),
        *layers,
        gain_lines(found),
        _changes(found),
        tuning_notes(found),
        _files(found),
    ]


def _changes(found: Findings) -> list[Line]:
    lines = [Line("What to change", "bold")] * bool(found.changes)
    ordered = sorted(
        found.changes, key=lambda change: [c.where for c in found.changes].index(change.where)
    )
    for where, changes in itertools.groupby(ordered, lambda change: change.where):
        lines.append(Line(f"  {printable(where)}:"))
        for change in changes:
            adds = (
                f"  # adds {times(change.adds)}" if change.adds and len(found.changes) > 1 else ""
            )
            lines.append(Line(f"    {printable(change.code)}{adds}"))
    return lines


def _files(found: Findings) -> list[Line]:
    folder = shortest(Path(found.logdir))
    lines = [f"Wrote {FILE_NAME} and tuning.json to {folder}"]
    if found.settings and not found.script.endswith("()"):
        path = shlex.quote(str(folder / FILE_NAME))
        lines.append(f"With no change: kerasprof run --settings {path} --no-profile {found.script}")
    lines.append(f"As a page: kerasprof view {shlex.quote(str(folder))}")
    return [Line(printable(line)) for line in lines]
