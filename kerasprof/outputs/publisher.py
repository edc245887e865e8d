"""Send each profile to the outputs of a config. One that fails doesn't stop the others."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerasprof.errors import KerasProfWarning, one_line, warn
from kerasprof.files import write_new, write_whole
from kerasprof.outputs.catalog import ConsoleOptions, FileOptions, TensorBoardOptions
from kerasprof.outputs.formats import FORMATS, render
from kerasprof.profile import Profile
from kerasprof.views.report.contents import TOP_ADVICE, Report, report_of

if TYPE_CHECKING:
    from kerasprof.config.schema import Config

Content = Callable[[Profile], bytes]
RawTraces = Sequence[tuple[tuple[bytes, str] | None, int]]
"""Each run of the tracer: its file's content and suffix, and its first step."""


def file_stem(profile: Profile) -> str:
    numbers = [step.number for step in profile.steps] or [0]
    steps = f"step_{numbers[0]}" if len(numbers) == 1 else f"steps_{numbers[0]}-{numbers[-1]}"
    return f"{profile.phase}_{steps}" + (f"_worker_{profile.worker}" if profile.workers > 1 else "")


class Publisher:
    def __init__(self, config: "Config") -> None:
        self._config = config
        self._saved: dict[int, dict[Path, Content]] = {}
        self._advised: set[str] = set()
        self._has_warned = False

    def _console(self) -> Any:
        options = self._config.outputs.get("console")
        if not isinstance(options, ConsoleOptions):
            return None
        from kerasprof.outputs.console import new_console

        return new_console(options.width)

    @contextlib.contextmanager
    def _attempt(self, what: str) -> Iterator[None]:
        try:
            yield
        except KerasProfWarning:
            raise
        except Exception as error:
            if not self._has_warned:
                self._has_warned = True
                warn(
                    f"could not write {what}. {one_line(error)}. The run goes on, and "
                    "`profiler.profile.save(path)` can still save the profile elsewhere."
                )

    def say(self, line: str) -> None:
        if console := self._console():
            with contextlib.suppress(OSError, ValueError):
                print(line, file=console.file, flush=True)

    @contextlib.contextmanager
    def progress(self, message: str) -> Iterator[None]:
        console = self._console()
        # Keras's progress bar leaves its line open.
        self.say("")
        with (
            console.status(message) if console and console.is_terminal else contextlib.nullcontext()
        ):
            yield

    def _files(self) -> Iterator[tuple[str, Content]]:
        """The end of each file's name, and what makes its content."""
        from kerasprof.records import storage

        if "profile" in self._config.outputs:
            yield storage.SUFFIX, storage.encode
        for name, options in self._config.outputs.items():
            if not isinstance(options, FileOptions):
                continue
            kind = FORMATS[name]
            is_split = kind.one_view and not kind.op_views
            for views in [(query,) for query in options.views] if is_split else [options.views]:
                ending = f"_{views[0].view}" * is_split + kind.suffix
                yield ending, functools.partial(render, name, views=views)

    def publish(self, profile: Profile, raw_traces: RawTraces) -> None:
        config = self._config
        saved = self._saved[id(profile)] = {}
        stem = file_stem(profile)
        for ending, content in self._files():
            with self._attempt(f"{stem}{ending} to {config.logdir}"):
                path = write_new(config.logdir / f"{stem}{ending}", content(profile))
                if not saved and path.name.endswith(ending):
                    # If the name was taken, the profile's other files follow the first one's.
                    stem = path.name.removesuffix(ending)
                saved[path] = content
        written = list(saved)
        report_once = functools.cache(lambda: report_of(profile, config.views))
        if isinstance(options := config.outputs.get("tensorboard"), TensorBoardOptions):
            with self._attempt(f"to {config.logdir}"):
                written.append(self._write_tensorboard(profile, report_once, options, raw_traces))
        if profile.worker == 0 and (console := self._console()):
            from kerasprof.outputs.console import print_report

            with self._attempt("the report"):
                report = report_once()
                self._advised.update(one.rule for one in report.advice)
                if any(query.view == "advice" for query in config.views):
                    self._advised.update(one.rule for one in profile.advice)
                print_report(console, report, written)

    def _write_tensorboard(
        self,
        profile: Profile,
        report: Callable[[], Report],
        options: TensorBoardOptions,
        raw_traces: RawTraces,
    ) -> Path:
        from kerasprof.outputs import tensorboard

        logdir = self._config.logdir
        if profile.workers > 1:
            logdir /= f"worker_{profile.worker}"
        for raw, first_step in raw_traces if options.raw_trace else ():
            if raw is not None:
                name = file_stem(profile) + (f"_from_{first_step}" if len(raw_traces) > 1 else "")
                tensorboard.write_raw_trace(*raw, name, logdir)
        return tensorboard.write_events(profile, report(), options, logdir)

    def update(self, profile: Profile) -> None:
        """The run has ended, and the profile now has all of it."""
        for path, content in self._saved.get(id(profile), {}).items():
            with self._attempt(str(path)):
                write_whole(path, content(profile))

    def withdraw(self, profile: Profile) -> None:
        """A cold or partial profile gives way to the finished one."""
        for path in self._saved.pop(id(profile), {}):
            with contextlib.suppress(OSError):
                path.unlink()

    def run_ended(self, profile: Profile) -> None:
        if profile.worker != 0 or profile.run is None or not (console := self._console()):
            return
        from kerasprof.outputs.console import print_lines
        from kerasprof.views.report.lines import closing_lines

        with self._attempt("the report"):
            fresh = [one for one in profile.advice[:TOP_ADVICE] if one.rule not in self._advised]
            self._advised.update(one.rule for one in fresh)
            print_lines(console, closing_lines(profile, fresh, console.width))
