"""What the built-in rules share: how a finding is worded, and what a warm step is."""

import statistics

from kerasprof.records.profile import ProfileRecord
from kerasprof.tables.units import duration, share

Finding = tuple[str, float | None] | None

WORTHWHILE_MS = 1.0
"""Below this, a step's parts are mostly the noise of measuring them."""


def warm_step_ms(profile: ProfileRecord) -> float:
    """0 where there is no step to judge by: nothing ran, or the first one did."""
    if profile.step_ms is None or profile.cold:
        return 0.0
    return max(profile.step_ms - part_ms(profile, "compile"), 0.0)


def part_ms(profile: ProfileRecord, *parts: str) -> float:
    return sum(profile.breakdown[part] or 0.0 for part in parts)


def less_tracing(profile: ProfileRecord, python_ms: float) -> float:
    """Tracing slows Python and the framework. What it added can't be saved by anyone."""
    untraced = profile.untraced_step_ms
    walls = [(step.wall_ms or 0) - step.breakdown.get("compile", 0) for step in profile.steps]
    added = max(statistics.median(walls) - untraced, 0) if untraced and walls else 0
    return max(python_ms - added, 0.0)


def of_the_step(profile: ProfileRecord, time_ms: float) -> str:
    step = warm_step_ms(profile)
    return f"{duration(time_ms)} of a {duration(step)} step ({share(time_ms / step)})"


def finding(evidence: str, saving_ms: float | None, change: str) -> Finding:
    saving = (
        "How much could be saved is unknown"
        if saving_ms is None
        else f"At most {duration(saving_ms)} a step could be saved"
    )
    return f"{evidence}. {saving}. {change}.", saving_ms
