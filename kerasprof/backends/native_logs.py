"""Keep the tracer's own chatter out of the user's progress bar."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_CHATTER = re.compile(
    rb"\b(profiler_session|session_manager|save_profile|capture_profile)\.cc:"
    rb"|before absl::Init|^STAGE:|^USDT:|Memory block of unknown size"
)


@contextmanager
def without_tracer_chatter() -> Iterator[None]:
    """Native code writes straight to descriptor 2. All that isn't chatter is passed on after."""
    try:
        held = tempfile.TemporaryFile()  # noqa: SIM115
        real = os.dup(2)
    except OSError:
        yield
        return
    os.dup2(held.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(real, 2)
        os.close(real)
        with held, suppress(OSError):
            held.seek(0)
            os.write(2, b"".join(line for line in held if not _CHATTER.search(line)))
