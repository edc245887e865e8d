"""What kerasprof is measured against: the framework's bare tracer, and XProf."""

import contextlib
import tempfile
import time

from models import keras

BACKEND = keras.backend.backend()


@contextlib.contextmanager
def bare_tracer():
    """As each framework's docs have it, less the tracing of Python's own calls."""
    with tempfile.TemporaryDirectory() as folder:
        if BACKEND == "torch":
            import torch

            with torch.profiler.profile():
                yield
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


def xprof_seconds(trace):
    """For its op table and its overview page."""
    from xprof.convert.raw_to_tool_data import xspace_to_tool_data

    start = time.perf_counter()
    for tool in ("framework_op_stats", "overview_page"):
        xspace_to_tool_data([str(trace)], tool, {"use_saved_result": False})
    return time.perf_counter() - start
