"""The sinks that a config asks for."""

import functools
from collections.abc import Iterator

from kerasprof.background import Background
from kerasprof.config.schema import Config
from kerasprof.notebook import in_a_notebook
from kerasprof.outputs import catalog
from kerasprof.outputs.console_sink import ConsoleSink
from kerasprof.outputs.file_sink import FileSink
from kerasprof.outputs.formats import FORMATS, render
from kerasprof.outputs.function_sinks import on_profile_sink, plugin_sink
from kerasprof.outputs.live_sinks import LiveChartSink, LiveSummarySink
from kerasprof.outputs.notebook_sink import NotebookSink
from kerasprof.outputs.sinks import Sink
from kerasprof.outputs.tensorboard_sink import TensorBoardSink
from kerasprof.outputs.trackers.mlflow_sink import MLflowSink
from kerasprof.outputs.trackers.wandb_sink import WandbSink
from kerasprof.records import storage


def sinks_of(config: Config) -> Iterator[Sink]:
    """Files come first, because the others name them or may read them."""
    yield from _files(config)
    outputs = config.outputs
    if "mlflow" in outputs:
        yield MLflowSink()
    if isinstance(wandb := outputs.get("wandb"), catalog.WandbOptions):
        yield WandbSink(wandb)
    if isinstance(console := outputs.get("console"), catalog.ConsoleOptions):
        may_train = any(window.phase in (None, "train") for window in config.windows)
        yield (NotebookSink if in_a_notebook() else ConsoleSink)(console, config.mirror, may_train)
    for name, options in outputs.items():
        if isinstance(options, catalog.PluginOptions):
            yield plugin_sink(name, options, config.logdir)
    if config.on_profile:
        yield on_profile_sink(config.on_profile)


def _files(config: Config) -> Iterator[Sink]:
    logdir, outputs, live = config.logdir, config.outputs, Background("pulse")
    if "profile" in outputs:
        yield FileSink(logdir, storage.SUFFIX, storage.encode)
        yield LiveSummarySink(logdir, live)
    for name, options in outputs.items():
        if isinstance(options, catalog.FileOptions):
            kind = FORMATS[name]
            is_split = kind.one_view and not kind.op_views
            for views in [(query,) for query in options.views] if is_split else [options.views]:
                ending = f"_{views[0].view}{kind.suffix}" if is_split else kind.suffix
                yield FileSink(logdir, ending, functools.partial(render, name, views=views))
    if isinstance(tensorboard := outputs.get("tensorboard"), catalog.TensorBoardOptions):
        yield TensorBoardSink(logdir, tensorboard)
        yield LiveChartSink(logdir, live)
