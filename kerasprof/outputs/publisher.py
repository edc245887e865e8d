"""Send each profile to the outputs of a config. One that fails doesn't stop the others."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerasprof.errors import KerasProfWarning, one_line, warn
from kerasprof.files import write_new, write_whole
from kerasprof.outputs.catalog import ConsoleOptions, TensorBoardOptions
from kerasprof.profile import Profile

if TYPE_CHECKING:
    from kerasprof.config.schema import Config

RawTraces = Sequence[tuple[tuple[bytes, str] | None, int]]
"""Each run of the tracer: its file's content and suffix, and its first step."""


def file_stem(profile: Profile) -> str:
    numbers = [step.number for step in profile.steps] or [0]
    steps = f"step_{numbers[0]}" if len(numbers) == 1 else f"steps_{numbers[0]}-{numbers[-1]}"
    return f"{profile.phase}_{steps}" + (f"_worker_{profile.worker}" if profile.workers > 1 else "")


class Publisher:
    def __init__(self, config: "Config") -> None:
        self._config = config
        self._saved: dict[int, Path] = {}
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

    def publish(self, profile: Profile, raw_traces: RawTraces) -> None:
        from kerasprof import storage

        config, written = self._config, []
        if "profile" in config.outputs:
            with self._attempt(f"to {config.logdir}"):
                path = config.logdir / f"{file_stem(profile)}{storage.SUFFIX}"
                written.append(write_new(path, storage.encode(profile)))
                self._saved[id(profile)] = written[-1]
        if isinstance(options := config.outputs.get("tensorboard"), TensorBoardOptions):
            with self._attempt(f"to {config.logdir}"):
                written.append(self._write_tensorboard(profile, options, raw_traces))
        if profile.worker == 0 and (console := self._console()):
            from kerasprof.outputs.console import print_report

            with self._attempt("the report"), _surviving(console):
                print_report(console, profile, config.views, written)

    def _write_tensorboard(
        self, profile: Profile, options: TensorBoardOptions, raw_traces: RawTraces
    ) -> Path:
        from kerasprof.outputs import tensorboard

        logdir = self._config.logdir
        if profile.workers > 1:
            logdir /= f"worker_{profile.worker}"
        for raw, first_step in raw_traces if options.raw_trace else ():
            if raw is not None:
                name = file_stem(profile) + (f"_from_{first_step}" if len(raw_traces) > 1 else "")
                tensorboard.write_raw_trace(*raw, name, logdir)
        return tensorboard.write_events(profile, self._config.views, options, logdir)

    def update(self, profile: Profile) -> None:
        """The run has ended, and the profile now has all of it."""
        from kerasprof import storage

        if path := self._saved.get(id(profile)):
            with self._attempt(str(path)):
                write_whole(path, storage.encode(profile))

    def withdraw(self, profile: Profile) -> None:
        """A cold or partial profile gives way to the finished one."""
        if path := self._saved.pop(id(profile), None):
            with contextlib.suppress(OSError):
                path.unlink()

    def run_ended(self, profile: Profile) -> None:
        pass


@contextlib.contextmanager
def _surviving(console: Any) -> Iterator[None]:
    """Rich exits the process on a closed pipe, and raises on a name that the terminal can't encode."""
    with console.capture() as capture:
        yield
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    text = capture.get().encode(encoding, "backslashreplace").decode(encoding)
    print(text, end="", flush=True)
