"""Run Python on each thread of TensorFlow's pool for a graph's ops."""

import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any

import tensorflow as tf

_GATHERING_SECONDS = 0.2
"""A thread that a loader keeps busy for longer is done without."""


def on_op_threads(work: Callable[[int], None]) -> None:
    threads = max(tf.config.threading.get_inter_op_parallelism_threads(), 0)
    threads = threads or len(os.sched_getaffinity(0))
    gathered = threading.Barrier(threads)

    def visit(_: Any) -> bool:
        # Each call keeps its thread until all have one, so that no thread gets two.
        with contextlib.suppress(threading.BrokenBarrierError):
            gathered.wait(_GATHERING_SECONDS)
        work(threads)
        return True

    def visits(x: Any) -> list[Any]:
        # The executor spreads the additions over its pool, and runs what follows each in place.
        sums = [x + float(number + 1) for number in range(threads)]
        return [tf.numpy_function(visit, [each], tf.bool, stateful=False) for each in sums]

    with tf.init_scope(), tf.device("CPU:0"):
        function = tf.function(visits, autograph=False).get_concrete_function(tf.TensorSpec([2]))
        function(tf.ones([2]))
