"""What `tune` found, in words and tables."""

import itertools
import shlex
from collections.abc import Sequence
from pathlib import Path

from kerasprof.outputs.console import new_console, print_lines, rule_for, shortest
from kerasprof.settings.knob import in_words
from kerasprof.settings.reading import FILE_NAME
from kerasprof.tables.cells import Column
from kerasprof.tables.notebook import paragraph
from kerasprof.tables.table import Table
from kerasprof.tables.terminal import Line, as_text, sentence, table_lines, terminal_width
from kerasprof.tables.units import duration, plural, printable, times
from kerasprof.tuning.config import EXPERIMENTS
from kerasprof.tuning.layers import layer_table
from kerasprof.tuning.result import Ceiling, Findings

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
    dropped = f"The trials ran without these callbacks: {', '.join(found.dropped_callbacks)}."
    return [
        _trial_table(found),
        *layers,
        [*_gain(found), *_payoff(found), *map(_ceiling, found.ceilings)],
        _changes(found),
        [*[dropped] * bool(found.dropped_callbacks), *found.notes],
        _files(found),
    ]


def _trial_table(found: Findings) -> Table:
    columns = [
        Column("settings", "Settings"),
        Column("samples_per_second", "Samples/s", "exact"),
        Column("speedup", "Speed", "times"),
        Column("verdict", "Verdict"),
    ]
    rows, notes = [], []
    for trial in found.trials:
        row = {"settings": in_words(trial.settings) or "(baseline)", "verdict": trial.verdict}
        figures = {"samples_per_second": trial.samples_per_second, "speedup": trial.speedup}
        rows.append(row | figures if trial.speedup else row)
        if trial.settings and trial.reason:
            notes.append(f"{row['settings']}: {trial.reason.rstrip('.')}.")
    if found.trials[0].samples_per_second is None:
        notes.append("? samples/s unknown: the size of a batch could not be read.")
    rows[0]["verdict"] = ""
    return Table(f"Trials of {found.script}", columns, rows, notes=notes)


def _gain(found: Findings) -> list[str]:
    before, after = duration(found.step_ms_before), duration(found.step_ms_after)
    if found.speedup_low is None:
        return [
            f"Stopped early. The best so far is {times(found.speedup)} as fast, which is not confirmed."
        ]
    if not found.rounds and found.was_over_budget and not found.was_interrupted:
        return [
            f"The budget ran out before a gain was confirmed, so raise it. A step takes {before}."
        ]
    if not found.rounds:
        opening = "Stopped early. Nothing had helped" if found.was_interrupted else "Nothing helped"
        return [f"{opening}{' the warm steps' * bool(found.settings)}: a step takes {before}."]
    has_other_batch = "batch_size" in found.settings
    what = "Samples go through" if has_other_batch else "Warm steps are"
    return [
        f"{what} {times(found.speedup)} as fast ({times(found.speedup_low)} to "
        f"{times(found.speedup_high)}, 99% interval over {plural(found.rounds, 'pair')} of new "
        f"runs): {before} to {after} a step{', with the new batch size' * has_other_batch}."
    ]


def _payoff(found: Findings) -> list[str]:
    if not found.settings:
        return []
    step, saved = found.pays_from_step, found.saved_seconds
    pays = f" It pays from step {step:,}." if step else ""
    if saved is None or found.run_seconds_before is None:
        return [f"? time saved unknown: the length of the script's data isn't known.{pays}"]
    run = f"the script's {found.run_steps:,} steps"
    amount, whole = duration(1000 * abs(saved)), duration(1000 * found.run_seconds_before)
    if saved < 0:
        return [f"But it starts more slowly, and over {run} it loses {amount}.{pays}"]
    return [
        f"Over {run} that saves {amount} of {whole}, with imports and compilation counted.{pays}"
    ]


def _ceiling(ceiling: Ceiling) -> str:
    name = EXPERIMENTS[ceiling.experiment]
    if ceiling.speedup is None:
        return f"? {name}, the speed is unknown: {ceiling.reason.rstrip('.')}."
    return (
        f"{name}, steps are a further {times(ceiling.speedup)} as fast ({times(ceiling.speedup_low)} "
        f"to {times(ceiling.speedup_high)}). That is a ceiling, and not a setting."
    )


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
    return [Line(printable(line)) for line in lines]
