"""The sink for TensorBoard's Scalars, Text and Profile tabs."""

from pathlib import Path

from kerasprof.capture.raw_traces import worker_folder
from kerasprof.outputs.catalog import TensorBoardOptions
from kerasprof.outputs.sinks import Publication, Sink
from kerasprof.records.storage import file_stem


class TensorBoardSink(Sink):
    """Writes a profile's scalars, its report and its raw traces. Events can't be taken back."""

    def __init__(self, logdir: Path, options: TensorBoardOptions) -> None:
        self.destination = f"TensorBoard's files to {logdir}"
        self._logdir = logdir
        self._options = options

    def publish(self, publication: Publication) -> None:
        # Here, so that a broken installation of TensorBoard costs only this output.
        from kerasprof.outputs.tensorboard import write_events

        profile = publication.profile
        logdir = worker_folder(self._logdir, profile)
        if publication.raw_trace:
            publication.raw_trace.write(file_stem(profile), logdir)
        publication.written.append(write_events(profile, publication.report, self._options, logdir))

    def update(self, publication: Publication) -> None:
        from kerasprof.outputs.tensorboard import write_settled_events

        profile = publication.profile
        if profile.steps and profile.untraced_step_ms:
            write_settled_events(profile, worker_folder(self._logdir, profile))
