"""Does the first window of a process slow its steps, or make the process grow?

python benchmarks/first_window.py [MODEL ...] [--rounds N] [--steps N]

Each reading has a process of its own, because a later window reuses the heap that the first has
grown. The config is the default one, and the untraced steps are timed by a clock outside kerasprof.
"""

import argparse
import contextlib
import gzip
import itertools
import json
import statistics
import sys
import tempfile
import time

import psutil
from models import build, keras
from peers import BACKEND, trace_in
from timing import in_a_new_process

import kerasprof

FIRST, AROUND = 21, 10
LIMIT = 1.25 if BACKEND == "torch" else 1.10


class Outside(keras.callbacks.Callback):
    """Reads the clock and the memory as each step ends."""

    def __init__(self):
        super().__init__()
        self.ends, self.resident_mb = [], []

    def on_train_batch_end(self, batch, logs=None):
        self.ends.append(time.perf_counter())
        self.resident_mb.append(psutil.Process().memory_info().rss / 1e6)


def events_mb(folder):
    """The size of the raw trace, unpacked."""
    trace = trace_in(folder)
    with (gzip.open if trace.suffix == ".gz" else open)(trace, "rb") as file:
        return file.seek(0, 2) / 1e6


def one_reading(name, steps):
    model, data = build(name)
    outside, last = Outside(), FIRST + steps - 1
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        profiler = kerasprof.KerasProfiler(steps=(FIRST, last), logdir=folder)
        # The steps after the window are timed once its report has left them the cores.
        wait = keras.callbacks.LambdaCallback(
            on_train_batch_begin=lambda batch, logs: batch == last + 1 and profiler.profile
        )
        model.fit(**data(last + AROUND + 3), callbacks=[outside, wait, profiler])
        trace_mb = events_mb(folder)
    step_ms = [1000 * (end - start) for start, end in itertools.pairwise(outside.ends)]
    untraced_ms = statistics.median(step_ms[4 : 4 + AROUND] + step_ms[-AROUND:])
    return {
        "untraced_ms": untraced_ms,
        "ratio": profiler.profile.step_ms / untraced_ms,
        "grown_mb": max(outside.resident_mb[:last]) - max(outside.resident_mb[4 : 4 + AROUND]),
        "events_mb": trace_mb,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["convnet", "transformer", "resnet50"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--one", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in options.models:
        if options.one:
            print(json.dumps(one_reading(name, options.steps)))
            continue
        arguments = __file__, name, "--one", "--steps", options.steps
        readings = [in_a_new_process(*arguments) for _ in range(options.rounds)]
        middle = {key: statistics.median(one[key] for one in readings) for key in readings[0]}
        ratios = sorted(one["ratio"] for one in readings)
        print(
            f"{BACKEND} {name}, {options.steps} steps of {middle['untraced_ms']:.0f} ms: "
            f"{middle['ratio']:.2f}× ({ratios[0]:.2f} to {ratios[-1]:.2f}; target: {LIMIT}), "
            f"{middle['grown_mb']:+.0f} MB (target: 300 beyond the events, "
            f"which are {middle['events_mb']:.0f} MB)",
            flush=True,
        )


if __name__ == "__main__":
    main()
