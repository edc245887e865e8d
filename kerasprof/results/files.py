"""Read a result back from the folder that `tune` or `compare` wrote it to."""

from pathlib import Path

import msgspec

from kerasprof.errors import KerasProfError
from kerasprof.results.records import Comparison, Findings

Result = Findings | Comparison

TUNING, COMPARISON = "tuning.json", "comparison.json"
PROFILES_BESIDE = {TUNING: ("before.kprof", "after.kprof"), COMPARISON: ("a.kprof", "b.kprof")}
"""The baseline's profile and the other side's. Either may be missing."""

_MOST_BYTES = 16 << 20


def read_result(path: Path) -> Result:
    kind: type[Result] = Findings if path.name == TUNING else Comparison
    command = "tune" if kind is Findings else "compare"
    try:
        with path.open("rb") as file:
            found: Result = msgspec.json.decode(file.read(_MOST_BYTES), type=kind)
        if isinstance(found, Findings) and not found.trials:
            raise msgspec.ValidationError("it has no trial")
    except (OSError, msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        raise KerasProfError(
            f"{path} can't be read: {error}. Run `kerasprof {command}` again."
        ) from None
    return found
