"""`python outside_clock.py SETTINGS_JSON SCRIPT` prints the script's warm step in milliseconds.

The script runs as it is, with its callbacks and validation. Of kerasprof only `apply` is used.
"""

import json
import os
import runpy
import sys
import time

import kerasprof
from kerasprof.imports import after_import

WARM_UP_SECONDS, TIMED_SECONDS = 1.0, 3.0


def add_clock(keras):
    class Clock(keras.callbacks.Callback):
        """Adds up the times from one step's start to the next one's, within an epoch."""

        seen = seconds = batches = 0

        def on_epoch_begin(self, epoch, logs=None):
            self.last, self.began = None, time.perf_counter()

        def on_train_batch_begin(self, batch, logs=None):
            now = time.perf_counter()
            self.seen += 1
            if self.seen == 3:
                self.warm_at = now + WARM_UP_SECONDS
            if self.last is not None and self.seen > 3 and self.began > self.warm_at:
                self.seconds += now - self.began
                self.batches += batch - self.last
            if self.last is not None:
                self.began = now
            self.last = batch
            if self.seconds > TIMED_SECONDS:
                print(1000 * self.seconds / self.batches, file=sys.__stdout__, flush=True)
                os._exit(0)

    fit = keras.Model.fit

    def fit_with_clock(self, *args, callbacks=(), **kwargs):
        return fit(self, *args, callbacks=[*(callbacks or ()), Clock()], **kwargs)

    keras.Model.fit = fit_with_clock


if __name__ == "__main__":
    kerasprof.apply(json.loads(sys.argv[1]))
    after_import("keras", add_clock)
    sys.stdout = sys.stderr
    runpy.run_path(sys.argv[2], run_name="__main__")
