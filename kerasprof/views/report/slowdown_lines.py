"""Sentences on why a `when: slow` window was traced, and on what had changed."""

from kerasprof.records.monitoring import Cause
from kerasprof.records.profile import ProfileRecord
from kerasprof.tables.units import duration

_PARTS = {
    "(input)": "the wait for input",
    "(callbacks)": "callbacks",
    "(framework)": "the framework",
    "(user_code)": "the loop's own code",
    "(compile)": "compiling",
}


def slowdown_lines(profile: ProfileRecord) -> list[str]:
    if (slowdown := profile.slowdown) is None:
        return []
    rise = (
        f"Slowdown: from about step {slowdown.step}, a step took {duration(slowdown.slow_ms)} and "
        f"not the usual {duration(slowdown.usual_ms)}."
    )
    if slowdown.baseline is None:
        return [f"{rise} No normal steps were traced before, so what changed is unknown."]
    if slowdown.has_passed:
        why = (
            f"The traced steps were hardly slower than {slowdown.baseline}, so they don't show "
            "the cause."
        )
    elif slowdown.causes:
        why = f"Changed since {slowdown.baseline}: {'; '.join(map(_cause, slowdown.causes))}."
    else:
        why = (
            f"No layer or part stands out against {slowdown.baseline}. All of a step grows alike "
            "with a larger batch, or when something else takes the cores."
        )
    return [rise, why]


def _cause(cause: Cause) -> str:
    name = _PARTS.get(cause.name, cause.name)
    said = f"{name}, from {duration(cause.before_ms)} to {duration(cause.after_ms)}"
    return said + f", in {cause.function}" * bool(cause.function)
