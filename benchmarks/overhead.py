"""What does the profiler cost, against no profiler, the bare tracer, and TensorBoard with XProf?

python benchmarks/overhead.py [mlp resnet50 gpt2] [--mode MODE] [--rounds N]
"""

import argparse
import contextlib
import io
import itertools
import statistics
import tempfile
import time
from pathlib import Path

from models import MODES, QUIET, build, keras
from peers import BACKEND, bare_tracer, xprof_seconds
from timing import interleaved, paired_ratio

import kerasprof
from kerasprof import KerasProfiler

FIRST, LAST = 3, 7


class Clock(keras.callbacks.Callback):
    """Keras waits for a step's results before it calls this hook."""

    def on_train_begin(self, logs=None):
        self.ends = []

    def on_train_batch_end(self, batch, logs=None):
        self.ends.append(time.perf_counter())


def step_ms(model, data, steps, *callbacks):
    """The median over the steps after `FIRST`."""
    clock = Clock()
    model.fit(**data(steps), callbacks=[*callbacks, clock])
    ends = clock.ends[FIRST - 1 :]
    return 1000 * statistics.median(b - a for a, b in itertools.pairwise(ends))


def in_and_outside_a_window(model, data, steps, rounds):
    def bare():
        with bare_tracer():
            return step_ms(model, data, steps)

    idle = {"windows": [{"phase": "train", "steps": 1}], "peaks": False, **QUIET}
    idle_profiler = KerasProfiler(**idle)
    readings = interleaved(
        {
            "idle": lambda: step_ms(model, data, steps, idle_profiler),
            "none": lambda: step_ms(model, data, steps),
            "bare": bare,
            "window": lambda: step_ms(
                model, data, steps, KerasProfiler(steps=(2, steps), peaks=False, **QUIET)
            ),
        },
        rounds,
    )
    added = statistics.median(
        a - b for a, b in zip(readings["idle"], readings["none"], strict=True)
    )
    yield (
        f"outside a window: {paired_ratio(readings, 'idle', 'none'):.3f}× a "
        f"{statistics.median(readings['none']):.3g} ms step ({1000 * added:+.0f} µs)"
    )
    yield f"in a window: {paired_ratio(readings, 'window', 'bare'):.3f}× the bare tracer"


def against_tensorboard(model, data, rounds):
    def run(callback_for, after):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            start = time.perf_counter()
            model.fit(**data(LAST + 1), callbacks=callback_for(folder))
            after(folder)
            return time.perf_counter() - start

    def their_trace(folder):
        return next(Path(folder).rglob("*.xplane.pb"))

    def ours(folder):
        return [KerasProfiler(steps=(FIRST, LAST), logdir=folder)]

    def theirs(folder):
        return [keras.callbacks.TensorBoard(folder, profile_batch=(FIRST, LAST), write_graph=False)]

    with tempfile.TemporaryDirectory() as kept, contextlib.redirect_stdout(io.StringIO()):
        model.fit(**data(LAST), callbacks=ours(kept))
        trace = their_trace(kept)

        def layer_table():
            start = time.perf_counter()
            str(kerasprof.load(trace).view("layers"))
            return time.perf_counter() - start

        reading = interleaved({"ours": layer_table, "xprof": lambda: xprof_seconds(trace)}, rounds)
    yield (
        f"trace to layer table: {paired_ratio(reading, 'ours', 'xprof'):.2f}× XProf "
        f"({statistics.median(reading['ours']):.2f} s)"
    )
    if BACKEND != "tensorflow":  # On JAX, Keras's callback traces only on Python 3.12 and later.
        return
    measures = {
        "none": lambda: run(lambda _: [], lambda _: None),
        "ours": lambda: run(ours, lambda _: None),
        "theirs": lambda: run(theirs, lambda folder: xprof_seconds(their_trace(folder))),
    }
    seconds = {
        name: statistics.median(values) for name, values in interleaved(measures, rounds).items()
    }
    ours_added, theirs_added = (seconds[name] - seconds["none"] for name in ("ours", "theirs"))
    yield (
        f"added to a run: {ours_added / theirs_added:.2f}× TensorBoard with XProf "
        f"({ours_added:.2f} s against {theirs_added:.2f} s)"
    )


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["mlp", "resnet50", "gpt2"])
    parser.add_argument("--mode", choices=MODES, default=MODES[0])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args(arguments)
    for name in options.models:
        try:
            model, data = build(name, options.mode)
        except ImportError as error:
            print(f"{name} is left out: {error}")
            continue
        steps, rounds = (200, 3 * options.rounds) if name == "mlp" else (LAST, options.rounds)
        lines = [in_and_outside_a_window(model, data, steps, rounds)]
        if BACKEND != "torch":  # XProf doesn't read its traces, and Keras's callback raises there.
            lines.append(against_tensorboard(model, data, min(options.rounds, 3)))
        for line in (line for part in lines for line in part):
            print(f"{BACKEND} {options.mode} {name}: {line}", flush=True)


if __name__ == "__main__":
    main(None)
