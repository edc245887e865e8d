"""Put a capture's raw traces where TensorBoard's own Profile tab looks for them."""

import gzip
import shutil
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kerasprof.capture.capture import Capture
from kerasprof.files import new_folder, writing_whole
from kerasprof.records.profile import ProfileRecord


class RawTrace(NamedTuple):
    """The framework's own file of one run of the tracer."""

    path: Path
    suffix: str
    first_step: int


def raw_traces(capture: Capture) -> list[RawTrace]:
    return [
        RawTrace(run.trace.path, run.trace.suffix, run.executions[0].number)
        for run in capture.runs
        if run.trace
    ]


def worker_folder(logdir: Path, profile: ProfileRecord) -> Path:
    """Each of several workers is a run of its own in TensorBoard."""
    return logdir / f"worker_{profile.worker}" if profile.workers > 1 else logdir


def write_raw_traces(traces: Sequence[RawTrace], name: str, logdir: Path) -> None:
    """A trace whose suffix ends in `.gz` is compressed on the way."""
    for trace in traces:
        part = f"_from_{trace.first_step}" if len(traces) > 1 else ""
        folder = new_folder(logdir / "plugins" / "profile" / f"{name}{part}")
        target = folder / f"{socket.gethostname()}{trace.suffix}"
        with trace.path.open("rb") as source, writing_whole(target) as file:
            if trace.suffix.endswith(".gz"):
                with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:
                    shutil.copyfileobj(source, packed, 4 << 20)
            else:
                shutil.copyfileobj(source, file, 4 << 20)
