"""How long does training wait when a window ends, and how much memory does its process keep?

python benchmarks/window_end.py [MODEL] [--rounds N]

Each reading is the first window of a process of its own, with the default config and outputs.
"""

import argparse
import contextlib
import functools
import json
import statistics
import sys
import tempfile
import time

import peers
import psutil
from models import build, keras
from peers import BACKEND
from timing import in_a_new_process, interleaved

import kerasprof

FIRST, LAST, STEPS = 4, 8, 12
MODELS = {"tensorflow": "resnet50", "jax": "lstm", "torch": "deep"}
PEERS = {"the bare tracer": {}}
if BACKEND == "torch":
    PEERS["the tracer with shapes and memory"] = {"record_shapes": True, "profile_memory": True}


class Outside(keras.callbacks.Callback):
    """Reads the clock and the memory around the window, and runs a peer's tracer if there is one."""

    def __init__(self, tracer):
        super().__init__()
        self.tracer, self.tracing = tracer, contextlib.ExitStack()
        self.wait = 0.0

    def on_train_batch_begin(self, batch, logs=None):
        # With restarts of the tracer, training waits between the window's steps too.
        if FIRST <= batch < LAST:
            self.wait += time.perf_counter() - self.ended
        if batch + 1 == FIRST - 2:
            self.bytes_before = psutil.Process().memory_info().rss
        elif batch + 1 == FIRST and self.tracer:
            self.tracing.enter_context(self.tracer)
        elif batch == LAST:
            self.tracing.close()
            self.wait += time.perf_counter() - self.ended

    def on_train_batch_end(self, batch, logs=None):
        if batch < LAST:
            self.ended = time.perf_counter()


def one_reading(name, contender):
    model, data = build(name)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        is_ours = contender == "ours"
        outside = Outside(None if is_ours else peers.bare_tracer(**PEERS[contender]))
        ours = [kerasprof.KerasProfiler(steps=(FIRST, LAST), logdir=folder)] if is_ours else []
        model.fit(**data(STEPS), callbacks=[outside, *ours])
        assert all(profiler.profile.forward_flops for profiler in ours)
    kept = psutil.Process().memory_info().rss - outside.bytes_before
    return {"wait": outside.wait, "kept": kept / 1e6, "all": time.perf_counter() - outside.ended}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=MODELS[BACKEND])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(one_reading(options.model, options.one)))
        return
    measures = {
        c: functools.partial(in_a_new_process, __file__, options.model, "--one", c)
        for c in ("ours", *PEERS)
    }
    medians = {
        contender: {key: statistics.median(one[key] for one in found) for key in found[0]}
        for contender, found in interleaved(measures, options.rounds, warmups=0).items()
    }
    ours = medians.pop("ours")
    print(
        f"{BACKEND} {options.model}: training waits {ours['wait']:.2f} s and keeps "
        f"{ours['kept']:.0f} MB; the report is there after {ours['all']:.1f} s"
    )
    for peer, theirs in medians.items():
        print(
            f"  {peer}: {theirs['wait']:.2f} s and {theirs['kept']:.0f} MB. We wait "
            f"{ours['wait'] / (1.3 * theirs['wait'] + 0.2):.2f} of the most allowed (1.3 times, "
            f"plus 0.2 s), and keep {ours['kept'] - theirs['kept']:+.0f} MB (target: 100)"
        )


if __name__ == "__main__":
    main()
