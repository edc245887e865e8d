"""What kerasprof is measured against: the framework's bare tracer, and XProf."""

import contextlib
import sys
import tempfile
from pathlib import Path

from models import keras

BACKEND = keras.backend.backend()


@contextlib.contextmanager
def bare_tracer(**torch_options):
    """As each framework's docs have it, less the tracing of Python's own calls."""
    with tempfile.TemporaryDirectory() as folder:
        if BACKEND == "torch":
            import torch

            with torch.profiler.profile(**torch_options) as profiler:
                yield
            profiler.export_chrome_trace(f"{folder}/trace.json")
        elif BACKEND == "jax":
            import jax

            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0
            with jax.profiler.trace(folder, profiler_options=options):
                yield
        else:
            import tensorflow as tf

            with tf.profiler.experimental.Profile(folder):
                yield


def trace_in(folder):
    (trace,) = Path(folder).rglob("*.pt.trace.json*" if BACKEND == "torch" else "*.xplane.pb")
    return trace


def xprof_tables(trace):
    """Its op table and its overview page."""
    from xprof.convert.raw_to_tool_data import xspace_to_tool_data

    for tool in ("framework_op_stats", "overview_page"):
        xspace_to_tool_data([str(trace)], tool, {"use_saved_result": False})


def usual_way():
    """A name, and a block that gives `fit` its callbacks and makes the report as it ends."""
    if BACKEND == "torch":  # Keras's TensorBoard callback refuses to trace there.
        return "PyTorch's trace file and op table", _torch_profiler
    if BACKEND == "jax" and sys.version_info < (3, 12):
        return None
    return "TensorBoard's callback with XProf", _tensorboard


@contextlib.contextmanager
def _tensorboard(folder, first, last):
    yield [keras.callbacks.TensorBoard(folder, profile_batch=(first, last), write_graph=False)]
    xprof_tables(trace_in(folder))


@contextlib.contextmanager
def _torch_profiler(folder, first, last):
    import torch

    schedule = torch.profiler.schedule(wait=first - 2, warmup=1, active=last - first + 1, repeat=1)
    save = torch.profiler.tensorboard_trace_handler(folder)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=save) as profiler:
        yield [
            keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: profiler.step())
        ]
    profiler.key_averages().table()
