"""The report in a terminal or a pipe."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from kerasprof.profile import Profile
from kerasprof.views import Query, build_view, summary
from kerasprof.views.units import number, printable, share

_BAR_WIDTH = 40


def new_console(width: int = 0, stderr: bool = False) -> Console:
    return Console(width=width or None, stderr=stderr, markup=False, highlight=False, emoji=False)


def print_report(
    console: Console, profile: Profile, views: Sequence[Query], files: Sequence[Path] = ()
) -> None:
    for item in report(profile, views, console.options.ascii_only):
        console.print(item, crop=False)
    for path in files:
        # Unwrapped, so that it can be copied.
        console.print(Text(f"Wrote {printable(_shortest(path))}"), soft_wrap=True)


def report(profile: Profile, views: Sequence[Query], ascii_only: bool = False) -> Iterator[Any]:
    yield Text(f"kerasprof: {printable(summary.what_was_profiled(profile))}", style="bold")
    yield from map(Text, summary.headline(profile))
    if profile.step_ms:
        yield ""
        yield Text("Where the step went", style="bold")
        yield _bars(profile, "#" if ascii_only else "█")
    for query in views:
        table = build_view(profile, query)
        if table.rows or table.notes:
            yield ""
            yield table
    yield ""
    yield from (Text(printable(line)) for line in summary.remarks(profile))


def _bars(profile: Profile, block: str) -> Grid:
    grid = Grid.grid(padding=(0, 2))
    for justify in ("left", "right", "right", "left"):
        grid.add_column(justify=justify)
    for row in summary.breakdown_table(profile).rows:
        time = "?" if row["time_ms"] is None else f"{number(row['time_ms'])} ms"
        bar = Text(block * round((row["share"] or 0) * _BAR_WIDTH), style="cyan")
        grid.add_row(row["part"], time, share(row["share"]), bar)
    return grid


def _shortest(path: Path) -> Path:
    try:
        return path.relative_to(Path.cwd())
    except (ValueError, OSError):
        return path
