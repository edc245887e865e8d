"""The `wandb` output.

A W&B run has one counter of rows, and drops what is logged with a `step` below it. Each row that
kerasprof committed could so cost the user one of theirs. So by default its figures are held, and
committed when the run finishes. Until then the latest pulse and report join the user's next row.
"""

import atexit
import contextlib
import sys
import weakref
from collections import deque
from typing import Any

from kerasprof.outputs.catalog import WandbOptions
from kerasprof.outputs.trackers.tracker import ActiveRun, Documents, Point, TrackerSink
from kerasprof.tables.table import Table

_MOST_HELD_ROWS = 50_000


class WandbSink(TrackerSink):
    """Its charts have kerasprof's own step numbers as their axis."""

    how_to_start = "wandb.init()"

    def __init__(self, options: WandbOptions) -> None:
        super().__init__("W&B")
        self._commits = options.commit
        self._latest: _Run | None = None

    def active_run(self) -> ActiveRun | None:
        if (run := getattr(sys.modules.get("wandb"), "run", None)) is None:
            return None
        if self._latest is None or self._latest.run() is not run:
            self._latest = _Run(run, self._commits)
        return self._latest


class _Run:
    """One run of the user's, with the rows that wait for its end."""

    def __init__(self, run: Any, commits: bool) -> None:
        self.run = weakref.ref(run)
        self._commits = commits
        self._phases: set[str] = set()
        self._held: deque[dict[str, Any]] = deque(maxlen=_MOST_HELD_ROWS)
        if not commits:
            atexit.register(self._commit_held)
            with contextlib.suppress(
                AttributeError, ImportError
            ):  # Then only the latest rows stay.
                from wandb.sdk.wandb_run import TeardownHook, TeardownStage

                run._teardown_hooks.append(TeardownHook(self._commit_held, TeardownStage.EARLY))

    def log_points(self, phase: str, points: list[Point]) -> None:
        for step, figures in points:
            self._log(phase, step, figures)

    def log_documents(self, documents: Documents) -> None:
        import wandb

        media = {
            "layers": _table(documents.layers),
            "advice": _table(documents.advice),
            "report": wandb.Html(documents.html, inject=False),
        }
        self._log(documents.phase, documents.step, media)

    def _log(self, phase: str, step: int, values: dict[str, Any]) -> None:
        run, axis = self.run(), f"kerasprof/{phase}/step"
        if run is None:
            return
        if phase not in self._phases:
            self._phases.add(phase)
            run.define_metric(axis, hidden=True)
            run.define_metric(f"kerasprof/{phase}/*", step_metric=axis)
        row = {axis: step} | {f"kerasprof/{phase}/{name}": value for name, value in values.items()}
        if self._commits:
            run.log(row)
        elif all(isinstance(value, int | float) for value in row.values()):
            self._held.append(row)
            # The run's page shows its summary at once, and a row only when it is committed.
            run.summary.update(row)
            if any(name.startswith("run/") for name in values):
                run.log(row, commit=False)
        else:
            del row[axis]
            run.log(row, commit=False)

    def _commit_held(self) -> None:
        atexit.unregister(self._commit_held)
        with contextlib.suppress(Exception):  # This is inside the user's `finish`.
            if self._held and (run := self.run()):
                run.log({})  # The open row is the user's.
                while self._held:
                    run.log(self._held.popleft())


def _table(table: Table) -> Any:
    import wandb

    keys = table.field_names()
    return wandb.Table(columns=keys, data=[[row.get(key) for key in keys] for row in table.rows])
