"""What `tune` and `compare` found, in the words and tables that the console and the page share."""

from collections.abc import Mapping
from typing import Any

from kerasprof.results.records import EXPERIMENTS, Ceiling, Comparison, Findings, LayerTime, Verdict
from kerasprof.tables.cells import Column
from kerasprof.tables.table import Table
from kerasprof.tables.units import duration, plural, times


def in_words(settings: Mapping[str, Any]) -> str:
    """Such as `backend=jax, jit_compile=true`."""
    return ", ".join(f"{name}={str(value).lower()}" for name, value in settings.items())


def trial_table(found: Findings) -> Table:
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


def gain_lines(found: Findings) -> list[str]:
    return [*_gain(found), *_payoff(found), *map(_ceiling, found.ceilings)]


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
    name = EXPERIMENTS.get(ceiling.experiment, ceiling.experiment)
    if ceiling.speedup is None:
        return f"? {name}, the speed is unknown: {ceiling.reason.rstrip('.')}."
    return (
        f"{name}, steps are a further {times(ceiling.speedup)} as fast ({times(ceiling.speedup_low)} "
        f"to {times(ceiling.speedup_high)}). That is a ceiling, and not a setting."
    )


def tuning_notes(found: Findings) -> list[str]:
    dropped = f"The trials ran without these callbacks: {', '.join(found.dropped_callbacks)}."
    return [*[dropped] * bool(found.dropped_callbacks), *found.notes]


def comparison_lines(found: Comparison) -> list[str]:
    sides = [
        f"{name}: {side.command}: {duration(side.step_ms)} a step, after "
        f"{duration(1000 * side.start_seconds)} to start"
        for name, side in (("A", found.a), ("B", found.b))
    ]
    verdict = (
        "No change was shown" if found.verdict == Verdict.NO_CHANGE else f"B is {found.verdict}"
    )
    lines = [
        *sides,
        f"{verdict}: the time for a sample differs by {found.change:+.1%} ({found.change_low:+.1%} "
        f"to {found.change_high:+.1%}, 99% interval over {plural(found.rounds, 'pair')} of runs).",
    ]
    if found.differences:
        each = (f"{key} ({a} to {b})" for key, (a, b) in found.differences.items())
        lines.append(f"The runs differ in {', '.join(each)}.")
    return lines


def layer_table(layers: list[LayerTime], before: str, after: str) -> Table:
    columns = [
        Column("path", "Layer"),
        Column("before_ms", f"{before} ms", "ms"),
        Column("after_ms", f"{after} ms", "ms"),
    ]
    note = "Each row is a layer's own time, or a part of the step, in a few traced steps."
    return Table("What changed most", columns, [vars(each) for each in layers], notes=[note])
