"""The sink that prints each report, and a few lines when the run ends."""

import contextlib
import sys

from kerasprof.outputs.catalog import ConsoleOptions
from kerasprof.outputs.console import new_console, print_lines, print_report
from kerasprof.outputs.sinks import Publication, Sink
from kerasprof.streams import nothing_left_in
from kerasprof.tables.terminal import Line
from kerasprof.views.report.contents import TOP_ADVICE
from kerasprof.views.report.lines import closing_lines


class ConsoleSink(Sink):
    """Prints on the first worker only, and gives each rule's advice once."""

    destination = "the report to the console"

    def __init__(self, options: ConsoleOptions) -> None:
        self._width = options.width
        self._advised: set[str] = set()
        self._doubted: set[str] = set()

    def say(self, line: str) -> None:
        with contextlib.suppress(OSError, ValueError), nothing_left_in(sys.stdout):
            print(line, flush=True)

    def publish(self, publication: Publication) -> None:
        profile = publication.profile
        if profile.worker != 0:
            return
        self._advised.update(one.rule for one in publication.report.advice)
        self._doubted = {caveat.check for caveat in profile.caveats}
        if any(query.view == "advice" for query in publication.views):
            self._advised.update(one.rule for one in profile.advice)
        with nothing_left_in(sys.stdout):
            # Keras's progress bar leaves its line open.
            print_report(
                new_console(self._width), publication.report, publication.written, [Line()]
            )

    def close(self, last: Publication) -> None:
        profile = last.profile
        if profile.worker != 0 or profile.run is None:
            return
        fresh = [one for one in profile.advice[:TOP_ADVICE] if one.rule not in self._advised]
        self._advised.update(one.rule for one in fresh)
        caveats = [one for one in profile.caveats if one.check not in self._doubted]
        with nothing_left_in(sys.stdout):
            console = new_console(self._width)
            print_lines(console, closing_lines(profile, caveats, fresh, console.width))
