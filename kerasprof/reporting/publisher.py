"""Send each profile to the sinks of a config. One that fails doesn't stop the others."""

import functools
from collections.abc import Callable, Iterator

from kerasprof.capture.raw_traces import RawTrace
from kerasprof.config.schema import Config
from kerasprof.errors import KerasProfError, KerasProfWarning, one_line, warn
from kerasprof.faults import report_fault
from kerasprof.outputs.catalog import ConsoleOptions, FileOptions, TensorBoardOptions
from kerasprof.outputs.console_sink import ConsoleSink
from kerasprof.outputs.file_sink import FileSink
from kerasprof.outputs.formats import FORMATS, render
from kerasprof.outputs.sinks import Publication, Sink
from kerasprof.outputs.tensorboard_sink import TensorBoardSink
from kerasprof.profile import Profile
from kerasprof.records import storage


def sinks_of(config: Config) -> Iterator[Sink]:
    """The console comes last, because it names the files of the others."""
    logdir, outputs = config.logdir, config.outputs
    if "profile" in outputs:
        yield FileSink(logdir, storage.SUFFIX, storage.encode)
    for name, options in outputs.items():
        if isinstance(options, FileOptions):
            kind = FORMATS[name]
            is_split = kind.one_view and not kind.op_views
            for views in [(query,) for query in options.views] if is_split else [options.views]:
                ending = f"_{views[0].view}{kind.suffix}" if is_split else kind.suffix
                yield FileSink(logdir, ending, functools.partial(render, name, views=views))
    if isinstance(tensorboard := outputs.get("tensorboard"), TensorBoardOptions):
        yield TensorBoardSink(logdir, tensorboard)
    if isinstance(console := outputs.get("console"), ConsoleOptions):
        yield ConsoleSink(console)


class Publisher:
    """Calls each sink in turn, and warns once for each sink that fails."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._sinks = list(sinks_of(config))
        self._publications: dict[int, Publication] = {}
        self._have_failed: list[Sink] = []

    def say(self, line: str) -> None:
        for sink in self._sinks:
            if isinstance(sink, ConsoleSink):
                sink.say(line)

    def publish(self, profile: Profile, raw_trace: RawTrace | None) -> None:
        publication = Publication(profile, self._config.views, raw_trace)
        self._publications[id(profile)] = publication
        try:
            self._for_each_sink(lambda sink: sink.publish(publication))
        finally:
            publication.raw_trace = None  # Its temporary files go with it.

    def update(self, profile: Profile) -> None:
        self._for_each_sink(lambda sink: sink.update(self._publications[id(profile)]))

    def withdraw(self, profile: Profile) -> None:
        publication = self._publications.pop(id(profile))
        self._for_each_sink(lambda sink: sink.withdraw(publication))

    def run_ended(self, last: Profile) -> None:
        self._for_each_sink(lambda sink: sink.close(self._publications[id(last)]))

    def _for_each_sink(self, action: Callable[[Sink], None]) -> None:
        for sink in self._sinks:
            try:
                action(sink)
            except KerasProfWarning:
                raise
            except Exception as error:
                if sink not in self._have_failed:
                    self._have_failed.append(sink)
                    self._warn(sink, error)

    def _warn(self, sink: Sink, error: Exception) -> None:
        what = f"could not write {sink.destination}."
        # A closed stream raises a `ValueError`.
        is_closed = isinstance(error, ValueError) and "closed file" in str(error)
        if isinstance(error, OSError | KerasProfError) or is_closed:
            warn(
                f"{what} {one_line(error)}. The run goes on, and "
                "`profiler.profile.save(path)` can still save the profile elsewhere."
            )
        else:
            report_fault(error, what, self._config.logdir)
