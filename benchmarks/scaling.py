"""How do the profiler's time and memory grow, and how quickly does it start?

python benchmarks/scaling.py
"""

import gc
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc

import numpy as np
from models import QUIET, build, keras, layers
from timing import medians, wall_ms

from kerasprof import KerasProfiler


def own_cost(depth, steps, trace_memory):
    """Seconds of kerasprof's own, or the most bytes that Python allocated during the run."""
    model = keras.Sequential([keras.Input((16,)), *(layers.Dense(16) for _ in range(depth))])
    model.compile("sgd", "mse")
    x = np.ones((8 * (steps + 1), 16), "float32")
    readings = []
    for turn in range(2 if trace_memory else 4):
        profiler = KerasProfiler(steps=(2, steps + 1), peaks=False, **QUIET)
        if trace_memory and turn:
            tracemalloc.start()
        model.fit(x, x, batch_size=8, callbacks=[profiler], verbose=0)
        readings.append(
            tracemalloc.get_traced_memory()[1]
            if trace_memory
            else profiler.profile.run.parts["kerasprof"]
        )
        tracemalloc.stop()
    return statistics.median(readings[1:])


def idle_steps(count, profiler):
    """Keras's callback list alone, as `fit` drives it. Returns microseconds per step."""
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1)])
    other = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None)
    callbacks = keras.callbacks.CallbackList([other, *profiler], model=model, epochs=1, steps=None)
    callbacks.on_train_begin()
    callbacks.on_epoch_begin(0)
    start = time.perf_counter()
    for step in range(count):
        callbacks.on_train_batch_begin(step)
        callbacks.on_train_batch_end(step)
    seconds = time.perf_counter() - start
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    callbacks.on_epoch_end(0)
    callbacks.on_train_end()
    return held if tracemalloc.is_tracing() else seconds / count * 1e6


def run_over_outside_clock():
    """On a `fit` with validation and checkpoints."""
    model, data = build("convnet")
    arguments = data(40) | {"epochs": 3, "validation_split": 0.25}
    profiler = KerasProfiler(peaks=False, **QUIET)
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [keras.callbacks.ModelCheckpoint(f"{folder}/model.keras"), profiler]
        outside_ms = wall_ms(lambda: model.fit(**arguments, callbacks=callbacks))()
    return profiler.profile.run.wall_ms / outside_ms


def main():
    print(f"the run view over an outside clock: {run_over_outside_clock():.3f} (target: within 2%)")
    for what, larger in (("steps", (10, 100)), ("layers", (100, 10))):
        time_ratio, memory_ratio = (
            own_cost(*larger, m) / own_cost(10, 10, m) for m in (False, True)
        )
        print(
            f"ten times the {what}: {time_ratio:.1f}× the time, {memory_ratio:.1f}× the "
            "memory (target: 12×)"
        )

    def idle():
        return [KerasProfiler(steps=1, peaks=False, **QUIET)]

    each = medians(
        {"with": lambda: idle_steps(50_000, idle()), "without": lambda: idle_steps(50_000, [])}, 5
    )
    print(
        f"the hooks of a step outside a window: {each['with'] - each['without']:.1f} µs "
        "(target: 20 µs)"
    )
    tracemalloc.start()
    grown = -idle_steps(1000, idle()) + idle_steps(1_000_000, idle())
    tracemalloc.stop()
    print(f"a million steps outside a window: {grown / 1e6:.2f} MB more (target: 5 MB)")

    def command(*arguments):
        return wall_ms(
            lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True)
        )

    starts = {
        "import kerasprof": command("-c", "import kerasprof"),
        "kerasprof --help": command("-m", "kerasprof", "--help"),
    }
    for (name, ms), target in zip(medians(starts, 5).items(), (0.2, 0.5), strict=True):
        print(f"{name}: {ms / 1000:.2f} s with Python's start (target: {target} s)")


if __name__ == "__main__":
    main()
