"""`python outside_clock.py SETTINGS_JSON SCRIPT` prints the script's warm step in milliseconds.

The script runs as it is, with its callbacks and validation. Of kerasprof only `apply` is used.
"""

import json
import math
import os
import runpy
import sys
import time

import kerasprof
from kerasprof.imports import after_import

WARM_UP_SECONDS, TIMED_SECONDS = 1.0, 3.0


def add_clock(keras):
    class Clock(keras.callbacks.Callback):
        """Times stretches of steps. It waits for the device at their ends, and nowhere else."""

        executions = seconds = batches = 0
        warm_at, stretch = math.inf, None

        def now(self):
            keras.ops.convert_to_numpy(self.model.optimizer.iterations)
            return time.perf_counter()

        def on_epoch_begin(self, epoch, logs=None):
            self.epoch = epoch

        def on_train_batch_begin(self, batch, logs=None):
            self.executions += 1
            if self.executions == 3:
                self.warm_at = self.now() + WARM_UP_SECONDS
            if self.stretch is None and time.perf_counter() > self.warm_at:
                self.stretch = self.now(), batch
            elif (
                self.stretch
                and self.seconds + time.perf_counter() - self.stretch[0] > TIMED_SECONDS
            ):
                self.end_stretch(batch)

        def on_epoch_end(self, *args, **kwargs):
            # The first epoch's last batch may be compiled anew.
            if self.stretch and self.epoch:
                self.end_stretch(self.params["steps"])
            self.stretch = None

        on_test_begin = on_epoch_end

        def end_stretch(self, batch):
            self.seconds += self.now() - self.stretch[0]
            self.batches += batch - self.stretch[1]
            if self.seconds > TIMED_SECONDS:
                print(1000 * self.seconds / self.batches, file=sys.__stdout__, flush=True)
                os._exit(0)

    fit = keras.Model.fit

    def fit_with_clock(self, *args, callbacks=(), **kwargs):
        return fit(self, *args, callbacks=[Clock(), *(callbacks or ())], **kwargs)

    keras.Model.fit = fit_with_clock


if __name__ == "__main__":
    kerasprof.apply(json.loads(sys.argv[1]))
    after_import("keras", add_clock)
    sys.stdout = sys.stderr
    runpy.run_path(sys.argv[2], run_name="__main__")
